"""The marks that a watcher leaves on payments whose facts have changed.

The review of a payment passes its mark on to clearing, which so always comes second.
"""

from collections.abc import Collection

from gateway.infra.db.unit import Unit, Write

REVIEW = "review"
MANY_TRANSFERS = 100

_PASS_ON = Write(
    "reviewed",
    """
    new_money_change AS (
        INSERT INTO money_change (payment_id)
        SELECT DISTINCT id FROM json_array_elements_text(%(reviewed)s) AS reviewed (id), LATERAL (
            SELECT FROM transfer JOIN tip USING (network)
            WHERE payment_id = reviewed.id
              AND (block_height <= confirmed_height OR lost_height IS NOT NULL)
            UNION ALL
            SELECT FROM transfer WHERE assigned_to = reviewed.id
            LIMIT 1
        ) AS money
    )
    """,
)


async def take_changed_payments(unit: Unit, count: int, *, large: bool) -> list[str]:
    """Either those with very many transfers, or the rest. The marks come back if the unit fails."""
    return await unit.column(
        str,
        f"""
        DELETE FROM chain_change
        WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM chain_change AS mark
            WHERE (
                SELECT true FROM transfer WHERE payment_id = mark.payment_id
                OFFSET {MANY_TRANSFERS} LIMIT 1
            ) IS {"NOT NULL" if large else "NULL"}
            ORDER BY payment_id
            LIMIT %(count)s
            FOR UPDATE SKIP LOCKED
        ))
        RETURNING payment_id
        """,
        count=count,
    )


async def drop_marks(unit: Unit, payment_id: str) -> None:
    await unit.execute("DELETE FROM chain_change WHERE payment_id = %(id)s", id=payment_id)


async def change_and_mark(unit: Unit, ctes: str, /, **params: object) -> None:
    """Runs CTEs of which one, named `changed`, gives the `payment_id`s to mark."""
    marked = await unit.execute(
        f"""
        WITH {ctes}
        INSERT INTO chain_change (payment_id)
        SELECT payment_id FROM changed
        UNION
        SELECT assigned_to FROM (SELECT DISTINCT payment_id FROM changed) AS owner, LATERAL (
            SELECT assigned_to FROM transfer WHERE payment_id = owner.payment_id OFFSET 0
        ) AS its
        WHERE assigned_to IS NOT NULL
        """,
        **params,
    )
    if marked:
        unit.wakes.add(REVIEW)


def pass_on_marks(unit: Unit, payment_ids: Collection[str]) -> None:
    """For those with money that is confirmed, or may have been."""
    unit.add(_PASS_ON, *payment_ids)


async def take_money_changes(unit: Unit, older_than_seconds: float, count: int) -> list[str]:
    return await unit.column(
        str,
        """
        DELETE FROM money_change
        WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM money_change
            WHERE marked_at <= now() - %(seconds)s * interval '1 second'
            ORDER BY marked_at
            LIMIT %(count)s
            FOR UPDATE SKIP LOCKED
        ))
        RETURNING payment_id
        """,
        seconds=older_than_seconds,
        count=count,
    )


async def put_back_money_change(unit: Unit, payment_id: str, wait_seconds: float) -> None:
    await unit.execute(
        """
        INSERT INTO money_change (payment_id, marked_at)
        VALUES (%(id)s, now() + %(seconds)s * interval '1 second')
        """,
        id=payment_id,
        seconds=wait_seconds,
    )


async def has_reorg_mark(unit: Unit, network: str) -> bool:
    sql = "SELECT FROM reorg_mark WHERE network = %(network)s"
    return bool(await unit.execute(sql, network=network))


async def take_reorg_mark(unit: Unit, network: str) -> int | None:
    """The height of the last block that all reorgs since the last call have left alone."""
    sql = "DELETE FROM reorg_mark WHERE network = %(network)s RETURNING height"
    return next(iter(await unit.column(int, sql, network=network)), None)
