"""A price as a source gives it, as it is stored, and as it is read back."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct


class Reading(Struct, frozen=True):
    source: str
    symbol: str
    usd: Decimal


class Price(Struct, frozen=True):
    symbol: str
    usd: Decimal
    sources: tuple[str, ...]


class LatestPrice(Struct):
    symbol: str
    usd: Decimal
    checked_at: datetime
