"""Deletes what only explains the past. Payments, events, deliveries and the books stay for good,
and the watchers drop their own old blocks."""

from datetime import datetime, timedelta

from gateway.core import clock
from gateway.core.ids import id_floor
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.infra.host.settings import RetentionSettings

# Small enough for a statement to hold nothing up.
BATCH = 5000
INSTANCE_BATCH = 200
BATCHES_PER_RUN = 40
# Each thinned price stands for this much time.
PRICE_STEP = timedelta(hours=1)
PRICE_STEPS_PER_RUN = 24


async def apply_retention(database: Database, settings: RetentionSettings) -> None:
    now = clock.now()
    for forget, days, batch in (
        (_forget_attempts, settings.attempt_days, BATCH),
        (_forget_instances, settings.instance_days, INSTANCE_BATCH),
        (_forget_messages, settings.instance_days, BATCH),
        (_forget_evaluations, settings.evaluation_days, BATCH),
    ):
        if days is None:
            continue
        for _ in range(BATCHES_PER_RUN):
            async with database.unit() as unit:
                if await forget(unit, now - timedelta(days=days)) < batch:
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


async def _forget_instances(unit: Unit, before: datetime) -> int:
    """With their histories, tasks and steps. The audit log keeps what those did to money."""
    ids = await unit.column(
        str,
        """
        SELECT id FROM process_instance AS old
        WHERE id < %(first_kept)s AND ended_at < %(before)s
          -- Those that have called one another go together.
          AND NOT EXISTS (
              SELECT FROM process_instance
              WHERE (id = old.root_id OR root_id = coalesce(old.root_id, old.id))
                AND (ended_at IS NULL OR ended_at >= %(before)s)
          )
          AND NOT EXISTS (
              SELECT FROM case_payment JOIN case_file ON case_file.id = case_id
              WHERE case_payment.reference_id = old.reference_id AND case_file.status <> 'closed'
          )
        ORDER BY id
        LIMIT %(count)s
        FOR UPDATE SKIP LOCKED
        """,
        first_kept=id_floor("ins", before),
        before=before,
        count=INSTANCE_BATCH,
    )
    if ids:
        await unit.execute(
            """
            WITH task AS (DELETE FROM process_task WHERE instance_id = ANY(%(ids)s) RETURNING id),
            step AS (DELETE FROM flow WHERE id = ANY(ARRAY(SELECT id FROM task))),
            queued AS (DELETE FROM work WHERE id = ANY(ARRAY(SELECT id FROM task))),
            steps_past AS (DELETE FROM flow_event WHERE flow_id = ANY(ARRAY(SELECT id FROM task))),
            reviewed AS (DELETE FROM failure WHERE flow_id = ANY(ARRAY(SELECT id FROM task))),
            history AS (DELETE FROM process_visit WHERE instance_id = ANY(%(ids)s)),
            evaluated AS (
                UPDATE evaluation SET instance_id = NULL WHERE instance_id = ANY(%(ids)s)
            )
            DELETE FROM process_instance WHERE id = ANY(%(ids)s)
            """,
            ids=ids,
        )
    return len(ids)


async def _forget_messages(unit: Unit, before: datetime) -> int:
    """Those that reached no instance. The others go with theirs."""
    return await unit.execute(
        """
        DELETE FROM process_message
        WHERE id = ANY(ARRAY(
            SELECT id FROM process_message
            WHERE instance_id IS NULL AND expires_at < %(before)s
            LIMIT %(count)s
        ))
        """,
        before=before,
        count=BATCH,
    )


async def _forget_evaluations(unit: Unit, before: datetime) -> int:
    """Not while their instance or their experiment is still under way."""
    return await unit.execute(
        """
        DELETE FROM evaluation
        WHERE id = ANY(ARRAY(
            SELECT id FROM evaluation AS old
            WHERE id < %(first_kept)s
              AND NOT EXISTS (
                  SELECT FROM experiment WHERE id = old.experiment_id AND adopted IS NULL
              )
              AND NOT EXISTS (
                  SELECT FROM process_instance WHERE id = old.instance_id AND ended_at IS NULL
              )
            ORDER BY id
            LIMIT %(count)s
            FOR UPDATE OF old SKIP LOCKED
        ))
        """,
        first_kept=id_floor("evl", before),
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
