"""Adds transfers to blocks that the cursor has passed, without counting any money twice.

A transfer that was *inferred* from a balance stands for everything unexplained up to its
block. So whatever turns up later, at or below that block, has been counted already.
"""

from datetime import datetime
from itertools import count

from msgspec import Struct

from gateway.chain import balances, transfers
from gateway.chain.loose import loose_transfers
from gateway.chain.model import Block, Header, Tip
from gateway.chain.tips import hold_cursor
from gateway.infra.database import Unit, as_json
from gateway.networks.network import Asset, Network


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


async def store_old_block(
    unit: Unit, network: Network, tip: Tip, block: Block, now: datetime
) -> bool:
    """False if the block is not on our chain. One below the kept window is taken on trust."""
    header = block.header
    await hold_cursor(unit, tip)
    kept = await _kept(unit, network, header.height)
    if header.height > tip.height or (kept and kept.hash != header.hash):
        return False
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
        if not covering:
            missed.append(row)
        elif covering[0].tx_hash is None and covering[0].units == row.units:
            sql = "UPDATE transfer SET tx_hash = %(tx_hash)s WHERE id = %(id)s"
            await unit.execute(sql, id=covering[0].id, tx_hash=row.tx_hash)
    await transfers.store(unit, network, missed, None, kept.read_at if kept else now)
    await balances.record_outflows(unit, network, [block])
    return True


async def inferred_up_to(unit: Unit, network: Network, match_key: str, asset: Asset) -> int:
    """The height up to which the address's balance has been accounted for in that way, or -1."""
    stored = await _mined_transfers(unit, network, [match_key])
    heights = [
        each.block_height for each in stored if each.inferred and each.asset_key == asset.key
    ]
    return max(heights, default=-1)


class Holding(Struct):
    """What an address held at the end of a block, and when the unexplained part was sent."""

    match_key: str
    asset: Asset
    header: Header
    balance: int
    sent_at: datetime


async def store_inferred(
    unit: Unit, network: Network, tip: Tip, holding: Holding, now: datetime
) -> None:
    """Books what the address held at that block beyond what our records explain."""
    match_key, asset, header = holding.match_key, holding.asset, holding.header
    await hold_cursor(unit, tip)
    expected = await balances.expected_balances(unit, network, asset, [match_key], header.height)
    stored = await _mined_transfers(unit, network, [match_key])
    units = holding.balance - expected.get(match_key, 0)
    if units <= 0:
        return
    # The first number that is free, so that after a reorg the same money gets its old id.
    ids = (
        transfers.transfer_id(network.chain_key, match_key, asset.key, units, n) for n in count()
    )
    taken = {each.id for each in stored}
    transfer_id = next(each for each in ids if each not in taken)
    # It may be a transfer whose transaction has run again where we could not trace it.
    loose = await loose_transfers(unit, network.name, tip.height, now)
    own = [each for each in loose if each.match_key == match_key]
    hidden = [each for each in own if each.is_displaced or each.tx_hash is None]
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
        sent_at=holding.sent_at,
    )
    kept = await _kept(unit, network, header.height)
    await transfers.store(
        unit, network, [row.place_in(header)], None, kept.read_at if kept else now
    )


async def _kept(unit: Unit, network: Network, height: int) -> _Kept | None:
    sql = "SELECT hash, read_at FROM block WHERE network = %(network)s AND height = %(height)s"
    return await unit.row(_Kept, sql, network=network.name, height=height)


async def _mined_transfers(unit: Unit, network: Network, match_keys: list[str]) -> list[_Stored]:
    return await unit.rows(
        _Stored,
        """
        SELECT stored.* FROM deposit_address AS address, LATERAL (
            SELECT * FROM transfer WHERE payment_id = address.payment_id OFFSET 0
        ) AS stored
        WHERE scope = %(scope)s
          AND address.match_key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
          AND network = %(network)s AND block_height IS NOT NULL
        ORDER BY block_height
        """,
        network=network.name,
        scope=network.scope,
        keys=as_json(match_keys),
    )
