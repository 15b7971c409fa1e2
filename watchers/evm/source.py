"""Reads the coin's and the tokens' transfers from an EVM node."""

from collections.abc import Collection, Sequence
from typing import Any

from gateway.chain.model import Block, Header, Sighting
from gateway.chain.watchlist import Watchlist
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.evm.rpc import RpcClient
from gateway.networks.node import NodeError, WrongNode
from watchers.evm.replies import BlockHeader, FullBlock, KnownTransaction, Log, Receipt

TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
# An account with this code (EIP-7702) still has a key, which works on every network.
DELEGATION_PREFIX = "0xef0100"


class EvmSource:
    start_depth = 64
    blocks_per_step = 25

    def __init__(self, network: EvmNetwork, rpc: RpcClient, watchlist: Watchlist) -> None:
        self._network = network
        self._rpc = rpc
        self._watchlist = watchlist

    async def verify(self) -> None:
        chain_id = int(await self._rpc.call(str, "eth_chainId"), 16)
        if chain_id != self._network.chain_id:
            raise WrongNode(f"it is on chain {chain_id}, and chain_id is {self._network.chain_id}")

    async def head(self) -> Header:
        return (await self._rpc.call(BlockHeader, "eth_getBlockByNumber", "latest", False)).header()

    async def headers(self, first: int, last: int) -> Sequence[Header]:
        calls = [(hex(height), False) for height in range(first, last + 1)]
        return [
            each.header()
            for each in await self._rpc.each(BlockHeader, "eth_getBlockByNumber", calls)
        ]

    async def blocks(self, first: int, last: int, spends: Collection[str]) -> Sequence[Block]:
        calls = [(hex(height), True) for height in range(first, last + 1)]
        blocks = await self._rpc.each(FullBlock, "eth_getBlockByNumber", calls)
        logs = await self._token_logs([block for block in blocks if block.transactions])
        ours = await self._watchlist.ours(
            {tx.to for block in blocks for tx in block.transactions if tx.to and tx.value != "0x0"}
            | {_recipient(log) for each in logs.values() for log in each}
        )
        return [
            Block(
                block.header(),
                await self._sightings(block, logs.get(block.hash, []), ours) if ours else [],
                [tx.spend for tx in block.transactions if tx.spend in spends] if spends else [],
            )
            for block in blocks
        ]

    async def known(self, tx_hashes: Sequence[str]) -> Sequence[bool]:
        shape: Any = KnownTransaction | None
        calls = [(tx_hash,) for tx_hash in tx_hashes]
        return [bool(tx) for tx in await self._rpc.each(shape, "eth_getTransactionByHash", calls)]

    async def are_contracts(self, destinations: Sequence[str]) -> Sequence[bool]:
        codes = await self._rpc.each(
            str, "eth_getCode", [(each, "latest") for each in destinations]
        )
        return [code != "0x" and not code.startswith(DELEGATION_PREFIX) for code in codes]

    async def _token_logs(self, blocks: Sequence[FullBlock]) -> dict[str, list[Log]]:
        tokens = self._network.tokens
        if not tokens:
            return {}
        # By hash: asked for a range, a node that is behind answers with nothing and no error.
        calls = [
            ({"blockHash": block.hash, "address": list(tokens), "topics": [TRANSFER_TOPIC]},)
            for block in blocks
        ]
        by_block = {}
        for block, logs in zip(
            blocks, await self._rpc.each(list[Log], "eth_getLogs", calls), strict=True
        ):
            if any(log.block_hash != block.hash for log in logs):
                raise NodeError("eth_getLogs: it answered for another block")
            by_block[block.hash] = [
                log for log in logs if log.address.lower() in tokens and _is_erc20_transfer(log)
            ]
        return by_block

    async def _sightings(
        self, block: FullBlock, logs: Sequence[Log], ours: set[str]
    ) -> list[Sighting]:
        network = self._network
        sightings = []
        direct = [tx for tx in block.transactions if tx.to in ours and int(tx.value or "0", 16)]
        calls = [(tx.hash,) for tx in direct]
        receipts = await self._rpc.each(Receipt, "eth_getTransactionReceipt", calls)
        for tx, receipt in zip(direct, receipts, strict=True):
            if receipt.block_hash != block.hash:
                raise NodeError("its chain changed while it was being read")
            if tx.to and tx.value and int(receipt.status, 16) == 1:
                units = int(tx.value, 16)
                sightings.append(Sighting(tx.hash, tx.to, network.coin.symbol, units, (tx.spend,)))

        spend_of = {tx.hash: tx.spend for tx in block.transactions}
        for log in logs:
            if _recipient(log) in ours and (units := int(log.data, 16)):
                symbol, tx_hash = network.tokens[log.address.lower()].symbol, log.transaction_hash
                spends = (spend_of.get(tx_hash, tx_hash),)
                sightings.append(Sighting(tx_hash, _recipient(log), symbol, units, spends))
        return sightings


def _is_erc20_transfer(log: Log) -> bool:
    """An NFT's transfer has the same signature, with a fourth topic and no data."""
    return len(log.topics) == 3 and log.topics[0] == TRANSFER_TOPIC and len(log.data) == 66


def _recipient(log: Log) -> str:
    return "0x" + log.topics[2][26:]
