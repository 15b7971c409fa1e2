"""Payments that the merchant's own wallet is to make, and the outputs that show them made."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from gateway.chain.model import Block
from gateway.infra.database import Unit, as_json


class Output(Struct):
    id: str
    tx_hash: str
    units: int
    block_height: int
    block_time: datetime


async def watch_for(unit: Unit, watch_id: str, network: str, match_key: str) -> None:
    await unit.execute(
        """
        INSERT INTO awaited_output (id, network, match_key, until)
        VALUES (%(id)s, %(network)s, %(match_key)s, 'infinity')
        ON CONFLICT (id) DO UPDATE SET until = 'infinity'
        """,
        id=watch_id,
        network=network,
        match_key=match_key,
    )


async def watch_until(unit: Unit, watch_id: str, until: datetime) -> None:
    sql = "UPDATE awaited_output SET until = %(until)s WHERE id = %(id)s"
    await unit.execute(sql, id=watch_id, until=until)


async def awaited_on(unit: Unit, network: str, now: datetime) -> set[str]:
    sql = "SELECT match_key FROM awaited_output WHERE network = %(network)s AND until > %(now)s"
    return set(await unit.column(str, sql, network=network, now=now))


async def record_outputs(unit: Unit, network: str, blocks: Sequence[Block], now: datetime) -> None:
    rows, twins = [], Counter[tuple[str, str, int]]()
    for block in blocks:
        for seen in block.awaited:
            twins[what := (seen.tx_hash, seen.match_key, seen.units)] += 1
            rows.append(
                {
                    "id": " ".join(map(str, (*what, twins[what]))),
                    "network": network,
                    "tx_hash": seen.tx_hash,
                    "match_key": seen.match_key,
                    "units": seen.units,
                    "block_height": block.header.height,
                    "block_time": block.header.time,
                    "read_at": now,
                }
            )
    if rows:
        await unit.execute(
            """
            INSERT INTO seen_output
            SELECT * FROM json_populate_recordset(NULL::seen_output, %(rows)s)
            ON CONFLICT DO NOTHING
            """,
            rows=as_json(rows),
        )


async def outputs_paying(unit: Unit, network: str, match_key: str, since: datetime) -> list[Output]:
    """Oldest first. No reorg can take them before the unit ends.

    They go by when they were read, as a reorg can put a new one at an old height.
    """
    await unit.begin()
    return await unit.rows(
        Output,
        """
        SELECT * FROM seen_output
        WHERE network = %(network)s AND match_key = %(match_key)s AND read_at > %(since)s
        ORDER BY block_height, id
        FOR SHARE
        """,
        network=network,
        match_key=match_key,
        since=since,
    )
