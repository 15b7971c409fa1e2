"""How long a network on which payers pay the merchant's own address rests between reads."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

from gateway.chain.poll_requests import Demand
from gateway.networks.catalog import Catalog
from watchers import shared
from watchers.solana.feed import SolanaFeed


def test_a_checkout_that_is_left_open_halves_the_pace_until_the_next_payer_comes(monkeypatch):
    network = Catalog({"solana": {"rpc_url": "http://127.0.0.1:1"}})["solana"]
    records = SimpleNamespace(database=SimpleNamespace(unit=nullcontext))
    feed, clock = SolanaFeed(network, None, records), SimpleNamespace()
    monkeypatch.setattr(shared, "time", clock)

    def pause(minute, expected, not_final=()):
        clock.monotonic = lambda: 60 * minute
        records.demand = AsyncMock(return_value=Demand(False, False, expected, True, 0, 0, 0))
        monkeypatch.setattr(shared, "_not_final", AsyncMock(return_value=not_final))
        return asyncio.run(feed._pause(None))

    assert [pause(minute, ["left open"]) for minute in (0, 20, 21)] == [2, 2, 4]
    assert pause(22, ["left open"], not_final={"a transfer"}) == 2
    assert pause(23, ["left open", "new"]) == 2
