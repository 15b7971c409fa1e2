"""A merchant's request that a watcher look at one transaction."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from gateway.chain.addresses import UNMATCHED
from gateway.core.errors import Conflict, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit

MAX_PENDING = 100

Result = Literal["checked", "not_found", "failed"]


class CheckObject(Struct):
    id: str
    livemode: bool
    network: str
    tx_hash: str
    status: Literal["pending", Result]
    # The store's payments that the transaction is known to pay.
    reference_ids: list[str]
    created_at: datetime


class PendingCheck(Struct):
    id: str
    tx_hash: str
    # The address of the payment that the merchant thinks it was for.
    match_key: str | None
    block_height: int | None


async def request_check(
    unit: Unit,
    store_id: str,
    network: str,
    tx_hash: str,
    payment_id: str | None,
    now: datetime,
    block_height: int | None = None,
) -> CheckObject:
    check_id = new_id("chk", now)
    # Each costs calls to a node, which the operator may pay for.
    accepted = await unit.execute(
        """
        INSERT INTO transaction_check (
            id, store_id, network, tx_hash, payment_id, status, created_at, block_height
        )
        SELECT %(id)s, %(store_id)s, %(network)s, %(tx_hash)s, %(payment_id)s, 'pending', %(now)s,
               %(block_height)s::bigint
        FROM transaction_check
        WHERE network = %(network)s AND status = 'pending' AND store_id = %(store_id)s
        HAVING count(*) < %(most)s
        """,
        id=check_id,
        store_id=store_id,
        network=network,
        tx_hash=tx_hash,
        payment_id=payment_id,
        now=now,
        block_height=block_height,
        most=MAX_PENDING,
    )
    if not accepted:
        raise Conflict(
            "too_many_checks", f"{MAX_PENDING} checks are waiting for {network} already."
        )
    return await find_check(unit, store_id, check_id)


async def find_check(unit: Unit, store_id: str, check_id: str) -> CheckObject:
    check = await unit.row(
        CheckObject,
        """
        SELECT asked.id, livemode, network, tx_hash, status, asked.created_at, ARRAY(
            SELECT DISTINCT coalesce(assigned_to, payment_id) FROM transfer
            JOIN deposit_address USING (payment_id, match_key)
            JOIN wallet ON wallet.id = wallet_id
            WHERE tx_hash = asked.tx_hash AND network = asked.network
              AND wallet.store_id = asked.store_id
              -- At a shared address, it may have been assigned to another store's payment.
              AND (assigned_to IS NULL OR index IS NOT NULL)
              AND NOT starts_with(coalesce(assigned_to, payment_id), %(unmatched)s)
        ) AS reference_ids
        FROM transaction_check AS asked
        JOIN store ON store.id = asked.store_id
        WHERE asked.id = %(id)s AND store_id = %(store_id)s
        """,
        id=check_id,
        store_id=store_id,
        unmatched=UNMATCHED,
    )
    if check is None:
        raise NotFound("transaction check")
    return check


async def next_check(unit: Unit, network: str, scope: str) -> PendingCheck | None:
    return await unit.row(
        PendingCheck,
        """
        SELECT id, tx_hash, block_height, (
            SELECT match_key FROM deposit_address
            WHERE payment_id = asked.payment_id AND scope = %(scope)s
            ORDER BY issued_at DESC
            LIMIT 1
        )
        FROM transaction_check AS asked
        WHERE network = %(network)s AND status = 'pending'
        ORDER BY id
        LIMIT 1
        """,
        network=network,
        scope=scope,
    )


async def finish_check(unit: Unit, check_id: str, result: Result) -> None:
    sql = "UPDATE transaction_check SET status = %(status)s WHERE id = %(id)s"
    await unit.execute(sql, id=check_id, status=result)
