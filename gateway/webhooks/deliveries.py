"""Deliveries as the merchant sees them, and resending."""

from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from gateway.core.clock import EPOCH
from gateway.core.errors import NotFound
from gateway.infra.database import Unit
from gateway.infra.events import DELIVERY, LANE_OF_DELIVERY, URGENT_LANE
from gateway.infra.paging import Listing
from gateway.infra.work import run_now
from gateway.webhooks.sender import GATE
from gateway.webhooks.signing import Format, body_for
from gateway.webhooks.urls import masked, without_secrets_of

DeliveryStatus = Literal["pending", "held", "delivered", "failed", "dropped"]


class AttemptObject(Struct):
    started_at: datetime
    duration_ms: int
    early: bool
    url: str
    headers: dict[str, str]
    status_code: int | None
    error: str | None
    response: str | None

    def __post_init__(self) -> None:
        # Those that an earlier version stored have the whole URL.
        self.response = self.response and without_secrets_of(self.url, self.response)
        self.url = masked(self.url)


class DeliveryObject(Struct):
    id: str
    livemode: bool
    endpoint_id: str
    event_id: str
    event: str
    reference_id: str | None
    status: DeliveryStatus
    created_at: datetime
    next_attempt_at: datetime | None
    attempts: list[AttemptObject]


_STATUS = f"""
    CASE WHEN delivery.status <> 'pending' THEN delivery.status ELSE
        CASE {GATE} WHEN 'hold' THEN 'held' WHEN 'stop' THEN 'dropped' ELSE 'pending' END
    END
"""
_DELIVERIES = Listing(
    "delivery",
    columns=f"""
        delivery.id, store.livemode, endpoint_id, event_id, event_type AS event,
        payment_id AS reference_id, {_STATUS} AS status, delivery.created_at,
        work.due_at AS next_attempt_at,
        ARRAY(
            SELECT delivery_attempt FROM delivery_attempt
            WHERE delivery_id = delivery.id
            ORDER BY started_at
        ) AS attempts
    """,
    joins="""
        JOIN store ON store.id = delivery.store_id
        JOIN endpoint ON endpoint.id = delivery.endpoint_id
        LEFT JOIN work ON work.id = delivery.id
    """,
    aged_by="created_at",
)
# As constants, for the sake of the partial index.
_STORED_AS = {status: f"delivery.status = '{status}'" for status in get_args(DeliveryStatus)}
# The few whose gate is worth a look. The gate decides; this only spares it a long backlog.
_MAYBE_GATED = f"""
    delivery.id = ANY(ARRAY(
        SELECT waiting.id FROM endpoint AS gone, LATERAL (
            SELECT id FROM work
            WHERE kind = '{DELIVERY}' AND lane IN (gone.id, gone.id || '{URGENT_LANE}')
            OFFSET 0
        ) AS waiting
        WHERE gone.store_id = %(store_id)s
          AND (gone.deleted_at IS NOT NULL OR gone.disabled_at IS NOT NULL)
        UNION ALL
        SELECT own.id FROM payment AS shaken, LATERAL (
            SELECT id FROM delivery WHERE payment_id = shaken.id OFFSET 0
        ) AS own
        WHERE shaken.store_id = %(store_id)s AND shaken.shipping <> 'go'
    ))
"""


def _ways_to_have(listing: Listing, status: str) -> list[Listing]:
    """Each is asked for by itself, as each has an index of its own."""
    stored = listing.where(_STORED_AS[status])
    gated = listing.where(f"{_MAYBE_GATED} AND {_STATUS} = %(status)s", status=status)
    ways = {
        # The planner would take `= 'pending'` to be rare, and so sort the whole backlog.
        "pending": [stored.where(f"{_STATUS} NOT IN ('held', 'dropped')")],
        "held": [gated],
        # In this order, as one can go from the first to the second between the two.
        "dropped": [gated, stored],
    }
    return ways.get(status, [stored])


async def list_deliveries(
    unit: Unit,
    store_id: str,
    after: str | None,
    limit: int,
    *,
    delivery_id: str | None = None,
    status: str | None = None,
    endpoint_id: str | None = None,
    event_id: str | None = None,
    event: str | None = None,
    reference_id: str | None = None,
) -> list[DeliveryObject]:
    listing = _DELIVERIES.matching(
        store_id=store_id,
        id=delivery_id,
        event_id=event_id,
        event_type=event,
        endpoint_id=endpoint_id,
        payment_id=reference_id,
    )
    if event_id:
        # A delivery's id begins with its event's, so no index is needed for this.
        prefix = "dlv" + event_id[3:]
        listing = listing.where(
            "delivery.id > %(first)s AND delivery.id < %(end)s", first=prefix, end=prefix + "z"
        )
    by_id = {}
    for way in _ways_to_have(listing, status) if status else [listing]:
        for each in await way.newest_first(unit, DeliveryObject, after, limit):
            by_id[each.id] = each
    found = sorted(by_id.values(), key=lambda each: (each.created_at, each.id))[::-1][:limit]
    for each in found:
        if each.status != "pending":
            each.next_attempt_at = None
    return found


async def find_delivery(unit: Unit, store_id: str, delivery_id: str) -> DeliveryObject:
    for found in await list_deliveries(unit, store_id, None, 1, delivery_id=delivery_id):
        return found
    raise NotFound("delivery")


async def resend(unit: Unit, store_id: str, delivery_id: str) -> DeliveryObject:
    """The same id and the same bytes. One that had ended starts its schedule afresh."""
    await find_delivery(unit, store_id, delivery_id)
    sql = f"SELECT {LANE_OF_DELIVERY} FROM delivery WHERE id = %(id)s"
    (lane,) = await unit.column(str, sql, id=delivery_id)
    await run_now(unit, DELIVERY, {delivery_id: lane})
    await unit.execute("UPDATE delivery SET status = 'pending' WHERE id = %(id)s", id=delivery_id)
    return await find_delivery(unit, store_id, delivery_id)


class Resent(Struct):
    count: int
    # Of those, the ones that wait for their endpoint to be turned on, or for a reorg to end.
    held: int


async def resend_failed(unit: Unit, store_id: str, since: datetime | None) -> Resent:
    """Those that have run out of retries, and those that wait for one.

    `since` goes by the last attempt, which may be days after the event.
    """
    unit.wakes.add(DELIVERY)
    (resent,) = await unit.rows_after(
        f"""
        refused AS (
            SELECT delivery.id, {LANE_OF_DELIVERY} AS lane, {GATE} AS gate
            FROM delivery
            JOIN endpoint ON endpoint.id = endpoint_id
            LEFT JOIN work ON work.id = delivery.id
            WHERE delivery.store_id = %(store_id)s AND status IN ('failed', 'pending')
              AND (status = 'failed' OR work.failures > 0) AND {GATE} <> 'stop'
              AND (delivery.created_at >= %(since)s OR EXISTS (
                  SELECT FROM delivery_attempt
                  WHERE delivery_id = delivery.id AND started_at >= %(since)s
              ))
        ),
        revived AS (
            UPDATE delivery SET status = 'pending'
            WHERE id = ANY(ARRAY(SELECT id FROM refused)) AND status = 'failed'
        ),
        queued AS (
            INSERT INTO work (kind, lane, id)
            SELECT '{DELIVERY}', lane, id FROM refused ORDER BY id
            ON CONFLICT (id) DO UPDATE
            SET due_at = least(work.due_at, now()) WHERE work.lease IS NULL
        )
        """,
        Resent,
        "SELECT count(*) AS count, count(*) FILTER (WHERE gate = 'hold') AS held FROM refused",
        store_id=store_id,
        since=since or EPOCH,
    )
    return resent


class _Source(Struct):
    format: Format
    body: str


async def body_sent(unit: Unit, found: DeliveryObject) -> str:
    (source,) = await unit.rows(
        _Source,
        """
        SELECT format, body FROM delivery
        JOIN event ON event.id = event_id
        WHERE delivery.id = %(id)s
        """,
        id=found.id,
    )
    return body_for(source.format, source.body).decode()
