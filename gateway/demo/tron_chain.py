"""The stand-in for Tron, and the payer who uses it. The tests use it too."""

from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import httpx

from gateway.core.money import to_base_units
from gateway.demo.dev_network import CannotPlay, DevNetwork
from gateway.networks.tron.addresses import spell
from gateway.networks.tron.chains import CHAINS
from gateway.networks.tron.network import DECIMALS
from gateway.roles.supervisor import python_module


class TronChain(DevNetwork, frozen=True):
    port: int

    name = "tron-dev"
    wallet = spell("41" + "c0ffee".ljust(40, "5"))

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def command(self, folder: Path) -> list[str]:
        return python_module(
            "gateway.demo.tron_node", str(self.port), f"{folder}/{self.name}.jsonl"
        )

    def config_section(self, confirmations: int, block_seconds: float) -> dict[str, Any]:
        return {
            "family": "tron",
            "chain": self.name,
            "title": CHAINS[self.name].title,
            "livemode": False,
            "trongrid_url": self.url,
            "trongrid_calls_per_second": 1000,
            "idle_poll_seconds": 1,
            "block_seconds": 2 * (block_seconds or 1),
            "max_head_age_seconds": 0,
        }

    def summary(self) -> dict[str, Any]:
        usdt = {"decimals": DECIMALS, "contract": CHAINS[self.name].usdt}
        assets = {"TRX": {"decimals": DECIMALS}, "USDT": usdt}
        return {"rpc_url": self.url, "cold_wallet": self.wallet, "assets": assets}

    def call(self, path: str, params: Mapping[str, object]) -> Any:
        # It is plain HTTP, for which loading the certificates would be most of the work.
        reply = httpx.post(f"{self.url}/{path}", json=params, trust_env=False, verify=False)
        return reply.raise_for_status().json()

    def is_up(self) -> bool:
        try:
            return bool(self.call("wallet/getnodeinfo", {}))
        except httpx.TransportError:
            return False

    def pay(self, address: str, asset: str, amount: Decimal, sender: str | None = None) -> str:
        units = to_base_units(Decimal(amount), DECIMALS)
        order = {"from": sender, "to": address, "asset": asset, "units": units}
        return str(self.call("dev/pay", order)["txid"])

    def take_back(self, deposit: Mapping[str, Any]) -> None:
        if not self.call("dev/lose", {"value": deposit["tx_hash"]})["result"]:
            raise CannotPlay("That block is solidified, and Tron never replaces such a block.")

    def mine(self, blocks: int = 1) -> None:
        self.call("dev/mine", {"blocks": blocks})
