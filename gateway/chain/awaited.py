"""Payments that the merchant's own wallet is to make, and the outputs that show them made."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime

from msgspec import Struct

from gateway.chain.model import Sighting
from gateway.chain.unmined import Unmined
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.network import Header, Payee


class Output(Struct):
    id: str
    tx_hash: str
    units: int
    block_height: int | None
    block_time: datetime | None
    # When its block was read, or else when it was first seen.
    read_at: datetime
    # Since when the node has not had its transaction.
    unknown_since: datetime | None
    sender_key: str | None


async def watch_for(unit: Unit, watch_id: str, network: str, payee: Payee) -> None:
    await unit.execute(
        """
        INSERT INTO awaited_output (id, network, match_key, address, until)
        VALUES (%(id)s, %(network)s, %(match_key)s, %(address)s, 'infinity')
        """,
        id=watch_id,
        network=network,
        match_key=payee.match_key,
        address=payee.address,
    )


async def watch_until(unit: Unit, watch_id: str, until: datetime | None) -> None:
    """With None, until further notice."""
    sql = "UPDATE awaited_output SET until = coalesce(%(until)s::timestamptz, 'infinity')"
    await unit.execute(f"{sql} WHERE id = %(id)s", id=watch_id, until=until)


async def watch_at_least_until(unit: Unit, watch_id: str, until: datetime) -> None:
    sql = "UPDATE awaited_output SET until = greatest(until, %(until)s) WHERE id = %(id)s"
    await unit.execute(sql, id=watch_id, until=until)


async def awaited_on(unit: Unit, network: str, now: datetime) -> set[str]:
    sql = "SELECT match_key FROM awaited_output WHERE network = %(network)s AND until > %(now)s"
    return set(await unit.column(str, sql, network=network, now=now))


async def unsettled_payees(unit: Unit, network: str, now: datetime) -> list[Payee]:
    """Those who are still to be paid, or have a payment with no block."""
    return await unit.rows(
        Payee,
        """
        SELECT DISTINCT address, match_key FROM awaited_output AS watch
        WHERE network = %(network)s AND until > %(now)s AND (
            until = 'infinity' OR EXISTS (
                SELECT FROM seen_output
                WHERE network = watch.network AND match_key = watch.match_key
                  AND block_height IS NULL AND unknown_since IS NULL
            )
        )
        """,
        network=network,
        now=now,
    )


async def record_outputs(
    unit: Unit, network: str, seen: Sequence[Sighting], block: Header | None, read_at: datetime
) -> None:
    """Of one block, or of the mempool. An output has the same id in both, and on any branch."""
    rows, twins = [], Counter[tuple[str, str, int]]()
    for each in seen:
        twins[what := (each.tx_hash, each.match_key, each.units)] += 1
        rows.append(
            {
                "id": " ".join(map(str, (*what, twins[what]))),
                "network": network,
                "tx_hash": each.tx_hash,
                "match_key": each.match_key,
                "asset": each.asset,
                "units": each.units,
                "block_height": block and block.height,
                "block_time": block and block.time,
                "read_at": read_at,
                "sender_key": each.sender_key,
            }
        )
    if rows:
        await unit.execute(
            """
            INSERT INTO seen_output AS old
            SELECT * FROM json_populate_recordset(NULL::seen_output, %(rows)s)
            ON CONFLICT (network, id) DO UPDATE
            SET block_height = excluded.block_height, block_time = excluded.block_time,
                read_at = excluded.read_at, unknown_since = NULL
            WHERE old.block_height IS NULL
              AND (excluded.block_height IS NOT NULL OR old.unknown_since IS NOT NULL)
            """,
            rows=as_json(rows),
        )


async def unmined_outputs(unit: Unit, network: str) -> list[Unmined]:
    """Those that the node had in its mempool when it was last asked."""
    return await unit.rows(
        Unmined,
        """
        SELECT id, match_key, tx_hash, '{}'::text[] AS spends, false AS is_displaced
        FROM seen_output
        WHERE network = %(network)s AND block_height IS NULL AND unknown_since IS NULL
        """,
        network=network,
    )


async def lost_transactions(unit: Unit, network: str) -> list[str]:
    """Of outputs that a node has said it does not have."""
    return await unit.column(
        str,
        """
        SELECT tx_hash FROM seen_output
        WHERE network = %(network)s AND block_height IS NULL AND unknown_since IS NOT NULL
        """,
        network=network,
    )


async def record_unknown(unit: Unit, network: str, ids: Collection[str], now: datetime) -> None:
    await unit.execute(
        """
        UPDATE seen_output SET unknown_since = %(now)s
        WHERE network = %(network)s AND id = ANY(%(ids)s) AND block_height IS NULL
        """,
        network=network,
        ids=list(ids),
        now=now,
    )


async def outputs_paying(unit: Unit, network: str, match_key: str, asset: str) -> list[Output]:
    """Oldest first.

    One that has left the mempool counts until all of the mempool has been read again, which
    shows what has replaced it, if anything has.
    """
    return await unit.rows(
        Output,
        """
        SELECT {fields} FROM seen_output JOIN tip USING (network)
        WHERE network = %(network)s AND match_key = %(match_key)s AND asset = %(asset)s
          AND coalesce(unknown_since >= synced_at, true)
        ORDER BY block_height NULLS LAST, read_at, id
        """,
        network=network,
        match_key=match_key,
        asset=asset,
    )


async def hold_in_block(unit: Unit, network: str, output: Output) -> bool:
    """False if a reorg has moved it. None can do so before the unit ends."""
    held = await unit.execute(
        """
        SELECT FROM seen_output
        WHERE network = %(network)s AND id = %(id)s AND block_height = %(height)s
        FOR SHARE
        """,
        network=network,
        id=output.id,
        height=output.block_height,
    )
    return bool(held)
