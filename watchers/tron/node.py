"""A java-tron node. It keeps no account's history, so blocks are read unless all is still."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gateway.chain.model import Reported
from gateway.core import clock
from gateway.networks.node import NodeError
from watchers.tron.feed import Progress, TronFeed
from watchers.tron.replies import Block, NodeInfo, Receipt, height_and_id

BLOCKS_PER_READ = 100
BLOCKS_AT_ONCE = 4
# Mainnet never has so many calls in a row of which none calls another contract.
CALLS_TO_SAMPLE, BLOCKS_TO_SAMPLE = 1000, 20


class _Scanned(NamedTuple):
    header: Block
    ours: Sequence[Reported]


class NodeFeed(TronFeed):
    def _forget(self) -> None:
        super()._forget()
        # A final block that has been told, and then those that follow from it.
        self._run: list[_Scanned] = []

    async def _read_after(self, time: int) -> Progress:
        began = clock.now()
        head, solid = await self._head_and_solid()
        if not self._run:
            self._run = [_Scanned(await self._block_before(time, solid[0]), ())]
        if await self._may_skip():
            header = await self._header_at(solid[0])
            self._require_fresh(header, is_solid=True)
            self._run = [_Scanned(header, ())]
            return Progress([], header.time, self._vouched_by(header, began))
        if not await self._extend(head, solid):
            del self._run[1:]
            if not await self._extend(head, solid):
                self._forget()
                raise NodeError("its chain changed while it was being read")

        top = self._run[-1].header
        is_at_head = top.height >= head[0]
        if is_at_head:
            self._require_fresh(top)
        found = [
            replace(each, status="final") if header.height <= solid[0] else each
            for header, ours in self._run[1:]
            for each in ours
        ]
        del self._run[: sum(header.height <= solid[0] for header, _ in self._run[1:])]
        as_of = self._vouched_by(top, began) if is_at_head else None
        return Progress(found, self._run[0].header.time, as_of)

    async def _may_skip(self) -> bool:
        """Not while money is awaited, as balances miss what another passes on at once."""
        demand = await self.records.demand(1)
        if demand.expected or demand.is_requested or any(each.ours for each in self._run[1:]):
            self._balances = None
            return False
        return await self._is_still_after(self._run[0].header.height)

    async def _extend(self, head: tuple[int, str], solid: tuple[int, str]) -> bool:
        """Reads on towards the head. False if what has been read is not on the node's chain."""
        first = self._run[-1].header.height + 1
        heights = range(first, min(head[0] + 1, first + BLOCKS_PER_READ))
        for start in range(0, len(heights), BLOCKS_AT_ONCE):
            some = heights[start : start + BLOCKS_AT_ONCE]
            for each in await asyncio.gather(*map(self._scan, some)):
                if each.header.parent_id != self._run[-1].header.id:
                    return False
                self._run.append(each)
        ids = {header.height: header.id for header, _ in self._run}
        return all(ids.get(height, block_id) == block_id for height, block_id in (head, solid))

    async def _scan(self, height: int) -> _Scanned:
        block = await self._block_at(height)
        return _Scanned(replace(block, transactions=[]), await self._ours_in(block))

    async def _head_and_solid(self) -> tuple[tuple[int, str], tuple[int, str]]:
        """A node has `walletsolidity` on another port, but names its solidified block here."""
        info = await self._api.post(NodeInfo, "wallet/getnodeinfo")
        return height_and_id(info.block), height_and_id(info.solidity_block)

    async def _solid_block(self) -> Block:
        _, (height, _) = await self._head_and_solid()
        return await self._header_at(height)

    async def _receipt_of(self, tx_hash: str) -> tuple[Receipt | None, bool]:
        # In this order, as a block can be replaced until it is solidified.
        _, (solid_height, _) = await self._head_and_solid()
        receipt = await self._api.find(Receipt, "wallet/gettransactioninfobyid", value=tx_hash)
        return receipt, receipt is not None and receipt.height <= solid_height

    async def missing_methods(self) -> Sequence[str]:
        """By default a node does not keep what contracts send, and does not say so."""
        _, (height, _) = await self._head_and_solid()
        calls = 0
        for number in range(height, max(height - BLOCKS_TO_SAMPLE, 0), -1):
            receipts = await self._receipts_in(await self._block_at(number))
            if any(each.internal_transactions for each in receipts):
                break
            if (calls := calls + sum(bool(e.receipt.result) for e in receipts)) >= CALLS_TO_SAMPLE:
                return ["internal transactions (set vm.saveInternalTx = true)"]
        return []
