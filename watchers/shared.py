"""Follows a network on which payers pay the merchant's own address."""

import asyncio
import time
from abc import ABC
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from gateway.chain import awaited, matching
from gateway.chain.model import News, Reported, Sighting, Tip
from gateway.chain.unmined import loose_transfers
from gateway.core import clock
from gateway.infra.db.unit import Unit
from gateway.networks.shared import SharedNetwork
from watchers.feed import Feed, FeedWatcher
from watchers.records import Records
from watchers.source import is_woken

# A payer who has left the checkout may be paying from an exchange.
TICKS_FOR_OLDER_QUOTES = 5
# A checkout that is left open all day must not use up a provider's plan.
TICKS_FOR_LEFT_OPEN, LEFT_OPEN_AFTER_SECONDS = 2, 20 * 60
MOST_TOLD_APART = 50
# A refund can wait days for the merchant's wallet.
TICKS_FOR_PAYOUTS = 15
# In the times that a transaction takes to become final.
LOST_AFTER = 3
LOST_AFTER_SECONDS_AT_LEAST = 5


class SharedFeed(Feed, ABC):
    """It is read often while money is awaited, and seldom otherwise."""

    def __init__(self, network: SharedNetwork, records: Records) -> None:
        super().__init__(records)
        self._shared_network = network
        self._expected: set[str] = set()
        self._last_payer_at = time.monotonic()

    async def rest(self, tip: Tip, wake: asyncio.Event, poll_seconds: float) -> None:
        ended_at = time.monotonic()
        while not self.has_backlog:
            left = ended_at + await self._pause(tip) - time.monotonic()
            if left <= 0 or await is_woken(wake, min(left, poll_seconds)):
                return

    async def _pause(self, tip: Tip) -> float:
        network, demand = self._shared_network, await self.records.demand(MOST_TOLD_APART)
        tick = max(network.poll_seconds, self.min_poll_seconds)
        is_left_open = self._seconds_since_last_payer(demand.expected) > LEFT_OPEN_AFTER_SECONDS
        if (demand.is_eager and not is_left_open) or demand.is_requested or demand.has_checks:
            return tick
        async with self.records.database.unit() as unit:
            if await _not_final(unit, tip):
                return tick
        if demand.is_eager:
            return min(TICKS_FOR_LEFT_OPEN * tick, max(tick, network.idle_poll_seconds))
        if demand.expected or demand.is_unsettled:
            return min(TICKS_FOR_OLDER_QUOTES * tick, network.idle_poll_seconds)
        if await self.records.unsettled_payees():
            return min(TICKS_FOR_PAYOUTS * tick, network.idle_poll_seconds)
        return network.idle_poll_seconds

    def _seconds_since_last_payer(self, expected: Sequence[str]) -> float:
        if len(expected) == MOST_TOLD_APART or not self._expected.issuperset(expected):
            self._last_payer_at = time.monotonic()
        self._expected = set(expected)
        return time.monotonic() - self._last_payer_at


class SharedWatcher(FeedWatcher):
    @cached_property
    def _missing_since(self) -> dict[str, float]:
        return {}

    async def _read(self, feed: Feed, tip: Tip) -> News:
        """What was seen, and is told of no more, is asked for by its hash."""
        news = await feed.read(tip.hash)
        if news.as_of is None:
            return news
        async with self._database.unit() as unit:
            waiting = await _not_final(unit, tip)
        untold = waiting - {each.tx_hash for each in news.transactions}
        for back in self._missing_since.keys() - untold:
            del self._missing_since[back]
        found = [await self._ask_for(feed, tx_hash) for tx_hash in sorted(untold)]
        told = [
            # It has ended up in another block, and failed there.
            replace(each, status="lost")
            if each.tx_hash in waiting and each.status == "final" and not each.sightings
            else each
            for each in (*filter(None, found), *news.transactions)
        ]
        return replace(news, transactions=told)

    async def _ask_for(self, feed: Feed, tx_hash: str) -> Reported | None:
        if found := await feed.look_up(tx_hash):
            self._missing_since.pop(tx_hash, None)
            return found
        missing_for = time.monotonic() - self._missing_since.setdefault(tx_hash, time.monotonic())
        patience = max(LOST_AFTER * self._network.block_seconds, LOST_AFTER_SECONDS_AT_LEAST)
        return Reported(tx_hash, "lost", clock.now()) if missing_for > patience else None

    async def _ours(self, records: Records, told: Sequence[Reported]) -> list[list[Sighting]]:
        wallets = {each.match_key: each for each in await records.shared_wallets()}
        async with self._database.unit() as unit:
            network, now = self._network, clock.now()
            return [await matching.claim(unit, network, wallets, each, now) for each in told]


async def _not_final(unit: Unit, tip: Tip) -> set[str]:
    """The hashes of what has been seen to come or go, and is neither final nor lost."""
    loose = await loose_transfers(unit, tip.network, tip.height, clock.now())
    loose += await awaited.unmined_outputs(unit, tip.network)
    return {each.tx_hash for each in loose if each.tx_hash and not each.is_displaced}
