"""Our chain as clearing needs it, from a watcher that asks seldom and keeps only some blocks."""

import asyncio
import time
from datetime import timedelta

from gateway.chain import tips
from gateway.chain.model import Tip, is_lagging
from gateway.chain.poll_requests import request_poll
from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.networks.network import Header, Network
from gateway.networks.node import NodeError
from gateway.networks.treasury import Treasury

# Well within the 128 blocks of state that a pruned node keeps, on the fastest chains too.
FRESH_SECONDS = 10
FRESH_BLOCKS = 8
WAIT_SECONDS = 6


async def fresh_tip(database: Database, network: Network) -> Tip | None:
    """Asks for a poll if the tip is old. If none comes soon, the old one has to do."""
    age = timedelta(seconds=max(FRESH_SECONDS, FRESH_BLOCKS * network.block_seconds))
    since, give_up_at, has_asked = clock.now() - age, time.monotonic() + WAIT_SECONDS, False
    while True:
        async with database.unit() as unit:
            tip = await tips.load_tip(unit, network.name)
            is_hopeless = is_lagging(network, tip, clock.now()) or time.monotonic() > give_up_at
            if tip is None or tip.synced_after(since) or is_hopeless:
                return tip
            if not has_asked:
                request_poll(unit, network.name, since)
        has_asked = True
        await asyncio.sleep(0.2)


async def our_block(database: Database, treasury: Treasury, height: int) -> Header | None:
    """It is kept from now on. None if the height is above our tip, or below all that we keep."""
    name = treasury.network.name
    async with database.unit() as unit:
        above = await tips.kept_from(unit, name, height)
        if above is None or height < await tips.first_kept_height(unit, name):
            return None
    if above.height == height:
        return above
    header, again = await treasury.headers([height, above.height])
    if again.hash != above.hash or header.height != height:
        raise NodeError("it is on another branch than ours")
    async with database.unit() as unit:
        await tips.keep_ancestor(unit, name, header, above, clock.now())
    return header
