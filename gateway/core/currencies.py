"""ISO 4217 currencies."""

from iso4217 import Currency

# Metals and test codes have no minor unit, and nobody prices an order in them.
FIAT_DECIMALS: dict[str, int] = {
    currency.code: currency.exponent for currency in Currency if currency.exponent is not None
}
