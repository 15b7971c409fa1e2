"""Deliveries as the merchant sees them, and resending."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from sqlalchemy import (
    and_,
    any_,
    bindparam,
    case,
    func,
    literal_column,
    or_,
    select,
    union_all,
)

from gateway.core.clock import EPOCH
from gateway.core.errors import NotFound
from gateway.infra.db.listing import Expression, Listing, array_of, constant
from gateway.infra.db.unit import Unit
from gateway.infra.events import delivery_rows
from gateway.infra.events.outbox import DELIVERY, LANE_OF_DELIVERY, URGENT_LANE
from gateway.infra.events.tables import delivery, delivery_attempt, endpoint
from gateway.infra.work.tables import work
from gateway.infra.work.work_queue import ensure, run_now
from gateway.networks.catalog import Catalog
from gateway.payments.records.tables import payment
from gateway.stores.tables import store
from gateway.webhooks.btcpay import BACKDROP, Backdrop
from gateway.webhooks.sender import GATE
from gateway.webhooks.signing import Format, bodies_for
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


_STATUS = case(
    (delivery.c.status != constant("pending"), delivery.c.status),
    else_=case(
        {constant("hold"): constant("held"), constant("stop"): constant("dropped")},
        value=literal_column(GATE),
        else_=constant("pending"),
    ),
)
_ATTEMPTS = (
    select(delivery_attempt.table_valued())
    .where(delivery_attempt.c.delivery_id == delivery.c.id)
    .order_by(delivery_attempt.c.started_at)
)


def _maybe_gated() -> Expression:
    """The few whose gate is worth a look. The gate decides; this only spares it a long backlog."""
    gone, shaken = endpoint.alias("gone"), payment.alias("shaken")
    lanes = [gone.c.id, gone.c.id.concat(constant(URGENT_LANE))]
    waiting = select(work.c.id).where(work.c.kind == constant(DELIVERY), work.c.lane.in_(lanes))
    own = select(delivery.c.id).where(delivery.c.payment_id == shaken.c.id)
    of_gone = select(func.unnest(array_of(waiting.correlate(gone)))).where(
        gone.c.store_id == bindparam("store_id"),
        or_(gone.c.deleted_at.is_not(None), gone.c.disabled_at.is_not(None)),
    )
    of_shaken = select(func.unnest(array_of(own.correlate(shaken)))).where(
        shaken.c.store_id == bindparam("store_id"), shaken.c.shipping != constant("go")
    )
    return delivery.c.id == any_(array_of(union_all(of_gone, of_shaken)))


_DELIVERIES = Listing(
    DeliveryObject,
    delivery,
    joined=delivery.join(store, store.c.id == delivery.c.store_id)
    .join(endpoint, endpoint.c.id == delivery.c.endpoint_id)
    .outerjoin(work, work.c.id == delivery.c.id),
    fields={
        "livemode": store.c.livemode,
        "event": delivery.c.event_type,
        "reference_id": delivery.c.payment_id,
        "status": _STATUS,
        "next_attempt_at": work.c.due_at,
        "attempts": array_of(_ATTEMPTS),
    },
    filters={
        "first_id": delivery.c.id > bindparam("first_id"),
        "end_id": delivery.c.id < bindparam("end_id"),
        # The planner would take `_STATUS = 'pending'` to be rare, and so sort the whole backlog.
        "pending": and_(
            delivery.c.status == constant("pending"),
            _STATUS.not_in([constant("held"), constant("dropped")]),
        ),
        "gated_as": and_(_maybe_gated(), bindparam("gated_as") == _STATUS),
        **{
            name: delivery.c.status == constant(name) for name in ("delivered", "failed", "dropped")
        },
    },
    aged_by=delivery.c.created_at,
)
# By status. Each is asked for by itself, as each has an index of its own.
_WAYS_TO_HAVE: dict[str, list[dict[str, object]]] = {
    "pending": [{"pending": True}],
    "held": [{"gated_as": "held"}],
    "delivered": [{"delivered": True}],
    "failed": [{"failed": True}],
    # In this order, as one can go from the first to the second between the two.
    "dropped": [{"gated_as": "dropped"}, {"dropped": True}],
}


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
    # A delivery's id begins with its event's, so no index is needed for that filter.
    prefix = f"dlv{event_id[3:]}" if event_id else None
    filters = {
        "id": delivery_id,
        "event_id": event_id,
        "event_type": event,
        "endpoint_id": endpoint_id,
        "payment_id": reference_id,
        "first_id": prefix,
        "end_id": prefix and f"{prefix}z",
    }
    by_id = {}
    for way in _WAYS_TO_HAVE[status] if status else [{}]:
        for each in await _DELIVERIES.page(unit, store_id, after, limit, **filters, **way):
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
    await delivery_rows.reopen(unit, delivery_id)
    return await find_delivery(unit, store_id, delivery_id)


class Resent(Struct):
    count: int
    # Of those, the ones that wait for their endpoint to be turned on, or for a reorg to end.
    held: int


class _Refused(Struct):
    id: str
    lane: str
    gate: str


async def resend_failed(unit: Unit, store_id: str, since: datetime | None) -> Resent:
    """Those that have run out of retries, and those that wait for one.

    `since` goes by the last attempt, which may be days after the event.
    """
    refused = await unit.rows_after(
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
        {delivery_rows.REOPEN_THE_REFUSED}
        """,
        _Refused,
        "SELECT {fields} FROM refused",
        store_id=store_id,
        since=since or EPOCH,
    )
    await ensure(unit, DELIVERY, {each.id: each.lane for each in refused}, hastens=True)
    return Resent(count=len(refused), held=sum(each.gate == "hold" for each in refused))


class _Source(Struct):
    format: Format
    body: str
    backdrop: Backdrop | None


async def body_sent(unit: Unit, found: DeliveryObject, catalog: Catalog) -> str:
    (source,) = await unit.rows(
        _Source,
        f"""
        SELECT format, body, {BACKDROP} AS backdrop FROM delivery
        JOIN event ON event.id = event_id
        WHERE delivery.id = %(id)s
        """,
        id=found.id,
    )
    return b"\n".join(bodies_for(source.format, source.body, source.backdrop, catalog)).decode()
