"""The demo's Lightning network: a channel from the payer's node to the merchant's."""

import subprocess
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import httpx

from gateway.demo.dev_network import CannotPlay, DevNetwork
from gateway.networks.lightning.bolt11 import read_invoice

# Debian's Electrum is a library of Debian's own Python.
SYSTEM_PYTHON = "/usr/bin/python3"
_HAS_ELECTRUM = "from importlib.metadata import version; exit(version('electrum')[:4] != '4.3.')"


class LightningChannel(DevNetwork, frozen=True):
    port: int

    name = "lightning-regtest"

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def wallet(self) -> str:
        return f"shop@127.0.0.1:{self.port}"

    def missing(self) -> str | None:
        probe = [SYSTEM_PYTHON, "-I", "-c", _HAS_ELECTRUM]
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run(probe, capture_output=True, check=True)
            return None
        return "Electrum 4.3 is not installed. On Debian 12: sudo apt-get install python3-electrum"

    def command(self, folder: Path) -> list[str]:
        folder = folder / self.name
        folder.mkdir(exist_ok=True)
        nodes = Path(__file__).with_name("lightning_nodes.py")
        return [SYSTEM_PYTHON, "-I", str(nodes), str(self.port), str(folder)]

    def config_section(self, confirmations: int, block_seconds: float) -> dict[str, Any]:
        return {"allow": ["127.0.0.1"]}

    def summary(self) -> dict[str, Any]:
        about = {"rpc_url": self.url, "lightning_address": self.wallet, "confirmations": 1}
        return about | {"assets": {"BTC": {"decimals": 8}}}

    def is_up(self) -> bool:
        try:
            return httpx.get(f"{self.url}/.well-known/lnurlp/shop", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def pay(self, address: str, asset: str, amount: Decimal) -> str:
        # Once nothing is owed, the amount is worked out from the rate, and not rounded.
        if abs((read_invoice(address).msat or 0) / (amount * 10**11) - 1) > Decimal("0.01"):
            raise CannotPlay("A Lightning invoice can only be paid with its very amount.")
        return self.settle("payer", address)["hash"]

    def settle(self, node: str, invoice: str) -> dict[str, str]:
        """Has that node pay it, and gives the `hash` and the `preimage`."""
        return self._call(f"/{node}/pay", content=invoice)

    def new_invoice(self, node: str, msat: int, seconds: int = 3600, memo: str = "") -> str:
        asked = {"msat": msat, "seconds": seconds, "memo": memo}
        return self._call(f"/{node}/invoice", json=asked)["invoice"]

    def _call(self, path: str, **body: Any) -> dict[str, str]:
        reply = httpx.post(self.url + path, trust_env=False, timeout=60, verify=False, **body)
        if reply.is_error:
            raise CannotPlay(f"{reply.text}.")
        return dict(reply.json())
