"""A paid payment's receipt, and the queueing of its mail."""

from urllib.parse import quote as escape

from checkout_ui import model
from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.money import plain
from gateway.infra.db.unit import Unit
from gateway.infra.work import work_queue
from gateway.networks.catalog import Catalog
from gateway.payments.follow_ups.refunds import holds_of
from gateway.payments.records.view import MAX_DEPOSITS_SHOWN, amount_text
from gateway.payments.rules.model import Payment
from gateway.stores.stores import Store

RECEIPT = "receipt"


def storefront_of(store: Store) -> model.Store:
    support = store.support
    if support and not support.lower().startswith(("http://", "https://")):
        support = f"mailto:{escape(support, safe='@')}"
    return model.Store(
        name=store.name,
        livemode=store.livemode,
        logo_path=store.logo_digest and f"/brand/logo/{store.id}?v={store.logo_digest}",
        styles_path=store.colour and f"/brand/colour/{store.colour.removeprefix('#').lower()}",
        support_url=support,
        may_be_framed=bool(store.modal_origins),
        takes_signatures=store.takes_signatures,
    )


def payee_of(payment: Payment) -> model.Payee | None:
    payee = payment.payee
    return model.Payee(payee.name, payment.payee_status or "waiting") if payee else None


async def receipt_of(
    unit: Unit, payment: Payment, store: Store, catalog: Catalog
) -> model.Receipt | None:
    """There is none while the payment is not paid, as during a reorg."""
    if not payment.is_paid or payment.paid_at is None:
        return None

    def title(network: str) -> str:
        return catalog[network].title if network in catalog else network

    currency, order = payment.currency, payment.invoice_id
    paying = [each for each in payment.deposits if each.fills][:MAX_DEPOSITS_SHOWN]
    holds = sorted(await holds_of(unit, payment.id), key=lambda hold: hold.id)
    return model.Receipt(
        reference_id=payment.id,
        # A link's payments have the link's id there.
        order=None if not order or order.startswith("lnk_") else order,
        description=payment.description,
        total=model.Money(
            amount_text(payment.amount, currency), currency, currency in FIAT_DECIMALS
        ),
        paid_at=store.calendar.local(payment.paid_at),
        deposits=[
            model.Transfer(model.Money(plain(d.amount), d.asset), title(d.network), d.tx_hash)
            for d in paying
        ],
        refunds=[
            model.Repayment(model.Money(plain(h.amount), h.asset), title(h.network), h.is_paid)
            for h in holds
        ],
        payee=payee_of(payment),
    )


async def note_locale(unit: Unit, payment: Payment, locale: str) -> None:
    if payment.receipt_locale not in (None, locale):
        sql = "UPDATE payment SET receipt_locale = %(locale)s WHERE id = %(id)s"
        await unit.execute(sql, id=payment.id, locale=locale)


def queue_mail(unit: Unit, payment: Payment) -> None:
    """In the commit that makes it paid, of which there is only ever one."""
    if payment.receipt_locale:
        work_queue.enqueue(unit, RECEIPT, {f"{RECEIPT} {payment.id}": "smtp"})
