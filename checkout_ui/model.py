"""All that the checkout page is told about a payment."""

from dataclasses import dataclass
from decimal import Decimal

from checkout_ui.qr import QrCode


@dataclass(frozen=True)
class NetworkOption:
    name: str
    title: str
    wait_seconds: float


@dataclass(frozen=True)
class Quote:
    network: str
    network_title: str
    asset: str
    address: str
    amount: str
    uri: str
    qr_text: str
    seconds_left: int


@dataclass(frozen=True)
class Deposit:
    amount: str
    asset: str
    network_title: str
    status: str
    confirmations: int
    required_confirmations: int
    explorer_url: str | None


@dataclass
class Checkout:
    reference_id: str
    store_name: str
    livemode: bool
    description: str | None
    amount: str
    currency: str
    status: str
    closed_reason: str | None
    # Paid, but a reorg has taken money out of its block for now.
    is_unsettled: bool
    filled_amount: str
    remaining_amount: str
    seconds_left: int
    return_url: str | None
    # The networks that each asset can be paid on.
    options: dict[str, list[NetworkOption]]
    quote: Quote | None
    deposits: list[Deposit]
    is_choosing: bool = False
    chosen_asset: str = ""
    choice_failed: bool = False
    qr_code: QrCode | None = None

    @property
    def has_money(self) -> bool:
        return any(deposit.status != "orphaned" for deposit in self.deposits)

    @property
    def situation(self) -> str:
        """The name of the view to show."""
        if self.status in ("FILLED", "OVER_FILLED"):
            return "confirming" if self.is_unsettled else "paid"
        if self.status in ("CANCELLED", "REPLACED"):
            return "closed"
        if not Decimal(self.remaining_amount):
            return "confirming"
        if not self.seconds_left:
            return "time_up"
        quote = self.quote
        if quote and not self.is_choosing:
            if quote.seconds_left:
                return "send"
            if any(each.name == quote.network for each in self.options.get(quote.asset, [])):
                return "rate_expired"
        if not self.options:
            return "unavailable"
        return "choose_network" if self.chosen_asset in self.options else "choose_asset"
