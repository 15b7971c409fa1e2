"""What is waiting for a worker, or for a person."""

from typing import Literal

from msgspec import Struct

from gateway.clearing.sending.signers import Freeze
from gateway.infra.db.unit import Unit


class Queue(Struct):
    kind: str
    # Including what waits for its next attempt, or is under way.
    unfinished: int
    due: int
    oldest_due_seconds: float


async def queues(unit: Unit) -> list[Queue]:
    """Each kind of leased work, payments to `review`, and addresses' changes to `book`."""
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
        UNION ALL
        SELECT 'book', count(*), count(*), coalesce(extract(epoch FROM now() - min(marked_at)), 0)
        FROM money_change
        """,
    )


async def open_failures(unit: Unit) -> int:
    return (await unit.column(int, "SELECT count(*) FROM failure WHERE status = 'open'"))[0]


class PayoutState(Struct):
    store_id: str
    network: str
    frozen: Freeze | Literal["own_wallet"] | None


async def payout_states(unit: Unit) -> list[PayoutState]:
    return await unit.rows(
        PayoutState,
        """
        SELECT store_id, network, frozen FROM signer
        JOIN signer_state ON signer_id = signer.id
        WHERE purpose = 'hot' AND retired_at IS NULL
        UNION ALL
        SELECT store_id, network, 'own_wallet' FROM wallet_freeze
        ORDER BY 1, 2
        """,
    )


async def failing_endpoints(unit: Unit) -> int:
    sql = "SELECT count(failing_since) FROM endpoint WHERE deleted_at IS NULL"
    return (await unit.column(int, sql))[0]


async def disabled_endpoints(unit: Unit) -> int:
    sql = "SELECT count(disabled_at) FROM endpoint WHERE deleted_at IS NULL"
    return (await unit.column(int, sql))[0]


class Tally(Struct):
    store_id: str
    kind: str
    count: int


async def open_follow_ups(unit: Unit) -> list[Tally]:
    """By their reason."""
    return await unit.rows(
        Tally,
        """
        SELECT store.id AS store_id, kind, count
        FROM store, LATERAL (
            SELECT reason AS kind, count(*) FROM follow_up
            WHERE store_id = store.id AND status = 'open'
            GROUP BY reason
        ) AS by_reason
        """,
    )


async def unread_alerts(unit: Unit) -> list[Tally]:
    sql = "SELECT store_id, kind, count(*) FROM alert WHERE NOT is_read GROUP BY store_id, kind"
    return await unit.rows(Tally, sql)


async def oldest_unmailed_seconds(unit: Unit) -> float:
    sql = """
        SELECT coalesce(extract(epoch FROM now() - min(created_at)), 0)::float8
        FROM alert WHERE NOT is_mailed
    """
    return (await unit.column(float, sql))[0]
