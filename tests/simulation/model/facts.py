"""All that the model is told: what the shop asked for, and what it was sent and shown."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

USD_PRICES = {
    "USD": Decimal(1),
    "EUR": Decimal("1.25"),
    "USDC": Decimal(1),
    "USDT": Decimal(1),
    "ETH": Decimal(2350),
    "LTC": Decimal(410),
}


class Finding(NamedTuple):
    rule: str
    subject: str
    detail: str


@dataclass(eq=False)
class Order:
    invoice_id: str
    behaviour: str
    amount: Decimal
    currency: str
    # As the API first answered.
    reference_id: str | None = None
    address: str | None = None
    # Of "cancel", "replace" and "accept". A request that got no answer may still take effect.
    asked: set = field(default_factory=set)
    granted: set = field(default_factory=set)


@dataclass(eq=False)
class Withdrawal:
    """A request for a refund or a payout, known again by its note."""

    kind: str
    note: str
    address: str
    reference_id: str | None
    amount: Decimal | None = None
    was_granted: bool = False
    may_be_cancelled: bool = False
    was_cancelled: bool = False


class Webhook(NamedTuple):
    headers: dict
    body: bytes
    was_taken: bool


@dataclass(eq=False)
class Store:
    name: str
    networks: tuple
    tolerance: Decimal
    cold_wallet: str
    webhook_secret: str = ""
    hot_wallet: str | None = None
    gas_wallet: str | None = None
    withdrawals: list = field(default_factory=list)
    orders: list = field(default_factory=list)
    webhooks: list = field(default_factory=list)
    # The ids in the feed, as a poller read it during the run.
    polled_events: list = field(default_factory=list)


@dataclass
class Shown:
    """What the API lists for a store once the run is over."""

    payments: list
    follow_ups: list
    settlements: list
    # Refunds too.
    payouts: list
    entries: list
    balances: list
    events: list
