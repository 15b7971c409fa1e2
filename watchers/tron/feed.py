"""What reading a java-tron node and reading TronGrid have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.chain.model import News, Reported, Sighting
from gateway.core import clock
from gateway.networks.node import NodeError, WrongNode
from gateway.networks.tron.addresses import hex_of, spell
from gateway.networks.tron.api import TronApi
from gateway.networks.tron.chains import CHAINS
from gateway.networks.tron.network import TronNetwork
from watchers.records import Records
from watchers.shared import SharedFeed
from watchers.tron.balances import Balances, balances_of
from watchers.tron.movements import Movement, movements_of
from watchers.tron.replies import Block, Receipt, Transaction

# Times are in milliseconds, as Tron has them.
MINUTE = 60_000
BLOCK_TIME = 3_000
# The end of an address is its checksum, which is enough to know it by.
MARK_LENGTH = 6
# Behind a balancer, balances may come from a server that is this many blocks ahead.
BLOCKS_AHEAD = 3


class Missing(NodeError):
    """Behind a balancer, one server may lack what another has just told of."""


class Position(Struct):
    # All that is final in blocks up to this time has been told, for these wallets.
    time: int
    wallets: list[str]
    # It makes a position with final news differ from the one before.
    tellings: int = 0


class Progress(NamedTuple):
    transactions: Sequence[Reported]
    final_until: int
    as_of: datetime | None


def moment_of(time: int) -> datetime:
    return clock.EPOCH + timedelta(milliseconds=time)


def time_of(moment: datetime) -> int:
    return clock.unix_microseconds(moment) // 1000


class TronFeed(SharedFeed, ABC):
    """It remembers what it has read for as long as it is handed back its own last position."""

    def __init__(self, network: TronNetwork, api: TronApi, records: Records) -> None:
        super().__init__(network, records)
        self._network, self._api = network, api
        self._usdt = hex_of(network.chain.usdt)
        # Since when each address, in hexadecimal, is ours.
        self._watched: dict[str, int] = {}
        self._last_position = ""
        self._forget()

    def _forget(self) -> None:
        self._balances: list[Balances | None] | None = None
        # The height by which they had last changed.
        self._changed_by = 0

    @abstractmethod
    async def _read_after(self, time: int) -> Progress: ...

    @abstractmethod
    async def _receipt_of(self, tx_hash: str) -> tuple[Receipt | None, bool]:
        """And whether its block is solidified."""

    @abstractmethod
    async def _solid_block(self) -> Block: ...

    async def final_until(self) -> datetime:
        return moment_of((await self._solid_block()).time)

    async def verify(self) -> None:
        first = await self._block_at(0)
        if first.id != self._network.chain.first_block_id:
            known = {chain.first_block_id: chain.title for chain in CHAINS.values()}
            raise WrongNode(
                f"it is on {known.get(first.id, 'another chain')}, not {self._network.chain.title}"
            )
        self._require_fresh(await self._head())

    async def read(self, position: str) -> News:
        began, wallets = clock.now(), await self.records.shared_wallets()
        self.has_backlog = False
        if not wallets:
            self._require_fresh(await self._head())
            return News([], position, began)
        since = {each.address: time_of(each.since) - MINUTE for each in wallets}
        self._watched = {hex_of(address): time for address, time in since.items()}
        last = msgspec.json.decode(position, type=Position) if position else None
        known = set(last.wallets if last else ())
        new = [time for address, time in since.items() if address[-MARK_LENGTH:] not in known]
        if new or position != self._last_position:
            self._forget()
        start = min([*new, last.time] if last else new)
        # What is remembered from here on starts at this position, even if the reading fails.
        self._last_position = position

        found, final_until, as_of = await self._read_after(start)
        tellings = (last.tellings if last else 0) + any(each.status == "final" for each in found)
        marks = [address[-MARK_LENGTH:] for address in since]
        reached = Position(max(start, final_until), marks, tellings)
        self._last_position = msgspec.json.encode(reached).decode()
        self.has_backlog = as_of is None
        return News(sorted(found, key=lambda each: each.time), self._last_position, as_of)

    async def look_up(self, tx_hash: str) -> Reported | None:
        receipt, is_final = await self._receipt_of(tx_hash)
        if receipt is None:
            return None
        if receipt.id != tx_hash:
            raise NodeError("it answered with another receipt than was asked for")
        transaction = None
        if not receipt.receipt.result:
            transaction = await self._api.find(
                Transaction, "wallet/gettransactionbyid", value=tx_hash
            )
            if transaction is None or transaction.id != tx_hash:
                raise Missing("it has a receipt without its transaction")
        moved = movements_of(receipt, transaction, self._usdt)
        return _report(tx_hash, "final" if is_final else "seen", receipt.time, moved)

    async def _is_still_after(self, height: int) -> bool:
        """Whether the balances show that no block after that final one has paid a wallet."""
        now = [await balances_of(self._api, each, self._usdt) for each in self._watched]
        if now != self._balances or None in now:
            self._changed_by = (await self._head()).height + BLOCKS_AHEAD
            self._balances = now
        return height >= self._changed_by

    async def _head(self) -> Block:
        return await self._block("wallet/getblock", detail=False)

    async def _block(self, path: str, **params: object) -> Block:
        block = await self._api.find(Block, path, **params)
        if block is None:
            raise Missing(f"it does not have block {params.get('num', 'headers')}")
        return block

    async def _block_at(self, height: int) -> Block:
        block = await self._block("wallet/getblockbynum", num=height)
        if block.height != height:
            raise NodeError("it answered with another block than was asked for")
        return block

    async def _header_at(self, height: int) -> Block:
        return replace(await self._block_at(height), transactions=[])

    async def _block_before(self, time: int, height: int) -> Block:
        """At that time or a little earlier. Producers miss slots, so a step can be too long."""
        while True:
            block = await self._header_at(height)
            if block.time <= time or not height:
                return block
            height = max(height - max((block.time - time) // BLOCK_TIME, 1), 0)

    async def _receipts_in(self, block: Block) -> list[Receipt]:
        if not block.transactions:
            return []
        path = "wallet/gettransactioninfobyblocknum"
        receipts = await self._api.post(list[Receipt], path, num=block.height)
        # A node answers with an empty list for a block that it lacks.
        wanted = {(each.id, block.time) for each in block.transactions}
        if {(each.id, each.time) for each in receipts} != wanted:
            raise Missing(f"it does not have the receipts of block {block.height}")
        return receipts

    async def _ours_in(self, block: Block) -> list[Reported]:
        """The transactions that move money to or from a watched address, as seen."""
        transactions, found = {each.id: each for each in block.transactions}, []
        watched = {address for address, since in self._watched.items() if since <= block.time}
        for receipt in await self._receipts_in(block):
            moved = movements_of(receipt, transactions[receipt.id], self._usdt)
            if any(m.recipient in watched or m.sender in watched for m in moved):
                found.append(_report(receipt.id, "seen", block.time, moved))
        return found

    def _require_fresh(self, block: Block, is_solid: bool = False) -> None:
        if most := self._network.max_head_age:
            age = clock.now() - moment_of(block.time)
            if age > most + timedelta(seconds=self._network.block_seconds if is_solid else 0):
                raise NodeError("its last block is too old: it is behind, or our clock is wrong")

    def _vouched_by(self, block: Block, began: datetime) -> datetime:
        """The time up to which all is told, once this block is. A dev chain has no steady pace."""
        if not self._network.max_head_age:
            return began
        return min(began, moment_of(block.time + BLOCK_TIME))


def _report(
    tx_hash: str, status: Literal["seen", "final"], time: int, moved: Sequence[Movement]
) -> Reported:
    sightings = [
        Sighting(tx_hash, spell(m.recipient), m.asset, m.units, sender=sender, sender_key=sender)
        for m in moved
        for sender in [spell(m.sender)]
    ]
    return Reported(tx_hash, status, moment_of(time), sightings)
