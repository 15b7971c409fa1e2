"""Prices as this process has read them, for what the database must have no say in."""

import time
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from statistics import median_high

from gateway.rates.model import Reading
from gateway.rates.plan import Plan

# Long, so that an outage of the sources stops no sweep.
LASTS_SECONDS = 86_400


class OwnPrices:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        # By symbol, with the monotonic time of the reading.
        self._read: dict[str, tuple[float, Decimal]] = {}

    def note(self, readings: Iterable[Reading]) -> None:
        """Of two that disagree the higher counts, as a low one would let more money out."""
        by_symbol = defaultdict(list)
        for reading in readings:
            by_symbol[reading.symbol].append(reading.usd)
        for symbol, values in by_symbol.items():
            self._read[symbol] = time.monotonic(), median_high(values)

    def usd(self, symbol: str) -> Decimal | None:
        target = self._plan.aliases.get(symbol, symbol)
        if fixed := self._plan.fixed.get(symbol) or self._plan.fixed.get(target):
            return fixed.usd
        read_at, usd = self._read.get(target, (0, None))
        return usd if time.monotonic() - read_at < LASTS_SECONDS else None
