"""An Esplora server, for merchants with no node.

A block costs one request whatever the number of addresses. What is left of the budget goes to
the open payments' addresses in turn, which is the only way to see the mempool.
"""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from gateway.chain.addresses import Watched
from gateway.chain.loose import Loose
from gateway.chain.model import Block, Header, Sighting, Tip
from gateway.core import clock
from gateway.infra.outbound import HttpClient
from gateway.networks.bitcoin.network import BitcoinNetwork
from gateway.networks.node import NodeError
from watchers.bitcoin import ancestry, wire
from watchers.bitcoin.esplora_client import (
    ELECTRUM_PAGE,
    BlockSummary,
    EsploraClient,
    ListedTransaction,
    NotThere,
    concerns_one_address,
)
from watchers.bitcoin.esplora_history import History
from watchers.bitcoin.mempool import BENEFIT_OF_DOUBT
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


@dataclass
class _Look:
    """The last look at an address."""

    at: datetime
    tried_at: datetime
    # What it listed, if that was all that it has unconfirmed.
    txids: set[str] | None = None
    # Those that are stored with their ancestry, which costs a request for each parent.
    traced: set[str] = field(default_factory=set)


class EsploraSource(RawBlockSource):
    def __init__(
        self, network: BitcoinNetwork, client: HttpClient, url: str, records: Records
    ) -> None:
        super().__init__(network, records)
        self._api = EsploraClient(client, url, network.esplora_requests_per_hour, network.calls)
        self.min_poll_seconds = 3600 / (network.esplora_requests_per_hour * TIP_SHARE)
        self._head: Header | None = None
        self._looks: dict[str, _Look] = {}
        self._worked_at = clock.EPOCH
        self._history = History(self._api, records, network.coin.symbol)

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
        active = await self._records.active_addresses(tip)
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
        await self._history.read_next_page(tip)

    async def _look_at(self, address: Watched, tip: Tip, now: datetime) -> None:
        look = self._looks[address.match_key]
        look.tried_at = now
        try:
            page = await self._api.get_transactions(f"/address/{address.address}/txs")
        except NodeError as error:
            if not concerns_one_address(error):
                raise
            log.warning("An address could not be looked up: %s", error)
            return
        unread = [
            each for each in page if (each.status.block_height or tip.height + 1) > tip.height
        ]
        transactions, coin = [each.transaction() for each in unread], self._network.coin.symbol
        sightings = wire.sightings_in(transactions, [address.match_key], coin)
        new = [seen for seen in sightings if seen.tx_hash not in look.traced]
        traced = await ancestry.with_ancestry(new, self._unmined)
        await self._records.add_unmined({now: self._dated(traced, now)})
        look.traced = {seen.tx_hash for seen in sightings}
        look.at = self._worked_at = now
        may_be_cut = len(unread) >= MEMPOOL_PAGE or len(unread) == ELECTRUM_PAGE
        look.txids = None if may_be_cut else {each.txid for each in page}

    async def _unmined(self, txid: str) -> wire.Transaction | None:
        if self._api.requests_in_hand < 1:
            return None
        try:
            listed = await self._api.get_json(ListedTransaction, f"/tx/{txid}")
        except NodeError as error:
            if not concerns_one_address(error):
                raise
            return None
        return None if listed.status.confirmed else listed.transaction()

    def _dated(self, sightings: Sequence[Sighting], now: datetime) -> list[Sighting]:
        return [
            replace(seen, possibly_since=max(look.at, now - BENEFIT_OF_DOUBT))
            if (look := self._looks.get(seen.match_key))
            else seen
            for seen in sightings
        ]
