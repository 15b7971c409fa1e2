"""Kraken's ticker. Its errors come with status 200."""

from datetime import datetime

from gateway.rates.sources.source import BadReply, Get, Prices, Source, Throttled
from gateway.rates.sources.values import midpoint, parse_json, positive

# The older pairs are answered under another name than they are asked by.
_REPLY_KEYS = {"BTC": "XXBTZUSD", "ETH": "XETHZUSD", "LTC": "XLTCZUSD", "USDT": "USDTZUSD"}
_UNKNOWN_PAIR = "EQuery:Unknown asset pair"
_THROTTLED = ("EGeneral:Too many requests", "EAPI:Rate limit exceeded", "EService:Throttled")


class Kraken(Source):
    name = "kraken"
    default_url = "https://api.kraken.com"

    _unlisted: frozenset[str] = frozenset()

    def listed(self) -> frozenset[str]:
        return self.wanted.known_assets

    async def prices(self, get: Get, now: datetime) -> Prices:
        ticker = f"{self.url}/0/public/Ticker"
        pairs = ",".join(sorted(map(_pair, self.symbols - self._unlisted or self.symbols)))
        reply = parse_json(await get(f"{ticker}?pair={pairs}"))
        # One unknown pair fails the call without being named. The whole list shows which it is.
        if has_unknown := _UNKNOWN_PAIR in reply["error"]:
            reply = parse_json(await get(ticker))
        if any(error.startswith(_THROTTLED) for error in reply["error"]):
            raise Throttled
        if reply["error"]:
            raise BadReply("it answers with an error")
        result = reply["result"]
        found = {
            symbol: result.get(_REPLY_KEYS.get(symbol)) or result.get(_pair(symbol))
            for symbol in self.symbols
        }
        if has_unknown:
            self._unlisted = frozenset(symbol for symbol in found if not found[symbol])
        return {
            symbol: midpoint(positive(entry, "b", 0), positive(entry, "a", 0))
            for symbol, entry in found.items()
        }


def _pair(symbol: str) -> str:
    return "XBTUSD" if symbol == "BTC" else f"{symbol}USD"
