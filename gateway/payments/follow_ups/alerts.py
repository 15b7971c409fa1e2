"""Tells the merchant's team that money needs a decision."""

from collections.abc import Mapping
from datetime import datetime

from gateway.core.money import unmistakable
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.infra.events.orders import Order, name_of_order
from gateway.payments.records.view import amount_text
from gateway.payments.rules.model import FollowUp, FollowUpReason, Payment

_MESSAGES: Mapping[FollowUpReason, str] = {
    "late": "{order}: {amount} came late.",
    "short": "{order} closed with only {amount} of {due}.",
    "excess": "{order} got {amount} more than the {due} that was due.",
    "reversed": "{order} is no longer paid: a reorg took back {amount}. Do not ship it.",
    "asset_switched_off": "{order}: {amount} came in an asset that you have switched off.",
    "refused": "{order}: screening refused {amount}. It is not swept until you decide on it.",
    "unsupported_network": "{order}: {amount} came on a network where you have no wallet.",
    "predates_payment": "{order}: {amount} was at its address before the payment existed.",
}


def order_name(payment: Payment) -> str:
    return name_of_order(payment.id, payment.invoice_id)


def alert_about(unit: Unit, payment: Payment, follow_up: FollowUp, now: datetime) -> None:
    amount, due = (
        f"{unmistakable(amount_text(each, payment.currency))} {payment.currency}"
        for each in (follow_up.amount, payment.amount)
    )
    raise_alert(
        unit,
        payment.store_id,
        payment.livemode,
        "payment_reversed" if follow_up.reason == "reversed" else "decision_needed",
        _MESSAGES[follow_up.reason].format(order=order_name(payment), amount=amount, due=due),
        now,
        link=f"/follow-ups/{follow_up.id}",
        order=Order(payment.id, payment.invoice_id),
        follow_up_id=follow_up.id,
        reason=follow_up.reason,
    )
