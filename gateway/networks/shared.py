"""Networks on which all payers pay the merchant's own address."""

from abc import ABC
from datetime import timedelta
from decimal import Decimal

from gateway.infra.host.settings import Seconds
from gateway.networks.network import Asset, Derived, Network, NetworkSettings

EAGER_POLL_SECONDS = 2
IDLE_POLL_SECONDS = 120


class SharedSettings(NetworkSettings, frozen=True, kw_only=True):
    idle_poll_seconds: Seconds | None = None


class SharedNetwork(Network, ABC):
    """A payment is known there by a reference, or by an amount that is its alone.

    It is read as a feed, so `block_seconds` is how long a transaction takes to become final.
    """

    has_blocks = has_steady_clock = is_swept = False
    needs_gapless_addresses = needs_wallet_check = False
    polls_on_demand = True
    confirmations = 1

    def __init__(self, name: str, settings: SharedSettings) -> None:
        super().__init__(name, settings)
        self.fast_confirmations = None
        self.idle_poll_seconds = settings.idle_poll_seconds or IDLE_POLL_SECONDS
        if settings.lag_after_seconds:
            self.idle_poll_seconds = min(self.idle_poll_seconds, settings.lag_after_seconds / 3)
        else:
            self.lag_after += timedelta(seconds=self.idle_poll_seconds)
        self.poll_seconds = settings.poll_seconds or min(EAGER_POLL_SECONDS, self.idle_poll_seconds)

    def spell_reference(self, digest: bytes) -> str | None:
        """32 bytes as a transaction would carry them. None where it can carry no reference."""
        return None

    def referring_uri(self, address: str, asset: Asset, amount: Decimal, reference: str) -> str:
        """A payment URI that has the payer's wallet put the reference into its transaction."""
        return self.payment_uri(address, asset, amount)

    def derive(self, destination: str, store_secret: bytes, index: int) -> Derived:
        return Derived(destination, self.match_key_of(destination), {})
