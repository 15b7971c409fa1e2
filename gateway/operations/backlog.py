"""What is waiting for a worker."""

from msgspec import Struct

from gateway.infra.database import Unit


class Queue(Struct):
    kind: str
    # Including what waits for its next attempt, or is under way.
    unfinished: int
    due: int
    oldest_due_seconds: float


async def queues(unit: Unit) -> list[Queue]:
    """Each kind of leased work that there is, and `review`, the payments to be judged again."""
    return await unit.rows(
        Queue,
        """
        SELECT kind, count(*) AS unfinished, count(*) FILTER (WHERE due_at <= now()) AS due,
               greatest(extract(epoch FROM now() - min(due_at)), 0) AS oldest_due_seconds
        FROM work
        GROUP BY kind
        UNION ALL
        SELECT 'review', marked + overdue, marked + overdue, coalesce(seconds, 0)
        FROM (SELECT count(*) AS marked FROM chain_change) AS by_the_chain, (
            SELECT count(*) AS overdue, extract(epoch FROM now() - min(review_at)) AS seconds
            FROM payment WHERE review_at <= now()
        ) AS by_the_clock
        """,
    )


async def failing_endpoints(unit: Unit) -> int:
    sql = "SELECT count(failing_since) FROM endpoint WHERE deleted_at IS NULL"
    return (await unit.column(int, sql))[0]
