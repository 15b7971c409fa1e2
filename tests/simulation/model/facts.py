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
    orders: list = field(default_factory=list)
    webhooks: list = field(default_factory=list)
    # The ids in the feed, as a poller read it during the run.
    polled_events: list = field(default_factory=list)


@dataclass
class Shown:
    """What the API lists for a store once the run is over."""

    payments: list
    events: list
    follow_ups: list
