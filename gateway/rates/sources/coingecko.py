"""CoinGecko's simple prices. A currency's is the cross of Bitcoin's price in it and in USD."""

from datetime import datetime

from gateway.rates.sources.source import Get, Prices, Source
from gateway.rates.sources.values import is_fresh, parse_json, positive, ratio

_CURRENCIES = (
    "AED ARS AUD BDT BHD BMD BRL CAD CHF CLP CNY CZK DKK EUR GBP GEL HKD HUF IDR ILS INR JPY "
    "KRW KWD LKR MMK MXN MYR NGN NOK NZD PHP PKR PLN RUB SAR SEK SGD THB TRY TWD UAH VND ZAR"
)
_CROSS = "bitcoin"


class CoinGecko(Source):
    name = "coingecko"
    default_url = "https://api.coingecko.com"

    def listed(self) -> frozenset[str]:
        return self.wanted.currencies.intersection(_CURRENCIES.split()).union(
            self.wanted.coingecko_ids
        )

    async def prices(self, get: Get, now: datetime) -> Prices:
        ids = self.wanted.coingecko_ids
        coins = sorted({_CROSS, *ids.values()})
        currencies = sorted(self.symbols - ids.keys())
        query = f"ids={','.join(coins)}&vs_currencies={','.join(['USD', *currencies]).lower()}"
        options = "include_last_updated_at=true&precision=full"
        reply = parse_json(await get(f"{self.url}/api/v3/simple/price?{query}&{options}"))
        usd = {
            coin: positive(reply, coin, "usd")
            for coin in coins
            if is_fresh(positive(reply, coin, "last_updated_at"), now)
        }
        return {symbol: usd.get(coin) for symbol, coin in ids.items()} | {
            code: ratio(usd.get(_CROSS), positive(reply, _CROSS, code.lower()))
            for code in currencies
        }
