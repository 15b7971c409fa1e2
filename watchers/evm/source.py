"""Reads the coin's and the tokens' transfers from an EVM node, taking little on trust."""

import logging
import re
import time
from collections.abc import Collection, Sequence
from typing import Any

from gateway.chain.loose import Loose
from gateway.chain.model import Block, Header, Outflow, Sighting, Tip
from gateway.networks.evm.fields import HASH_PATTERN
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.json_rpc import RpcClient, RpcFault
from gateway.networks.node import NodeError
from watchers.evm import movements
from watchers.evm.balance_check import BalanceCheck
from watchers.evm.logs import logged_movements
from watchers.evm.movements import Movement
from watchers.evm.replies import (
    BlockHeader,
    FullBlock,
    KnownTransaction,
    Receipt,
    Trace,
    quantity,
)
from watchers.evm.verification import verify_node
from watchers.records import Records
from watchers.source import Source

log = logging.getLogger(__name__)

# An account with this code (EIP-7702) still has a key, which works on every network.
DELEGATION_PREFIX = "0xef0100"
MAX_BLOCKS_PER_STEP = 500
# Bounds the memory of a step, whatever the size of the chain's blocks.
ENTRIES_PER_STEP = 20_000
RETRY_TRACES_SECONDS = 600


class EvmSource(Source):
    start_depth = 64
    blocks_per_step = 8

    def __init__(self, network: EvmNetwork, rpc: RpcClient, records: Records) -> None:
        self._network = network
        self._rpc = rpc
        self._records = records
        self._balances = BalanceCheck(network, rpc, records, self)
        self._traces_at = 0.0
        # Our tip, if no coin sent by a contract can have gone unseen up to it.
        self._fully_read: str | None = None

    async def verify(self) -> None:
        await verify_node(self._rpc, self._network)

    async def head(self) -> Header:
        return await self._tagged("latest")

    async def final_header(self) -> Header | None:
        return await self._tagged(tag) if (tag := self._network.finality_tag) else None

    async def headers(self, first: int, last: int) -> Sequence[Header]:
        calls = [(hex(height), False) for height in range(first, last + 1)]
        return [
            each.header()
            for each in await self._rpc.each(BlockHeader, "eth_getBlockByNumber", calls)
        ]

    async def blocks(self, first: int, last: int, spends: Collection[str]) -> Sequence[Block]:
        calls = [(hex(height), True) for height in range(first, last + 1)]
        blocks = await self._rpc.each(FullBlock, "eth_getBlockByNumber", calls)
        if any(quantity(block.gas_used) and not block.transactions for block in blocks):
            raise NodeError("it sent a block without its transactions")
        busy = [block for block in blocks if block.transactions]
        moved = await logged_movements(self._rpc, self._network, busy)
        traced = await self._traced(busy)
        coin = self._network.coin.symbol
        in_coin = {block.hash: movements.sent_directly(block.transactions, coin) for block in busy}
        for block_hash, inner in traced.items():
            in_coin[block_hash] += inner

        everything = [each for some in (*moved.values(), *in_coin.values()) for each in some]
        ours = await self._records.ours(
            {each.recipient for each in everything} | {each.sender for each in everything}
        )
        for block_hash, movement in await self._succeeded(in_coin, ours):
            moved[block_hash].append(movement)

        entries = len(everything) + sum(len(block.transactions) for block in busy)
        fitting = ENTRIES_PER_STEP * len(blocks) // (entries + 1)
        self.blocks_per_step = min(max(fitting, 1), MAX_BLOCKS_PER_STEP)
        goes_on = len(traced) == len(busy) and blocks[0].parent_hash == self._fully_read
        self._fully_read = blocks[-1].hash if goes_on else None
        return [_block(block, moved.get(block.hash, []), ours, spends) for block in blocks]

    async def known(self, transfers: Sequence[Loose], tip: Tip) -> Sequence[bool]:
        shape: Any = KnownTransaction | None
        calls = [(transfer.tx_hash,) for transfer in transfers]
        return [bool(tx) for tx in await self._rpc.each(shape, "eth_getTransactionByHash", calls)]

    async def height_of(self, tx_hash: str) -> int | None:
        shape: Any = Receipt | None
        receipt = await self._rpc.call(shape, "eth_getTransactionReceipt", tx_hash)
        return quantity(receipt.block_number) if receipt else None

    async def are_contracts(self, destinations: Sequence[str]) -> Sequence[bool]:
        codes = await self._rpc.each(
            str, "eth_getCode", [(each, "latest") for each in destinations]
        )
        return [code != "0x" and not code.startswith(DELEGATION_PREFIX) for code in codes]

    async def find_unseen(self, tip: Tip, match_key: str | None = None) -> None:
        if match_key:
            await self._balances.check_all_assets([match_key], tip)
        elif self._fully_read != tip.hash:
            await self._balances.check_active(tip)
            self._fully_read = tip.hash

    async def reconcile(self, tip: Tip) -> None:
        await self._balances.check_next_of_all(tip)

    async def _tagged(self, tag: str) -> Header:
        return (await self._rpc.call(BlockHeader, "eth_getBlockByNumber", tag, False)).header()

    async def _traced(self, blocks: Sequence[FullBlock]) -> dict[str, list[Movement]]:
        """For those blocks that the node can trace. Balance checks stand in for the rest."""
        if not blocks or not self._network.traces or time.monotonic() < self._traces_at:
            return {}
        # The newest goes first and alone, so that a node with no traces costs one call.
        traced = await self._trace(blocks[-1:])
        if traced:
            return traced | await self._trace(blocks[:-1])
        if not self._traces_at:
            log.info("The node gives no traces, so balances are checked instead")
        self._traces_at = time.monotonic() + RETRY_TRACES_SECONDS
        return {}

    async def _trace(self, blocks: Sequence[FullBlock]) -> dict[str, list[Movement]]:
        calls = [(block.hash, {"tracer": "callTracer"}) for block in blocks]
        try:
            answers = await self._rpc.try_each(list[Trace], "debug_traceBlockByHash", calls)
        except NodeError:
            return {}
        coin = self._network.coin.symbol
        return {
            block.hash: inner
            for block, traces in zip(blocks, answers, strict=True)
            if not isinstance(traces, RpcFault)
            and (inner := movements.sent_by_contracts(block.transactions, traces, coin)) is not None
        }

    async def _succeeded(
        self, in_coin: dict[str, list[Movement]], ours: set[str]
    ) -> list[tuple[str, Movement]]:
        to_us = [
            (block_hash, each)
            for block_hash in (in_coin if ours else ())
            for each in in_coin[block_hash]
            if each.recipient in ours and quantity(each.amount)
        ]
        calls = [(movement.tx_hash,) for _, movement in to_us]
        receipts = await self._rpc.each(Receipt, "eth_getTransactionReceipt", calls)
        if [each.block_hash for each in receipts] != [block_hash for block_hash, _ in to_us]:
            raise NodeError("its chain changed while it was being read")
        return [
            pair for pair, each in zip(to_us, receipts, strict=True) if quantity(each.status) == 1
        ]


def _block(
    block: FullBlock, moved: Sequence[Movement], ours: set[str], spends: Collection[str]
) -> Block:
    sightings, outflows = [], []
    if touching := [each for each in moved if each.recipient in ours or each.sender in ours]:
        spend_of = {tx.hash: tx.spend for tx in block.transactions}
        for tx_hash, sender, recipient, asset, amount in touching:
            units, spend = quantity(amount), spend_of.get(tx_hash, tx_hash)
            # Only ours are checked. Another spelling of a hash would make another deposit.
            if not re.match(HASH_PATTERN, tx_hash) or not (spend + recipient).isprintable():
                raise NodeError("it sent a malformed transaction")
            if units and recipient in ours:
                sightings.append(Sighting(tx_hash, recipient, asset, units, (spend,)))
            if units and sender in ours:
                outflows.append(Outflow(sender, asset, units, tx_hash, recipient))
    spent = [tx.spend for tx in block.transactions if tx.spend in spends] if spends else []
    return Block(block.header(), sightings, spent, outflows)
