"""Where a poll begins: at the stored tip, near the head for a new network, or at a resync."""

from contextlib import suppress
from datetime import datetime

from gateway.chain import tips
from gateway.chain.advance import start_at
from gateway.chain.model import Tip
from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.networks.network import Header, Network
from gateway.payments.rules.deposits import BLOCK_CLOCK_ERROR
from watchers.nodes import Halt
from watchers.source import BlockSource, Forgotten, linked_headers


async def stored_tip(database: Database, network: Network) -> Tip | None:
    async with database.unit() as unit:
        tip = await tips.load_tip(unit, network.name)
        if tip and tip.chain_key != network.chain_key:
            raise Halt(f"this name belongs to {tip.chain_key}; give the new chain another")
        # Under a second name, all its money would be found and counted again.
        if tip is None and (name := await tips.name_of_chain(unit, network.chain_key)):
            raise Halt(f"this chain has been followed as {name}, and must keep that name")
    return tip


async def starting_tip(database: Database, network: Network, source: BlockSource) -> Tip:
    if (tip := await stored_tip(database, network)) is None:
        first = await _first_point(database, network.name, source)
    elif tip.restart_height is not None:
        first = await _restart_point(database, network.name, source, tip.restart_height)
    else:
        return tip
    async with database.unit() as unit:
        return await start_at(unit, network, first, clock.now())


async def _first_point(database: Database, network: str, source: BlockSource) -> Header:
    """Near the head, unless a gateway that was lost may have taken payments before that."""
    height = max((await source.head()).height - source.start_depth, 0)
    async with database.unit() as unit:
        since = await tips.first_reading_from(unit, network)
    # Balances can stand in for blocks that the node no longer has.
    with suppress(Forgotten):
        if since:
            height = await last_height_before(source, since - BLOCK_CLOCK_ERROR, height)
        return await _header(source, height)
    return await source.head()


async def last_height_before(source: BlockSource, moment: datetime, highest: int) -> int:
    low, high = 0, highest
    while low < high:
        middle = (low + high + 1) // 2
        is_before = True
        with suppress(Forgotten):
            is_before = (await _header(source, middle)).time < moment
        low, high = (middle, high) if is_before else (low, middle - 1)
    return low


async def _restart_point(
    database: Database, network: str, source: BlockSource, asked: int
) -> Header:
    """Below every deposit that the node's chain lacks, and never below one that it holds.

    A node may no longer have the traces or the state that an old deposit was found by.
    """
    head = await source.head()
    height, below = min(asked, head.height), None
    while True:
        async with database.unit() as unit:
            block = await tips.last_block_with_deposit(unit, network, below)
        if block is None:
            break
        if block.height <= head.height and (await _header(source, block.height)).hash == block.hash:
            height = max(height, block.height)
            break
        height, below = min(height, block.height - 1), block.height

    header = await _header(source, height)
    async with database.unit() as unit:
        kept = await tips.kept_hashes(unit, network, height, height)
    if height > 0 and kept.get(height, header.hash) != header.hash:
        raise Halt(f"block {height} is above the fork. Run tillwatch resync with a lower height")
    return header


async def _header(source: BlockSource, height: int) -> Header:
    (header,) = await linked_headers(source, height, height)
    return header
