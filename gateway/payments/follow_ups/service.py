"""Follow-ups: money that the merchant has to make a decision about. `concerns` has the rules."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from gateway.core.errors import Invalid, NotFound
from gateway.core.money import ZERO, parse_amount, to_base_units
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events import outbox
from gateway.payments.follow_ups.alerts import alert_about
from gateway.payments.records.view import Amount, amount_text
from gateway.payments.rules.follow_up_rules import REFUNDED, Resolution, follow_ups_of
from gateway.payments.rules.model import FollowUp, FollowUpReason, FollowUpStatus, Hold, Payment

AMOUNTS = ("amount", "outstanding_amount", "missing_amount")

SeenAmount = Annotated[
    Any,
    Meta(
        description="The follow-up's `amount` as you saw it. Money that has come since is left "
        "out, and gets a new follow-up. By default, its amount when it opened or was last read.",
        extra_json_schema={"type": ["string", "number", "null"]},
        examples=["19.99"],
    ),
]


class FollowUpObject(Struct):
    id: str
    livemode: bool
    reference_id: str
    reason: FollowUpReason
    amount: Annotated[Amount, Meta(description="It grows with more money, while it is open.")]
    outstanding_amount: Annotated[
        Amount, Meta(description="What is neither refunded nor reserved for a refund.")
    ]
    missing_amount: Annotated[
        Amount, Meta(description="What the order would lack if this were accepted.")
    ]
    can_accept: bool
    currency: str
    deposit_id: Annotated[str | None, Meta(description="The first that it was about.")]
    network: str | None
    tx_hash: str | None
    status: FollowUpStatus
    created_at: datetime
    resolved_at: datetime | None = None
    resolved_by: str | None = None
    note: str | None = None


class Records(Struct):
    """What has been decided about a payment's money."""

    follow_ups: list[FollowUp]
    holds: list[Hold]
    # The payment that each of its moved deposits went to.
    moved: dict[str, str] = {}


def read_seen_amount(given: SeenAmount) -> Decimal | None:
    # Money worth under a cent of its currency shows as 0.00.
    if given is None or re.fullmatch(r"0(\.0*)?", str(given)):
        return None if given is None else ZERO
    try:
        return parse_amount(given, 18, "a follow-up's amount")
    except Invalid as fault:
        raise Invalid("seen_amount", fault.detail.removeprefix("amount: ")) from None


async def load_records(unit: Unit, payment_id: str) -> Records:
    (records,) = await unit.rows(
        Records,
        """
        SELECT ARRAY(
                   SELECT follow_up FROM follow_up WHERE reference_id = %(id)s ORDER BY id
               ) AS follow_ups,
               ARRAY(
                   SELECT refund_hold FROM refund_hold WHERE payment_id = %(id)s ORDER BY id
               ) AS holds,
               (
                   SELECT coalesce(json_object_agg(deposit.id, assigned_to), '{}')
                   FROM deposit JOIN transfer USING (payment_id)
                   WHERE payment_id = %(id)s AND status = 'orphaned' AND assigned_to IS NOT NULL
                     AND (
                         transfer.id = deposit.id OR transfer.tx_hash = deposit.tx_hash
                         -- After a fee bump, the deposit shows the transfer that was replaced.
                         OR spends && (SELECT spends FROM transfer WHERE id = deposit.id)
                     )
               ) AS moved
        """,
        id=payment_id,
    )
    return records


async def find_follow_up(unit: Unit, store_id: str, follow_up_id: str) -> FollowUpObject:
    follow_up = await unit.row(
        FollowUpObject,
        """
        SELECT id, livemode, reference_id, reason, amount::text, outstanding_amount::text,
               missing_amount::text, can_accept, currency, deposit_id, network, tx_hash, status,
               created_at, resolved_at, resolved_by, note
        FROM follow_up
        WHERE id = %(id)s AND store_id = %(store_id)s
        """,
        id=follow_up_id,
        store_id=store_id,
    )
    if follow_up is None:
        raise NotFound("follow-up")
    return follow_up


async def note_shown(unit: Unit, follow_ups: Iterable[FollowUpObject]) -> None:
    """They are being shown to someone who may decide, and who may not say what they saw."""
    if amounts := {each.id: each.amount for each in follow_ups if each.status == "open"}:
        await unit.execute(
            """
            WITH shown AS (
                SELECT id, (%(amounts)s::jsonb ->> id)::numeric AS amount FROM follow_up
                WHERE id = ANY(%(ids)s) AND shown_amount <> (%(amounts)s::jsonb ->> id)::numeric
                ORDER BY id
                FOR UPDATE
            )
            UPDATE follow_up SET shown_amount = shown.amount
            FROM shown
            WHERE follow_up.id = shown.id AND follow_up.id = ANY(%(ids)s)
            """,
            ids=list(amounts),
            amounts=as_json(amounts),
        )


async def bring_up_to_date(
    unit: Unit, payment: Payment, now: datetime, if_refunded: Resolution = REFUNDED
) -> None:
    """Called, under the payment's lock, by whatever changes its money or its refunds."""
    records = await load_records(unit, payment.id)
    follow_ups = follow_ups_of(payment, records.follow_ups, records.holds, now, if_refunded)
    await store(unit, payment, records.follow_ups, follow_ups, now)


async def store(
    unit: Unit,
    payment: Payment,
    before: Sequence[FollowUp],
    after: Sequence[FollowUp],
    now: datetime,
) -> None:
    """One at a time and in order, as a new one may take the place of one that ends."""
    earlier = {each.id: each for each in before}
    for follow_up in after:
        if (last := earlier.get(follow_up.id)) == follow_up:
            continue
        shown = _shown(follow_up)
        await unit.execute(
            """
            INSERT INTO follow_up SELECT * FROM json_populate_record(NULL::follow_up, %(row)s)
            ON CONFLICT (id) DO UPDATE
            SET amount = excluded.amount,
                outstanding_amount = excluded.outstanding_amount,
                missing_amount = excluded.missing_amount,
                can_accept = excluded.can_accept,
                settled = excluded.settled,
                status = excluded.status,
                resolved_at = excluded.resolved_at,
                resolved_by = excluded.resolved_by,
                note = excluded.note
            """,
            row=as_json(asdict(follow_up) | asdict(shown)),
        )
        is_open = follow_up.status == "open"
        change = "opened" if last is None else "updated" if is_open else "resolved"
        _announce(unit, payment, f"follow_up.{change}", shown, now)
        # Again when it doubles, so that a cent hides no fortune and a trickle makes no flood.
        if is_open and (last is None or _size(follow_up.amount) > _size(last.amount)):
            alert_about(unit, payment, follow_up, now)


def _size(amount: Decimal) -> int:
    return to_base_units(amount, 18).bit_length()


def _shown(follow_up: FollowUp) -> FollowUpObject:
    fields = {name: getattr(follow_up, name) for name in FollowUpObject.__struct_fields__}
    for name in AMOUNTS:
        fields[name] = amount_text(fields[name], follow_up.currency)
    return FollowUpObject(**fields)


def _announce(
    unit: Unit, payment: Payment, event_type: str, follow_up: FollowUpObject, now: datetime
) -> None:
    # Nested, as shops take a top-level `status` beside a `reference_id` for the payment's.
    subject = {"livemode": payment.livemode, "reference_id": payment.id, "follow_up": follow_up}
    event = outbox.new_event(payment.store_id, event_type, subject, now)
    event.payment_id = payment.id
    outbox.append(unit, event)
