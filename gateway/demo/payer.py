"""The demo's controls, which play the payer on the real dev chains."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import httpx
from bitcoin.rpc import JSONRPCError
from web3.exceptions import BlockNotFound, Web3RPCError

from gateway.demo.dev_chain import DevChain
from gateway.demo.state import AnyChain

SHARES = {"pay": Decimal(1), "half": Decimal("0.5"), "over": Decimal("1.5"), "other": Decimal(1)}


class CannotPlay(Exception):
    pass


class Payer:
    def __init__(self, api: httpx.Client, chains: Mapping[str, AnyChain]) -> None:
        self._api = api
        self._chains = chains

    def play(self, action: str, reference_id: str) -> None:
        payment = self._api.get(f"/payment/reference/{reference_id}").raise_for_status().json()
        if action in SHARES:
            self._pay(payment, SHARES[action], on_other_network=action == "other")
        elif action == "reorg":
            self._reorg_away(payment)
        elif action == "mine":
            for chain in self._chains.values():
                chain.mine()
        else:
            raise CannotPlay("There is no such control.")

    def _pay(self, payment: dict[str, Any], share: Decimal, on_other_network: bool) -> None:
        quote = payment["quote"] or self._choose(payment["reference_id"])
        # Once nothing is owed, paying again shows what becomes of excess or late money.
        due = Decimal(quote["amount"]) or Decimal(payment["amount"]) / Decimal(quote["rate"])
        chain = self._chains[quote["network"]]
        if on_other_network:
            if not isinstance(chain, DevChain):
                raise CannotPlay("Litecoin has only one network. Choose another coin first.")
            chain = next(each for each in self._chains.values() if each is not chain)
        chain.pay(quote["address"], quote["asset"], due * share)

    def _choose(self, reference_id: str) -> Any:
        choice = {"network": next(iter(self._chains)), "asset": "USDC"}
        reply = self._api.post(f"/payment/reference/{reference_id}/quote", json=choice)
        if reply.is_error:
            raise CannotPlay(reply.json()["detail"])
        return reply.json()["quote"]

    def _reorg_away(self, payment: dict[str, Any]) -> None:
        mined = [deposit for deposit in payment["deposits"] if deposit["block_hash"]]
        if not mined:
            raise CannotPlay("No transfer is in a block yet. Pay first.")
        deposit = mined[-1]
        try:
            self._chains[deposit["network"]].reorg_away(deposit["block_hash"], deposit["tx_hash"])
        except (BlockNotFound, Web3RPCError, JSONRPCError):
            raise CannotPlay("That block is gone already, or too old for the dev chain.") from None
