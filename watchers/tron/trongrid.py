"""TronGrid. Its index of each account gives leads, and a receipt decides each of them.

The index may lag or leave something out, and does not say so. So wherever a balance has changed
the blocks are read as well, and so are the newest as long as a payer is waiting.
"""

import logging
import math
import time
from collections import Counter, deque
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from gateway.chain.model import Reported
from gateway.core import clock
from gateway.networks.node import NodeError
from gateway.networks.tron.addresses import spell
from watchers.tron.feed import MINUTE, Missing, Progress, TronFeed, moment_of, time_of
from watchers.tron.replies import Block, Page, Receipt

log = logging.getLogger(__name__)

# How far back each listing reaches, and how far the one does that is made once in a while.
USUAL_OVERLAP, DEEP_OVERLAP = 10 * MINUTE, 24 * 60 * MINUTE
FIRST_DEEP_SECONDS, DEEP_SECONDS = 300, 3600
# With this between looks, many addresses cost no more calls than a few.
SECONDS_PER_ADDRESS = 5
ROWS_PER_PAGE, PAGES_PER_READ = 200, 5
LOOK_UPS_PER_READ, LOOK_UPS_PER_LEAD = 20, 3
MOST_BLOCKS_BACK, BLOCKS_REMEMBERED = 5, 200
# Of a longer gap, the earlier part is left to the index.
LONGEST_READ_GAP = 15 * MINUTE


class TronGridFeed(TronFeed):
    def _forget(self) -> None:
        super()._forget()
        # A transaction goes from the first to the last. A lead and one that is told have a time.
        self._leads: dict[str, int] = {}
        self._found: dict[str, Reported] = {}
        self._told: dict[str, int] = {}
        self._misses = Counter[str]()
        # The newest blocks that have been read, each with its parent.
        self._scanned = deque[tuple[str, str]](maxlen=BLOCKS_REMEMBERED)
        # The last final block that has been read or ruled out, and the height to be reached.
        self._reached: Block | None = None
        self._goal = 0
        # Where a listing that was cut short goes on.
        self._resume_at: int | None = None
        self._looked_at = -math.inf
        self._deep_at = time.monotonic() + FIRST_DEEP_SECONDS
        self._listed_until = 0
        self._as_of = clock.EPOCH

    async def _read_after(self, start: int) -> Progress:
        began, network = clock.now(), self._network
        demand = await self.records.demand(1)
        is_unbroken = demand.is_eager and await self._scan_newest()
        can_wait = is_unbroken and not demand.is_requested
        pause = math.inf if can_wait else SECONDS_PER_ADDRESS * len(self._watched)
        is_due = time.monotonic() - self._looked_at >= min(pause, network.idle_poll_seconds)
        is_busy = self._has_blocks_left or len(self._leads) >= LOOK_UPS_PER_READ
        is_due = (is_due or self._resume_at is not None) and not is_busy
        if is_due or self._found:
            solid = await self._solid_block()
            self._require_fresh(solid, is_solid=True)
            if is_due:
                await self._look(start, solid, began, demand.is_requested)
            for each in list(self._found.values()):
                if each.status == "seen" and each.time <= moment_of(solid.time):
                    self._leads[each.tx_hash] = time_of(self._found.pop(each.tx_hash).time)
        read_until = await self._read_on()
        has_more = await self._follow_leads() or self._resume_at is not None

        found = list(self._found.values())
        for each in found:
            if each.status == "final":
                self._told[each.tx_hash] = time_of(self._found.pop(each.tx_hash).time)
        undecided = [*self._leads.values(), *(time_of(e.time) for e in self._found.values())]
        final_until = min([self._listed_until, read_until, *(at - 1 for at in undecided)])
        found = [each for each in found if each.sightings]
        return Progress(
            found, final_until, None if has_more or self._has_blocks_left else self._as_of
        )

    async def _scan_newest(self) -> bool:
        """False unless these blocks follow from one that was read before."""
        with suppress(Missing):
            block = await self._block("wallet/getblock", detail=True)
            self._require_fresh(block)
            known = dict(self._scanned)
            for _ in range(MOST_BLOCKS_BACK):
                if block.id in known:
                    return True
                for each in await self._ours_in(block):
                    if each.tx_hash not in self._told:
                        self._found.setdefault(each.tx_hash, each)
                self._scanned.append((block.id, block.parent_id))
                if block.parent_id in known:
                    return True
                block = await self._block_at(max(block.height - 1, 0))
            # What came before them has to be looked for.
            self._looked_at = -math.inf
        return False

    async def _look(self, start: int, solid: Block, began: datetime, is_requested: bool) -> None:
        """At the balances, and from them decides what else has to be read."""
        reached = self._reached
        is_still = await self._is_still_after(reached.height if reached else -1)
        is_deep = self._resume_at is None and time.monotonic() >= self._deep_at
        # Balances miss what another passes on at once.
        if not is_still or is_deep or is_requested or self._resume_at is not None:
            await self._list(start, is_deep)
        if is_still or (reached and self._has_scanned(reached, solid)):
            reached = solid
        elif reached is None or solid.time - reached.time > LONGEST_READ_GAP:
            first = max(start, solid.time - LONGEST_READ_GAP)
            reached = await self._block_before(first, solid.height)
        if self._reached is None or reached.height > self._reached.height:
            self._reached = reached
        self._goal, self._looked_at = solid.height, time.monotonic()
        self._listed_until = self._resume_at - 1 if self._resume_at else solid.time
        if self._resume_at is None:
            self._as_of = max(self._as_of, self._vouched_by(solid, began))

    def _has_scanned(self, after: Block, last: Block) -> bool:
        parents, at = dict(self._scanned), last.id
        for _ in range(min(last.height - after.height, len(parents))):
            at = parents.get(at, "")
        return at == after.id

    @property
    def _has_blocks_left(self) -> bool:
        return self._reached is not None and self._reached.height < self._goal

    async def _read_on(self) -> int:
        """Final blocks, for about a second. Gives the time that has been reached."""
        if self._reached is None:
            return 0
        most = max(self._network.trongrid_calls_per_second // 2, 1)
        for height in range(self._reached.height + 1, self._goal + 1)[:most]:
            self._reached = await self._read_final(height)
        return self._reached.time

    async def _read_final(self, height: int) -> Block:
        block = await self._block_at(height)
        for each in await self._ours_in(block):
            if each.tx_hash not in self._told:
                self._found[each.tx_hash] = replace(each, status="final")
                self._leads.pop(each.tx_hash, None)
        return replace(block, transactions=[])

    async def _list(self, start: int, is_deep: bool) -> None:
        first = self._resume_at or start + 1 - (DEEP_OVERLAP if is_deep else USUAL_OVERLAP)
        cuts = []
        for in_hex, since in self._watched.items():
            address, at = spell(in_hex), max(first, since)
            cuts += [
                await self._list_one(address, "transactions", at, search_internal="true"),
                await self._list_one(
                    address, "transactions/trc20", at, contract_address=self._network.chain.usdt
                ),
            ]
        self._resume_at = min(filter(None, cuts), default=None)
        if is_deep:
            self._deep_at = time.monotonic() + DEEP_SECONDS
            self._told = {key: at for key, at in self._told.items() if at >= first}

    async def _list_one(self, address: str, kind: str, first: int, **params: str) -> int | None:
        """Gives the time at which it stopped, if there is more."""
        params |= {"min_timestamp": str(first), "order_by": "block_timestamp,asc"}
        pages: set[str] = set()
        while True:
            page = await self._api.history(Page, address, kind, limit=ROWS_PER_PAGE, **params)
            times = [row.block_timestamp for row in page.data]
            if not page.success or times != sorted(times) or page.meta.fingerprint in pages:
                raise NodeError("its index did not answer as it was asked")
            for row in page.data:
                if (lead := row.lead) and lead not in self._told and lead not in self._found:
                    self._leads[lead] = row.block_timestamp
            if not times or not page.meta.fingerprint:
                return None
            # The reply's own link is not followed, as the key would go wherever that leads.
            pages.add(page.meta.fingerprint)
            params["fingerprint"] = page.meta.fingerprint
            if len(pages) >= PAGES_PER_READ and times[-1] > first:
                return times[-1]

    async def _follow_leads(self) -> bool:
        """True if some have to wait for the next read."""
        leads = sorted(self._leads, key=self._leads.__getitem__)
        for lead in leads[:LOOK_UPS_PER_READ]:
            found = None
            with suppress(Missing):
                found = await self.look_up(lead)
            self._misses[lead] += 1
            if found:
                self._found[lead] = found
            elif self._misses[lead] < LOOK_UPS_PER_LEAD:
                continue
            else:
                log.info("TronGrid has told of transaction %s, but has no receipt for it", lead)
            del self._leads[lead], self._misses[lead]
        return len(leads) > LOOK_UPS_PER_READ

    async def _solid_block(self) -> Block:
        return await self._block("walletsolidity/getblock", detail=False)

    async def _receipt_of(self, tx_hash: str) -> tuple[Receipt | None, bool]:
        path = "gettransactioninfobyid"
        if receipt := await self._api.find(Receipt, f"walletsolidity/{path}", value=tx_hash):
            return receipt, True
        return await self._api.find(Receipt, f"wallet/{path}", value=tx_hash), False
