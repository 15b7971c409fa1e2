"""An Esplora server, for merchants with no node.

A block costs one request whatever the number of addresses. What is left of the budget goes to
the open payments' addresses in turn, which is the only way to see the mempool.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from gateway.chain.addresses import Watched
from gateway.chain.loose import Loose
from gateway.chain.model import Block, Header, Tip
from gateway.infra.outbound import HttpClient
from gateway.networks.bitcoin.network import BitcoinNetwork
from gateway.networks.node import NodeError
from watchers.bitcoin import wire
from watchers.bitcoin.esplora_client import BlockSummary, EsploraClient, ListedTransaction, NotThere
from watchers.bitcoin.raw_blocks import RawBlockSource
from watchers.records import Records

# Of the budget, asking for the tip takes this share.
TIP_SHARE = 0.2
# Kept back from the addresses, so that a new block never waits for the budget.
RESERVED_REQUESTS = 4
ADDRESSES_PER_POLL = 50
# The server lists no more unconfirmed transactions than this, and has no paging for them.
MEMPOOL_PAGE = 50
# A transaction is taken to date from our last look at its address, if that is this recent.
BENEFIT_OF_DOUBT = timedelta(minutes=15)


class EsploraSource(RawBlockSource):
    def __init__(
        self, network: BitcoinNetwork, client: HttpClient, url: str, records: Records
    ) -> None:
        super().__init__(network, records)
        self._api = EsploraClient(client, url, network.esplora_requests_per_hour)
        self.min_poll_seconds = 3600 / (network.esplora_requests_per_hour * TIP_SHARE)
        self._head: Header | None = None
        # By address: when we last looked, and the ids that it listed, if that was all of them.
        self._looked_at: dict[str, datetime] = {}
        self._listed: dict[str, set[str] | None] = {}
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
        return [
            (listed := self._listed.get(transfer.match_key)) is None or transfer.tx_hash in listed
            for transfer in transfers
        ]

    async def height_of(self, tx_hash: str) -> int | None:
        try:
            # Its /status would call an unknown transaction unconfirmed.
            listed = await self._api.get_json(ListedTransaction, f"/tx/{tx_hash}")
        except NotThere:
            return None
        return listed.status.block_height

    async def read_mempool(self, tip: Tip, now: datetime) -> datetime | None:
        active = await self._records.active_addresses(tip, closed_for=timedelta(0))
        looked_at = self._looked_at = {
            each.match_key: self._looked_at.get(each.match_key, each.issued_at) for each in active
        }
        self._listed = {key: ids for key, ids in self._listed.items() if key in looked_at}
        for address in sorted(active, key=lambda each: looked_at[each.match_key])[
            :ADDRESSES_PER_POLL
        ]:
            if self._api.requests_in_hand < RESERVED_REQUESTS + 1:
                break
            await self._look_at(address, now)
        return min([now, *looked_at.values()])

    async def reconcile(self, tip: Tip) -> None:
        """One page of one address's history."""
        for address in await self._records.next_to_reconcile(1):
            key, last_txid = self._history_read_to or ("", "")
            after = f"/{last_txid}" if key == address.match_key else ""
            path = f"/address/{address.address}/txs/chain{after}"
            page = await self._api.get_json(list[ListedTransaction], path)
            await self._add_mined(page, address, tip)
            # Servers differ in the size of a page, so only an empty one is the last.
            self._history_read_to = (address.match_key, page[-1].txid) if page else None
            if not page:
                await self._records.record_reconciled(address.match_key)
            return
        await self._records.record_reconciled("")

    async def _look_at(self, address: Watched, now: datetime) -> None:
        key = address.match_key
        page = await self._api.get_json(list[ListedTransaction], f"/address/{address.address}/txs")
        unmined = [each.transaction() for each in page if not each.status.confirmed]
        sightings = wire.sightings_in(unmined, [key], self._network.coin.symbol)
        last_look = self._looked_at[key]
        await self._records.add_unmined({max(last_look, now - BENEFIT_OF_DOUBT): sightings})
        self._looked_at[key] = now
        self._listed[key] = {each.txid for each in page} if len(unmined) < MEMPOOL_PAGE else None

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
