"""Follow-ups: money that the merchant has to make a decision about."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from gateway.core.errors import NotFound
from gateway.core.ids import new_id
from gateway.core.money import round_down
from gateway.infra import events
from gateway.infra.database import Unit, Write
from gateway.payments.concerns import Concern, imbalance
from gateway.payments.model import FollowUpReason, Payment
from gateway.payments.view import Amount, amount_text

FollowUpStatus = Literal["open", "accepted", "refunded", "closed"]

COLUMNS = """
    id, livemode, reference_id, reason, amount::text, currency, deposit_id, network, tx_hash,
    status, created_at, resolved_at, resolved_by, note
"""


class FollowUpObject(Struct):
    id: str
    livemode: bool
    reference_id: str
    reason: FollowUpReason
    amount: Amount
    currency: str
    deposit_id: str | None
    network: str | None
    tx_hash: str | None
    status: FollowUpStatus
    created_at: datetime
    resolved_at: datetime | None = None
    resolved_by: str | None = None
    note: str | None = None


class Resolution(Struct, frozen=True):
    status: Literal["accepted", "refunded", "closed"]
    who: str
    why: str


_INSERT = Write(
    "follow_ups",
    """
    new_follow_up AS (
        INSERT INTO follow_up SELECT * FROM json_populate_recordset(NULL::follow_up, %(follow_ups)s)
    )
    """,
)


def open_follow_up(unit: Unit, payment: Payment, concern: Concern, now: datetime) -> None:
    deposit = concern.deposit
    follow_up = FollowUpObject(
        id=new_id("fup", now),
        livemode=payment.livemode,
        reference_id=payment.id,
        reason=concern.reason,
        amount=amount_text(round_down(concern.amount, payment.decimals), payment.currency),
        currency=payment.currency,
        deposit_id=deposit.id if deposit else None,
        network=deposit.network if deposit else None,
        tx_hash=deposit.tx_hash if deposit else None,
        status="open",
        created_at=now,
    )
    unit.add(_INSERT, {**asdict(follow_up), "store_id": payment.store_id})
    _announce(unit, payment.store_id, "follow_up.opened", follow_up, now)


async def find_follow_up(unit: Unit, store_id: str, follow_up_id: str) -> FollowUpObject:
    follow_up = await unit.row(
        FollowUpObject,
        f"SELECT {COLUMNS} FROM follow_up WHERE id = %(id)s AND store_id = %(store_id)s",
        id=follow_up_id,
        store_id=store_id,
    )
    if follow_up is None:
        raise NotFound("follow-up")
    return follow_up


async def resolve(
    unit: Unit,
    store_id: str,
    follow_up: FollowUpObject,
    resolution: Resolution,
    now: datetime,
) -> FollowUpObject:
    """The caller holds the payment's lock. Acceptance settles all of its short and late money."""
    resolved = await unit.rows(
        FollowUpObject,
        f"""
        UPDATE follow_up
        SET status = %(status)s, resolved_at = %(now)s, resolved_by = %(who)s, note = %(why)s
        WHERE reference_id = %(reference_id)s AND status = 'open'
          AND (id = %(id)s OR (%(status)s = 'accepted' AND reason IN ('short', 'late')))
        RETURNING {COLUMNS}
        """,
        id=follow_up.id,
        reference_id=follow_up.reference_id,
        **asdict(resolution),
        now=now,
    )
    for each in resolved:
        _announce(unit, store_id, "follow_up.resolved", each, now)
    return next(each for each in resolved if each.id == follow_up.id)


async def withdraw(unit: Unit, payment: Payment, deposit_ids: list[str], now: datetime) -> None:
    """Nobody must refund money that a reorg has taken. What is left over gets a new follow-up."""
    withdrawn = await unit.rows(
        FollowUpObject,
        f"""
        UPDATE follow_up
        SET status = 'closed', resolved_at = %(now)s, resolved_by = 'gateway',
            note = 'A reorg took away money that this was about.'
        WHERE reference_id = %(reference_id)s AND status = 'open'
          AND (deposit_id = ANY(%(deposit_ids)s) OR reason IN ('short', 'excess'))
        RETURNING {COLUMNS}
        """,
        reference_id=payment.id,
        deposit_ids=deposit_ids,
        now=now,
    )
    for each in withdrawn:
        _announce(unit, payment.store_id, "follow_up.resolved", each, now)
    concern = imbalance(payment)
    if concern and concern.reason in {each.reason for each in withdrawn}:
        open_follow_up(unit, payment, concern, now)


def _announce(
    unit: Unit, store_id: str, event_type: str, follow_up: FollowUpObject, now: datetime
) -> None:
    # Nested, as shops take a top-level `status` beside a `reference_id` for the payment's.
    subject = {
        "livemode": follow_up.livemode,
        "reference_id": follow_up.reference_id,
        "follow_up": follow_up,
    }
    event = events.new_event(store_id, event_type, subject, now)
    event.payment_id = follow_up.reference_id
    events.append(unit, event)
