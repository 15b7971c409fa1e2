"""Writes a step: the new version, its event and its follow-ups, all or nothing."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.chain.changes import pass_on_marks
from gateway.core.ids import id_from
from gateway.infra.db.unit import Unit, Write
from gateway.infra.events import outbox
from gateway.infra.events.alerts import raise_alert
from gateway.infra.events.orders import Order
from gateway.networks.catalog import Catalog
from gateway.payments.follow_ups.refunds import Refundable, holds_of, report_loss
from gateway.payments.follow_ups.service import bring_up_to_date
from gateway.payments.receipts import queue_mail
from gateway.payments.records.expectations import tell_watchers
from gateway.payments.records.totals import note_change
from gateway.payments.records.view import PaymentObject, Presenter
from gateway.payments.rules.aggregator import Change
from gateway.payments.rules.follow_up_rules import may_have_follow_ups
from gateway.payments.rules.model import PAID, Choice, Payment, Screening
from gateway.payments.screening.announcing import announce


class _State(Struct):
    id: str
    version: int
    status: str
    closed_reason: str | None
    closed_at: datetime | None
    paid_floor: Decimal | None
    paid_at: datetime | None
    at_risk_usd: Decimal
    shipping: str
    sequence: int
    event_at: datetime
    choice: Choice | None
    quoted_networks: tuple[str, ...]
    review_at: datetime | None
    screening: Screening | None
    payee_status: str | None


_INSERT = Write(
    "new_payments",
    """
    new_payment AS (
        INSERT INTO payment SELECT * FROM json_populate_recordset(NULL::payment, %(new_payments)s)
    )
    """,
    shareable=True,
)

# A version that has moved becomes NULL, which fails the whole statement as a lost race. So does
# that of a payment which two of the units that share the statement want to change.
_UPDATE = Write(
    "states",
    """
    next_state AS MATERIALIZED (
        SELECT *, count(*) OVER (PARTITION BY id) = 1 AS is_alone
        FROM json_populate_recordset(NULL::payment, %(states)s)
    ),
    changed_payment AS (
        UPDATE payment
        SET version = CASE WHEN is_alone AND payment.version + 1 = next.version
                           THEN next.version END,
            status = next.status,
            closed_reason = next.closed_reason,
            closed_at = next.closed_at,
            paid_floor = next.paid_floor,
            paid_at = next.paid_at,
            at_risk_usd = next.at_risk_usd,
            shipping = next.shipping,
            sequence = next.sequence,
            event_at = next.event_at,
            choice = next.choice,
            quoted_networks = next.quoted_networks,
            review_at = next.review_at,
            screening = next.screening,
            payee_status = next.payee_status
        FROM next_state AS next
        WHERE payment.id = next.id AND payment.id = ANY(ARRAY(SELECT id FROM next_state))
        RETURNING payment.id
    )
    """,
    shareable=True,
    locks_in="changed_payment",
)

_QUOTES = Write(
    "quotes",
    """
    new_quote AS (INSERT INTO quote SELECT * FROM json_populate_recordset(NULL::quote, %(quotes)s))
    """,
    shareable=True,
)

_DEPOSITS = Write(
    "deposits",
    """
    changed_deposit AS (
        INSERT INTO deposit SELECT * FROM json_populate_recordset(NULL::deposit, %(deposits)s)
        ON CONFLICT (payment_id, id) DO UPDATE
        SET amount = excluded.amount,
            tx_hash = excluded.tx_hash,
            block_hash = excluded.block_hash,
            block_height = excluded.block_height,
            block_time = excluded.block_time,
            required_confirmations = excluded.required_confirmations,
            first_seen_at = excluded.first_seen_at,
            time = excluded.time,
            status = excluded.status,
            final = excluded.final,
            late = excluded.late,
            excluded = excluded.excluded,
            rate = excluded.rate,
            usd_rate = excluded.usd_rate,
            rate_is_final = excluded.rate_is_final,
            noted = excluded.noted,
            sender = excluded.sender,
            screening = excluded.screening
    )
    """,
)


async def save(
    unit: Unit,
    last: Payment,
    step: Change,
    presenter: Presenter,
    tip_heights: Mapping[str, int],
    now: datetime,
) -> PaymentObject:
    payment = step.payment
    shown = presenter.show(payment, tip_heights)
    if payment.version != last.version:
        await _write(unit, last, step, shown, presenter.catalog, now)
    if may_have_follow_ups(payment) or may_have_follow_ups(last):
        await bring_up_to_date(unit, payment, now)
    return shown


async def end_time_to_pay(unit: Unit, payment_id: str, moment: datetime) -> None:
    """Only a simulation changes a payment's terms."""
    await unit.execute(
        """
        UPDATE payment SET expires_at = %(moment)s, version = version + 1
        WHERE id = %(id)s AND NOT livemode
        """,
        id=payment_id,
        moment=moment,
    )


async def _write(
    unit: Unit, last: Payment, step: Change, shown: PaymentObject, catalog: Catalog, now: datetime
) -> None:
    payment = step.payment
    if last.version == 0:
        unit.add(_INSERT, payment)
    else:
        unit.add(_UPDATE, _State(*[getattr(payment, name) for name in _State.__struct_fields__]))
    unit.add(_QUOTES, *payment.quotes[len(last.quotes) :])
    unchanged = set(last.deposits)
    unit.add(_DEPOSITS, *[deposit for deposit in payment.deposits if deposit not in unchanged])

    note_change(unit, last, payment)
    tell_watchers(unit, catalog, last, payment, now)
    if payment.provider_id and payment.deposits and payment.status != last.status:
        # Its money waits for the payment to close, which a person can bring about.
        pass_on_marks(unit, [payment.id])

    if step.event:
        # Raised again after a restore, a paid event has the ids that the shop knows it by.
        has_become_paid = payment.paid_floor is not None and last.paid_floor is None
        event_id = id_from("evt", payment.id) if has_become_paid else None
        event = outbox.new_event(payment.store_id, step.event, shown, payment.event_at, event_id)
        event.payment_id = payment.id
        event.sequence = payment.sequence
        event.brief = step.event == "payment.progress" and payment.is_open
        event.says_paid = payment.status in PAID
        outbox.append(unit, event)
        if has_become_paid:
            queue_mail(unit, payment)
    if payment.screening != last.screening:
        announce(unit, last, payment, shown, now)
    may_have_refunds = not last.is_open or may_have_follow_ups(last)
    if may_have_refunds and payment.deposits != last.deposits:
        await report_loss(unit, Refundable(payment, await holds_of(unit, payment.id)), now)
    if step.unread_networks:
        message = (
            f"Payment {payment.id} expired although {', '.join(step.unread_networks)} could not "
            "be read for 24 hours. Money sent in time would show up as a follow-up."
        )
        store, livemode = payment.store_id, payment.livemode
        raise_alert(
            unit,
            store,
            livemode,
            "expired_unchecked",
            message,
            now,
            link=f"/payments/{payment.id}",
            order=Order(payment.id, payment.invoice_id),
        )
