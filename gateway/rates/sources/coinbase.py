"""Coinbase's exchange rates: every asset and currency in one reply, as units per dollar."""

from datetime import datetime
from decimal import Decimal

from gateway.rates.sources.source import BadReply, Get, Prices, Source
from gateway.rates.sources.values import parse_json, positive, ratio

# Tokens have these tickers too, and the reply does not say which it means.
_AMBIGUOUS = frozenset({"BOB", "ERN", "MNT", "SOS"})


class Coinbase(Source):
    name = "coinbase"
    default_url = "https://api.coinbase.com"

    def listed(self) -> frozenset[str]:
        return self.wanted.known_assets | (self.wanted.currencies - _AMBIGUOUS)

    async def prices(self, get: Get, now: datetime) -> Prices:
        data = parse_json(await get(f"{self.url}/v2/exchange-rates?currency=USD"))["data"]
        if data["currency"] != "USD":
            raise BadReply("the rates are not for USD")
        return {key: ratio(Decimal(1), positive(data, "rates", key)) for key in self.symbols}
