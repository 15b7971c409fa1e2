"""Reads a store's events in an order that never gains an entry behind a poller.

Transactions commit out of the order in which they wrote, so the order of writing will not
do. An event gets its `position` only once it has committed, from the first reader to come
by, under a lock. Writers never wait for that.
"""

from msgspec import Struct

from gateway.core.errors import Invalid
from gateway.infra.database import Unit

# The most events that one read of some types looks at.
STRIDE = 2000


class StoredEvent(Struct):
    id: str
    body: str


class _Stretch(Struct):
    events: list[StoredEvent]
    position: int


class _Place(Struct):
    written: int
    position: int | None


async def read_feed(unit: Unit, store_id: str, after: str | None, limit: int) -> list[StoredEvent]:
    await unit.lock(f"event feed {store_id}")
    position = 0
    if after:
        while (placed := (await _find(unit, store_id, after)).position) is None:
            await _place_oldest(unit, store_id, 10_000)
        position = placed
    await _place_oldest(unit, store_id, limit)
    return await unit.rows(
        StoredEvent,
        """
        SELECT id, body FROM event
        WHERE store_id = %(store_id)s AND position > %(position)s
        ORDER BY position
        LIMIT %(limit)s
        """,
        store_id=store_id,
        position=position,
        limit=limit,
    )


async def read_types(
    unit: Unit, store_id: str, position: int, types: list[str], first_id: str, limit: int
) -> tuple[list[StoredEvent], int]:
    """For a reader that keeps its own place. Also gives the position that it has read up to."""
    await unit.lock(f"event feed {store_id}")
    await _place_oldest(unit, store_id, STRIDE)
    (stretch,) = await unit.rows(
        _Stretch,
        """
        WITH wanted AS (
            SELECT id, body, position FROM event
            WHERE store_id = %(store_id)s AND position > %(start)s AND position <= %(end)s
              AND type = ANY(%(types)s) AND id >= %(first_id)s
            ORDER BY position
            LIMIT %(limit)s
        )
        SELECT ARRAY(SELECT to_json(wanted) FROM wanted ORDER BY position) AS events, least(
            %(end)s::bigint,
            (SELECT max(position) FROM wanted HAVING count(*) = %(limit)s),
            (
                SELECT coalesce(max(position), 0) FROM event
                WHERE store_id = %(store_id)s AND position IS NOT NULL
            )
        ) AS position
        """,
        store_id=store_id,
        types=types,
        first_id=first_id,
        limit=limit,
        start=position,
        end=position + STRIDE,
    )
    return stretch.events, stretch.position


async def read_payment_feed(
    unit: Unit, store_id: str, payment_id: str, after: str | None, limit: int
) -> list[StoredEvent]:
    """One payment's events are written under its row lock, so they commit in order."""
    return await unit.rows(
        StoredEvent,
        """
        SELECT id, body FROM event
        WHERE payment_id = %(payment_id)s AND store_id = %(store_id)s AND written > %(written)s
        ORDER BY written
        LIMIT %(limit)s
        """,
        store_id=store_id,
        payment_id=payment_id,
        written=(await _find(unit, store_id, after)).written if after else 0,
        limit=limit,
    )


async def _find(unit: Unit, store_id: str, event_id: str) -> _Place:
    place = await unit.row(
        _Place,
        "SELECT written, position FROM event WHERE id = %(id)s AND store_id = %(store_id)s",
        id=event_id,
        store_id=store_id,
    )
    if place is None:
        raise Invalid("after", "is not the event_id of an event of this store")
    return place


async def _place_oldest(unit: Unit, store_id: str, count: int) -> None:
    await unit.execute(
        """
        WITH oldest AS (
            SELECT id, row_number() OVER (ORDER BY written) AS rank
            FROM event
            WHERE store_id = %(store_id)s AND position IS NULL
            ORDER BY written
            LIMIT %(count)s
        )
        UPDATE event
        SET position = oldest.rank + (
            SELECT coalesce(max(position), 0) FROM event
            WHERE store_id = %(store_id)s AND position IS NOT NULL
        )
        FROM oldest
        WHERE event.id = oldest.id
        """,
        store_id=store_id,
        count=count,
    )
