"""Moves a network's cursor, in the one transaction that stores what the blocks held."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from gateway.chain import awaited, backfill, balances, own_wallets, transfers, unmined
from gateway.chain.changes import change_and_mark
from gateway.chain.model import Block, Tip
from gateway.infra.db.unit import LostRace, Unit, as_json
from gateway.networks.network import Header, Network


@dataclass(frozen=True)
class CursorMove:
    # The last of our blocks that stays. It is below the tip after a reorg.
    anchor_height: int
    anchor_hash: str
    # In order, and the last is the new tip. Those that held nothing for us may be left out.
    blocks: Sequence[Block]
    confirmed_height: int


async def store_advance(
    unit: Unit, network: Network, old: Tip, advance: CursorMove, now: datetime
) -> Tip:
    anchor_height = advance.anchor_height
    blocks = [block for block in advance.blocks if block.header.height > anchor_height]
    height = blocks[-1].header.height if blocks else anchor_height
    new = replace(
        old,
        height=height,
        hash=blocks[-1].header.hash if blocks else advance.anchor_hash,
        confirmed_height=min(advance.confirmed_height, height),
        settled_height=min(old.settled_height, anchor_height),
    )
    if new == old:
        return old
    await _move_cursor(unit, old, new)
    if anchor_height < old.height:
        await _undo_after(unit, network.name, anchor_height, now)
    if blocks:
        await _keep_blocks(unit, network, [block.header for block in blocks], now)
        await transfers.record_mined(unit, network, blocks, old.synced_at, now)
        await balances.record_outflows(unit, network, blocks)
        await own_wallets.record_moves(unit, network, blocks)
        for block in blocks:
            await awaited.record_outputs(unit, network.name, block.awaited, block.header, now)
        await unmined.record_displaced(unit, network.name, blocks)
    # Money at an address that was not being watched can turn up below the old tip.
    for block in advance.blocks[: len(advance.blocks) - len(blocks)]:
        await backfill.store_transfers(unit, network, block, now)
    await backfill.store_balances(unit, network, new, advance.blocks, now)
    await transfers.mark_confirmed(unit, network, old, new, anchor_height)
    return new


async def store_synced(
    unit: Unit,
    network: Network,
    tip: Tip,
    as_of: datetime,
    known: Mapping[str, bool],
    now: datetime,
) -> None:
    """All that a healthy node had at `as_of` is stored. `known` covers the loose transfers."""
    synced = await unit.execute(
        """
        WITH mended AS (DELETE FROM network_fault WHERE network = %(network)s)
        UPDATE tip
        SET settled_height = confirmed_height,
            synced_at = greatest(synced_at, %(as_of)s),
            fingerprint = %(fingerprint)s
        WHERE network = %(network)s AND hash = %(hash)s
        """,
        network=network.name,
        hash=tip.hash,
        as_of=as_of,
        fingerprint=network.fingerprint,
    )
    if not synced:
        raise LostRace(f"another watcher moved the cursor of {network.name}")
    if known:
        await unmined.record_known(unit, network.name, known, now)
        await unmined.mark_settled(unit, tip)


async def start_at(unit: Unit, network: Network, header: Header, now: datetime) -> Tip:
    """Starts a network's chain, or starts it again. The header's own block is taken as read."""
    (tip,) = await unit.rows(
        Tip,
        """
        INSERT INTO tip AS old (network, chain_key, height, hash, confirmed_height)
        VALUES (%(network)s, %(chain_key)s, %(height)s, %(hash)s, -1)
        ON CONFLICT (network) DO UPDATE
        SET height = excluded.height,
            hash = excluded.hash,
            confirmed_height = least(old.confirmed_height, excluded.height),
            settled_height = least(old.settled_height, excluded.height),
            restart_height = NULL
        RETURNING {fields}
        """,
        network=network.name,
        chain_key=network.chain_key,
        height=header.height,
        hash=header.hash,
    )
    await _undo_after(unit, network.name, header.height, now)
    await unit.execute("DELETE FROM block WHERE network = %(network)s", network=network.name)
    await _keep_blocks(unit, network, [header], now)
    return tip


async def _move_cursor(unit: Unit, old: Tip, new: Tip) -> None:
    # Checked against the old cursor, so that even two leaders at once could do no harm.
    moved = await unit.execute(
        """
        UPDATE tip
        SET height = %(height)s, hash = %(hash)s,
            confirmed_height = %(confirmed_height)s, settled_height = %(settled_height)s
        WHERE network = %(network)s AND hash = %(old_hash)s
          AND confirmed_height = %(old_confirmed_height)s AND restart_height IS NULL
        """,
        network=new.network,
        height=new.height,
        hash=new.hash,
        confirmed_height=new.confirmed_height,
        settled_height=new.settled_height,
        old_hash=old.hash,
        old_confirmed_height=old.confirmed_height,
    )
    if not moved:
        raise LostRace(f"another watcher moved the cursor of {new.network}")


async def _undo_after(unit: Unit, network: str, height: int, now: datetime) -> None:
    await change_and_mark(
        unit,
        """
        blocks AS (DELETE FROM block WHERE network = %(network)s AND height > %(height)s),
        outputs AS (
            UPDATE seen_output SET block_height = NULL, block_time = NULL
            WHERE network = %(network)s AND block_height > %(height)s
        ),
        moves AS (
            UPDATE wallet_move SET block_height = NULL
            WHERE network = %(network)s AND block_height > %(height)s
        ),
        mark AS (
            INSERT INTO reorg_mark AS old (network, height) VALUES (%(network)s, %(height)s)
            ON CONFLICT (network) DO UPDATE SET height = least(old.height, excluded.height)
        ),
        changed AS (
            DELETE FROM outflow WHERE network = %(network)s AND block_height > %(height)s
            RETURNING payment_id
        )
        """,
        network=network,
        height=height,
    )
    await unmined.unmine_after(unit, network, height, now)


async def _keep_blocks(
    unit: Unit, network: Network, headers: Sequence[Header], now: datetime
) -> None:
    """The last one below the window stays: after an outage it may be all that a reorg leaves."""
    await unit.execute(
        """
        WITH out_of_window AS (
            DELETE FROM block
            WHERE network = %(network)s AND height < (
                SELECT max(height) FROM block WHERE network = %(network)s AND height <= %(too_old)s
            )
        )
        INSERT INTO block (network, height, hash, parent_hash, time, read_at)
        SELECT %(network)s, height, hash, parent_hash, time, %(now)s
        FROM json_populate_recordset(NULL::block, %(headers)s)
        """,
        network=network.name,
        headers=as_json(headers),
        too_old=headers[-1].height - network.keep_blocks,
        now=now,
    )
