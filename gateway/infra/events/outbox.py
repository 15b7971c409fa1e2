"""Writes events, and their deliveries, in the same statement as the change they report."""

from collections.abc import Mapping
from datetime import datetime

import msgspec
from msgspec import Struct

from gateway.core.clock import unix_microseconds
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, Write, as_json

DELIVERY = "delivery"
# Below this, a sequence has no gaps.
FIRST_AFTER_A_RESTORE = 1_000_000

EVENT_TYPES = (
    "payment.created",
    "payment.progress",
    "payment.filled",
    "payment.over_filled",
    "payment.cancelled",
    "payment.replaced",
    "payment.reversed",
    "follow_up.opened",
    "follow_up.updated",
    "follow_up.resolved",
    "screening.opened",
    "screening.resolved",
    "settlement.succeeded",
    "settlement.failed",
    "settlement.reversed",
    *(
        f"{kind}.{change}"
        for kind in ("refund", "payout")
        for change in ("created", "awaiting_approval", "progress", "succeeded", "failed")
    ),
    "alert.ceiling_reached",
    "alert.clock_wrong",
    "alert.decision_needed",
    "alert.delivery_failed",
    "alert.delivery_overdue",
    "alert.endpoint_disabled",
    "alert.endpoint_failing",
    "alert.expired_unchecked",
    "alert.funds_missing",
    "alert.gap_limit",
    "alert.gas_low",
    "alert.signatures_refused",
    "alert.history_missing",
    "alert.network_halted",
    "alert.network_lagging",
    "alert.not_swapped",
    "alert.no_rate",
    "alert.nodes_disagree",
    "alert.payment_reversed",
    "alert.payment_stuck",
    "alert.process_failed",
    "alert.process_notice",
    "alert.process_task_escalated",
    "alert.payout_reorged",
    "alert.payout_repeated",
    "alert.payout_waiting",
    "alert.payouts_changed",
    "alert.payouts_frozen",
    "alert.refund_requested",
    "alert.refund_uncovered",
    "alert.screening_missed",
    "alert.screening_open",
    "alert.step_failed",
    "alert.team_changed",
    "alert.transaction_stuck",
    "alert.unmatched_money",
    "alert.wallet_changed",
    "alert.wallet_failing",
    "alert.wallet_replaced",
    "alert.withdrawal_failed",
    "endpoint.test",
)

# These say that money is being lost or redirected, and come before other alerts everywhere.
URGENT_ALERTS = (
    "ceiling_reached",
    "funds_missing",
    "payment_reversed",
    "payout_repeated",
    "payouts_changed",
    "payouts_frozen",
    "refund_uncovered",
    "team_changed",
    "wallet_changed",
    "wallet_replaced",
)
# An order waits for these, or is about to be shipped unpaid.
ORDER_EVENTS = ("payment.filled", "payment.over_filled", "payment.reversed")
_URGENT_EVENTS = (*ORDER_EVENTS, *(f"alert.{kind}" for kind in URGENT_ALERTS))

# Each endpoint has a second lane, so that no backlog or slow answer holds up what is urgent.
URGENT_LANE = "/urgent"
LANE_OF_DELIVERY = (
    f"endpoint_id || CASE WHEN event_type IN {_URGENT_EVENTS} THEN '{URGENT_LANE}' ELSE '' END"
)


class Event(Struct, omit_defaults=True):
    id: str
    store_id: str
    type: str
    body: str
    payment_id: str | None = None
    sequence: int | None = None
    # Retried on the short schedule, as a later event will outdate it.
    brief: bool = False
    says_paid: bool = False
    only_endpoint_id: str | None = None


_APPEND = Write(
    "events",
    f"""
    new_event AS (
        SELECT * FROM json_to_recordset(%(events)s) AS event (
            id text, store_id text, type text, body text, payment_id text, sequence int,
            brief bool, says_paid bool, only_endpoint_id text
        )
    ),
    stored_event AS (
        INSERT INTO event (id, store_id, type, payment_id, sequence, body)
        SELECT id, store_id, type, payment_id, sequence, body FROM new_event
    ),
    new_delivery AS (
        INSERT INTO delivery (
            id, store_id, endpoint_id, event_id, event_type, payment_id, format, brief, says_paid
        )
        SELECT 'dlv' || substr(event.id, 4) || to_hex(endpoint.number),
               event.store_id, endpoint.id, event.id, event.type, event.payment_id,
               endpoint.format, event.brief IS TRUE, event.says_paid IS TRUE
        FROM new_event AS event
        JOIN endpoint ON endpoint.store_id = event.store_id AND endpoint.deleted_at IS NULL
        WHERE coalesce(
            endpoint.id = event.only_endpoint_id,
            endpoint.events && ARRAY[event.type, split_part(event.type, '.', 1) || '.*'],
            -- A shop's plugin takes every body for that of a payment.
            endpoint.format = 'standard' OR starts_with(event.type, 'payment.')
        )
        RETURNING id, endpoint_id, event_type
    ),
    delivery_work AS (
        INSERT INTO work (kind, lane, id)
        SELECT '{DELIVERY}', {LANE_OF_DELIVERY}, id FROM new_delivery
    )
    """,
    shareable=True,
)


def new_event(
    store_id: str,
    event_type: str,
    subject: Struct | Mapping[str, object],
    moment: datetime,
    event_id: str | None = None,
) -> Event:
    """The body is the subject's fields, flat, with the event's own."""
    event_id = event_id or new_id("evt", moment)
    timestamp_ms = unix_microseconds(moment) // 1000
    fields = msgspec.structs.asdict(subject) if isinstance(subject, Struct) else subject
    body = {
        "event": event_type,
        "event_id": event_id,
        "timestamp": timestamp_ms // 1000,
        "timestamp_ms": timestamp_ms,
        **fields,
    }
    return Event(event_id, store_id, event_type, as_json(body))


def append(unit: Unit, event: Event) -> None:
    unit.add(_APPEND, event)
    unit.wakes.add(DELIVERY)
