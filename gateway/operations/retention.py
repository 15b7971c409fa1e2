"""Deletes what only explains the past. Payments, events, deliveries and the books stay for good,
and the watchers drop their own old blocks."""

from datetime import datetime, timedelta

from gateway.core import clock
from gateway.core.ids import id_floor
from gateway.infra.db.database import Database, Unit
from gateway.infra.host.settings import RetentionSettings

# Small enough for a statement to hold nothing up.
BATCH = 5000
BATCHES_PER_RUN = 40
# Each thinned price stands for this much time.
PRICE_STEP = timedelta(hours=1)
PRICE_STEPS_PER_RUN = 24


async def apply_retention(database: Database, settings: RetentionSettings) -> None:
    now = clock.now()
    for _ in range(BATCHES_PER_RUN):
        async with database.unit() as unit:
            if await _forget_attempts(unit, now - timedelta(days=settings.attempt_days)) < BATCH:
                break
    for _ in range(PRICE_STEPS_PER_RUN):
        async with database.unit() as unit:
            if not await _thin_next_prices(unit, now - timedelta(days=settings.price_days)):
                break


async def _forget_attempts(unit: Unit, before: datetime) -> int:
    # No attempt is older than its delivery, whose id has an index and sorts by age.
    return await unit.execute(
        """
        DELETE FROM delivery_attempt
        WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM delivery_attempt
            WHERE delivery_id < %(first_kept)s AND started_at < %(before)s
            ORDER BY delivery_id
            LIMIT %(count)s
            FOR UPDATE SKIP LOCKED
        ))
        """,
        first_kept=id_floor("dlv", before),
        before=before,
        count=BATCH,
    )


async def _thin_next_prices(unit: Unit, before: datetime) -> bool:
    """Keeps each symbol's first and last price of the next hour. False if that is too recent.

    Some 150 currencies move all day. What money was worth is stored with the money.
    """
    await unit.lock("thin prices")
    (start,) = await unit.column(
        datetime,
        """
        SELECT coalesce(
            (SELECT thinned_until FROM price_history),
            (SELECT date_trunc('hour', min(since)) FROM rate),
            %(before)s
        )
        """,
        before=before,
    )
    if start + PRICE_STEP > before:
        return False
    await unit.execute(
        """
        WITH RECURSIVE priced AS (
            SELECT min(symbol) AS symbol FROM rate
            UNION ALL
            SELECT (SELECT min(symbol) FROM rate WHERE symbol > priced.symbol)
            FROM priced WHERE symbol IS NOT NULL
        ),
        thinned AS (
            DELETE FROM rate
            WHERE ctid = ANY(ARRAY(
                SELECT inner_price.ctid FROM priced, LATERAL (
                    SELECT ctid, lead(since) OVER (ORDER BY since) AS following FROM rate
                    WHERE symbol = priced.symbol AND since >= %(start)s AND since < %(end)s
                    ORDER BY since
                    OFFSET 1
                ) AS inner_price
                WHERE following IS NOT NULL
            ))
        )
        INSERT INTO price_history (thinned_until) VALUES (%(end)s)
        ON CONFLICT (single) DO UPDATE SET thinned_until = excluded.thinned_until
        """,
        start=start,
        end=start + PRICE_STEP,
    )
    return True
