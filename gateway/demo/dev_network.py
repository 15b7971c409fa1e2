"""What the demo needs of a family's dev network. Nothing above this knows a family."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct

CONFIRMATIONS = 3
NOT_MINED = "That transfer is not in a block yet."
GONE = "That block is gone already, or too old for the dev chain."


class CannotPlay(Exception):
    """Why one of the sample shop's controls did nothing, in words for its page."""


class DevNetwork(Struct, frozen=True):
    """A node on one port of loopback, and the payer who uses it.

    Each of the demo's processes makes its own from the port, so all state is the node's.
    """

    # If so, the demo is ready without it, and it joins once it is up.
    is_slow: ClassVar[bool] = False

    if TYPE_CHECKING:
        # Each may be a field, a constant or a property.

        @property
        def name(self) -> str: ...

        @property
        def wallet(self) -> str:
            """The merchant's, as they would type it. It is asked for before the node is up."""

    def missing(self) -> str | None:
        """What it lacks to run here, and how to install that."""
        return None

    def command(self, folder: Path) -> list[str]:
        """Runs the node, which keeps its state in the folder."""
        raise NotImplementedError

    def config_section(self, confirmations: int, block_seconds: float) -> dict[str, Any]:
        raise NotImplementedError

    def more_settings(self) -> dict[str, dict[str, list[str]]]:
        """What it adds to lists in the config's other sections."""
        return {}

    def summary(self) -> dict[str, Any]:
        """Its entry in demo.json, which has its `assets`."""
        raise NotImplementedError

    def is_up(self) -> bool:
        raise NotImplementedError

    def prepare(self) -> None:
        """Runs at each start, once the node is up."""

    def fund(self, gas_wallet: str, hot_wallet: str) -> None:
        """For a network on which the gateway has wallets of its own."""

    def pay(self, address: str, asset: str, amount: Decimal) -> str:
        """Returns the transaction's hash."""
        raise NotImplementedError

    def pay_quote(self, quote: Mapping[str, Any], amount: Decimal) -> str:
        return self.pay(quote["address"], quote["asset"], amount)

    def take_back(self, deposit: Mapping[str, Any]) -> None:
        """Undoes a deposit, which is given as the API shows it."""
        raise CannotPlay("On this network a payment cannot be taken back.")

    def mine(self, blocks: int = 1) -> None:
        """Moves what has been paid towards being final."""

    def keep_going(self, block_seconds: float) -> None:
        """A slow one joins once it is up. With no block time, nothing is mined by itself."""

        def join() -> None:
            while not self.is_up():
                time.sleep(0.5)
            if self.is_slow:
                self.prepare()
            if block_seconds:
                self.mine_every(block_seconds)

        threading.Thread(target=join, daemon=True).start()

    def mine_every(self, seconds: float) -> None:
        """Goes on doing so until the demo stops."""

        def keep_mining() -> None:
            while True:
                time.sleep(seconds)
                with suppress(Exception):  # The node is stopping or restarting.
                    self.mine()

        threading.Thread(target=keep_mining, daemon=True).start()
