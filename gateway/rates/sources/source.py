"""What every source provides."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import ClassVar

from gateway.infra.net.outbound import Reply

Get = Callable[[str], Awaitable[bytes]]
# In USD. None stands for a value that is missing, stale or senseless.
Prices = Mapping[str, Decimal | None]


class BadReply(Exception):
    """The message goes to the log, so it holds nothing of the URL or the reply."""


class Throttled(Exception):
    def __init__(self, retry_after: str | None = None) -> None:
        self.retry_after = retry_after


@dataclass(frozen=True)
class Wanted:
    known_assets: frozenset[str]
    coingecko_ids: Mapping[str, str]
    currencies: frozenset[str]


class Source(ABC):
    name: ClassVar[str]
    default_url: ClassVar[str]
    # A reference checks the others' prices, and never becomes one.
    is_reference: ClassVar[bool] = False
    # An answer is used for so long before the source is asked again.
    answer_lasts = timedelta(0)

    def __init__(self, url: str, wanted: Wanted) -> None:
        self.url = url
        self.headers: Mapping[str, str] = {}
        self.wanted = wanted
        self.symbols = self.listed()

    @abstractmethod
    def listed(self) -> frozenset[str]:
        """The wanted symbols that it may have a price for."""

    @abstractmethod
    async def prices(self, get: Get, now: datetime) -> Prices: ...

    def is_throttling(self, reply: Reply) -> bool:
        return reply.status in (403, 429)

    def remedy_for(self, status: int) -> str | None:
        """What the operator can do about a refusal."""
        return None
