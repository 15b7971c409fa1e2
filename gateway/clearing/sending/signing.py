"""The one way in which the gateway signs. Nonce and bytes are stored before any broadcast."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.chain.model import Tip, is_lagging
from gateway.chain.tips import load_tip
from gateway.clearing.sending import sendings, signers
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signers import Signer, SignerState
from gateway.core import clock
from gateway.core.money import from_base_units, plain, round_up
from gateway.infra.database import Database, Unit, as_json
from gateway.infra.secrets import Vault
from gateway.networks.evm import calls
from gateway.networks.evm.calls import Call, Fees, Signed
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.evm.nodes import EvmNodes, GasPrice, WouldRevert
from gateway.networks.node import NodeError

GWEI = 10**9
# State may change between the estimate and the block. What is not used is not paid for.
GAS_MARGIN_PERCENT = 20
GAS_MARGIN = 25_000
# EIP-7825.
MAX_TRANSACTION_GAS = 2**24
# By default geth and its forks pass on no transaction that could cost more than one coin.
MAX_FEE_UNITS = 10**18


class Attempt(Signed, frozen=True):
    number: int
    signed_at: datetime


class ShortOfGas(Exception):
    def __init__(self, signer: Signer, nodes: EvmNodes, has_units: int, needs_units: int) -> None:
        network = nodes.network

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
    call: Call
    gas: int
    fees: Fees
    # Both as of our tip.
    nonce: int
    coin_units: int


@dataclass(frozen=True)
class Signing:
    database: Database
    vault: Vault
    nodes: Mapping[str, EvmNodes]

    async def current_tip(self, nodes: EvmNodes) -> Tip:
        """What is read from a node is pinned to this block, so it agrees with our own records."""
        async with self.database.unit() as unit:
            tip = await load_tip(unit, nodes.network.name)
        if tip is None or is_lagging(nodes.network, tip, clock.now()):
            raise NodeError(f"the watcher of {nodes.network.name} is not up to date")
        return tip

    async def draft(
        self, nodes: EvmNodes, signer: Signer, call: Call, price: GasPrice, tip: Tip
    ) -> Draft:
        """Raises `ShortOfGas` or `WouldRevert`."""
        network = nodes.network
        (coin_units,) = await nodes.balances(network.coin, [signer.address], tip.hash)
        if coin_units < call.value:
            raise ShortOfGas(signer, nodes, coin_units, call.value)
        estimate = await nodes.estimate_gas(signer.address, call)
        # A payee's contract chooses its own cost, and what no block takes would hold up the rest.
        most = MAX_TRANSACTION_GAS if signer.purpose == "gas" else network.max_payout_gas
        if estimate > most:
            raise WouldRevert(f"It needs {estimate:,} gas, and {most:,} are allowed.")
        gas = min(estimate * (100 + GAS_MARGIN_PERCENT) // 100 + GAS_MARGIN, MAX_TRANSACTION_GAS)
        if price.going > (highest := highest_price(network, gas)):
            raise NodeError("its gas price is above max_gas_price_gwei, or above what nodes take")
        # On an idle chain it can be zero, which could never be raised.
        fees = Fees(max(min(price.fees.most, highest), 1), price.fees.tip)
        nonce = await nodes.nonce(signer.address, tip.hash)
        return Draft(signer, call, gas, fees, nonce, coin_units)

    async def sign(self, unit: Unit, state: SignerState, draft: Draft, sending: Sending) -> None:
        """The caller has locked `state`. The sending's flow broadcasts it, after the commit."""
        signer, nodes = draft.signer, self.nodes[sending.network]
        spare = draft.coin_units - await _promised_units(unit, state, draft.nonce)
        if (cost := draft.call.value + draft.gas * draft.fees.most) > spare:
            raise ShortOfGas(signer, nodes, spare, cost)
        nonce = await signers.first_free_nonce(unit, state, draft.nonce)
        state.known_nonce = max(state.known_nonce, nonce + 1)
        await signers.store_state(unit, state)
        sending.signer_id, sending.nonce = signer.id, nonce
        sending.call, sending.gas = draft.call, draft.gas
        await sendings.open_sending(unit, sending, signer.livemode)
        await self.add_attempt(unit, signer, sending, 1, draft.fees)

    async def adopt(self, unit: Unit, signer: Signer, sending: Sending) -> None:
        """Takes over what a lost gateway sent. It is signed anew, in case a reorg takes it."""
        await sendings.open_sending(unit, sending, signer.livemode)
        await self.add_attempt(unit, signer, sending, 1, Fees(GWEI, GWEI))

    async def add_attempt(
        self, unit: Unit, signer: Signer, sending: Sending, number: int, fees: Fees
    ) -> Attempt:
        """Every attempt has the same nonce and call, so at most one of them can be mined."""
        if sending.nonce is None or sending.call is None or sending.gas is None:
            raise ValueError("the gateway does not sign this")
        # Here, as a fee bump signs whatever call the database has.
        if signer.purpose == "gas" and not calls.only_uses_gas(sending.call):
            raise ValueError("a gas wallet only calls the factory, and sends no money")
        key, chain_id = (
            signers.key_of(signer, self.vault),
            self.nodes[sending.network].network.chain_id,
        )
        signed = calls.sign(key, chain_id, sending.nonce, sending.call, sending.gas, fees)
        attempt = Attempt(signed.hash, signed.raw, fees, number, clock.now())
        await unit.execute(
            """
            INSERT INTO signed_transaction (sending_id, number, hash, raw, fees, signed_at)
            SELECT %(id)s, number, hash, raw, fees, signed_at
            FROM json_populate_record(NULL::signed_transaction, %(attempt)s)
            """,
            id=sending.id,
            attempt=as_json(attempt),
        )
        return attempt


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
        SELECT coalesce(sum((call ->> 'value')::numeric + gas * (
            SELECT max((fees ->> 'most')::numeric) FROM signed_transaction
            WHERE sending_id = sending.id
        )), 0)
        FROM sending
        WHERE signer_id = %(id)s AND network = %(network)s AND nonce >= %(nonce)s
        """,
        id=state.signer_id,
        network=state.network,
        nonce=first_unmined,
    )
    return int(units)
