"""Follows our own addresses by their balances, so that the cost goes with the payments."""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from gateway.chain.model import Block, Tip
from gateway.chain.unmined import Unmined
from gateway.networks.evm.addresses import FACTORY
from gateway.networks.evm.balances import read_table
from gateway.networks.evm.fields import Count
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.json_rpc import RpcClient, RpcFault
from gateway.networks.network import Asset, Header
from gateway.networks.node import NodeError
from watchers.evm.authorizations import Authorizations
from watchers.evm.blocks import BlockReader
from watchers.evm.gaps import Gaps
from watchers.evm.past import Balances, Past, Place, Stale, read_places
from watchers.evm.replies import Receipt, quantity
from watchers.evm.search import Search
from watchers.records import Records
from watchers.source import Anchor, Forgotten

# After that, it is taken for a token that does not move what it logs.
DOUBT_SECONDS = 60


class Watching:
    def __init__(
        self, network: EvmNetwork, rpc: RpcClient, reader: BlockReader, records: Records
    ) -> None:
        self._network = network
        self._rpc = rpc
        self._reader = reader
        self._records = records
        self._assets = list(network.assets.values())
        self._gaps = Gaps(network, rpc, reader, records)
        self._authorizations = Authorizations(network, rpc, records)
        self._slow_traces: list[asyncio.Task[Block | None]] = []
        # A reading that a failure has cut short, and whether it can go on to the same head.
        self._unfinished: Past | None = None
        self._can_resume = False
        self._doubted_since: float | None = None
        # By block hash.
        self._cold_balances: dict[str, Balances] = {}
        self._shortfalls: Balances = {}

    async def has_news(self, holders: Collection[str], tip: Tip) -> bool:
        """One call, with no block to it. What it shows is only a reason to read properly."""
        held = await read_places(self._rpc, self._assets, holders, "latest")
        symbols = {asset.key: asset.symbol for asset in self._assets}
        for entry in await self._records.entries(holders, tip.height):
            if (place := (entry.match_key, symbols.get(entry.asset_key, ""))) in held:
                held[place] -= entry.units
        return not self._is_old_news(held)

    def target(self, anchor: Anchor, head: Header) -> Header:
        """The head to read up to: an earlier one, if much of the way there has been fetched."""
        earlier = self._unfinished.head if self._unfinished and self._can_resume else head
        return earlier if anchor.height < earlier.height <= head.height else head

    async def read(
        self,
        anchor: Anchor,
        head: Header,
        holders: Collection[str],
        loose: Sequence[Unmined],
    ) -> list[Block] | None:
        """The blocks that matter, and last the head. None if it does not follow from the anchor."""
        past = self._unfinished
        if past is None or past.head != head:
            past = self._past(head)
            if self._unfinished:
                await past.take_over(self._unfinished)
        self._unfinished, self._can_resume = past, True
        try:
            blocks = None
            if await self._follows(head, anchor):
                with self._gaps.insisting(anchor.height):
                    blocks = await self._read(anchor, past, holders, loose)
        except Stale:
            self._unfinished = None
            raise
        except (Forgotten, RpcFault):
            # The head may be gone, or its state, so the next try takes a new one.
            self._can_resume = False
            raise
        self._unfinished, self._can_resume = None if blocks else past, False
        return blocks

    async def has_state_of(self, anchor: Anchor) -> bool:
        try:
            await read_table(self._rpc, [None], [FACTORY], hex(anchor.height))
        except RpcFault:
            return False
        return True

    async def check(self, tip: Tip, holders: Collection[str], assets: Sequence[Asset]) -> None:
        """Adds to the blocks that the cursor has passed whatever more these addresses have."""
        if not holders:
            return
        past = self._past(await self._records.header_of(tip))
        search = Search(self._network, self._records, past, self._gaps, tip.height)
        await search.watch(_places(holders, assets))
        if not self._is_old_news(await search.differences()):
            await self._explain(search)
            await past.require_unchanged()
            if not await self._records.add_old_blocks(tip, search.blocks):
                raise NodeError("its chain changed while it was being read")

    async def take_slow_traces(self, tip: Tip) -> None:
        """They give their hashes to deposits that a balance has shown meanwhile."""
        for tracing in [each for each in self._slow_traces if each.done()]:
            self._slow_traces.remove(tracing)
            if (block := tracing.result()) and await self._records.is_kept(block.header):
                await self._records.add_old_blocks(tip, [block])

    async def height_of(self, tx_hashes: Sequence[str]) -> list[int | None]:
        shape: Any = Receipt | None
        calls = [(each,) for each in tx_hashes]
        receipts = await self._rpc.each(shape, "eth_getTransactionReceipt", calls)
        return [quantity(each.block_number) if each else None for each in receipts]

    async def _read(
        self, anchor: Anchor, past: Past, holders: Collection[str], loose: Sequence[Unmined]
    ) -> list[Block]:
        head = past.head
        spends = {spend for each in loose for spend in each.spends}
        search = Search(self._network, self._records, past, self._gaps, anchor.height, spends)
        places = _places({*holders, *(each.match_key for each in loose)}, self._assets)
        # The balances of the store's wallets and outlets show money swept between two looks.
        own = await self._records.own_wallets()
        cold = _places({*(e.address for e in own), *await self._records.outlets()}, self._assets)
        # A payee has traffic of its own too, so it is watched as a cold wallet is.
        search.payees = set(await self._records.awaited_units())
        cold = list({*cold, *search.payees})
        at_head = await past.at_head([*places, *cold])
        cold = [place for place in cold if place in at_head]
        await search.watch(places)
        await search.find_unreadable()
        at_anchor = await self._cold_balances_at(anchor, past, cold)
        if len(at_anchor) < len(cold):
            await search.find_sweeps({wallet for wallet, _ in cold})
        search.watch_cold_wallets(at_anchor)

        differences = await search.differences()
        await self._take_known_transactions(search, anchor, head, differences, loose)
        await self._take_rivals(search, anchor, head, loose)
        if any(each.may_be_signed_to for each in own):
            await self._take_authorized(search, anchor, head, {wallet for wallet, _ in cold})
        if search.blocks or not self._is_old_news(differences):
            await self._explain(search)
        await past.require_unchanged()
        # This reading may yet be tried again, and the node no longer have the anchor's state.
        self._cold_balances = {anchor.hash: at_anchor} if at_anchor else {}
        self._cold_balances[head.hash] = {place: at_head[place] for place in cold}
        blocks = search.blocks
        return blocks if blocks and blocks[-1].header == head else [*blocks, Block(head)]

    async def _explain(self, search: Search) -> None:
        await search.explain()
        # A transfer that the head's balance lacks is most likely from a block of a dead branch.
        if search.has_vanished_money():
            self._doubted_since = self._doubted_since or time.monotonic()
            if time.monotonic() - self._doubted_since < DOUBT_SECONDS:
                raise Stale("it shows a transfer that its balances do not bear out")
        self._doubted_since = None
        self._shortfalls |= search.shortfalls

    async def _follows(self, head: Header, anchor: Anchor) -> bool:
        if head.height == anchor.height + 1:
            return head.parent_hash == anchor.hash
        try:
            (header,) = await self._reader.headers([anchor.height])
        except Forgotten:
            return anchor.is_trusted
        return header.hash == anchor.hash

    async def _cold_balances_at(
        self, anchor: Anchor, past: Past, cold: Collection[Place]
    ) -> Balances:
        """Without the places that are new, if the node no longer has the anchor's state."""
        known = self._cold_balances.get(anchor.hash, {})
        if new := [place for place in cold if place not in known]:
            known = (await past.balances(anchor.height, new) or {}) | known
        return {place: known[place] for place in cold if place in known}

    async def _take_known_transactions(
        self,
        search: Search,
        anchor: Anchor,
        head: Header,
        differences: Balances,
        loose: Sequence[Unmined],
    ) -> None:
        """One receipt says where our own sweep or a reorged transfer is, which saves the search."""
        fallen = {holder for (holder, _), units in differences.items() if units < 0}
        risen = {holder for (holder, _), units in differences.items() if units > 0}
        hashes = {each.tx_hash for each in loose if each.tx_hash and each.match_key in risen}
        hashes |= {each.tx_hash for each in loose if each.tx_hash and each.authorization_id}
        hashes.update(await self._records.sweeps_of(fallen) if fallen else ())
        for height in set(await self.height_of(sorted(hashes))):
            if height and anchor.height < height <= head.height:
                with suppress(Forgotten):
                    await search.take(height)

    async def _take_rivals(
        self, search: Search, anchor: Anchor, head: Header, loose: Sequence[Unmined]
    ) -> None:
        """Reads the blocks that have used up the nonces of transfers with no block."""
        open_spends = {spend for each in loose if not each.is_displaced for spend in each.spends}
        for spend in open_spends - {spend for block in search.blocks for spend in block.spent}:
            sender, _, nonce = spend.partition(":")
            if not nonce or await self._nonce(sender, {"blockHash": head.hash}) <= quantity(nonce):
                continue
            low, high = anchor.height, head.height
            # Where the node has no state, the earliest block known to have it used will do.
            with suppress(RpcFault):
                while high - low > 1:
                    middle = (low + high) // 2
                    is_used = await self._nonce(sender, hex(middle)) > quantity(nonce)
                    low, high = (low, middle) if is_used else (middle, high)
            await search.take(high, [spend])

    async def _take_authorized(
        self, search: Search, anchor: Anchor, head: Header, cold_wallets: Collection[str]
    ) -> None:
        """Anyone may have submitted one, and its cold wallet's balance need not show it."""
        for signed in await self._authorizations.used_since(anchor.height, head):
            found = (seen.authorization_id for block in search.blocks for seen in block.sightings)
            if signed.id in found:
                continue
            height = await self._authorizations.height_of_use(signed, anchor.height, head.height)
            if height is None:
                await search.find_sweeps(cold_wallets)
                return
            if height > anchor.height:
                await search.take(height)

    async def _nonce(self, address: str, at: object) -> int:
        return quantity(await self._rpc.call(Count, "eth_getTransactionCount", address, at))

    def _is_old_news(self, differences: Balances) -> bool:
        return all(units in (0, self._shortfalls.get(at)) for at, units in differences.items())

    def _past(self, head: Header) -> Past:
        return Past(self._network, self._rpc, self._reader, head, self._slow_traces)


def _places(holders: Collection[str], assets: Sequence[Asset]) -> list[Place]:
    return [(holder, asset.symbol) for holder in holders for asset in assets]
