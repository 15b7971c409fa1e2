"""Puts clearing together for the worker."""

from collections.abc import Awaitable, Callable
from functools import partial

from gateway.clearing.engine.model import Machine
from gateway.clearing.payouts.machine import Paying
from gateway.clearing.payouts.service import Payouts
from gateway.clearing.sending import signers
from gateway.clearing.sending.machine import Sendings
from gateway.clearing.sending.signing import Signing
from gateway.clearing.settlements import intake
from gateway.clearing.settlements.machine import Settling
from gateway.clearing.treasurer import Treasurer
from gateway.cli.runtime import Runtime
from gateway.core import clock
from gateway.infra.outbound import HttpClient
from gateway.infra.secrets import Vault
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.evm.nodes import EvmNodes


class Clearing:
    """Only this opens the signing key."""

    def __init__(self, runtime: Runtime, client: HttpClient) -> None:
        database, catalog = runtime.database, runtime.catalog
        self._database = database
        self._vault = Vault.open(runtime.settings, "signing")
        nodes = {
            name: EvmNodes(network, client)
            for name, network in catalog.items()
            if isinstance(network, EvmNetwork)
        }
        signing = Signing(database, self._vault, nodes)
        self.payouts = payouts = Payouts(runtime.settings, catalog)
        self.machines: list[Machine] = [
            Settling(database, catalog),
            Sendings(signing, catalog),
            Paying("refund", payouts, signing),
            Paying("payout", payouts, signing),
        ]
        # By topic. Each says whether it has more to do.
        self.loops: dict[str, Callable[[], Awaitable[bool]]] = {
            intake.TOPIC: partial(intake.take_in, database, catalog),
            **{f"treasurer:{name}": Treasurer(signing, name).make_round for name in catalog},
        }

    async def check_key(self) -> None:
        await self._database.run(lambda unit: signers.check_signing_key(unit, self._vault))

    async def make_keys(self) -> None:
        await self._database.run(
            lambda unit: signers.make_missing_keys(unit, self._vault, clock.now())
        )
