"""The demo's controls, which play the payer on the real dev chains."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import httpx

from gateway.demo.dev_network import CannotPlay, DevNetwork

SHARES = {"pay": Decimal(1), "half": Decimal("0.5"), "over": Decimal("1.5"), "other": Decimal(1)}


class Payer:
    def __init__(self, api: httpx.Client, chains: Mapping[str, DevNetwork]) -> None:
        self._api = api
        self._chains = chains

    def play(self, action: str, reference_id: str) -> None:
        payment = self._api.get(f"/payment/reference/{reference_id}").raise_for_status().json()
        if action in SHARES:
            self._pay(payment, SHARES[action], on_other_network=action == "other")
        elif action == "reorg":
            self._take_back(payment)
        elif action == "mine":
            for chain in self._chains.values():
                if chain.is_up():
                    chain.mine()
        else:
            raise CannotPlay("There is no such control.")

    def _pay(self, payment: dict[str, Any], share: Decimal, on_other_network: bool) -> None:
        quote = payment["quote"] or self._choose(payment["reference_id"])
        # Once nothing is owed, paying again shows what becomes of excess or late money.
        due = Decimal(quote["amount"]) or Decimal(payment["amount"]) / Decimal(quote["rate"])
        chain = self._chains[quote["network"]]
        if on_other_network:
            chain = self._twin_of(chain)
        chain.pay_quote(quote, due * share)

    def _twin_of(self, chain: DevNetwork) -> DevNetwork:
        for other in self._chains.values():
            if other is not chain and other.wallet == chain.wallet:
                return other
        raise CannotPlay("No other network has this address. Choose another coin first.")

    def _choose(self, reference_id: str) -> Any:
        first = next(iter(self._chains.values()))
        assets = first.summary()["assets"]
        choice = {"network": first.name, "asset": "USDC" if "USDC" in assets else [*assets][-1]}
        reply = self._api.post(f"/payment/reference/{reference_id}/quote", json=choice)
        if reply.is_error:
            raise CannotPlay(reply.json()["detail"])
        return reply.json()["quote"]

    def _take_back(self, payment: dict[str, Any]) -> None:
        standing = [each for each in payment["deposits"] if each["status"] != "orphaned"]
        if not standing:
            raise CannotPlay("There is no transfer to take back. Pay first.")
        mined = [each for each in standing if each["block_hash"]]
        deposit = (mined or standing)[-1]
        self._chains[deposit["network"]].take_back(deposit)
