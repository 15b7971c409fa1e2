"""The one follow loop: reads a network's new blocks and keeps our chain in step with it."""

import logging
from datetime import datetime

from gateway.chain import forks, tips
from gateway.chain.advance import Advance, store_advance
from gateway.chain.model import Header, Tip
from gateway.chain.transfers import loose_transfers
from gateway.core import clock
from gateway.infra.database import Database
from gateway.networks.network import Network
from gateway.networks.node import NodeError
from gateway.stores.wallets import record_checks, wallets_to_check
from watchers.source import Source

log = logging.getLogger(__name__)

HEADERS_PER_STEP = 32


class ForkTooDeep(NodeError):
    def __init__(self, height: int) -> None:
        super().__init__(f"the node's chain shares no block with ours down to height {height}")


class Follower:
    def __init__(self, database: Database, network: Network) -> None:
        self._database = database
        self._network = network

    async def poll(self, source: Source) -> None:
        """Reads up to the node's head, committing as it goes."""
        began = clock.now()
        head = await source.head()
        await self._check_wallets(source, began)
        tip = await self._tip(source, head)
        if head.height < tip.height:
            raise NodeError(f"its head is at {head.height}, behind ours at {tip.height}")
        max_age = self._network.max_head_age
        is_stale = max_age is not None and began - head.time > max_age
        while True:
            tip = await self._step(source, tip, head, None if is_stale else began)
            if tip.height >= head.height:
                break
        if is_stale:
            raise NodeError(f"its head is from {head.time:%Y-%m-%d %H:%M:%S} UTC")

    async def _tip(self, source: Source, head: Header) -> Tip:
        name = self._network.name
        async with self._database.unit() as unit:
            tip = await tips.load_tip(unit, name)
        if tip:
            return tip
        start = max(head.height - source.start_depth, 0)
        (first,) = await source.headers(start, start)
        async with self._database.unit() as unit:
            return await tips.begin_at(unit, name, first)

    async def _step(self, source: Source, tip: Tip, head: Header, began: datetime | None) -> Tip:
        anchor = tip.height, tip.hash
        if head.height == tip.height and head.hash != tip.hash:
            anchor = await self._find_fork(source, tip)
        advance = await self._read(source, anchor, head, began)
        if advance is None:
            advance = await self._read(source, await self._find_fork(source, tip), head, began)
        if advance is None:
            raise NodeError("its blocks do not link up")
        async with self._database.unit() as unit:
            new_tip = await store_advance(unit, self._network, tip, advance, clock.now())
        if advance.anchor_height < tip.height:
            log.warning(
                "Reorg: blocks %d to %d were replaced", advance.anchor_height + 1, tip.height
            )
        return new_tip

    async def _read(
        self, source: Source, anchor: tuple[int, str], head: Header, began: datetime | None
    ) -> Advance | None:
        """None if the node's next block does not build on the anchor."""
        network, (height, anchor_hash) = self._network, anchor
        async with self._database.unit() as unit:
            loose = await loose_transfers(unit, network.name, height, clock.now())
        last = min(head.height, height + source.blocks_per_step)
        spends = {spend for transfer in loose for spend in transfer.spends}
        blocks = await source.blocks(height + 1, last, spends) if last > height else []
        if blocks and blocks[0].header.parent_hash != anchor_hash:
            return None
        if not forks.is_linked([block.header for block in blocks]):
            raise NodeError("its chain changed while it was being read")

        mined = {seen.tx_hash for block in blocks for seen in block.sightings}
        asked = sorted({transfer.tx_hash for transfer in loose if transfer.tx_hash} - mined)
        return Advance(
            anchor_height=height,
            anchor_hash=anchor_hash,
            blocks=blocks,
            confirmed_height=last - network.confirmations + 1,
            synced_at=began if last == head.height else None,
            known=dict(zip(asked, await source.known(asked), strict=True)),
        )

    async def _find_fork(self, source: Source, tip: Tip) -> tuple[int, str]:
        """The last block that the node's chain shares with ours. It writes nothing."""
        last = tip.height
        while True:
            first = max(last - HEADERS_PER_STEP + 1, 0)
            async with self._database.unit() as unit:
                ours = await tips.kept_hashes(unit, tip.network, first - 1, last)
            if not ours:
                raise ForkTooDeep(last + 1)
            theirs = await source.headers(first, last)
            if not forks.is_linked(theirs):
                raise NodeError("its chain changed while it was being read")
            if (shared := forks.last_shared_height(ours, theirs)) is not None:
                return shared, ours[shared]
            last = first - 1

    async def _check_wallets(self, source: Source, now: datetime) -> None:
        if not self._network.needs_wallet_check:
            return
        async with self._database.unit() as unit:
            wallets = await wallets_to_check(unit, self._network, now)
        if wallets:
            answers = await source.are_contracts([wallet.destination for wallet in wallets])
            checks = {wallet.id: answer for wallet, answer in zip(wallets, answers, strict=True)}
            async with self._database.unit() as unit:
                await record_checks(unit, self._network, checks, now)
