"""Rates that the operator wrote into the config."""

import re
from collections.abc import Mapping
from decimal import Context, Decimal

from gateway.core.errors import Invalid
from gateway.core.validation import convert
from gateway.rates.model import Price

_INVERSE = Context(prec=30)


def fixed_prices(pairs: Mapping[str, object]) -> dict[str, Price]:
    prices: dict[str, Price] = {}
    for pair, written in pairs.items():
        where = f'rates.fixed."{pair}"'
        match = re.fullmatch(r"\s*([\w.]+)\s*/\s*([\w.]+)\s*", pair.upper())
        if not match or match.groups().count("USD") != 1:
            raise Invalid(where, 'must be a pair with USD, such as "ETH/USD" or "USD/JPY"')
        rate = convert(written, Decimal, where)
        if not rate.is_finite() or not Decimal("1e-18") < rate < Decimal("1e18"):
            raise Invalid(where, "must be a number above zero")
        base, counter = match.groups()
        symbol, usd = (base, rate) if counter == "USD" else (counter, _INVERSE.divide(1, rate))
        if symbol in prices:
            raise Invalid(where, f"is a second rate for {symbol}")
        prices[symbol] = Price(symbol, usd, ("fixed",))
    return prices
