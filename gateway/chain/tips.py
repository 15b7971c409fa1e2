"""Reads how far each network has been followed, and along which blocks."""

from datetime import datetime

from msgspec import Struct

from gateway.chain.model import Tip
from gateway.infra.db.unit import LostRace, Unit, as_json
from gateway.networks.network import Header


async def load_tip(unit: Unit, network: str) -> Tip | None:
    return await unit.row(
        Tip, "SELECT {fields} FROM tip WHERE network = %(network)s", network=network
    )


async def hold_cursor(unit: Unit, tip: Tip) -> None:
    held = await unit.execute(
        "SELECT FROM tip WHERE network = %(network)s AND hash = %(hash)s FOR UPDATE",
        network=tip.network,
        hash=tip.hash,
    )
    if not held:
        raise LostRace(f"another watcher moved the cursor of {tip.network}")


async def hold_block(unit: Unit, network: str, height: int) -> Header | None:
    """Our block at that height, which no reorg can undo before the unit ends."""
    sql = "SELECT {fields} FROM block WHERE network = %(network)s AND height = %(height)s FOR SHARE"
    return await unit.row(Header, sql, network=network, height=height)


async def kept_from(unit: Unit, network: str, height: int) -> Header | None:
    """The first of our blocks at that height or above."""
    return await unit.row(
        Header,
        """
        SELECT {fields} FROM block WHERE network = %(network)s AND height >= %(height)s
        ORDER BY height
        LIMIT 1
        """,
        network=network,
        height=height,
    )


async def keep_in_window(unit: Unit, network: str, header: Header, now: datetime) -> None:
    """Adds a block that was passed over. The caller holds the cursor."""
    await unit.execute(
        """
        INSERT INTO block (network, height, hash, parent_hash, time, read_at)
        SELECT %(network)s, height, hash, parent_hash, time, %(now)s
        FROM json_populate_record(NULL::block, %(header)s) AS new
        WHERE height > (SELECT min(height) FROM block WHERE network = %(network)s)
        ON CONFLICT DO NOTHING
        """,
        network=network,
        header=as_json(header),
        now=now,
    )


async def keep_ancestor(
    unit: Unit, network: str, ancestor: Header, ours: Header, now: datetime
) -> None:
    """Unless a reorg has taken our block by now."""
    await unit.execute("SELECT FROM tip WHERE network = %(network)s FOR SHARE", network=network)
    if await kept_from(unit, network, ours.height) == ours:
        await keep_in_window(unit, network, ancestor, now)


async def first_kept_height(unit: Unit, network: str) -> int:
    sql = "SELECT coalesce(min(height), 0) FROM block WHERE network = %(network)s"
    (height,) = await unit.column(int, sql, network=network)
    return height


class KeptBlock(Struct):
    height: int
    hash: str


async def kept_hashes(unit: Unit, network: str, first: int, last: int) -> dict[int, str]:
    kept = await unit.rows(
        KeptBlock,
        """
        SELECT height, hash FROM block
        WHERE network = %(network)s AND height BETWEEN %(first)s AND %(last)s
        """,
        network=network,
        first=first,
        last=last,
    )
    return {block.height: block.hash for block in kept}


async def last_kept(unit: Unit, network: str, highest: int, count: int) -> dict[int, str]:
    kept = await unit.rows(
        KeptBlock,
        """
        SELECT height, hash FROM block WHERE network = %(network)s AND height <= %(highest)s
        ORDER BY height DESC
        LIMIT %(count)s
        """,
        network=network,
        highest=highest,
        count=count,
    )
    return {block.height: block.hash for block in kept}


async def last_block_with_deposit(unit: Unit, network: str, below: int | None) -> KeptBlock | None:
    return await unit.row(
        KeptBlock,
        """
        SELECT block_height AS height, block_hash AS hash FROM transfer
        WHERE network = %(network)s AND block_height < %(below)s
        ORDER BY block_height DESC
        LIMIT 1
        """,
        network=network,
        below=2**62 if below is None else below,
    )


class Fault(Struct):
    message: str
    # It will not pass by itself.
    halted: bool


async def load_fault(unit: Unit, network: str) -> Fault | None:
    sql = "SELECT message, halted FROM network_fault WHERE network = %(network)s"
    return await unit.row(Fault, sql, network=network)


async def record_fault(unit: Unit, network: str, fault: Fault) -> None:
    await unit.execute(
        """
        INSERT INTO network_fault (network, message, halted)
        VALUES (%(network)s, %(message)s, %(halted)s)
        ON CONFLICT (network) DO UPDATE SET message = excluded.message, halted = excluded.halted
        """,
        network=network,
        message=fault.message,
        halted=fault.halted,
    )


async def name_of_chain(unit: Unit, chain_key: str) -> str | None:
    sql = "SELECT network FROM tip WHERE chain_key = %(key)s"
    return next(iter(await unit.column(str, sql, key=chain_key)), None)


async def ask_first_reading_from(unit: Unit, networks: list[str], since: datetime) -> None:
    """Those that have been followed go on from their tips."""
    await unit.execute(
        """
        INSERT INTO first_reading (network, since)
        SELECT network, %(since)s FROM unnest(%(networks)s::text[]) AS network
        WHERE network NOT IN (SELECT network FROM tip)
        ON CONFLICT DO NOTHING
        """,
        networks=networks,
        since=since,
    )


async def first_reading_from(unit: Unit, network: str) -> datetime | None:
    sql = "SELECT since FROM first_reading WHERE network = %(network)s"
    return next(iter(await unit.column(datetime, sql, network=network)), None)


async def request_restart(unit: Unit, network: str, height: int) -> None:
    sql = "UPDATE tip SET restart_height = %(height)s WHERE network = %(network)s"
    await unit.execute(sql, network=network, height=height)


async def blocks_to_verify(unit: Unit, tip: Tip, confirmed_height: int) -> dict[int, str]:
    """Those with money that is about to be confirmed, or that another node contradicts."""
    kept = await unit.rows(
        KeptBlock,
        """
        SELECT height, hash FROM block
        WHERE network = %(network)s AND height = ANY(ARRAY(
            SELECT block_height FROM transfer
            WHERE network = %(network)s AND block_height BETWEEN %(first)s AND %(last)s
            UNION
            SELECT block_height FROM outflow
            WHERE network = %(network)s AND block_height BETWEEN %(first)s AND %(last)s
            UNION
            SELECT block_height FROM seen_output
            WHERE network = %(network)s AND block_height BETWEEN %(first)s AND %(last)s
            UNION
            SELECT max(block_height) FROM transfer
            WHERE network = %(network)s AND held_from IS NOT NULL
              AND second_opinion = 'contradicts'
        ))
        """,
        network=tip.network,
        first=tip.confirmed_height + 1,
        last=confirmed_height,
    )
    return {block.height: block.hash for block in kept}
