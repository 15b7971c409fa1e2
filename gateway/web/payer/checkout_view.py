"""What the payer's pages are told. Only what a payer may see is handed over."""

import math
import secrets
from datetime import datetime
from decimal import Decimal

from checkout_ui import model
from gateway.clearing.payouts.view import PayoutObject
from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.errors import Unavailable
from gateway.core.money import ZERO, plain
from gateway.infra.db.unit import Unit
from gateway.networks.catalog import Catalog
from gateway.networks.shared import SharedNetwork
from gateway.payments.follow_ups.service import Records
from gateway.payments.links import Link
from gateway.payments.receipts import payee_of, storefront_of
from gateway.payments.records.fast_cap import usd_at_risk
from gateway.payments.records.loading import Shown
from gateway.payments.records.offers import Offers
from gateway.payments.records.stamps import stamp_of
from gateway.payments.records.view import DepositObject, Presenter, QuoteObject, amount_text
from gateway.payments.rules.model import Hold, Payment, Screening
from gateway.payments.rules.quoting import is_over, quote_in_force
from gateway.payments.rules.refund_shares import Share, rounded, shares_of, worth, worth_left
from gateway.payments.service import Payments
from gateway.stores.stores import Store
from gateway.web.payer.waiting_time import wait_for

_REFUND_STATES = {
    "AWAITING_ADDRESS": "asking",
    "AWAITING_APPROVAL": "awaiting_store",
    "AWAITING_WALLET": "awaiting_store",
    "SUCCESS": "sent",
}
_REFUND_FAILURES = {
    "rejected": "rejected",
    "cancelled": "cancelled",
    "claim_expired": "lapsed",
    "approval_expired": "lapsed",
}


def checkout_view(
    presenter: Presenter, shown: Shown, records: Records, store: Store, now: datetime
) -> model.Checkout:
    payment, catalog = presenter.show(shown.payment, shown.tip_heights), presenter.catalog
    waits = {
        each.id: wait_for(each, catalog[each.network], shown.tip_heights[each.network], now)
        for each in shown.payment.deposits
        if each.network in catalog
    }
    held = shown.payment.open_screening
    holds, shares = records.holds, shares_of(shown.payment, records.follow_ups, records.holds)
    going_back = {each.deposit.id for each in shares if each.deposit.final}
    going_back -= {each.deposit.id for each in shares if each.left}
    return model.Checkout(
        reference_id=payment.reference_id,
        stamp=stamp_of(shown, holds),
        store=storefront_of(store),
        description=payment.description,
        total=_money(payment.amount, payment.currency),
        filled=_money(payment.filled_amount, payment.currency),
        remaining=_money(payment.remaining_amount, payment.currency),
        status=payment.status,
        closed_reason=payment.closed_reason,
        paid=payment.paid,
        seconds_left=_seconds_until(payment.expires_at, now),
        return_url=payment.return_url,
        cancel_url=payment.cancel_url,
        quote=_quote(payment.quote, catalog, now),
        deposits=[
            _deposit(each, waits.get(each.id), each.id in going_back, held, catalog)
            for each in payment.deposits
            if not each.dust and each.id not in records.moved
        ],
        refunds=[_repayment(each, catalog) for each in sorted(holds, key=lambda hold: hold.id)],
        excess=_excess(shown.payment, shares),
        payee=payee_of(shown.payment),
        takes_reports=bool(shared_networks_of(shown.payment, catalog)),
        is_covered_in_time=_is_covered_in_time(shown.payment),
    )


def shared_networks_of(payment: Payment, catalog: Catalog) -> list[SharedNetwork]:
    quoted = map(catalog.get, payment.quoted_networks)
    return [each for each in quoted if isinstance(each, SharedNetwork)]


def link_view(link: Link, store: Store) -> model.Link:
    amount = link.amount and amount_text(link.amount, link.currency)
    total = _money(amount, link.currency) if amount else None
    shown = link.id, storefront_of(store), link.title, total, link.currency, link.active
    return model.Link(*shown, form_key=secrets.token_hex(16), asks_email=link.asks_email)


def refund_view(refund: PayoutObject, store: Store, catalog: Catalog) -> model.Refund:
    network = catalog.get(refund.network)
    explorer = network.explorer_tx_url if network else None
    return model.Refund(
        store=storefront_of(store),
        total=model.Money(refund.amount, refund.asset),
        network=network.title if network else refund.network,
        wants_invoice=network is not None and network.address_name == "invoice",
        situation=_refund_situation(refund),
        address=refund.address,
        explorer_url=explorer + refund.tx_hash if explorer and refund.tx_hash else None,
    )


async def payment_options(
    unit: Unit, payments: Payments, store: Store, payment: Payment, now: datetime
) -> dict[str, list[model.NetworkOption]]:
    offers, has_room = payments.offers, payments.tagger.has_room
    options: dict[str, list[model.NetworkOption]] = {}
    is_fast = await _would_confirm_fast(unit, offers, store, payment, now)
    for network in await offers.open_networks(unit, store, now):
        blocks = network.confirmations
        if is_fast and network.fast_confirmations:
            blocks = min(blocks, network.fast_confirmations)
        wait_seconds = blocks * network.block_seconds
        for symbol in filter(store.accepts, network.assets):
            if payment.offers(network.name, symbol) and await has_room(
                unit, store, payment, network, symbol, now
            ):
                option = model.NetworkOption(network.name, network.title, wait_seconds)
                options.setdefault(symbol, []).append(option)
    for symbol in list(options):
        is_quoted = quote_in_force(payment, symbol, now)
        if not is_quoted and not await offers.can_quote(unit, symbol, payment.currency, now):
            del options[symbol]
    return options


async def _would_confirm_fast(
    unit: Unit, offers: Offers, store: Store, payment: Payment, now: datetime
) -> bool:
    if not store.fast_up_to_usd:
        return False
    try:
        rate = await offers.rate(unit, payment.currency, "USD", now)
    except Unavailable:
        return False
    usd = round(payment.amount * rate.in_usd, 2)
    if usd > store.fast_up_to_usd:
        return False
    return usd + await usd_at_risk(unit, store.id) <= store.fast_cap_in_force


def _refund_situation(refund: PayoutObject) -> str:
    if refund.state == "FAILED":
        return _REFUND_FAILURES.get(refund.failure_code or "", "failed")
    if refund.tx_hash and refund.state != "SUCCESS":
        return "on_its_way"
    return _REFUND_STATES.get(refund.state, "coming")


def _excess(payment: Payment, shares: list[Share]) -> model.Money | None:
    counting = [each for each in shares if each.deposit.counts]
    going_back = worth(counting) - worth_left(counting)
    kept = payment.filled + payment.confirming - going_back
    excess = rounded(kept - payment.amount, payment.decimals)
    if not excess or not is_over(payment, kept):
        return None
    return _money(amount_text(excess, payment.currency), payment.currency)


def _is_covered_in_time(payment: Payment) -> bool:
    coming = [each.value for each in payment.deposits if each.is_on_its_way and not each.late]
    return payment.filled_in_time + sum(coming, ZERO) >= payment.amount - payment.tolerance


def _repayment(hold: Hold, catalog: Catalog) -> model.Repayment:
    network = catalog.get(hold.network)
    amount = model.Money(plain(hold.amount), hold.asset)
    return model.Repayment(amount, network.title if network else hold.network, hold.is_paid)


def _money(amount: str, currency: str) -> model.Money:
    return model.Money(amount, currency, currency in FIAT_DECIMALS)


def _quote(quote: QuoteObject | None, catalog: Catalog, now: datetime) -> model.Quote | None:
    if quote is None or quote.uri is None:
        return None
    network = catalog[quote.network]
    return model.Quote(
        network=network.name,
        network_title=network.title,
        due=model.Money(quote.amount, quote.asset),
        address=quote.address,
        uri=quote.uri,
        qr_text=quote.uri
        if quote.reference
        else network.qr_text(quote.address, network.assets[quote.asset], Decimal(quote.amount)),
        seconds_left=_seconds_until(quote.expires_at, now),
        is_exact=quote.exact,
    )


def _deposit(
    deposit: DepositObject,
    wait: model.Wait | None,
    is_refunded: bool,
    held: Screening | None,
    catalog: Catalog,
) -> model.Deposit:
    network = catalog.get(deposit.network)
    explorer = network.explorer_tx_url if network else None
    is_deep = deposit.confirmations >= deposit.required_confirmations
    is_held = held is not None and (deposit.id in held.covers or is_deep)
    is_being_checked = is_held and (deposit.screening, deposit.status) == ("pending", "confirming")
    is_refused = deposit.screening == "refused"
    return model.Deposit(
        sent=model.Money(deposit.amount, deposit.asset),
        network_title=network.title if network else deposit.network,
        status=deposit.status,
        late=deposit.late,
        wait=None if is_being_checked or is_refused else wait,
        explorer_url=explorer + deposit.tx_hash if explorer and deposit.tx_hash else None,
        tx_hash=deposit.tx_hash,
        counts=not deposit.asset_switched_off,
        is_refunded=is_refunded,
        is_being_checked=is_being_checked,
        is_refused=is_refused,
    )


def _seconds_until(moment: datetime, now: datetime) -> int:
    """Rounded up, so that a page which asks again after that long finds the moment past."""
    return max(math.ceil((moment - now).total_seconds()), 0)
