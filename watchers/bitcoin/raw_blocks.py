"""What the two sources share: both read whole blocks, so no address is ever out of sight."""

from abc import abstractmethod
from collections.abc import Collection, Sequence

from gateway.chain.awaited import Awaited
from gateway.chain.model import Block, Sighting
from gateway.networks.bitcoin.network import BitcoinNetwork
from gateway.networks.node import NodeError, WrongNode
from watchers.bitcoin import wire
from watchers.records import Records
from watchers.source import Source


class RawBlockSource(Source):
    start_depth = 6
    blocks_per_step = 8

    def __init__(self, network: BitcoinNetwork, records: Records) -> None:
        self._network = network
        self._records = records

    @abstractmethod
    async def hashes(self, first: int, last: int) -> Sequence[str]: ...

    @abstractmethod
    async def raw_block(self, block_hash: str) -> bytes: ...

    async def verify(self) -> None:
        chain = self._network.chain
        if await self.hashes(0, 0) != [chain.genesis_hash]:
            raise WrongNode(f"it is not on {chain.title}: its first block is another")

    async def blocks(self, first: int, last: int, spends: Collection[str]) -> Sequence[Block]:
        blocks = []
        for height, block_hash in enumerate(await self.hashes(first, last), first):
            header, transactions = wire.read_block(await self.raw_block(block_hash), height)
            if header.hash != block_hash:
                raise NodeError("it answered with another block than was asked for")
            ours = await self._records.ours(wire.scripts_of(transactions))
            sightings = wire.sightings_in(transactions, ours, self._network.coin.symbol)
            spent = [spend for tx in transactions for spend in tx.spends if spend in spends]
            blocks.append(Block(header, sightings, spent, awaited=await self._paid(transactions)))
        return blocks

    async def _paid(self, transactions: Sequence[wire.Transaction]) -> list[Sighting]:
        if not (awaited := await self._records.awaited()):
            return []
        scripts = {each.match_key for each in awaited}
        to_payees = wire.sightings_in(transactions, scripts, self._network.coin.symbol)
        return [seen for seen in to_payees if Awaited(seen.match_key, seen.units) in awaited]
