"""Moves a network's cursor, in the one transaction that stores what the blocks held."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from gateway.chain import transfers
from gateway.chain.changes import REVIEW
from gateway.chain.model import Block, Header, Tip
from gateway.infra.database import LostRace, Unit, as_json
from gateway.networks.network import Network


@dataclass(frozen=True)
class Advance:
    # The last of our blocks that stays. It is below the tip after a reorg.
    anchor_height: int
    anchor_hash: str
    blocks: Sequence[Block]
    confirmed_height: int
    # Set if this reaches a healthy node's head: when that poll began.
    synced_at: datetime | None
    # For the transactions of transfers with no block, whether the node knows them.
    known: Mapping[str, bool] = field(default_factory=dict)


async def store_advance(
    unit: Unit, network: Network, old: Tip, advance: Advance, now: datetime
) -> Tip:
    height = advance.anchor_height + len(advance.blocks)
    new = Tip(
        network.name,
        height,
        advance.blocks[-1].header.hash if advance.blocks else advance.anchor_hash,
        min(advance.confirmed_height, height),
        advance.synced_at or old.synced_at,
    )
    moved = (new.hash, new.confirmed_height) != (old.hash, old.confirmed_height)
    if moved or advance.known:
        await unit.begin()
    await _move_cursor(unit, old, new)
    marked = 0
    if advance.anchor_height < old.height:
        await _forget_blocks_after(unit, network.name, advance.anchor_height)
        marked += await transfers.unmine_after(unit, network.name, advance.anchor_height, now)
    if advance.blocks:
        await _keep_blocks(unit, network, [block.header for block in advance.blocks])
        marked += await transfers.record_mined(unit, network, advance.blocks, old.synced_at, now)
        marked += await transfers.record_displaced(unit, network.name, advance.blocks)
    if advance.known:
        marked += await transfers.record_known(unit, network.name, advance.known, now)
    if moved:
        marked += await transfers.mark_decided(unit, old, new, advance.anchor_height)
    if marked:
        unit.wakes.add(REVIEW)
    return new


async def _move_cursor(unit: Unit, old: Tip, new: Tip) -> None:
    # Checked against the old cursor, so that even two leaders at once could do no harm.
    moved = await unit.execute(
        """
        UPDATE tip
        SET height = %(height)s, hash = %(hash)s, confirmed_height = %(confirmed_height)s,
            synced_at = %(synced_at)s, fault = NULL
        WHERE network = %(network)s AND hash = %(old_hash)s
          AND confirmed_height = %(old_confirmed_height)s
        """,
        network=new.network,
        height=new.height,
        hash=new.hash,
        confirmed_height=new.confirmed_height,
        synced_at=new.synced_at,
        old_hash=old.hash,
        old_confirmed_height=old.confirmed_height,
    )
    if not moved:
        raise LostRace(f"another watcher moved the cursor of {new.network}")


async def _forget_blocks_after(unit: Unit, network: str, height: int) -> None:
    await unit.execute(
        "DELETE FROM block WHERE network = %(network)s AND height > %(height)s",
        network=network,
        height=height,
    )


async def _keep_blocks(unit: Unit, network: Network, headers: Sequence[Header]) -> None:
    await unit.execute(
        """
        WITH out_of_window AS (
            DELETE FROM block WHERE network = %(network)s AND height <= %(too_old)s
        )
        INSERT INTO block (network, height, hash, parent_hash, time)
        SELECT %(network)s, height, hash, parent_hash, time
        FROM json_populate_recordset(NULL::block, %(headers)s)
        WHERE height > %(too_old)s
        """,
        network=network.name,
        headers=as_json(headers),
        too_old=headers[-1].height - network.keep_blocks,
    )
