"""All that the payer's pages are told."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from checkout_ui.qr import QrCode

# How soon a page asks again whether a network has come back.
UNAVAILABLE_SECONDS = 5
# Up to this, a wait is "a few seconds".
FEW_SECONDS = 10


class Money(NamedTuple):
    # With a dot and no exponent.
    amount: str
    currency: str
    is_fiat: bool = False


@dataclass
class Store:
    name: str
    livemode: bool
    logo_path: str | None
    styles_path: str | None
    support_url: str | None


@dataclass
class NetworkOption:
    name: str
    title: str
    wait_seconds: float


@dataclass
class Quote:
    network: str
    network_title: str
    due: Money
    address: str
    uri: str
    qr_text: str
    seconds_left: int


class Wait(NamedTuple):
    seconds_left: int
    # From the deposit's block until it confirms.
    usual_seconds: int
    # Until the page should ask again.
    good_for_seconds: int


@dataclass
class Deposit:
    sent: Money
    network_title: str
    status: str
    late: bool
    # One that is confirming and has none is taking longer than usual.
    wait: Wait | None
    explorer_url: str | None


@dataclass
class Link:
    id: str
    store: Store
    description: str
    # None lets the payer say how much.
    total: Money | None
    currency: str
    active: bool
    refused_amount: str | None = None
    # How to type each of the two amounts that it could mean.
    readings: tuple[str, str] | None = None


@dataclass
class Refund:
    store: Store
    total: Money
    network: str
    # asking, coming, sent or withdrawn.
    situation: str
    address: str | None
    explorer_url: str | None
    description: str | None = None
    typed: str = ""
    # In English.
    fault: str | None = None


@dataclass
class Checkout:
    reference_id: str
    # Changes whenever the payment does.
    stamp: str
    store: Store
    description: str | None
    total: Money
    filled: Money
    remaining: Money
    status: str
    closed_reason: str | None
    # Paid, but a reorg has taken money out of its block for now.
    is_unsettled: bool
    seconds_left: int
    return_url: str | None
    quote: Quote | None
    deposits: list[Deposit]
    # The networks that each asset can be paid on. Only read if it `needs_choice`.
    options: dict[str, list[NetworkOption]] = field(default_factory=dict)
    is_choosing: bool = False
    chosen_asset: str = ""
    choice_failed: bool = False
    wants_full_qr: bool = False
    qr_code: QrCode | None = None

    @property
    def has_money(self) -> bool:
        return any(deposit.status != "orphaned" for deposit in self.deposits)

    @property
    def is_closed(self) -> bool:
        return self._outcome() in ("paid", "closed", "late")

    @property
    def needs_choice(self) -> bool:
        return self._outcome() is None and not self._has_quote_to_show()

    @property
    def situation(self) -> str:
        """The name of the view to show."""
        if outcome := self._outcome():
            return outcome
        if self._has_quote_to_show():
            return "send"
        if (quote := self.quote) and not self.is_choosing:
            networks = self.options.get(quote.due.currency, [])
            if any(each.name == quote.network for each in networks):
                return "rate_expired"
        if not self.options:
            return "unavailable"
        return "choose_network" if self.chosen_asset in self.options else "choose_asset"

    @property
    def qr_text(self) -> str | None:
        if self.quote is None or self.situation != "send":
            return None
        return self.quote.uri if self.wants_full_qr else self.quote.qr_text

    @property
    def good_for_seconds(self) -> int:
        """When the clock alone may change the view, which no event announces. Zero is never."""
        if self._outcome():
            return 0
        if self.quote and self._has_quote_to_show():
            return self.quote.seconds_left
        return self.seconds_left if self.options else UNAVAILABLE_SECONDS

    @property
    def waits_good_for_seconds(self) -> int:
        """When the time left for a deposit reads otherwise. Zero is never."""
        return min([each.wait.good_for_seconds for each in self.deposits if each.wait], default=0)

    def _has_quote_to_show(self) -> bool:
        return bool(self.quote and self.quote.seconds_left and not self.is_choosing)

    def _outcome(self) -> str | None:
        """The view, if there is nothing for the payer to send."""
        if self.status in ("FILLED", "OVER_FILLED"):
            return "reorged" if self.is_unsettled else "paid"
        standing = [each for each in self.deposits if each.status != "orphaned"]
        has_late_money = any(each.late for each in standing)
        if self.status in ("CANCELLED", "REPLACED"):
            return "late" if has_late_money else "closed"
        awaited = {each.status for each in standing if not each.late} - {"confirmed"}
        if has_late_money and not awaited:
            return "late"
        if not Decimal(self.remaining.amount):
            return "seen" if awaited == {"seen"} else "confirming"
        return None if self.seconds_left else "time_up"
