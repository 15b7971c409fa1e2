"""An Esplora server, for merchants with no node.

A block costs one request whatever the number of addresses. What is left of the budget goes to
the open payments' addresses in turn, which is the only way to see the mempool.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from gateway.chain.addresses import Watched
from gateway.chain.loose import Loose
from gateway.chain.model import Block, Header, Sighting, Tip
from gateway.core import clock
from gateway.infra.outbound import HttpClient
from gateway.networks.bitcoin.network import BitcoinNetwork
from gateway.networks.node import NodeError, NodeTimeout
from watchers.bitcoin import wire
from watchers.bitcoin.esplora_client import BlockSummary, EsploraClient, ListedTransaction, NotThere
from watchers.bitcoin.raw_blocks import RawBlockSource
from watchers.records import Records

log = logging.getLogger(__name__)

# Of the budget, asking for the tip takes this share.
TIP_SHARE = 0.2
# Kept back from the addresses, so that a new block never waits for the budget.
RESERVED_REQUESTS = 4
ADDRESSES_PER_POLL = 50
# The server lists no more unconfirmed transactions than this, and has no paging for them.
MEMPOOL_PAGE = 50
# A transaction is taken to date from our last look at its address, if that is this recent.
BENEFIT_OF_DOUBT = timedelta(minutes=15)


@dataclass
class _Look:
    """The last look at an address."""

    at: datetime
    tried_at: datetime
    # What it listed, if that was all that it has unconfirmed.
    txids: set[str] | None = None


class EsploraSource(RawBlockSource):
    def __init__(
        self, network: BitcoinNetwork, client: HttpClient, url: str, records: Records
    ) -> None:
        super().__init__(network, records)
        self._api = EsploraClient(client, url, network.esplora_requests_per_hour)
        self.min_poll_seconds = 3600 / (network.esplora_requests_per_hour * TIP_SHARE)
        self._head: Header | None = None
        self._looks: dict[str, _Look] = {}
        self._worked_at = clock.EPOCH
        # How far into which address's history the reconciliation has got.
        self._history_read_to: tuple[str, str] | None = None

    async def head(self) -> Header:
        block_hash = await self._api.get_hash("/blocks/tip/hash")
        if self._head is None or self._head.hash != block_hash:
            self._head = (await self._api.get_json(BlockSummary, f"/block/{block_hash}")).header()
        return self._head

    async def hashes(self, first: int, last: int) -> Sequence[str]:
        return [header.hash for header in await self.headers(first, last)]

    async def headers(self, first: int, last: int) -> Sequence[Header]:
        if self._head and first == last == self._head.height:
            return [self._head]
        downwards: list[Header] = []
        while (height := last - len(downwards)) >= first:
            page = await self._api.get_json(list[BlockSummary], f"/blocks/{height}")
            if not page or page[0].height != height:
                raise NodeError(f"it does not have block {height}")
            downwards += [summary.header() for summary in page]
        return downwards[last - first :: -1]

    async def raw_block(self, block_hash: str) -> bytes:
        return await self._api.get(f"/block/{block_hash}/raw")

    async def known(self, transfers: Sequence[Loose], tip: Tip) -> Sequence[bool]:
        """From the last look at each address, where loose transfers keep it among the active."""
        looks = [self._looks.get(transfer.match_key) for transfer in transfers]
        return [
            look is None or look.txids is None or transfer.tx_hash in look.txids
            for transfer, look in zip(transfers, looks, strict=True)
        ]

    async def height_of(self, tx_hash: str) -> int | None:
        try:
            # Its /status would call an unknown transaction unconfirmed.
            listed = await self._api.get_json(ListedTransaction, f"/tx/{tx_hash}")
        except NotThere:
            return None
        return listed.status.block_height

    async def blocks(self, first: int, last: int, spends: Collection[str]) -> Sequence[Block]:
        """A transaction may be sent and mined between two looks at its address."""
        blocks, now = await super().blocks(first, last, spends), clock.now()
        return [replace(block, sightings=self._dated(block.sightings, now)) for block in blocks]

    async def read_mempool(self, tip: Tip, now: datetime) -> datetime | None:
        active = await self._records.active_addresses(tip, closed_for=timedelta(0))
        looks = self._looks = {
            each.match_key: self._looks.get(each.match_key) or _Look(each.issued_at, each.issued_at)
            for each in active
        }
        in_turn = sorted(active, key=lambda each: looks[each.match_key].tried_at)
        for address in in_turn[:ADDRESSES_PER_POLL]:
            if self._api.requests_in_hand < RESERVED_REQUESTS + 1:
                break
            await self._look_at(address, tip, now)
        # An address that fails while others work holds up nobody else. Blocks still cover it.
        counted = [
            look for look in looks.values() if not look.at < look.tried_at <= self._worked_at
        ]
        return min([now, *(look.at for look in counted)])

    async def reconcile(self, tip: Tip) -> None:
        """One page of one address's history."""
        found = await self._records.next_to_reconcile(1)
        if not found:
            await self._records.record_reconciled("")
            return
        (address,) = found
        key, last_txid = self._history_read_to or ("", "")
        after = f"/{last_txid}" if key == address.match_key else ""
        page = await self._page(f"/address/{address.address}/txs/chain{after}") or []
        await self._add_mined(page, address, tip)
        # Servers differ in the size of a page, so only an empty one is the last.
        self._history_read_to = (address.match_key, page[-1].txid) if page else None
        if not page:
            await self._records.record_reconciled(address.match_key)

    async def _page(self, path: str) -> list[ListedTransaction] | None:
        """None if the server fails on this address, as it may on one with a long history."""
        try:
            return await self._api.get_json(list[ListedTransaction], path)
        except NodeError as error:
            if error.retry_after_seconds or isinstance(error, NodeTimeout):
                raise
            log.warning("An address could not be looked up: %s", error)
            return None

    async def _look_at(self, address: Watched, tip: Tip, now: datetime) -> None:
        look = self._looks[address.match_key]
        look.tried_at = now
        page = await self._page(f"/address/{address.address}/txs")
        if page is None:
            return
        unread = [
            each for each in page if (each.status.block_height or tip.height + 1) > tip.height
        ]
        transactions, coin = [each.transaction() for each in unread], self._network.coin.symbol
        sightings = wire.sightings_in(transactions, [address.match_key], coin)
        await self._records.add_unmined({now: self._dated(sightings, now)})
        look.at = self._worked_at = now
        look.txids = {each.txid for each in page} if len(unread) < MEMPOOL_PAGE else None

    def _dated(self, sightings: Sequence[Sighting], now: datetime) -> list[Sighting]:
        return [
            replace(seen, possibly_since=max(look.at, now - BENEFIT_OF_DOUBT))
            if (look := self._looks.get(seen.match_key))
            else seen
            for seen in sightings
        ]

    async def _add_mined(
        self, page: Sequence[ListedTransaction], address: Watched, tip: Tip
    ) -> None:
        by_block: defaultdict[Header, list[wire.Transaction]] = defaultdict(list)
        for each in page:
            if header := each.status.header():
                by_block[header].append(each.transaction())
        for header, transactions in by_block.items():
            if seen := wire.sightings_in(
                transactions, [address.match_key], self._network.coin.symbol
            ):
                await self._records.add_old_block(tip, Block(header, seen))
