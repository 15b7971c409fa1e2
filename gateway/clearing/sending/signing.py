"""The one way in which the gateway signs. Nonce and bytes are stored before any broadcast."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal

from msgspec import Struct

from gateway.chain.model import Tip, is_lagging
from gateway.chain.own_wallets import withdraw_move
from gateway.clearing.engine.model import Flow, Wait
from gateway.clearing.sending import sendings, signers
from gateway.clearing.sending.blocks import fresh_tip
from gateway.clearing.sending.ceiling import Ceiling, Spending, Unpriced, Withheld
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signers import Signer, SignerState
from gateway.core import clock
from gateway.core.money import from_base_units, plain, round_up
from gateway.infra import alerts
from gateway.infra.database import Database, Unit, as_json
from gateway.infra.secrets import Vault
from gateway.networks.evm import calls
from gateway.networks.evm.calls import Call, Fees, Signed
from gateway.networks.evm.gas import ROLLUP_FEE_ROOM, Cost
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.evm.nodes import EvmNodes, GasPrice, WouldRevert
from gateway.networks.json_rpc import RpcFault
from gateway.networks.network import Asset
from gateway.networks.node import NodeError

GWEI = 10**9
# By default geth and its forks pass on no transaction that could cost more than one coin.
MAX_FEE_UNITS = 10**18
# The longest that a node's answer is relied on, while nothing of ours changes.
LONGEST_PAUSE = timedelta(hours=4)
WITHHELD_SECONDS = 60


class Attempt(Signed, frozen=True):
    number: int
    signed_at: datetime
    is_cancellation: bool


class TooDear(NodeError):
    pass


class ShortOfGas(Exception):
    def __init__(self, signer: Signer, nodes: EvmNodes, has_units: int, needs_units: int) -> None:
        network = nodes.network
        self.needs_units = needs_units

        def shown(units: int) -> str:
            amount: Decimal = round_up(from_base_units(max(units, 0), network.coin.decimals), 6)
            return f"{plain(amount)} {network.coin.symbol}"

        super().__init__(
            f"The {signer.purpose} wallet {signer.address} has {shown(has_units)} to spend on "
            f"{network.title}, and needs {shown(needs_units)}."
        )


class Draft(Struct):
    """What the chain has said about a call, for signing it with no network in reach."""

    signer: Signer
    cost: Cost
    fees: Fees
    # Both as of our tip.
    nonce: int
    coin_units: int


@dataclass(frozen=True)
class Signing:
    database: Database
    vault: Vault
    nodes: Mapping[str, EvmNodes]
    ceiling: Ceiling
    # By network and asset, with the time of the estimate.
    _usual_costs: dict[tuple[str, str], tuple[datetime, Cost | None]] = field(default_factory=dict)

    async def current_tip(self, nodes: EvmNodes) -> Tip:
        """What is read from a node is pinned to this block, so it agrees with our own records."""
        tip = await fresh_tip(self.database, nodes.network)
        if tip is None or is_lagging(nodes.network, tip, clock.now()):
            raise NodeError(f"the watcher of {nodes.network.name} is not up to date")
        return tip

    async def draft_payout(
        self, nodes: EvmNodes, signer: Signer, asset: Asset, call: Call, tip: Tip, nonce: int
    ) -> Draft:
        """Raises `ShortOfGas` or `WouldRevert`."""
        network = nodes.network
        (coin_units,) = await nodes.balances(network.coin, [signer.address], tip.hash)
        if coin_units < call.value:
            raise ShortOfGas(signer, nodes, coin_units, call.value)
        cost = await nodes.cost(signer.address, call)
        # A payee's contract chooses its own cost. No setting can refuse what any payee costs.
        if cost.estimate > network.max_payout_gas:
            usual = await nodes.estimate_gas(signer.address, calls.transfer_to_new_address(asset))
            if cost.estimate > (most := max(network.max_payout_gas, 2 * usual)):
                raise WouldRevert(f"It needs {cost.estimate:,} gas, and {most:,} are allowed.")
        fees = fees_for(network, cost, await nodes.gas_price())
        return Draft(signer, cost, fees, nonce, coin_units)

    async def is_still_to_inherit(
        self, nodes: EvmNodes, signer: Signer, asset: Asset, units: int, tip: Tip
    ) -> bool:
        """Whether the wallet lacks that much only until the ones that it replaces are emptied."""
        async with self.database.unit() as unit:
            earlier = await signers.predecessors_of(unit, signer)
        if not earlier:
            return False
        held = await nodes.balances(asset, [each.address for each in (signer, *earlier)], tip.hash)
        return held[0] < units <= sum(held)

    async def usual_fee_units(
        self, nodes: EvmNodes, signer: Signer, held: Mapping[str, int], fees: Fees
    ) -> int:
        """What a payout to a new address takes, of the dearest asset that the wallet holds."""
        costs, now = [], clock.now()
        for symbol in (symbol for symbol, units in held.items() if units):
            key = nodes.network.name, symbol
            if key not in self._usual_costs or now - self._usual_costs[key][0] > LONGEST_PAUSE:
                call = calls.transfer_to_new_address(nodes.network.assets[symbol])
                try:
                    self._usual_costs[key] = now, await nodes.cost(signer.address, call)
                except (WouldRevert, RpcFault):
                    self._usual_costs[key] = now, None
            costs.append(self._usual_costs[key][1])
        return max((each.needed_units(fees) for each in costs if each), default=0)

    async def sign(self, unit: Unit, state: SignerState, draft: Draft, sending: Sending) -> None:
        """The caller has locked `state`. The sending's flow broadcasts it, after the commit."""
        signer, nodes = draft.signer, self.nodes[sending.network]
        spare = draft.coin_units - await _promised_units(unit, state, draft.nonce)
        if (needed := draft.cost.needed_units(draft.fees)) > spare:
            raise ShortOfGas(signer, nodes, spare, needed)
        nonce = await signers.first_free_nonce(unit, state, draft.nonce)
        state.known_nonce = max(state.known_nonce, nonce + 1)
        await signers.store_state(unit, state)
        sending.signer_id, sending.nonce = signer.id, nonce
        sending.call, sending.gas = draft.cost.call, draft.cost.limit
        await sendings.open_sending(unit, sending, signer.livemode)
        await self.add_attempt(unit, signer, sending, 1, draft.fees)

    async def adopt(self, unit: Unit, signer: Signer, sending: Sending) -> None:
        """Takes over what a lost gateway sent. It is signed anew, in case a reorg takes it."""
        await sendings.open_sending(unit, sending, signer.livemode)
        await withdraw_move(unit, sending.network, str(sending.tx_hash))
        await self.add_attempt(unit, signer, sending, 1, Fees(GWEI, GWEI), is_on_chain=True)

    async def add_attempt(
        self,
        unit: Unit,
        signer: Signer,
        sending: Sending,
        number: int,
        fees: Fees,
        *,
        cancellation: Cost | None = None,
        is_on_chain: bool = False,
    ) -> Attempt:
        """Every attempt has the same nonce, so at most one can be mined. Raises `Withheld`."""
        if sending.nonce is None or sending.call is None or sending.gas is None:
            raise ValueError("the gateway does not sign this")
        network, key = self.nodes[sending.network].network, signers.key_of(signer, self.vault)
        if calls.address_of_key(key) != signer.address:
            # Or another wallet's transaction could pass for one that this key has signed before.
            raise Withheld(
                f"The {signer.purpose} wallet's address in the database is not its key's. Someone "
                "has changed it, so send nothing there."
            )
        chain_id, call, gas = network.chain_id, sending.call, sending.gas
        if cancellation:
            call, gas = cancellation.call, cancellation.limit
        signed = calls.sign(key, chain_id, sending.nonce, call, gas, fees)
        # Here, as a fee bump signs whatever call the database has.
        spending = Spending(
            wallet=signer.address,
            nonce=sending.nonce,
            call=call,
            gas=gas,
            fees=fees,
            successor=await signers.successor_of(unit, signer, self.vault),
            is_on_chain=is_on_chain,
        )
        await self.ceiling.charge(network, spending)
        attempt = Attempt(signed.hash, signed.raw, fees, number, clock.now(), bool(cancellation))
        await unit.execute(
            """
            INSERT INTO signed_transaction (
                sending_id, number, hash, raw, fees, signed_at, is_cancellation
            )
            SELECT %(id)s, number, hash, raw, fees, signed_at, is_cancellation
            FROM json_populate_record(NULL::signed_transaction, %(attempt)s)
            """,
            id=sending.id,
            attempt=as_json(attempt),
        )
        return attempt

    async def hold_back(self, flow: Flow, network: EvmNetwork, why: Withheld, link: str) -> Wait:
        """The flow waits, and its store is told once."""
        if isinstance(why, Unpriced):
            return Wait(network.poll_seconds, str(why))
        async with self.database.unit() as unit:
            await alerts.raise_once(
                unit,
                f"ceiling_reached:{flow.id}",
                flow.store_id,
                flow.livemode,
                "ceiling_reached",
                f"A {flow.kind} on {network.title} is held back. {why}",
                clock.now(),
                link=link,
                network=network.name,
            )
        return Wait(min(network.funds_check_seconds, WITHHELD_SECONDS), str(why))


def fees_for(network: EvmNetwork, cost: Cost, price: GasPrice) -> Fees:
    if price.going > (highest := highest_price(network, cost.limit)):
        raise TooDear("its gas price is above max_gas_price_gwei, or above what nodes take")
    # On an idle chain it can be zero, which could never be raised.
    most = max(min(price.fees.most, highest), 1)
    return Fees(most, price.fees.tip, cost.rollup_units * ROLLUP_FEE_ROOM)


def highest_price(network: EvmNetwork, gas: int) -> int:
    return min(network.max_gas_price, MAX_FEE_UNITS // gas)


async def get_ready_to_sign() -> None:
    await asyncio.to_thread(calls.load_libraries)


async def attempts_of(unit: Unit, sending_id: str) -> list[Attempt]:
    sql = "SELECT * FROM signed_transaction WHERE sending_id = %(id)s ORDER BY number"
    return await unit.rows(Attempt, sql, id=sending_id)


async def _promised_units(unit: Unit, state: SignerState, first_unmined: int) -> int:
    """The most coin that the wallet's waiting transactions can still take."""
    (units,) = await unit.column(
        Decimal,
        """
        SELECT coalesce(sum((call ->> 'value')::numeric + (
            SELECT gas * max((fees ->> 'most')::numeric)
                   + coalesce(max((fees ->> 'rollup_units')::numeric), 0)
            FROM signed_transaction WHERE sending_id = sending.id
        )), 0)
        FROM sending
        WHERE signer_id = %(id)s AND network = %(network)s AND nonce >= %(nonce)s
        """,
        id=state.signer_id,
        network=state.network,
        nonce=first_unmined,
    )
    return int(units)
