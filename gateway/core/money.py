"""Exact amounts. Chains count in integer base units; everything else is a Decimal."""

import decimal
import re
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from gateway.core.errors import Invalid

# A uint256 has 78 digits and is multiplied by a rate; Python's default keeps 28.
# New threads copy DefaultContext.
decimal.DefaultContext.prec = decimal.getcontext().prec = 120

ZERO = Decimal(0)
MAX_AMOUNT = Decimal(10**15)

_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


def parse_amount(value: str | int | Decimal, decimals: int, currency: str) -> Decimal:
    """A positive amount with no more than `decimals` places that matter."""
    text = str(value).strip()
    if "," in text:
        raise Invalid(
            "amount", "a comma is ambiguous; use a dot for decimals and no thousands separator"
        )
    if len(text) > 100 or not _PLAIN_NUMBER.fullmatch(text):
        raise Invalid("amount", 'must be a decimal number, such as "19.99"')
    amount = Decimal(text)
    if amount <= 0:
        raise Invalid("amount", "must be greater than zero")
    if amount >= MAX_AMOUNT:
        raise Invalid("amount", f"must be less than {MAX_AMOUNT}")
    rounded = round_down(amount, decimals)
    if rounded != amount:
        raise Invalid("amount", f"{currency} has {decimals} decimal places; this has more")
    return rounded


def smallest_unit(decimals: int) -> Decimal:
    return Decimal(1).scaleb(-decimals)


def round_down(amount: Decimal, decimals: int) -> Decimal:
    return amount.quantize(smallest_unit(decimals), ROUND_FLOOR)


def round_up(amount: Decimal, decimals: int) -> Decimal:
    return amount.quantize(smallest_unit(decimals), ROUND_CEILING)


def from_base_units(units: int, decimals: int) -> Decimal:
    return Decimal(units).scaleb(-decimals)


def to_base_units(amount: Decimal, decimals: int) -> int:
    return int(amount.scaleb(decimals))


def plain(amount: Decimal) -> str:
    """With neither an exponent nor trailing zeros."""
    return f"{amount.normalize():f}"
