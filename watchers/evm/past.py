"""What a node shows of the chain below one head. It outlasts a failure, so nothing is asked twice.

Blocks and balances are asked for by number. They are that head's ancestors if the node still has
the head on its chain afterwards, which `require_unchanged` checks.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from gateway.chain.model import Block
from gateway.networks.evm.balances import At, read_table
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.json_rpc import RpcClient, RpcFault
from gateway.networks.network import Asset, Header
from gateway.networks.node import NodeError
from watchers.evm.blocks import PRUNED, BlockReader
from watchers.source import Forgotten

# An address and an asset's symbol.
Place = tuple[str, str]
Balances = dict[Place, int]

# The longest that other deposits wait for traces. Those that take longer name theirs afterwards.
TRACE_SECONDS = 1.0
MAX_SLOW_TRACES = 2


class Stale(NodeError):
    """What has been fetched does not belong to one chain."""


async def read_places(
    rpc: RpcClient, assets: Sequence[Asset], holders: Collection[str], at: At
) -> Balances:
    """Without the places whose balance the token does not tell."""
    listed, tokens = list(holders), [asset.contract for asset in assets]
    return {
        (holder, asset.symbol): units
        for holder, row in zip(listed, await read_table(rpc, tokens, listed, at), strict=True)
        for asset, units in zip(assets, row, strict=True)
        if units is not None
    }


class Past:
    def __init__(
        self,
        network: EvmNetwork,
        rpc: RpcClient,
        reader: BlockReader,
        head: Header,
        slow_traces: list[asyncio.Task[Block | None]],
    ) -> None:
        self._network = network
        self._rpc = rpc
        self._reader = reader
        self.head = head
        self._slow_traces = slow_traces
        self._trace_seconds = TRACE_SECONDS
        self._balances: defaultdict[int, Balances] = defaultdict(dict)
        self._forgotten: set[int] = set()
        # Where a token gives no balance at the head. Those are left out at every height.
        self.unreadable: set[Place] = set()
        self._blocks: dict[int, Block] = {}
        self._traced: set[int] = set()
        self._has_gone_by_number = False

    async def balances(self, height: int, places: Collection[Place]) -> Balances | None:
        """None if the node has no state of that block, or a token then gave no balance."""
        known = self._balances[height]
        missing = [place for place in places if place not in known and place not in self.unreadable]
        if missing and height not in self._forgotten:
            try:
                known |= await self._read_balances(height, missing)
            except RpcFault:
                if height == self.head.height:
                    raise
                self._forgotten.add(height)
        missing = [place for place in missing if place not in known]
        if height == self.head.height:
            self.unreadable.update(missing)
            return known
        return None if missing else known

    async def at_head(self, places: Collection[Place]) -> Balances:
        return await self.balances(self.head.height, places) or {}

    async def block(self, height: int, spends: Collection[str]) -> Block:
        if height not in self._blocks:
            self._has_gone_by_number |= height != self.head.height
            (block,) = await self._reader.blocks([height], spends)
            if height == self.head.height and block.header != self.head:
                raise Stale("its chain changed while it was being read")
            self._blocks[height] = block
        return self._blocks[height]

    async def traced_block(self, height: int, spends: Collection[str]) -> Block:
        """The plain one, if the node has no traces or takes long over them."""
        block = await self.block(height, spends)
        can_wait = len(self._slow_traces) < MAX_SLOW_TRACES
        if not self._network.traces or not can_wait or height in self._traced:
            return block
        self._traced.add(height)
        loop = asyncio.get_running_loop()
        began, tracing = loop.time(), loop.create_task(self._reader.traced(block.header, spends))
        self._slow_traces.append(tracing)
        await asyncio.wait([tracing], timeout=max(self._trace_seconds, 0))
        self._trace_seconds -= loop.time() - began
        if tracing.done():
            self._slow_traces.remove(tracing)
            self._blocks[height] = tracing.result() or block
        return self._blocks[height]

    async def take_over(self, earlier: "Past") -> None:
        """From a reading that a failure has cut short, if its head is an ancestor of this one."""
        if earlier._blocks and earlier.head.height <= self.head.height:
            with suppress(RpcFault, Forgotten):
                if await self._reader.headers([earlier.head.height]) == [earlier.head]:
                    self._balances, self._blocks = earlier._balances, earlier._blocks
                    self._traced, self._has_gone_by_number = earlier._traced, True

    async def require_unchanged(self) -> None:
        if self._has_gone_by_number:
            try:
                (header,) = await self._reader.headers([self.head.height])
            except RpcFault as fault:
                raise Stale(str(fault)) from None
            if header != self.head:
                raise Stale("its chain changed while it was being read")

    async def _read_balances(self, height: int, places: Collection[Place]) -> Balances:
        at: At = {"blockHash": self.head.hash}
        if height != self.head.height:
            at, self._has_gone_by_number = hex(height), True
        holders, symbols = {holder for holder, _ in places}, {symbol for _, symbol in places}
        assets = [asset for symbol, asset in self._network.assets.items() if symbol in symbols]
        # Behind a balancer, the next try may reach a node that has the block.
        for pause in (0.1, 0.3):
            try:
                return await read_places(self._rpc, assets, holders, at)
            except RpcFault as fault:
                if PRUNED.search(str(fault)) and height != self.head.height:
                    raise
            await asyncio.sleep(pause)
        return await read_places(self._rpc, assets, holders, at)
