"""The one way in which the gateway signs. The bytes are stored before any broadcast."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from msgspec import Struct

from gateway.chain.model import Tip, is_lagging
from gateway.chain.own_wallets import withdraw_move
from gateway.clearing.sending import sendings, signers
from gateway.clearing.sending.blocks import fresh_tip
from gateway.clearing.sending.ceiling import Ceiling, Unpriced, Withheld
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signers import Signer, SignerState
from gateway.core import clock
from gateway.core.money import from_base_units, plain, round_up
from gateway.flows.model import Flow, Wait
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.installation.secrets import Vault
from gateway.networks.network import Asset
from gateway.networks.node import NodeError
from gateway.networks.treasury import (
    Draft,
    Opaque,
    Signed,
    SweptNetwork,
    Transfer,
    Treasury,
)
from gateway.payments.records.order_names import raise_once_for_order

# The longest that a node's answer is relied on, while nothing of ours changes.
LONGEST_PAUSE = timedelta(hours=4)
WITHHELD_SECONDS = 60


class Attempt(Signed, frozen=True):
    fees: Opaque
    number: int
    signed_at: datetime
    is_cancellation: bool


class ShortOfGas(Exception):
    def __init__(
        self, signer: Signer, treasury: Treasury, has_units: int, needs_units: int
    ) -> None:
        network = treasury.network
        self.has_units, self.needs_units = has_units, needs_units

        def shown(units: int) -> str:
            amount: Decimal = round_up(from_base_units(max(units, 0), network.coin.decimals), 6)
            return f"{plain(amount)} {network.coin.symbol}"

        super().__init__(
            f"The {signer.purpose} wallet {signer.address} has {shown(has_units)} to spend on "
            f"{network.title}, and needs {shown(needs_units)}."
        )


class Prepared(Struct):
    """What the chain has said about a call, for signing it with no network in reach."""

    signer: Signer
    draft: Draft
    # Both as of our tip.
    serial: int
    coin_units: int


@dataclass(frozen=True)
class Signing:
    database: Database
    vault: Vault
    treasuries: Mapping[str, Treasury]
    ceiling: Ceiling

    async def current_tip(self, treasury: Treasury) -> Tip:
        """What is read from a node is pinned to this block, so it agrees with our own records."""
        tip = await fresh_tip(self.database, treasury.network)
        if tip is None or is_lagging(treasury.network, tip, clock.now()):
            raise NodeError(f"the watcher of {treasury.network.name} is not up to date")
        return tip

    async def prepare_payout(
        self, treasury: Treasury, signer: Signer, transfer: Transfer, tip: Tip, serial: int
    ) -> Prepared:
        """Raises `ShortOfGas` or `WouldRevert`."""
        coin = treasury.network.coin
        (coin_units,) = await treasury.balances(coin, [signer.address], tip.hash)
        if transfer.asset == coin and coin_units < transfer.units:
            raise ShortOfGas(signer, treasury, coin_units, transfer.units)
        return Prepared(
            signer, await treasury.draft_payout(signer.address, transfer), serial, coin_units
        )

    async def is_still_to_inherit(
        self, treasury: Treasury, signer: Signer, asset: Asset, units: int, tip: Tip
    ) -> bool:
        """Whether the wallet lacks that much only until the ones that it replaces are emptied."""
        async with self.database.unit() as unit:
            earlier = await signers.predecessors_of(unit, signer)
        if not earlier:
            return False
        held = await treasury.balances(
            asset, [each.address for each in (signer, *earlier)], tip.hash
        )
        return held[0] < units <= sum(held)

    async def sign(
        self, unit: Unit, state: SignerState, prepared: Prepared, sending: Sending
    ) -> None:
        """The caller has locked `state`. The sending's flow broadcasts it, after the commit."""
        signer, draft, treasury = prepared.signer, prepared.draft, self.treasuries[sending.network]
        spare = prepared.coin_units - await _promised_units(unit, treasury, state, prepared.serial)
        if (needed := treasury.needed_units(draft.call, [draft.fees])) > spare:
            raise ShortOfGas(signer, treasury, spare, needed)
        serial = await signers.first_free_serial(unit, state, prepared.serial)
        state.known_serial = max(state.known_serial, serial + 1)
        await signers.store_state(unit, state)
        sending.signer_id, sending.serial, sending.call = signer.id, serial, draft.call
        await sendings.open_sending(unit, sending, signer.livemode)
        await self.add_attempt(unit, signer, sending, 1, draft)

    async def adopt(self, unit: Unit, signer: Signer, sending: Sending, draft: Draft) -> None:
        """Takes over what a lost gateway sent. It is signed anew, in case a reorg takes it."""
        sending.signer_id, sending.call = signer.id, draft.call
        await sendings.open_sending(unit, sending, signer.livemode)
        await withdraw_move(unit, sending.network, str(sending.tx_hash))
        await self.add_attempt(unit, signer, sending, 1, draft, is_on_chain=True)

    async def add_attempt(
        self,
        unit: Unit,
        signer: Signer,
        sending: Sending,
        number: int,
        draft: Draft,
        *,
        is_cancellation: bool = False,
        is_on_chain: bool = False,
    ) -> Attempt:
        """Every attempt has the same serial, so at most one can be mined. Raises `Withheld`."""
        if sending.serial is None:
            raise ValueError("the gateway does not sign this")
        treasury, key = self.treasuries[sending.network], signers.key_of(signer, self.vault)
        if treasury.network.address_of_key(key) != signer.address:
            # Or another wallet's transaction could pass for one that this key has signed before.
            raise Withheld(
                f"The {signer.purpose} wallet's address in the database is not its key's. Someone "
                "has changed it, so send nothing there."
            )
        signed, spending = treasury.sign(key, sending.serial, draft)
        # Here, as a fee bump signs whatever call the database has.
        successor = await signers.successor_of(unit, signer, self.vault)
        await self.ceiling.charge(treasury.network, spending, successor, is_on_chain)
        attempt = Attempt(signed.hash, signed.raw, draft.fees, number, clock.now(), is_cancellation)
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

    async def hold_back(self, flow: Flow, network: SweptNetwork, why: Withheld, link: str) -> Wait:
        """The flow waits, and its store is told once."""
        if isinstance(why, Unpriced):
            return Wait(network.poll_seconds, str(why))
        async with self.database.unit() as unit:
            await raise_once_for_order(
                unit,
                f"ceiling_reached:{flow.id}",
                flow.store_id,
                flow.livemode,
                "ceiling_reached",
                f"A {flow.kind} on {network.title} is held back. {why}",
                clock.now(),
                link=link,
                payment_id=flow.payment_id,
                network=network.name,
            )
        return Wait(min(network.funds_check_seconds, WITHHELD_SECONDS), str(why))


async def attempts_of(unit: Unit, sending_id: str) -> list[Attempt]:
    sql = "SELECT {fields} FROM signed_transaction WHERE sending_id = %(id)s ORDER BY number"
    return await unit.rows(Attempt, sql, id=sending_id)


class _Waiting(Struct):
    call: Opaque
    fees: list[Opaque]


async def _promised_units(
    unit: Unit, treasury: Treasury, state: SignerState, first_unmined: int
) -> int:
    """The most coin that the wallet's waiting transactions can still take."""
    waiting = await unit.rows(
        _Waiting,
        """
        SELECT call,
               ARRAY(SELECT fees FROM signed_transaction WHERE sending_id = sending.id) AS fees
        FROM sending
        WHERE signer_id = %(id)s AND network = %(network)s AND serial >= %(serial)s
        """,
        id=state.signer_id,
        network=state.network,
        serial=first_unmined,
    )
    return sum(treasury.needed_units(each.call, each.fees) for each in waiting if each.fees)
