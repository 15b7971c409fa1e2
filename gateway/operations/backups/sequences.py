"""Moves sequences past all that a shop can have seen of the time that a restore has lost."""

from datetime import UTC, datetime, timedelta

from gateway.infra.db.unit import Unit
from gateway.infra.events.outbox import FIRST_AFTER_A_RESTORE

# A jump goes by the clock, so that a second restore of one backup passes the first's events too.
# Counted from here, the seconds fit a shop's 32-bit column until 2094.
_ORIGIN = datetime(2026, 1, 1, tzinfo=UTC)


async def jump_sequences(unit: Unit, now: datetime) -> None:
    floor = max((now - _ORIGIN) // timedelta(seconds=1), FIRST_AFTER_A_RESTORE)
    # Money that was confirmed fast may have been lost since, so it ships only once judged again.
    await unit.execute(
        """
        UPDATE payment
        SET sequence = greatest(sequence, %(floor)s),
            shipping = CASE WHEN at_risk_usd > 0 AND shipping = 'go' THEN 'hold' ELSE shipping END
        """,
        floor=floor,
    )
    await unit.execute(
        "UPDATE flow SET version = greatest(version, %(floor)s) WHERE kind = ANY(%(kinds)s)",
        floor=floor,
        kinds=["settlement", "refund", "payout"],
    )


async def restart_pollers(unit: Unit) -> None:
    """A poller's place may be an event that a restore has lost, or a paid one that it has moved."""
    await unit.execute(
        """
        INSERT INTO feed_restart (key_id, position)
        SELECT id, (
            SELECT coalesce(max(position), 0) FROM event
            WHERE store_id = api_key.store_id AND position IS NOT NULL
        )
        FROM api_key
        ON CONFLICT (key_id) DO UPDATE SET lost_cursor = NULL
        """
    )
