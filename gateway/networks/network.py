"""What every chain family provides. Nothing above this knows a family's formats."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from gateway.infra.settings import Seconds, Section

Confirmations = Annotated[int, Meta(ge=1, le=100_000)]


class NetworkSettings(Section, frozen=True, kw_only=True):
    family: str
    title: str
    livemode: bool
    block_seconds: Seconds
    poll_seconds: Seconds | None = None
    lag_after_seconds: Seconds = 60
    # Zero is for dev chains, which mine only when there is something to mine.
    max_head_age_seconds: Annotated[float, Meta(ge=0, le=30 * 86_400)] | None = None
    keep_blocks: Annotated[int, Meta(ge=8)] = 10_000
    explorer_tx_url: str | None = None


@dataclass(frozen=True)
class Asset:
    symbol: str
    decimals: int
    contract: str | None = None


class Derived(Struct):
    address: str
    # What a watcher finds in a block, in the form in which it finds it.
    match_key: str
    # All that is needed to move the money, for the day the rest of the database is lost.
    derivation: dict[str, str]


class Network(ABC):
    family: ClassVar[str]
    # Whether a wallet misses money that follows a run of unused addresses.
    needs_gapless_addresses: ClassVar[bool]
    # Whether a wallet can exist on one network of its scope and not on another.
    needs_wallet_check: ClassVar[bool]

    # Networks of one scope share wallets and deposit addresses.
    scope: str
    assets: Mapping[str, Asset]
    # Under a finality tag this is an estimate, for display.
    confirmations: int
    finality_tag: str | None = None

    def __init__(self, name: str, settings: NetworkSettings) -> None:
        self.name = name
        self.title = settings.title
        self.livemode = settings.livemode
        self.block_seconds = settings.block_seconds
        self.poll_seconds = settings.poll_seconds or min(max(settings.block_seconds / 4, 0.5), 5)
        self.lag_after = timedelta(seconds=settings.lag_after_seconds)
        self.keep_blocks = settings.keep_blocks
        self.explorer_tx_url = settings.explorer_tx_url
        head_age = settings.max_head_age_seconds
        if head_age is None:
            head_age = max(20 * settings.block_seconds, 120)
        self.max_head_age = timedelta(seconds=head_age) if head_age else None

    @abstractmethod
    def read_wallet(self, text: str) -> str:
        """The one spelling of the destination that the merchant typed or pasted."""

    @abstractmethod
    def derive(self, destination: str, store_secret: bytes, index: int) -> Derived:
        """The wallet's deposit address of that number. It needs no node."""

    @abstractmethod
    def payment_uri(self, address: str, asset: Asset, amount: Decimal) -> str: ...

    def qr_text(self, address: str, asset: Asset, amount: Decimal) -> str:
        return self.payment_uri(address, asset, amount)
