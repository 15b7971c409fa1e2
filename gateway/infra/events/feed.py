"""Reads a store's events in an order that never gains an entry behind a poller.

Transactions commit out of the order in which they wrote, so the order of writing will not
do. An event gets its `position` only once it has committed, from the first reader to come
by, under a lock. Writers never wait for that.
"""

from msgspec import Struct

from gateway.core.errors import Invalid
from gateway.infra.db.unit import Unit

# The most events that one read of some types looks at.
STRIDE = 2000
# In place of a cursor, it asks for only the newest event, from which to go on.
LATEST = "latest"


class StoredEvent(Struct):
    id: str
    body: str


class DatedEvent(StoredEvent):
    # An id of the event's own age. A paid event's id has the age of its payment.
    age_mark: str


class _Stretch(Struct):
    events: list[DatedEvent]
    position: int


class _Place(Struct):
    written: int
    position: int | None


async def read_feed(
    unit: Unit, store_id: str, key_id: str, after: str | None, limit: int
) -> list[StoredEvent]:
    await unit.lock(f"event feed {store_id}")
    if after == LATEST:
        return await _latest(unit, store_id, key_id)
    position = await _restart(unit, key_id, after) if after else 0
    if after and position is None:
        while (position := (await _find(unit, store_id, after)).position) is None:
            await _place_oldest(unit, store_id, 10_000)
    # One more, for the event that the poller has read, which can come again after a restore.
    await _place_oldest(unit, store_id, limit + 1)
    return await unit.rows(
        StoredEvent,
        """
        SELECT id, body FROM event
        WHERE store_id = %(store_id)s AND position > %(position)s AND id <> %(after)s
        ORDER BY position
        LIMIT %(limit)s
        """,
        store_id=store_id,
        position=position,
        after=after or "",
        limit=limit,
    )


async def _latest(unit: Unit, store_id: str, key_id: str) -> list[StoredEvent]:
    # A cursor that is taken now cannot be one from before a restore.
    await unit.execute("DELETE FROM feed_restart WHERE key_id = %(key_id)s", key_id=key_id)
    while await _place_oldest(unit, store_id, 10_000) == 10_000:
        pass
    return await unit.rows(
        StoredEvent,
        """
        SELECT id, body FROM event WHERE store_id = %(store_id)s AND position IS NOT NULL
        ORDER BY position DESC
        LIMIT 1
        """,
        store_id=store_id,
    )


async def _restart(unit: Unit, key_id: str, after: str) -> int | None:
    """Where to read from, for as long as a key comes with its first cursor since a restore."""
    found = await unit.column(
        int,
        """
        WITH moved_on AS (
            DELETE FROM feed_restart WHERE key_id = %(key_id)s AND lost_cursor <> %(after)s
        )
        UPDATE feed_restart SET lost_cursor = %(after)s
        WHERE key_id = %(key_id)s AND coalesce(lost_cursor = %(after)s, true)
        RETURNING least(position, (SELECT position FROM event WHERE id = %(after)s))
        """,
        key_id=key_id,
        after=after,
    )
    return found[0] if found else None


async def read_types(
    unit: Unit, store_id: str, position: int, types: list[str], first_id: str, limit: int
) -> tuple[list[DatedEvent], int]:
    """For a reader that keeps its own place. Also gives the position that it has read up to."""
    await unit.lock(f"event feed {store_id}")
    await _place_oldest(unit, store_id, STRIDE)
    (stretch,) = await unit.rows(
        _Stretch,
        """
        WITH wanted AS (
            SELECT id, body, position, age_mark
            FROM event, LATERAL (
                SELECT greatest(id, 'evt_' || lpad(
                    to_hex(substring(body FROM '"timestamp_ms":([0-9]+)')::bigint * 1000), 15, '0'
                )) AS age_mark
            ) AS dated
            WHERE store_id = %(store_id)s AND position > %(start)s AND position <= %(end)s
              AND type = ANY(%(types)s) AND age_mark >= %(first_id)s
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


async def _place_oldest(unit: Unit, store_id: str, count: int) -> int:
    return await unit.execute(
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
