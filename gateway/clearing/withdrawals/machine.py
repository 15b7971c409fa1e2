"""Signs a withdrawal, once its wallet has nothing else on its way to a block."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from gateway.clearing.sending import sendings, signers
from gateway.clearing.sending.ceiling import Withheld
from gateway.clearing.sending.following import LONGEST_WAIT_SECONDS
from gateway.clearing.sending.funds import account_of
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signers import Signer
from gateway.clearing.sending.signing import (
    Prepared,
    ShortOfGas,
    Signing,
)
from gateway.clearing.withdrawals import model
from gateway.clearing.withdrawals.asking import cold_wallet_on
from gateway.clearing.withdrawals.model import NOT_WORTH_ITS_FEE, Withdrawal
from gateway.core import clock
from gateway.core.money import from_base_units, plain, to_base_units
from gateway.flows import flows as engine
from gateway.flows.model import (
    FINAL,
    SUCCESS,
    Advance,
    Flow,
    Heartbeat,
    Machine,
    Refuse,
    Result,
    Step,
    Wait,
)
from gateway.infra.db.unit import Unit
from gateway.infra.events import alerts
from gateway.ledger.reading import balance
from gateway.networks.treasury import SweptNetwork, Transfer, Treasury, WouldRevert
from gateway.stores.stores import load_store

_SIGNED = Advance(SUCCESS)
_NOT_WORTH_IT = Refuse(NOT_WORTH_ITS_FEE, "What the wallet holds is not worth the fee.")
_NO_SUCCESSOR = Refuse(
    "no_successor", "The signing key leads to no successor of this wallet, so nothing was sent."
)
_LIST_IT = "To send it all at once, add {} to signing.cold_wallets instead."


class Withdrawing(Machine):
    kind = model.KIND

    def __init__(self, signing: Signing) -> None:
        self._signing = signing
        self._database = signing.database

    def steps(self) -> Mapping[str, Step]:
        return {model.REQUESTED: Step.singly(self._send, waits_for_node=True)}

    async def changed(self, unit: Unit, flows: Sequence[Flow], now: datetime) -> None:
        await model.close_withdrawals(unit, [flow.id for flow in flows if flow.state in FINAL])
        for flow in flows:
            if flow.failure_code not in (None, NOT_WORTH_ITS_FEE):
                asset, wallet, network = (flow.data[key] for key in ("asset", "wallet", "network"))
                message = f"The {asset} in {wallet} could not be moved. {flow.note}"
                store_id, kind = flow.store_id, "withdrawal_failed"
                alerts.raise_alert(
                    unit,
                    store_id,
                    flow.livemode,
                    kind,
                    message,
                    now,
                    link="/balances",
                    network=network,
                )

    async def _send(self, flow: Flow, heartbeat: Heartbeat) -> Result:
        async with self._database.unit() as unit:
            asked = await model.find_withdrawal(unit, flow.store_id, flow.id)
            if asked is None or await sendings.find(unit, asked.sending_id):
                return _SIGNED
            signer = await signers.load_signer(unit, asked.signer_id)
            treasury = self._signing.treasuries.get(asked.network)
            if treasury is None or asked.asset not in treasury.network.assets:
                return Wait(60, "Its network or its asset is not in the config.")
            if hindrance := await _hindrance(unit, asked, signer, treasury.network):
                return hindrance
            recipient = asked.recipient or await signers.successor_of(
                unit, signer, self._signing.vault
            )
        if recipient is None:
            return _NO_SUCCESSOR
        try:
            await self._require_room(asked, signer, treasury.network)
            return await self._draft_and_sign(flow, asked, signer, recipient, treasury, heartbeat)
        except WouldRevert as error:
            return Refuse("would_revert", f"The transfer would fail, so nothing was sent. {error}")
        except ShortOfGas as shortage:
            await self._tell_of(shortage, flow, asked)
            return Wait(treasury.network.funds_check_seconds, str(shortage))
        except Withheld as why:
            if why.pool == "payouts":
                why = Withheld(f"{why} {_LIST_IT.format(recipient)}")
            return await self._signing.hold_back(flow, treasury.network, why, "/balances")

    async def _require_room(self, asked: Withdrawal, signer: Signer, network: SweptNetwork) -> None:
        if asked.recipient is None:
            return
        asset, account = network.assets[asked.asset], account_of(signer)
        async with self._database.unit() as unit:
            booked = await balance(unit, asked.store_id, network.name, asset.symbol, account)
        units = asked.units or max(to_base_units(booked, asset.decimals), 0)
        await self._signing.ceiling.require_room(network, Transfer(asset, asked.recipient, units))

    async def _draft_and_sign(
        self,
        flow: Flow,
        asked: Withdrawal,
        signer: Signer,
        recipient: str,
        treasury: Treasury,
        heartbeat: Heartbeat,
    ) -> Result:
        network, asset = treasury.network, treasury.network.assets[asked.asset]
        tip = await self._signing.current_tip(treasury)
        serial = await treasury.count_sent(signer.address, tip.hash)
        async with self._database.unit() as unit:
            state = await signers.lock_state(unit, signer.id, network.name)
            if await signers.first_free_serial(unit, state, serial) > serial:
                return _wait_for_earlier(flow, network)
        (coin_units,) = (held,) = await treasury.balances(network.coin, [signer.address], tip.hash)
        if asset.contract:
            (held,) = await treasury.balances(asset, [signer.address], tip.hash)
        if asked.seen_units not in (None, held):
            # The watcher may be a block behind. What was not judged here must be tried again.
            await self._database.run(lambda unit: model.note_seen(unit, asked.id, held))
        if not (units := asked.units or held):
            return _NOT_WORTH_IT
        if units > held:
            has = f"{plain(from_base_units(held, asset.decimals))} {asset.symbol}"
            return Refuse("insufficient_balance", f"The wallet holds only {has}.")
        await heartbeat()
        takes_all_coin = not asset.contract and asked.units is None
        sent, units, fee_units = await treasury.draft_withdrawal(
            signer.address, Transfer(asset, recipient, units), is_less_fee=takes_all_coin
        )
        worth = self._signing.ceiling.worth
        if units <= 0 or (
            # Anyone can send dust to a retired wallet.
            asked.recipient is None and worth(asset, units) <= worth(network.coin, fee_units)
        ):
            return _NOT_WORTH_IT
        sending = Sending(
            id=asked.sending_id,
            store_id=asked.store_id,
            network=network.name,
            purpose="withdrawal",
            asset=asset.symbol,
            units=units,
            recipient=network.match_key_of(recipient),
            created_at=clock.now(),
        )
        await treasury.get_ready_to_sign()
        async with self._database.unit() as unit:
            prepared = Prepared(signer, sent, serial, coin_units)
            return await self._sign(unit, flow, prepared, sending, network)

    async def _sign(
        self, unit: Unit, flow: Flow, prepared: Prepared, sending: Sending, network: SweptNetwork
    ) -> Result:
        (present,) = (await engine.lock(unit, [flow.id])).values()
        if present.version != flow.version or await sendings.find(unit, sending.id):
            return Wait(0)
        signer, serial = prepared.signer, prepared.serial
        state = await signers.lock_state(unit, signer.id, network.name)
        if await signers.first_free_serial(unit, state, serial) > serial:
            return _wait_for_earlier(flow, network)
        if signer.purpose == "hot" and not signer.is_retired:
            # A freeze does not stop it, but its serial must not hide the cause of one.
            await signers.freeze_if_used_elsewhere(
                unit, signer, state, (serial, serial), clock.now()
            )
        await engine.mark_signed(unit, flow.id)
        await self._signing.sign(unit, state, prepared, sending)
        return _SIGNED

    async def _tell_of(self, shortage: ShortOfGas, flow: Flow, asked: Withdrawal) -> None:
        async with self._database.unit() as unit:
            await alerts.raise_once(
                unit,
                f"gas_low:{flow.id}",
                flow.store_id,
                flow.livemode,
                "gas_low",
                f"{asked.asset} cannot be moved yet. {shortage}",
                clock.now(),
                link="/balances",
                network=asked.network,
            )


async def _hindrance(
    unit: Unit, asked: Withdrawal, signer: Signer, network: SweptNetwork
) -> Result | None:
    """What the database alone can tell."""
    if not signer.sealed_key:
        return Refuse("key_lost", "The wallet's key is lost.")
    if signer.is_retired and asked.recipient:
        return Refuse("wallet_replaced", "The signing key was rotated first. Ask for it again.")
    if asked.recipient:
        store = await load_store(unit, asked.store_id)
        if asked.recipient != cold_wallet_on(store, network):
            return Refuse("wallet_changed", "The store's cold wallet was changed first.")
    current = await signers.signer_of(unit, signer.store_id, signer.purpose)
    state = current and await signers.state_of(unit, current.id, network.name)
    if signer.is_retired and state and state.frozen == "restored":
        return Wait(network.poll_seconds, "The wallet is being held against the chain.")
    coin = network.coin.symbol
    if asked.asset == coin and await model.open_assets(unit, signer.id, network.name) != [coin]:
        return Wait(network.poll_seconds, f"It goes last, as the tokens' fees are paid in {coin}.")
    return None


def _wait_for_earlier(flow: Flow, network: SweptNetwork) -> Wait:
    """Ever less often, as each look costs calls."""
    waited = (clock.now() - flow.created_at).total_seconds()
    seconds = min(max(network.poll_seconds, waited / 4), LONGEST_WAIT_SECONDS)
    return Wait(seconds, "An earlier transaction of the wallet waits for a block.")
