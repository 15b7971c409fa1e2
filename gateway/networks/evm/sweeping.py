"""Asks the node what the sweep of some addresses would take."""

from collections.abc import Sequence

from gateway.networks.evm import calls, gas
from gateway.networks.evm.addresses import FACTORY
from gateway.networks.evm.drafts import estimate_of
from gateway.networks.evm.gas import Cost
from gateway.networks.evm.nodes import EvmNodes, GasPrice
from gateway.networks.json_rpc import RpcFault
from gateway.networks.treasury import Estimate, Sweepable, WouldRevert


async def transfer_gas(nodes: EvmNodes, held: Sweepable, cold_wallet: str) -> int | None:
    """What the token takes to move from a deposit address. None if it would not move.

    A sweep's own estimate cannot tell, as the forwarder ignores a token that runs out of gas.
    """
    try:
        call = calls.transfer(held.asset, cold_wallet, held.units)
        return await nodes.estimate_gas(held.address, call)
    except (WouldRevert, RpcFault):
        return None


class EvmSweeping:
    """For one look at one wallet, in which it asks once about each token of a batch."""

    def __init__(self, nodes: EvmNodes, sender: str, cold_wallet: str, price: GasPrice) -> None:
        self._nodes = nodes
        self._sender = sender
        self._cold_wallet = cold_wallet
        self._price = price
        self._token_gas: dict[tuple[str, str], int] = {}

    async def deployment(self, at: str) -> Estimate | None:
        if await self._nodes.has_code(FACTORY, at):
            return None
        cost = await self._nodes.cost(self._sender, calls.deployment())
        return estimate_of(self._nodes.network, cost, self._price)

    def guess(self, deployment: Estimate, addresses: int) -> int:
        # A sweep of one address takes less gas than the factory, and each further one a quarter.
        return deployment.needed_units * (addresses + 3) // 4

    async def estimate(self, batch: Sequence[Sweepable]) -> Estimate:
        tokens, token_gas = {}, 0
        for each in batch:
            if each.asset.contract and each.asset.key not in tokens:
                tokens[each.asset.key] = calls.WHOLE_BALANCE
                token_gas = max(token_gas, await self._gas_for(each))
        salts = [bytes.fromhex(salt[2:]) for salt in sorted({e.derivation["salt"] for e in batch})]
        call = calls.sweep(self._cold_wallet, salts, tokens, token_gas)
        try:
            cost = await self._nodes.cost(self._sender, call)
        except RpcFault as fault:
            if len(salts) == 1:
                raise
            # Nodes have many ways to say that a call is too much for them.
            raise WouldRevert(str(fault)) from None
        cost = Cost(call, cost.estimate, cost.rollup_units, gas.idle_gas_of_sweep(token_gas))
        return estimate_of(self._nodes.network, cost, self._price)

    async def _gas_for(self, held: Sweepable) -> int:
        if (key := (held.address, held.asset.key)) not in self._token_gas:
            needed = await transfer_gas(self._nodes, held, self._cold_wallet)
            self._token_gas[key] = gas.token_gas_for(needed) if needed else calls.BLIND_TOKEN_GAS
        return self._token_gas[key]
