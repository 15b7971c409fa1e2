"""The price services on loopback, answering in their own shapes."""

import time
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import parse_qs, urlsplit

from tests.support.outside.servers import LocalServer

MARKET = {"BTC": "50000", "ETH": "2000", "USDC": "0.9995", "USDT": "1.002", "EUR": "1.25"}
KRAKEN_PAIRS = {
    "BTC": ("XBTUSD", "XXBTZUSD"),
    "ETH": ("ETHUSD", "XETHZUSD"),
    "USDC": ("USDCUSD", "USDCUSD"),
    "USDT": ("USDTUSD", "USDTZUSD"),
}
COINS = {"bitcoin": "BTC", "ethereum": "ETH", "usd-coin": "USDC", "tether": "USDT", "dai": "DAI"}


class Service:
    def __init__(self, shape):
        self.shape = shape
        self.paths = []
        self.headers = {}
        self.mend()

    def mend(self):
        self.usd = {symbol: Decimal(price) for symbol, price in MARKET.items()}
        self.age = 0
        self.instead = None

    def answer(self, path):
        self.paths.append(path)
        if instead := self.instead:
            return instead() if callable(instead) else instead
        url = urlsplit(path)
        query = {key: value.split(",") for key, (value,) in parse_qs(url.query).items()}
        return self.shape(url.path, query, self.usd, int(time.time()) - self.age)


def kraken(path, query, usd, stamp):
    assert path == "/0/public/Ticker"
    listed = {pair: (key, str(usd[symbol])) for symbol, (pair, key) in KRAKEN_PAIRS.items()}
    asked = query.get("pair", listed)
    if any(pair not in listed for pair in asked):
        return 200, {"error": ["EQuery:Unknown asset pair"]}
    result = {
        key: {"a": [price, "1", "1.000"], "b": [price, "2", "2.000"], "c": [price, "0.01"]}
        for key, price in map(listed.get, asked)
    }
    return 200, {"error": [], "result": result}


def coinbase(path, query, usd, stamp):
    assert (path, query) == ("/v2/exchange-rates", {"currency": ["USD"]})
    rates = {symbol: str(price and 1 / price) for symbol, price in usd.items()}
    return 200, {"data": {"currency": "USD", "rates": rates}}


def coingecko(path, query, usd, stamp):
    assert path == "/api/v3/simple/price"
    units = {"usd": 1, "eur": usd["EUR"]}
    return 200, {
        coin: {code: float(price / units[code]) for code in query["vs_currencies"] if code in units}
        | {"last_updated_at": stamp}
        for coin in query["ids"]
        if (price := usd.get(COINS.get(coin))) is not None
    }


def bitstamp(path, query, usd, stamp):
    price = usd.get(path.removeprefix("/api/v2/ticker/").removesuffix("usd/").upper())
    if price is None:
        return 404, b"Not found"
    return 200, {"timestamp": str(stamp), **dict.fromkeys(("last", "bid", "ask"), str(price))}


def ecb(path, query, usd, stamp):
    assert path == "/stats/eurofxref/eurofxref-daily.xml"
    document = f"""<gesmes:Envelope xmlns:gesmes="http://www.gesmes.org/xml/2002-08-01"
        xmlns="http://www.ecb.int/vocabulary/2002-08-01/eurofxref">
        <Cube><Cube time='{datetime.fromtimestamp(stamp, UTC).date()}'>
        <Cube currency='USD' rate='{usd["EUR"]}'/></Cube></Cube></gesmes:Envelope>"""
    return 200, document.encode()


class PriceServices(LocalServer):
    def __init__(self):
        shapes = (kraken, coinbase, coingecko, bitstamp, ecb)
        self.all = {shape.__name__: Service(shape) for shape in shapes}
        super().__init__(self._route)
        self.settings = {
            "sources": list(self.all),
            "urls": {name: f"{self.url}/{name}" for name in self.all},
        }

    def __getitem__(self, name):
        return self.all[name]

    def _route(self, request):
        _, name, path = request.path.split("/", 2)
        self[name].headers = request.headers
        return self[name].answer(f"/{path}")
