"""The feed of a network on which payers pay the merchant's own address."""

import asyncio
import time
from abc import ABC

from gateway.chain.model import Tip
from gateway.chain.poll_requests import Demand
from gateway.networks.shared import SharedNetwork
from watchers.feed import Feed
from watchers.records import Records
from watchers.source import is_woken

# A payer who has left the checkout may be paying from an exchange.
TICKS_FOR_OLDER_QUOTES = 5


class SharedFeed(Feed, ABC):
    """It is read often while money is awaited, and seldom otherwise."""

    def __init__(self, network: SharedNetwork, records: Records) -> None:
        super().__init__(records)
        self._shared_network = network

    async def rest(self, tip: Tip, wake: asyncio.Event, poll_seconds: float) -> None:
        ended_at = time.monotonic()
        while not self.has_backlog:
            left = ended_at + self._pause(await self.records.demand(1)) - time.monotonic()
            if left <= 0 or await is_woken(wake, min(left, poll_seconds)):
                return

    def _pause(self, demand: Demand) -> float:
        network = self._shared_network
        tick = max(network.poll_seconds, self.min_poll_seconds)
        if demand.is_eager or demand.is_requested or demand.has_checks:
            return tick
        if demand.expected or demand.is_unsettled:
            return min(TICKS_FOR_OLDER_QUOTES * tick, network.idle_poll_seconds)
        return network.idle_poll_seconds
