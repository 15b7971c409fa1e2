"""Where prices come from."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Protocol

from msgspec import Struct


class Price(Struct, frozen=True):
    symbol: str
    usd: Decimal
    sources: tuple[str, ...]


class Provider(Protocol):
    async def prices(self) -> Mapping[str, Price]:
        """What one unit of each asset and currency is worth. Leaves out what it does not know."""
