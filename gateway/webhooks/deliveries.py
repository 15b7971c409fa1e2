"""Deliveries as the merchant sees them, and resending."""

from datetime import datetime
from typing import Any, Literal, get_args

from msgspec import Struct
from sqlalchemy import (
    Boolean,
    ColumnElement,
    Select,
    Text,
    and_,
    literal_column,
    select,
    text,
    true,
)

from gateway.core.errors import NotFound
from gateway.core.ids import id_floor
from gateway.infra.database import Unit
from gateway.infra.events import DELIVERY
from gateway.infra.paging import matching, newest_first
from gateway.infra.tables import delivery, endpoint, work
from gateway.infra.work import run_now
from gateway.stores.tables import store
from gateway.webhooks.sender import GATE
from gateway.webhooks.signing import Format, body_for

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


_STATUS = literal_column(
    f"""
    CASE WHEN delivery.status <> 'pending' THEN delivery.status ELSE
        CASE {GATE} WHEN 'hold' THEN 'held' WHEN 'stop' THEN 'dropped' ELSE 'pending' END
    END
    """,
    Text,
)
_ATTEMPTS = literal_column(
    """
    ARRAY(
        SELECT delivery_attempt FROM delivery_attempt
        WHERE delivery_id = delivery.id
        ORDER BY started_at
    )
    """,
    Text,
)

# As constants, for the sake of the partial index.
_STORED_AS = {
    status: literal_column(f"delivery.status = '{status}'", Boolean)
    for status in get_args(DeliveryStatus)
}
# The few whose gate is worth a look. The gate decides; this only spares it a long backlog.
_MAYBE_GATED = f"""
    delivery.id = ANY(ARRAY(
        SELECT waiting.id FROM endpoint AS gone, LATERAL (
            SELECT id FROM work WHERE kind = '{DELIVERY}' AND lane = gone.id OFFSET 0
        ) AS waiting
        WHERE gone.store_id = :store AND gone.deleted_at IS NOT NULL
        UNION ALL
        SELECT own.id FROM payment AS shaken, LATERAL (
            SELECT id FROM delivery WHERE payment_id = shaken.id OFFSET 0
        ) AS own
        WHERE shaken.store_id = :store AND shaken.shipping <> 'go'
    ))
"""


def _ways_to_have(status: str, store_id: str) -> list[ColumnElement[bool]]:
    """Each is asked for by itself, as each has an index of its own."""
    stored = _STORED_AS[status]
    gated = and_(text(_MAYBE_GATED).bindparams(store=store_id), *matching((_STATUS, status)))
    ways: dict[str, list[ColumnElement[bool]]] = {
        # The planner would take `= 'pending'` to be rare, and so sort the whole backlog.
        "pending": [and_(stored, _STATUS != "held", _STATUS != "dropped")],
        "held": [gated],
        "dropped": [stored, gated],
    }
    return ways.get(status, [stored])


def _deliveries(*conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    return (
        select(
            delivery.c.id,
            store.c.livemode,
            delivery.c.endpoint_id,
            delivery.c.event_id,
            delivery.c.event_type.label("event"),
            delivery.c.payment_id.label("reference_id"),
            _STATUS.label("status"),
            delivery.c.created_at,
            work.c.due_at.label("next_attempt_at"),
            _ATTEMPTS.label("attempts"),
        )
        .select_from(delivery)
        .join(store, store.c.id == delivery.c.store_id)
        .join(endpoint, endpoint.c.id == delivery.c.endpoint_id)
        .outerjoin(work, work.c.id == delivery.c.id)
        .where(*conditions)
    )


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
    conditions = matching(
        (delivery.c.store_id, store_id),
        (delivery.c.id, delivery_id),
        (delivery.c.event_type, event),
        (delivery.c.endpoint_id, endpoint_id),
        (delivery.c.payment_id, reference_id),
    )
    if event_id:
        # A delivery's id begins with its event's, so no index is needed for this.
        prefix = "dlv" + event_id[3:]
        conditions += [
            delivery.c.id > prefix,
            delivery.c.id < prefix + "z",
            delivery.c.event_id == event_id,
        ]
    by_id = {}
    for way in _ways_to_have(status, store_id) if status else [true()]:
        query = _deliveries(*conditions, way)
        for each in await newest_first(unit, DeliveryObject, query, delivery.c.id, after, limit):
            by_id[each.id] = each
    found = [by_id[key] for key in sorted(by_id, reverse=True)[:limit]]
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
    found = await find_delivery(unit, store_id, delivery_id)
    await unit.begin()
    await run_now(unit, DELIVERY, {delivery_id: found.endpoint_id})
    await unit.execute("UPDATE delivery SET status = 'pending' WHERE id = %(id)s", id=delivery_id)
    return await find_delivery(unit, store_id, delivery_id)


async def resend_failed(unit: Unit, store_id: str, since: datetime) -> int:
    """Returns how many. Those of a deleted endpoint stay as they are."""
    unit.wakes.add(DELIVERY)
    await unit.begin()
    return await unit.execute(
        """
        WITH revived AS (
            UPDATE delivery SET status = 'pending'
            WHERE store_id = %(store_id)s AND status = 'failed' AND id >= %(first_id)s
              AND endpoint_id IN (SELECT id FROM endpoint WHERE deleted_at IS NULL)
            RETURNING id, endpoint_id
        )
        INSERT INTO work (kind, lane, id)
        SELECT %(kind)s, endpoint_id, id FROM revived
        ON CONFLICT DO NOTHING
        """,
        store_id=store_id,
        first_id=id_floor("dlv", since),
        kind=DELIVERY,
    )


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
