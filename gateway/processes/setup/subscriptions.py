"""Which events start which process.

The worker reads them from the store's event feed, so the code that writes an event does nothing
for processes, whether they are switched on or off.
"""

from datetime import datetime

from gateway.core.ids import id_floor
from gateway.infra.db.unit import Unit


async def lock(unit: Unit, store_id: str) -> None:
    """Held to change a store's definitions or its switch, and to start instances from events."""
    await unit.lock(f"processes {store_id}")


async def subscribe(
    unit: Unit, store_id: str, definition_id: str, events: list[str], now: datetime
) -> None:
    """One that it had already keeps its start, so that a new version misses no event."""
    await unit.execute(
        """
        WITH dropped AS (
            DELETE FROM process_subscription
            WHERE definition_id = %(id)s AND event_type <> ALL(%(events)s::text[])
        )
        INSERT INTO process_subscription (definition_id, event_type, store_id, first_event_id)
        SELECT %(id)s, unnest(%(events)s::text[]), %(store_id)s, %(first)s
        ON CONFLICT DO NOTHING
        """,
        id=definition_id,
        store_id=store_id,
        events=events,
        first=id_floor("evt", now),
    )
    await follow_feed_if_needed(unit, store_id, now)


async def follow_feed_if_needed(unit: Unit, store_id: str, now: datetime) -> None:
    await unit.execute(
        """
        WITH needed AS (
            SELECT FROM store
            WHERE id = %(id)s AND has_processes
              AND EXISTS (
                  SELECT FROM process_definition WHERE store_id = %(id)s AND latest_version > 0
              )
        ),
        stopped AS (
            DELETE FROM process_feed WHERE store_id = %(id)s AND NOT EXISTS (SELECT FROM needed)
        )
        INSERT INTO process_feed (store_id, first_event_id, position)
        SELECT %(id)s, %(first)s, (
            SELECT coalesce(max(position), 0) FROM event
            WHERE store_id = %(id)s AND position IS NOT NULL
        )
        FROM needed
        ON CONFLICT DO NOTHING
        """,
        id=store_id,
        first=id_floor("evt", now),
    )


async def is_listened_to(unit: Unit, store_id: str, event_type: str) -> bool:
    """Whether such an event would start a process now."""
    sql = """
        SELECT FROM process_subscription JOIN process_feed USING (store_id)
        WHERE store_id = %(store_id)s AND event_type = %(event_type)s
    """
    return bool(await unit.execute(sql, store_id=store_id, event_type=event_type))
