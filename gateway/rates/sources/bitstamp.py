"""Bitstamp's ticker, a request for each pair."""

import asyncio
from datetime import datetime
from decimal import Decimal

from gateway.infra.net.outbound import Reply
from gateway.rates.sources.source import Get, Prices, Source, Throttled
from gateway.rates.sources.values import is_fresh, midpoint, parse_json, positive


class Bitstamp(Source):
    name = "bitstamp"
    default_url = "https://www.bitstamp.net"

    def listed(self) -> frozenset[str]:
        return self.wanted.known_assets

    async def prices(self, get: Get, now: datetime) -> Prices:
        symbols = sorted(self.symbols)
        answers = await asyncio.gather(
            *(self._price(get, symbol, now) for symbol in symbols), return_exceptions=True
        )
        errors = [answer for answer in answers if isinstance(answer, BaseException)]
        for error in errors:
            if isinstance(error, Throttled):
                raise error
        if len(errors) == len(answers):
            raise errors[0]
        return {
            symbol: answer
            for symbol, answer in zip(symbols, answers, strict=True)
            if isinstance(answer, Decimal)
        }

    def is_throttling(self, reply: Reply) -> bool:
        return super().is_throttling(reply) or b"400.002" in reply.body

    async def _price(self, get: Get, symbol: str, now: datetime) -> Decimal | None:
        ticker = parse_json(await get(f"{self.url}/api/v2/ticker/{symbol.lower()}usd/"))
        if not is_fresh(positive(ticker, "timestamp"), now):
            return None
        return midpoint(positive(ticker, "bid"), positive(ticker, "ask"))
