"""The dev chain as the demo runs it and pays on it."""

from base64 import b64encode
from collections.abc import Mapping
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx

from gateway.demo.dev_network import CannotPlay, DevNetwork
from gateway.demo.solana.genesis import DECIMALS, GENESIS_HASH, MERCHANT_ADDRESS, MINT
from gateway.networks.solana.network import SOL
from gateway.roles.supervisor import python_module


class SolanaChain(DevNetwork, frozen=True):
    port: int

    name = "solana-dev"
    wallet = MERCHANT_ADDRESS

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def missing(self) -> str | None:
        return None if find_spec("solders") else "it needs solders. Run: pip install solders"

    def command(self, folder: Path) -> list[str]:
        journal = folder / f"{self.name}.json"
        return python_module("gateway.demo.solana.rpc", str(self.port), str(journal))

    def config_section(self, confirmations: int, block_seconds: float) -> dict[str, Any]:
        return {
            "family": "solana",
            "title": "Solana dev",
            "livemode": False,
            "genesis_hash": GENESIS_HASH,
            "rpc_url": self.url,
            "block_seconds": max(confirmations * block_seconds, 1),
            "max_head_age_seconds": 0,
            "idle_poll_seconds": 1,
            "tokens": {"USDC": {"mint": MINT, "decimals": DECIMALS}},
        }

    def summary(self) -> dict[str, Any]:
        usdc = {"decimals": DECIMALS, "contract": MINT}
        assets = {SOL.symbol: {"decimals": SOL.decimals}, "USDC": usdc}
        return {"rpc_url": self.url, "confirmations": 1, "wallet": self.wallet, "assets": assets}

    def rpc(self, method: str, *params: object) -> Any:
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        # Plain HTTP, for which loading the certificates would be most of the time.
        reply = httpx.post(self.url, json=call, trust_env=False, verify=False, timeout=60).json()
        if "error" in reply:
            raise CannotPlay(reply["error"]["message"])
        return reply["result"]

    def is_up(self) -> bool:
        try:
            return bool(self.rpc("getGenesisHash"))
        except httpx.TransportError:
            return False

    def pay(self, address: str, asset: str, amount: Decimal, reference: str | None = None) -> str:
        from solders.hash import Hash
        from solders.pubkey import Pubkey
        from solders.transaction import Transaction

        from gateway.demo.solana.wallet import PAYER, USDC, paying

        mint, decimals = (None, SOL.decimals) if asset == SOL.symbol else (USDC, DECIMALS)
        references = [Pubkey.from_string(reference)] if reference else []
        recipient, units = Pubkey.from_string(address), int(amount.scaleb(decimals))
        steps = paying(PAYER.pubkey(), recipient, mint, units, references)
        blockhash = Hash.from_string(self.rpc("getLatestBlockhash")["value"]["blockhash"])
        signed = Transaction.new_signed_with_payer(steps, PAYER.pubkey(), [PAYER], blockhash)
        return self.send(bytes(signed))

    def send(self, signed: bytes) -> str:
        options = {"encoding": "base64", "skipPreflight": True}
        return str(self.rpc("sendTransaction", b64encode(signed).decode(), options))

    def pay_quote(self, quote: Mapping[str, Any], amount: Decimal) -> str:
        return self.pay(quote["address"], quote["asset"], amount, quote["reference"])

    def mine(self, blocks: int = 1) -> None:
        self.rpc("dev_step", blocks)

    def lose(self, tx_hash: str) -> None:
        if not self.rpc("dev_drop", tx_hash):
            raise CannotPlay("That transfer is final, and Solana never takes those back.")

    def take_back(self, deposit: Mapping[str, Any]) -> None:
        self.lose(deposit["tx_hash"])
