"""When to ask a node that is paid by the call: often while a payer is paying, else seldom."""

import asyncio
import math
import time

from gateway.chain.model import Tip
from gateway.chain.poll_requests import Demand
from gateway.networks.evm.balances import holders_per_call
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.node import NodeError
from watchers.evm.watching import Watching
from watchers.records import Records
from watchers.source import is_woken

SHORTEST_PAUSE_SECONDS = 0.5
# A payer who has left the checkout may be paying from an exchange.
TICKS_FOR_OLDER_QUOTES = 5
# With nothing waiting for it, the finality tag only has to be seen to move.
FINALITY_SECONDS = 300


class Schedule:
    def __init__(self, network: EvmNetwork, records: Records, watching: Watching) -> None:
        self._network = network
        self._records = records
        self._watching = watching
        self._per_call = holders_per_call(len(network.assets))
        self._all_due_at = self._finality_due_at = self._glanced_at = 0.0
        self._began_at = time.monotonic()
        self._demand: Demand | None = None

    async def rest(self, tip: Tip, wake: asyncio.Event) -> bool:
        """Returns when a poll is due: with True, if that is for what a glance has shown."""
        tick, ended_at, was_woken = self._network.poll_seconds, time.monotonic(), False
        self._glanced_at = self._began_at
        while True:
            demand = self._demand = await self._records.demand(self._per_call + 1)
            due_at = min(ended_at + self._pause(demand), self._all_due_at)
            is_busy = bool(demand.expected) or demand.is_unsettled
            now = time.monotonic()
            is_due = now >= due_at or (was_woken and is_busy)
            if is_due or await self._has_news(demand, tip):
                self._began_at = time.monotonic()
                return not is_due
            next_at = min(due_at, now + tick, self._glance_due_at(demand))
            was_woken = await is_woken(wake, next_at - time.monotonic())

    def needs_finality(self) -> bool:
        demand, now = self._demand, time.monotonic()
        if demand and not demand.is_unsettled and now < self._finality_due_at:
            return demand.is_requested
        self._finality_due_at = now + min(FINALITY_SECONDS, 3 * self._network.idle_poll_seconds)
        return True

    async def addresses(self, tip: Tip) -> tuple[set[str], bool]:
        """Those to look at now, and whether that is all the active ones.

        Where they take several calls, most polls go to those on which something is happening.
        """
        is_due = (
            time.monotonic() >= self._all_due_at or (await self._records.demand(0)).is_requested
        )
        most = None if is_due else self._per_call + 1
        active = await self._records.active_keys(tip, self._network.recent, most)
        if is_due or len(active) <= self._per_call:
            return active, True
        return await self._records.busy_keys(tip), False

    def note_all_checked(self, began_at: float) -> None:
        self._all_due_at = began_at + self._network.idle_poll_seconds

    def _pause(self, demand: Demand) -> float:
        network = self._network
        shortest = min(network.poll_seconds, SHORTEST_PAUSE_SECONDS)
        pauses = [network.idle_poll_seconds]
        if demand.is_requested or demand.has_checks or demand.has_just_reorged:
            pauses.append(network.poll_seconds)
        if demand.is_unsettled:
            pauses.append(network.confirming_poll_seconds)
        confirmations, fast = demand.fewest_confirmations, network.fast_confirmations
        if confirmations and fast and confirmations < fast:
            pauses.append(max((fast - confirmations) * network.block_seconds, shortest))
        return min(pauses)

    def _glance_due_at(self, demand: Demand) -> float:
        if not demand.expected:
            return math.inf
        ticks = 1 if demand.is_eager else TICKS_FOR_OLDER_QUOTES
        return self._glanced_at + ticks * self._network.poll_seconds

    async def _has_news(self, demand: Demand, tip: Tip) -> bool:
        if await self._records.has_new_wallet():
            return True
        if time.monotonic() < self._glance_due_at(demand):
            return False
        self._glanced_at = time.monotonic()
        try:
            # With more than one call's worth, it is cheaper to see first whether a block has come.
            is_crowded = len(demand.expected) > self._per_call
            return is_crowded or await self._watching.has_news(demand.expected, tip)
        except NodeError:
            return True  # The poll will fail as well, and the next node take over.
