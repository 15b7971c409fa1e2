"""Finds the blocks in which balances came to differ from our records, and reads those whole.

What a block does not explain, such as coin sent by a contract where the node has no traces, is
handed on as a balance, of which only the unexplained part is booked. So nothing counts twice.
"""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Mapping

from msgspec.structs import replace

from gateway.chain.model import Balance, Block
from gateway.networks.evm.network import EvmNetwork
from watchers.evm.gaps import Gaps
from watchers.evm.past import Balances, Past, Place
from watchers.records import Records

# Anyone can send dust in every block. After so many blocks, the rest is booked as one sum.
MAX_BLOCKS_PER_PLACE = 12
# A cold wallet has traffic of its own. For each idle poll, so many blocks of that are looked at.
OTHER_TRAFFIC_BLOCKS = 2
# A round of all addresses takes under a day, so money at an old one has come within this time.
LOOK_BACK_SECONDS = 2 * 86_400


class Search:
    """Our records count up to the height `anchor`. Above it, only what is read here does."""

    def __init__(
        self,
        network: EvmNetwork,
        records: Records,
        past: Past,
        gaps: Gaps,
        anchor: int,
        spends: Collection[str] = (),
    ) -> None:
        self._network = network
        self._records = records
        self._past = past
        self._gaps = gaps
        self._anchor = anchor
        self._spends = spends
        self._head = past.head.height
        self._places: set[Place] = set()
        # Each by place, the change at each height: on record, in the blocks read, and otherwise.
        self._recorded: defaultdict[Place, Counter[int]] = defaultdict(Counter)
        self._read: defaultdict[Place, dict[int, int]] = defaultdict(dict)
        self._unexplained: defaultdict[Place, Counter[int]] = defaultdict(Counter)
        # Up to this height a place is accounted for as a whole, and not block by block.
        self._floors: dict[Place, int] = {}
        self._cold: set[Place] = set()
        # Those of the cold places that the merchant's own wallet is to pay.
        self.payees: set[Place] = set()
        self._newly_swept: set[Place] = set()
        self._looks = Counter[Place]()
        self._blocks: dict[int, Block] = {}
        self._balances: defaultdict[int, list[Balance]] = defaultdict(list)
        # What has left with no transfer, as when a token's issuer seizes it. It is not booked,
        # since a node that shows too little for a moment must not have money found twice.
        self.shortfalls = Counter[Place]()

    @property
    def blocks(self) -> list[Block]:
        return [
            replace(block, balances=self._balances.get(height, ()))
            for height, block in sorted(self._blocks.items())
        ]

    async def watch(self, places: Iterable[Place]) -> None:
        new = set(places) - self._places
        symbols = {asset.key: symbol for symbol, asset in self._network.assets.items()}
        for entry in await self._records.entries({holder for holder, _ in new}, self._anchor):
            place = entry.match_key, symbols.get(entry.asset_key, "")
            if place in new:
                self._recorded[place][entry.block_height] += entry.units
                if entry.inferred:
                    self._floors[place] = max(self._floors.get(place, 0), entry.block_height)
        self._places |= new

    def watch_cold_wallets(self, at_anchor: Balances) -> None:
        """With the gas and hot wallets. They show funding, and money swept between two looks."""
        for place, units in at_anchor.items():
            self._recorded[place][self._anchor], self._floors[place] = units, self._anchor
        self._cold |= at_anchor.keys()
        self._places |= at_anchor.keys()

    async def differences(self) -> Balances:
        """What each place has at the head beyond what is explained, unless that is nothing."""
        return await self._differences(self._head, self._places) or {}

    def has_vanished_money(self) -> bool:
        """Whether an address has lost, with no sweep, what was just found to have come to it."""
        swept = {(each.match_key, each.asset) for b in self._blocks.values() for each in b.outflows}
        # A token that takes a fee which it does not log leaves most of each transfer.
        return any(
            height > self._anchor and 0 < units <= -shortfall
            for place, shortfall in self.shortfalls.items()
            if place not in swept
            for height, units in (*self._read[place].items(), *self._unexplained[place].items())
        )

    async def take(self, height: int, spent: Collection[str] = ()) -> None:
        """Reads a block that may explain something."""
        block = await self._past.block(height, self._spends)
        self._note(replace(block, spent=sorted({*block.spent, *spent})) if spent else block)

    async def find_sweeps(self, cold_wallets: Collection[str]) -> None:
        """For when their balances cannot tell: they change too often, or the old ones are gone."""
        first, last = self._anchor + 1, self._head
        await self._take_all(self._gaps.logged_transfers(first, last, cold_wallets))
        await self._take_all(self._gaps.logged_coin_sweeps(first, last))

    async def find_unreadable(self) -> None:
        """Where a token gives no balance, only its logs can show what has come."""
        if holders := {holder for holder, _ in self._past.unreadable}:
            first = self._anchor + 1
            await self._take_all(self._gaps.logged_transfers(first, self._head, holders))

    async def explain(self) -> None:
        """Goes on until every place agrees with the head, or has had all its looks."""
        places = await self._use_looks()
        busy = {wallet for wallet, _ in places.keys() & self._cold}
        if busy and self._gaps.may_look_for_sweeps():
            await self.find_sweeps(busy)
            places = await self._use_looks()
        if places.keys() - self._cold:
            await self._settle(self._head, places, changed_here=False)

    async def _use_looks(self) -> Balances:
        """Returns what is still unexplained."""
        while True:
            await self._watch_newly_swept()
            places = await self.differences()
            if not any(map(self._has_looks_left, places)):
                return places
            await self._explain(0, self._head, places)

    async def _explain(
        self, low: int, high: int, places: Collection[Place], gap_from: int | None = None
    ) -> None:
        """They differ at `high`, and not at `low`, or with `gap_from`, not at that height."""
        places = list(filter(self._has_looks_left, places))
        if not places:
            return
        # The node drops one more state with each block, so the edge is not worth finding exactly.
        if gap_from is not None and high - low <= max((self._head - high) // 4, 1):
            await self._search_gap(gap_from, high, places)
        elif high - low <= 1:
            await self._settle(high, places, changed_here=True)
        else:
            middle = self._middle(low, high)
            earlier = await self._differences(middle, places)
            if earlier is None:
                await self._explain(middle, high, places, low if gap_from is None else gap_from)
            else:
                await self._explain(low, middle, earlier, gap_from)
                await self._explain(middle, high, await self._differences(high, places) or ())

    def _middle(self, low: int, high: int) -> int:
        """It strides back ever further and then bisects, as most changes have only just come."""
        network = self._network
        stride = max(
            self._head - high, round(1.5 * network.poll_seconds / network.block_seconds), 1
        )
        swept_in = [height for height, block in self._blocks.items() if block.outflows]
        likely = [at for height in swept_in for at in (height - 1, height) if low < at < high]
        middle = max(likely, default=max(high - stride, (low + high) // 2))
        return self._anchor if middle < self._anchor < high else middle

    async def _search_gap(self, low: int, high: int, places: Collection[Place]) -> None:
        look_back = round(LOOK_BACK_SECONDS / self._network.block_seconds)
        first = max(low, self._anchor if self._anchor < high else high - look_back) + 1
        coin, gaps = self._network.coin.symbol, self._gaps

        async def left(symbol: str | None = None) -> Balances:
            found = await self._differences(high, places) or {}
            return {place: units for place, units in found.items() if symbol in (None, place[1])}

        if self._cold.issuperset(places):
            swept_in = [at for at, block in self._blocks.items() if block.outflows]
            is_likely_ours = gaps.is_dear and any(first <= at <= high for at in swept_in)
            if is_likely_ours or not gaps.may_look_for_sweeps():
                await self._settle(high, places, changed_here=False)
                return
        # A sweep of tokens is found by its cold wallet.
        recipients = {holder for holder, _ in (*places, *self._cold)}
        async for heights in gaps.logged_transfers(first, high, recipients):
            await self._take_old(heights)
            if not await left():
                break
        if any((units < 0) != (place in self._cold) for place, units in (await left(coin)).items()):
            await self._take_all(gaps.logged_coin_sweeps(first, high))
        if unpaid := {holder for holder, _ in (await left(coin)).keys() - self._cold}:
            async for heights in gaps.plain_transfers(first, high, unpaid):
                await self._take_old(heights)
                if not await left(coin):
                    break
        await self._settle(high, await left(), changed_here=False)

    async def _settle(self, height: int, places: Collection[Place], changed_here: bool) -> None:
        if not places:
            return
        if changed_here and height <= self._anchor:
            await self._write_off_swept_coin(height, places)
        await self.take(height)
        left = await self._differences(height, places) or {}
        coin = self._network.coin.symbol
        paid = {(each.match_key, each.asset) for each in self._blocks[height].awaited}
        sought = left.keys() - (self._cold - (self.payees - paid))
        if any(place[1] == coin and left[place] > 0 for place in sought):
            self._note(await self._past.traced_block(height, self._spends))
            left = await self._differences(height, places) or {}
        balances = await self._past.balances(height, left) or {}
        for place, units in left.items():
            self._unexplained[place][height] += units
            if place in self._cold:
                continue
            if units < 0 and changed_here:
                self.shortfalls[place] += units
            else:
                self._balances[height].append(Balance(*place, balances[place], changed_here))
        has_sweep = bool(self._blocks[height].outflows)
        self._looks.update(place for place in places if not (has_sweep and place in self._cold))
        # Their money came before this block, and later blocks are judged by it.
        if swept := await self._watch_newly_swept():
            await self._explain(0, height, await self._differences(height, swept) or ())
        if changed_here and (paid_to := {at[0] for at in left.keys() & self._cold if left[at] > 0}):
            await self._explain_converters(height - 1, paid_to)

    async def _explain_converters(self, height: int, cold_wallets: Collection[str]) -> None:
        """One that was filled and emptied since the last look shows nothing at the head."""
        own = await self._records.own_wallets()
        converters = {e for each in own if each.address in cold_wallets for e in each.converters}
        if places := [place for place in self._cold if place[0] in converters]:
            await self._explain(0, height, await self._differences(height, places) or ())

    async def _write_off_swept_coin(self, height: int, places: Collection[Place]) -> None:
        """Coin on record that a sweep took with no log. The trace rules out a node's mistake."""
        coin, differences = self._network.coin.symbol, await self._differences(height, places) or {}
        lacking = [place for place, units in differences.items() if place[1] == coin and units < 0]
        if not set(lacking) - self._cold:
            return
        block = await self._past.traced_block(height, self._spends)
        self._note(block)
        balances = await self._past.balances(height, lacking) or {}
        for place in (each for each in lacking if each[0] in block.swept):
            self._balances[height].append(Balance(*place, balances[place], changed_here=False))
            self._unexplained[place][height] += balances[place] - self._explained(place, height)

    def _has_looks_left(self, place: Place) -> bool:
        if place not in self._cold:
            return self._looks[place] < MAX_BLOCKS_PER_PLACE
        seconds = (self._head - self._anchor) * self._network.block_seconds
        return self._looks[place] < OTHER_TRAFFIC_BLOCKS * (1 + seconds // 100)

    async def _watch_newly_swept(self) -> set[Place]:
        swept, self._newly_swept = self._newly_swept, set()
        await self.watch(swept)
        await self._past.at_head(swept)
        return swept

    async def _take_all(self, found: AsyncIterator[list[int]]) -> None:
        async for heights in found:
            await self._take_old(heights)

    async def _take_old(self, heights: Iterable[int]) -> None:
        for height in heights:
            with self._gaps.unless_forgotten():
                await self.take(height)

    def _note(self, block: Block) -> None:
        height, changes = block.header.height, Counter[Place]()
        for seen in block.sightings:
            if seen.authorization_id is None:
                changes[seen.match_key, seen.asset] += seen.units
        for outflow in block.outflows:
            changes[outflow.match_key, outflow.asset] -= outflow.units
            if height not in self._blocks:
                self._newly_swept.add((outflow.match_key, outflow.asset))
        for place, units in changes.items():
            self._read[place][height] = units
        before = self._blocks.get(height, block)
        self._blocks[height] = replace(block, spent=sorted({*block.spent, *before.spent}))

    async def _differences(self, height: int, places: Collection[Place]) -> Balances | None:
        """None if the node no longer has that block's state."""
        places = [place for place in places if height > self._floors.get(place, -1)]
        balances = await self._past.balances(height, places)
        if balances is None:
            return None
        differences = {
            place: balances[place] - self._explained(place, height)
            for place in places
            if place not in self._past.unreadable
        }
        return {place: units for place, units in differences.items() if units}

    def _explained(self, place: Place, height: int) -> int:
        changes: Mapping[int, int] = self._recorded.get(place, {})
        if read := self._read.get(place):
            floor = self._floors.get(place, -1)
            changes = {**changes, **{at: units for at, units in read.items() if at > floor}}
        others: Mapping[int, int] = self._unexplained.get(place, {})
        return sum([units for at, units in (*changes.items(), *others.items()) if at <= height])
