"""Tells the watchers that ask seldom what a payment is waiting for."""

from datetime import datetime, timedelta

from gateway.chain.poll_requests import expect_transfer, request_poll
from gateway.infra.db.unit import Unit
from gateway.networks.catalog import Catalog
from gateway.networks.network import Network
from gateway.payments.rules.model import Payment
from gateway.payments.rules.quoting import still_owed

# What was sent in a quote's last moments is mined after them.
LAST_TRANSFER_TAKES = timedelta(minutes=1)


def tell_watchers(
    unit: Unit, catalog: Catalog, last: Payment, payment: Payment, now: datetime
) -> None:
    if (choice := payment.choice) is None:
        return
    if payment.is_open and now >= payment.expires_at:
        for quoted in filter(None, map(catalog.get, payment.quoted_networks)):
            for name in (quoted.name, *idle_siblings(catalog, quoted)):
                request_poll(unit, name, payment.expires_at)
    watched = choice.one_off.network if choice.one_off else choice.network
    network, quote = catalog.get(watched), payment.latest_quote(choice.asset)
    is_news = payment.sequence != last.sequence
    if is_news and network and quote and network.polls_on_demand:
        if _awaits_money(payment):
            until = quote.expires_at + LAST_TRANSFER_TAKES
            expect_transfer(unit, payment.id, network.name, now, until)
        elif _awaits_money(last):
            expect_transfer(unit, payment.id, network.name, now, now)


def idle_siblings(catalog: Catalog, network: Network) -> tuple[str, ...]:
    """Where a payer who picks the wrong network may have sent the money, as yet unseen."""
    return tuple(
        each.name
        for each in catalog.values()
        if each.polls_on_demand
        and each is not network
        and (each.scope, each.livemode) == (network.scope, network.livemode)
    )


def _awaits_money(payment: Payment) -> bool:
    return payment.is_open and still_owed(payment) > 0
