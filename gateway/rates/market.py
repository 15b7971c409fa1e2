"""One refresh: ask every source, then store what can be trusted."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from gateway.infra.db.unit import Unit
from gateway.infra.net.outbound import HttpClient
from gateway.rates.book import agreed_prices, latest_prices, record_prices
from gateway.rates.model import Price, Reading
from gateway.rates.plan import Plan
from gateway.rates.polling import Poller
from gateway.rates.trust import AGREED_LASTS, Evidence, decide


class Market:
    def __init__(self, plan: Plan, client: HttpClient) -> None:
        self._plan = plan
        self._pollers = [
            Poller(source, client, plan.refresh, plan.timeout_seconds) for source in plan.sources
        ]
        self._references = {source.name for source in plan.sources if source.is_reference}
        self._listings = Counter(
            symbol for each in plan.sources if not each.is_reference for symbol in each.symbols
        )

    async def read(self, now: datetime) -> list[Reading]:
        answers = await asyncio.gather(*(poller.read(now) for poller in self._pollers))
        return [reading for answer in answers for reading in answer]

    async def record(
        self, unit: Unit, readings: Sequence[Reading], now: datetime, max_age: timedelta
    ) -> None:
        live = defaultdict(list)
        references = {}
        for reading in readings:
            if reading.source in self._references:
                references[reading.symbol] = reading.usd
            else:
                live[reading.symbol].append(reading)

        # Workers take turns, so that each judges by what the other has stored.
        await unit.lock("rates")
        latest = await latest_prices(unit, live)
        agreed = await agreed_prices(unit, live, now - AGREED_LASTS)
        prices = dict(self._plan.fixed)
        for symbol, its_readings in live.items():
            evidence = Evidence(
                self._listings[symbol] == 1,
                latest.get(symbol),
                agreed.get(symbol),
                references.get(symbol),
            )
            if price := decide(its_readings, evidence, now):
                prices[symbol] = price
        for symbol, target in self._plan.aliases.items():
            if price := prices.get(target):
                prices.setdefault(symbol, Price(symbol, price.usd, price.sources))
        await record_prices(unit, prices.values(), now, max_age)
