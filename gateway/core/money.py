"""Exact amounts. Chains count in integer base units; everything else is a Decimal."""

import decimal
import re
import unicodedata
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from functools import cache

from gateway.core.errors import Invalid

# A uint256 has 78 digits and is multiplied by a rate; Python's default keeps 28.
# New threads copy DefaultContext.
decimal.DefaultContext.prec = decimal.getcontext().prec = 120

ZERO = Decimal(0)
DUST_USD = Decimal("0.01")
MAX_AMOUNT = Decimal(10**15)
# Enough for a float that is written out in full.
_FLOAT_PLACES = 100

_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")

# 1500 in one country and 1.5 in the next.
_TWO_READINGS = re.compile(r"0*[1-9][0-9]{0,2}[.,][0-9]{3}")
# U+066B and U+066C are Arabic's own marks, for decimals and for thousands.
_TYPED_NUMBER = re.compile(
    r"(?P<whole>[0-9]*)(?:[.,\u066b](?P<places>[0-9]*))?"
    # In threes, or as India writes lakhs. One mark cannot both group and set off the places.
    r"|(?P<groups>[1-9][0-9]{0,2}(?P<mark>[.,' \u066c])(?:[0-9]{2,3}(?P=mark))*[0-9]{3})"
    r"(?:(?!(?P=mark))[.,\u066b](?P<group_places>[0-9]*))?"
)
_SAME_MARKS = {
    ",": "\N{FULLWIDTH COMMA}\N{ARABIC COMMA}",
    ".": "\N{FULLWIDTH FULL STOP}\N{IDEOGRAPHIC FULL STOP}",
    "'": "`\N{RIGHT SINGLE QUOTATION MARK}\N{ACUTE ACCENT}\N{MODIFIER LETTER APOSTROPHE}",
    "-": "\N{MINUS SIGN}\N{EN DASH}",
    # These come along unseen when an amount is copied from a page.
    "": "\N{LEFT-TO-RIGHT MARK}\N{RIGHT-TO-LEFT MARK}\N{ARABIC LETTER MARK}\N{ZERO WIDTH SPACE}",
}
_TO_USUAL_MARKS = {ord(each): usual for usual, others in _SAME_MARKS.items() for each in others}


class TwoReadings(Invalid):
    """Has a way to type each reading, for a page that says so in its own words."""

    def __init__(self, field: str, typed: str) -> None:
        units, places = re.split("[.,]", typed.lstrip("0"))
        self.thousands = units + places
        self.fraction = f"{units}.{places[:2] if places.endswith('0') else places + '0'}"
        super().__init__(
            field,
            f'"{typed}" could mean {self.thousands} or {self.fraction}. Type {self.thousands} if '
            f"the {'comma' if ',' in typed else 'dot'} separates thousands, or {self.fraction} if "
            "it marks decimals",
        )


def read_typed(field: str, typed: str, *units: str, signed: bool = False) -> Decimal:
    """A number as a person of any country types it, with or without one of `units` beside it.

    The browser's language is no guide to what its user means, so it plays no part.
    """
    text = "".join(str(unicodedata.decimal(each, each)) for each in typed[:101])
    text = " ".join(text.translate(_TO_USUAL_MARKS).split())
    for unit in map(re.escape, sorted(units, key=len, reverse=True)):
        text = re.sub(f"^{unit} ?| ?{unit}$", "", text, count=1, flags=re.IGNORECASE)
    is_negative = text.startswith("-")
    # "12,-" is twelve and no cents.
    text = re.sub(r"^[+-]|(?<=[0-9][.,])--?$", "", text)
    if is_negative and not signed:
        raise Invalid(field, "must not be negative")
    if _TWO_READINGS.fullmatch(text):
        raise TwoReadings(field, text)
    found = _TYPED_NUMBER.fullmatch(text)
    if not found or len(typed) > 100 or not re.search("[0-9]", text):
        raise Invalid(field, "must be a number, such as 1500 or 19.99")
    whole = re.sub("[^0-9]", "", found["whole"] or found["groups"] or "0")
    number = Decimal(f"{whole}.{found['places'] or found['group_places'] or ''}")
    if number >= MAX_AMOUNT:
        raise Invalid(field, f"must be less than {MAX_AMOUNT}")
    return -number if is_negative else number


def unmistakable(number: str) -> str:
    """For a person to read, or to type back: 1.875 becomes 1.8750, and 1,875 becomes 1875."""
    if not _TWO_READINGS.fullmatch(number.removeprefix("-")):
        return number
    return number.replace(",", "") if "," in number else f"{number}0"


def nearest_amount(value: str | int | Decimal, decimals: int, currency: str) -> Decimal:
    """For shops whose totals are floats, written out in full. It rounds as PHP's round does."""
    exact = parse_amount(value, _FLOAT_PLACES, currency)
    return parse_amount(exact.quantize(smallest_unit(decimals), ROUND_HALF_UP), decimals, currency)


def parse_amount(value: str | int | Decimal, decimals: int, currency: str) -> Decimal:
    """A positive amount with no more than `decimals` places that matter, as programs write it."""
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


@cache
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


def readable(amount: Decimal) -> str:
    """As `plain`, for a message to a person."""
    return unmistakable(plain(amount))
