"""Reads how far each network has been followed, and along which blocks."""

from msgspec import Struct

from gateway.chain.model import Header, Tip
from gateway.infra.database import Unit


async def load_tip(unit: Unit, network: str) -> Tip | None:
    return await unit.row(Tip, "SELECT * FROM tip WHERE network = %(network)s", network=network)


class _Kept(Struct):
    height: int
    hash: str


async def kept_hashes(unit: Unit, network: str, first: int, last: int) -> dict[int, str]:
    kept = await unit.rows(
        _Kept,
        """
        SELECT height, hash FROM block
        WHERE network = %(network)s AND height BETWEEN %(first)s AND %(last)s
        """,
        network=network,
        first=first,
        last=last,
    )
    return {block.height: block.hash for block in kept}


async def begin_at(unit: Unit, network: str, header: Header) -> Tip:
    """Starts a network's chain. The header's own block is taken as read."""
    await unit.execute(
        """
        WITH first_block AS (
            INSERT INTO block (network, height, hash, parent_hash, time)
            VALUES (%(network)s, %(height)s, %(hash)s, %(parent_hash)s, %(time)s)
        )
        INSERT INTO tip (network, height, hash, confirmed_height)
        VALUES (%(network)s, %(height)s, %(hash)s, -1)
        """,
        network=network,
        height=header.height,
        hash=header.hash,
        parent_hash=header.parent_hash,
        time=header.time,
    )
    return Tip(network, header.height, header.hash, -1)


async def record_fault(unit: Unit, network: str, fault: str) -> None:
    await unit.execute(
        "UPDATE tip SET fault = %(fault)s WHERE network = %(network)s", network=network, fault=fault
    )
