"""Tells processes, the shop and the team that a screening has opened or ended."""

from datetime import datetime

from gateway.core.money import unmistakable
from gateway.infra.db.unit import Unit
from gateway.infra.events import outbox
from gateway.infra.events.alerts import raise_alert
from gateway.infra.events.orders import Order
from gateway.payments.records.view import PaymentObject, amount_text
from gateway.payments.rules.model import Payment, Screening
from gateway.payments.rules.screening import BY_DEADLINE


def announce(
    unit: Unit, last: Payment, payment: Payment, shown: PaymentObject, now: datetime
) -> None:
    """What the list clears at once is no news. A refusal's alert is its follow-up's."""
    if (screening := payment.screening) is None:
        return
    before = last.screening if last.screening and last.screening.id == screening.id else None
    if screening.status == "open":
        if before is None:
            _raise_event(unit, payment, shown, "screening.opened", now)
        if screening.alert_at is None:
            outcome = "cleared" if screening.at_deadline == "clear" else "refused"
            when = f"{screening.deadline:%Y-%m-%d %H:%M} UTC"
            what = f"is held for screening. Unless someone decides, it is {outcome} at {when}."
            _alert(unit, payment, screening, "screening_open", what, now)
    elif before or screening.status == "refused":
        _raise_event(unit, payment, shown, "screening.resolved", now)
        if (screening.status, screening.resolved_by) == ("cleared", BY_DEADLINE):
            what = "was cleared at its deadline, as nobody had screened it."
            _alert(unit, payment, screening, "screening_missed", what, now)


def _raise_event(
    unit: Unit, payment: Payment, shown: PaymentObject, event_type: str, now: datetime
) -> None:
    # Nested, as shops take a top-level `status` beside a `reference_id` for the payment's.
    subject = {
        "livemode": payment.livemode,
        "reference_id": payment.id,
        "invoice_id": payment.invoice_id,
        "customer_id": payment.customer_id,
        "amount": shown.amount,
        "currency": shown.currency,
        "filled_amount_in_usd": shown.filled_amount_in_usd,
        "screening": shown.screening,
    }
    event = outbox.new_event(payment.store_id, event_type, subject, now)
    event.payment_id = payment.id
    outbox.append(unit, event)


def _alert(
    unit: Unit, payment: Payment, screening: Screening, kind: str, what: str, now: datetime
) -> None:
    raise_alert(
        unit,
        payment.store_id,
        payment.livemode,
        kind,
        f"{unmistakable(amount_text(screening.usd, 'USD'))} USD {what}",
        now,
        link=f"/payments/{payment.id}",
        order=Order(payment.id, payment.invoice_id),
        screening_id=screening.id,
    )
