"""Adds transfers to blocks that the cursor has passed, without counting any money twice.

A transfer that was *inferred* from a balance stands for everything unexplained up to its
block. So whatever turns up later, at or below that block, has been counted already.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import count

from msgspec import Struct

from gateway.chain import balances, own_wallets, transfers
from gateway.chain.changes import change_and_mark
from gateway.chain.model import UNSEEN, Balance, Block, Outflow, Tip
from gateway.chain.tips import hold_cursor, keep_in_window
from gateway.chain.unmined import link_to_inferred, loose_transfers
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.network import Network


class _Kept(Struct):
    hash: str
    read_at: datetime


class _Stored(Struct):
    id: str
    match_key: str
    asset_key: str
    units: int
    tx_hash: str | None
    inferred: bool
    block_height: int


async def store_old_blocks(
    unit: Unit, network: Network, tip: Tip, blocks: Sequence[Block], now: datetime
) -> bool:
    """False if one is known not to be on our chain. The caller vouches for those not kept."""
    await hold_cursor(unit, tip)
    for block in blocks:
        header, kept = block.header, await _kept(unit, network, block.header.height)
        if header.height > tip.height or (kept and kept.hash != header.hash):
            return False
    loose = await loose_transfers(unit, network.name, tip.height, now)
    for block in blocks:
        await store_transfers(unit, network, link_to_inferred(block, loose), now)
    await store_balances(unit, network, tip, blocks, now)
    return True


async def store_transfers(unit: Unit, network: Network, block: Block, now: datetime) -> None:
    header = block.header
    # Otherwise a reorg above this block could not be told from one that takes it.
    await keep_in_window(unit, network.name, header, now)
    kept = await _kept(unit, network, header.height)
    rows = transfers.mined_rows(network, block)
    stored = await _mined_transfers(unit, network, [row.match_key for row in rows])
    ids = {each.id for each in stored}
    inferred = [each for each in stored if each.inferred and each.block_height >= header.height]
    missed = []
    for row in (row for row in rows if row.id not in ids):
        covering = [
            each
            for each in inferred
            if (each.match_key, each.asset_key) == (row.match_key, row.asset_key)
        ]
        if not covering or row.authorization_id:
            missed.append(row)
        elif covering[0].tx_hash is None and covering[0].units == row.units:
            await _name(unit, covering[0].id, row)
    await transfers.store(unit, network, missed, None, kept.read_at if kept else now)
    await balances.record_outflows(unit, network, [block])
    # Coin that passed through a sweep in an old block may be on record as a deposit.
    moves = [each for each in block.wallet_moves if each.target != "cold" or each.signed_as]
    await own_wallets.record_moves(unit, network, [Block(header, wallet_moves=moves)])


async def _name(unit: Unit, transfer_id: str, row: transfers.Row) -> None:
    await change_and_mark(
        unit,
        """
        changed AS (
            UPDATE transfer
            SET tx_hash = %(hash)s, sender = %(sender)s, other_senders = %(others)s::text[]
            WHERE id = %(id)s
            RETURNING payment_id
        )
        """,
        id=transfer_id,
        hash=row.tx_hash,
        sender=row.sender,
        others=list(row.other_senders),
    )


async def store_balances(
    unit: Unit, network: Network, tip: Tip, blocks: Sequence[Block], now: datetime
) -> None:
    """Books what each balance has beyond our records, which are complete up to these blocks."""
    for block in blocks:
        for held in block.balances:
            asset, key = network.assets[held.asset], held.match_key
            expected = await balances.expected_balances(
                unit, network, asset, [key], block.header.height
            )
            units = held.units - expected.get(key, 0)
            if units > 0:
                await _store_inferred(unit, network, tip, block, held, units, now)
            elif units and not held.changed_here:
                # Only a sweep takes money from there, and only to its cold wallet.
                swept = [Outflow(key, held.asset, -units, None, UNSEEN)]
                await balances.record_outflows(unit, network, [Block(block.header, outflows=swept)])


async def _store_inferred(
    unit: Unit, network: Network, tip: Tip, block: Block, held: Balance, units: int, now: datetime
) -> None:
    match_key, asset, header = held.match_key, network.assets[held.asset], block.header
    stored = await _mined_transfers(unit, network, [match_key])
    # The first number that is free, so that after a reorg the same money gets its old id.
    ids = (
        transfers.transfer_id(network.chain_key, match_key, asset.key, units, n) for n in count()
    )
    taken = {each.id for each in stored}
    transfer_id = next(each for each in ids if each not in taken)
    # It may be a transfer whose transaction has run again where we could not trace it.
    loose = await loose_transfers(unit, network.name, tip.height, now)
    own = [each for each in loose if each.match_key == match_key]
    hidden = [
        each for each in own if each.is_displaced or not each.tx_hash or not held.changed_here
    ]
    sent_at = header.time
    if not held.changed_here:
        # Where the node has forgotten when it came, the doubt goes the payer's way.
        sql = (
            "SELECT issued_at FROM deposit_address WHERE scope = %(scope)s AND match_key = %(key)s"
        )
        (issued_at,) = await unit.column(datetime, sql, scope=network.scope, key=match_key)
        sent_at = min(sent_at, max(tip.synced_at or sent_at, issued_at))
    row = transfers.Row(
        id=transfer_id,
        match_key=match_key,
        asset=asset.symbol,
        asset_key=asset.key,
        decimals=asset.decimals,
        units=units,
        tx_hash=None,
        inferred=True,
        spends=(transfer_id, *(spend for each in hidden for spend in each.spends)),
        maturity=0,
        sent_at=sent_at,
    )
    kept = await _kept(unit, network, header.height)
    await transfers.store(unit, network, [row.place_in(block)], None, kept.read_at if kept else now)


async def _kept(unit: Unit, network: Network, height: int) -> _Kept | None:
    sql = "SELECT hash, read_at FROM block WHERE network = %(network)s AND height = %(height)s"
    return await unit.row(_Kept, sql, network=network.name, height=height)


async def _mined_transfers(unit: Unit, network: Network, match_keys: list[str]) -> list[_Stored]:
    return await unit.rows(
        _Stored,
        """
        SELECT stored.* FROM deposit_address AS address, LATERAL (
            SELECT {fields} FROM transfer
            WHERE payment_id = address.payment_id AND network = %(network)s
            OFFSET 0
        ) AS stored
        WHERE scope = %(scope)s
          AND address.match_key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
          AND block_height IS NOT NULL
        ORDER BY block_height
        """,
        network=network.name,
        scope=network.scope,
        keys=as_json(match_keys),
    )
