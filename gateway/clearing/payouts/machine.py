"""The steps of a refund or a payout."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from gateway.chain.model import Tip
from gateway.chain.poll_requests import request_poll
from gateway.chain.tips import load_tip
from gateway.clearing.payouts import checks, hot_wallet, outputs, own_wallet
from gateway.clearing.payouts.model import (
    APPROVED,
    AWAITING_ADDRESS,
    AWAITING_APPROVAL,
    AWAITING_WALLET,
    PATIENCE,
    SETTLED,
    SETTLING,
    Kind,
    Payout,
    load_payout,
    lock_spending,
    sending_id_of,
)
from gateway.clearing.payouts.service import Payouts, sending_for
from gateway.clearing.sending import sendings, signers
from gateway.clearing.sending.ceiling import Withheld
from gateway.clearing.sending.signers import Signer
from gateway.clearing.sending.signing import (
    LONGEST_PAUSE,
    Prepared,
    ShortOfGas,
    Signing,
)
from gateway.clearing.settlements import inquiries
from gateway.clearing.withdrawals.model import is_leaving
from gateway.core import clock
from gateway.core.errors import Conflict
from gateway.core.money import ZERO, plain, to_base_units
from gateway.flows import failures
from gateway.flows import flows as engine
from gateway.flows.model import (
    FAILED,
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
from gateway.flows.retry_policy import StepError
from gateway.infra.db.unit import Unit
from gateway.infra.events import alerts
from gateway.ledger.reading import balance
from gateway.networks.treasury import Transfer, Treasury, WouldRevert
from gateway.payments.follow_ups.refunds import load_refundable
from gateway.payments.records.order_names import raise_once_for_order

# Its sending wakes it. This is for a wake-up that is lost, and for a deposit that a reorg takes.
LOOK_AGAIN_SECONDS = 60

_SENT = Advance(SETTLING)
_DOUBTED = StepError(
    "may_have_been_paid",
    "The hot wallet has sent transactions that this database does not know, and this may be one "
    "of them. Look at the wallet in an explorer. Retry sends it. If it was paid, "
    "record that on its own page.",
)
_NOT_THAT_ONE = StepError(
    "not_that_transaction",
    "The transaction that it was recorded as paid by is not the hot wallet's, pays something "
    "else, or is another payout's. Record the right one, or cancel it.",
)


class _Shortage(NamedTuple):
    """The node is not asked again before that time, unless the wallet's coin changes."""

    booked: Decimal
    until: datetime
    wait: Wait


class Paying(Machine):
    def __init__(self, kind: Kind, payouts: Payouts, signing: Signing) -> None:
        self.kind = kind
        self._payouts = payouts
        self._signing = signing
        self._database = signing.database
        self._shortages: dict[str, _Shortage] = {}

    def steps(self) -> Mapping[str, Step]:
        async def succeed(flow: Flow, _: Heartbeat) -> Result:
            return Advance(SUCCESS)

        return {
            AWAITING_ADDRESS: Step.singly(_await_address),
            AWAITING_APPROVAL: Step.singly(self._await_approval),
            APPROVED: Step.singly(self._send_or_hold_back, waits_for_node=True),
            AWAITING_WALLET: Step.singly(self._see_it_through),
            SETTLING: Step.singly(self._see_it_through),
            SETTLED: Step.singly(succeed),
        }

    async def changed(self, unit: Unit, flows: Sequence[Flow], now: datetime) -> None:
        for flow in flows:
            await self._payouts.note_change(unit, flow, now)

    async def _send_or_hold_back(self, flow: Flow, heartbeat: Heartbeat) -> Result:
        try:
            return await self._send(flow, heartbeat)
        except Withheld as why:
            async with self._database.unit() as unit:
                payout = await load_payout(unit, flow.store_id, flow.id)
            network = self._signing.treasuries[payout.network].network
            return await self._signing.hold_back(flow, network, why, f"/payouts/{flow.id}")

    async def _send(self, flow: Flow, heartbeat: Heartbeat) -> Result:
        async with self._database.unit() as unit:
            payout = await load_payout(unit, flow.store_id, flow.id)
            if await sendings.find(unit, payout.sending_id):
                return _SENT
            signer = await signers.signer_of(unit, flow.store_id, "hot")
        treasury = self._signing.treasuries.get(payout.network)
        if treasury is None or payout.asset not in treasury.network.assets:
            return Wait(60, "Its network or its asset is not in the config.")
        if signer is None or not signer.address or payout.address is None:
            return Wait(1, "It waits for the hot wallet's key.")
        asset = treasury.network.assets[payout.asset]
        units = to_base_units(payout.amount, asset.decimals)
        transfer = Transfer(asset, payout.address, units)
        if payout.paid_by:
            return await self._adopt(flow, payout, signer, transfer, treasury)
        async with self._database.unit() as unit:
            # What the database alone can tell comes first, so that waiting costs no calls.
            known = await signers.state_of(unit, signer.id, payout.network)
            if known and isinstance(
                wait := await _hindrance(unit, flow, payout.id, known, treasury), Wait
            ):
                return wait
            coin = treasury.network.coin.symbol
            booked = await balance(unit, flow.store_id, payout.network, coin, "hot_wallet")
        last = self._shortages.get(flow.id)
        if last and last.booked == booked and clock.now() < last.until:
            return last.wait
        await self._signing.ceiling.require_room(treasury.network, transfer)
        tip = await self._signing.current_tip(treasury)
        is_still_to_inherit = partial(self._signing.is_still_to_inherit, treasury, signer, tip=tip)
        if await is_still_to_inherit(asset, units):
            return _wait_for_inheritance(flow, treasury)
        if wait := await self._unless_wallets_rest(payout, treasury, tip):
            return wait
        serials = (
            await treasury.count_sent(signer.address, tip.hash),
            await treasury.count_sent(signer.address, None),
        )
        async with self._database.unit() as unit:
            state = await signers.lock_state(unit, signer.id, payout.network)
            await signers.freeze_if_used_elsewhere(unit, signer, state, serials, clock.now())
            if hindrance := await _hindrance(unit, flow, payout.id, state, treasury):
                return hindrance
        await heartbeat()
        try:
            prepared = await self._signing.prepare_payout(
                treasury, signer, transfer, tip, serials[0]
            )
            await treasury.get_ready_to_sign()
            async with self._database.unit() as unit:
                return await self._sign(unit, flow, payout, prepared, treasury)
        except WouldRevert as error:
            return Refuse("would_revert", f"The transfer would fail, so nothing was sent. {error}")
        except ShortOfGas as shortage:
            if await is_still_to_inherit(treasury.network.coin, shortage.needs_units):
                return _wait_for_inheritance(flow, treasury)
            async with self._database.unit() as unit:
                await _alert_once(unit, flow, payout, "gas_low", str(shortage))
            wait, now = Wait(treasury.network.funds_check_seconds, str(shortage)), clock.now()
            until = now + min(now - flow.changed_at, LONGEST_PAUSE)
            self._shortages = {key: old for key, old in self._shortages.items() if old.until > now}
            self._shortages[flow.id] = _Shortage(booked, until, wait)
            return wait

    async def _unless_wallets_rest(
        self, payout: Payout, treasury: Treasury, tip: Tip
    ) -> Wait | None:
        """`_unless_unpaid` goes by the blocks up to the tip. This is for what is sent since."""
        network, now = treasury.network, clock.now()
        async with self._database.unit() as unit:
            if not await outputs.cancelled_before(unit, sending_for(payout, network, now), now):
                return None
            wallets = await outputs.known_senders(unit, payout.store_id, network)
        for wallet in wallets:
            mined = await treasury.count_sent(wallet, tip.hash)
            if await treasury.count_sent(wallet, None) > mined:
                reason = (
                    f"It waits for a pending transaction of {wallet}, which may pay one to the "
                    "same address that was cancelled."
                )
                return Wait(network.confirming_poll_seconds, reason)
        return None

    async def _sign(
        self, unit: Unit, flow: Flow, payout: Payout, prepared: Prepared, treasury: Treasury
    ) -> Result:
        """Every condition is checked again here, under the locks that keep it true."""
        (present,) = (await engine.lock(unit, [flow.id])).values()
        if present.version != flow.version or await sendings.find(unit, payout.sending_id):
            return Wait(0)
        await lock_spending(unit, flow.store_id)
        state = await signers.lock_state(unit, prepared.signer.id, payout.network)
        serials = prepared.serial, prepared.serial
        await signers.freeze_if_used_elsewhere(unit, prepared.signer, state, serials, clock.now())
        if hindrance := await _hindrance(unit, flow, payout.id, state, treasury):
            return hindrance
        await engine.mark_signed(unit, flow.id)
        sending = sending_for(payout, treasury.network, clock.now())
        await self._signing.sign(unit, state, prepared, sending)
        await alerts.clear(unit, f"gas_low:{flow.id}", f"payout_waiting:{flow.id}")
        return _SENT

    async def _adopt(
        self, flow: Flow, payout: Payout, signer: Signer, transfer: Transfer, treasury: Treasury
    ) -> Result:
        """Someone says that a lost gateway has paid it, and names the transaction."""
        async with self._database.unit() as unit:
            # The signing key may have been rotated since.
            wallets = {s.address: s for s in (*await signers.predecessors_of(unit, signer), signer)}
        found = await treasury.find_transfer(str(payout.paid_by), transfer, list(wallets))
        await treasury.get_ready_to_sign()
        async with self._database.unit() as unit:
            (present,) = (await engine.lock(unit, [flow.id])).values()
            if present.version != flow.version or await sendings.find(unit, payout.sending_id):
                return Wait(0)
            if found is None:
                return _NOT_THAT_ONE
            address, serial, paying = found
            state = await signers.lock_state(unit, wallets[address].id, payout.network)
            if await sendings.has_serial(unit, state, serial):
                return _NOT_THAT_ONE
            sending = sending_for(payout, treasury.network, clock.now())
            sending.serial, sending.tx_hash = serial, payout.paid_by
            await engine.mark_signed(unit, flow.id)
            await self._signing.adopt(unit, wallets[address], sending, paying)
        return _SENT

    async def _await_approval(self, flow: Flow, _: Heartbeat) -> Result:
        """The merchant's own wallet needs nobody's leave to pay it meanwhile."""
        result = _patience(flow, "approval_expired", "a second person's approval")
        async with self._database.unit() as unit:
            payout = await load_payout(unit, flow.store_id, flow.id)
            if sending := (await engine.load(unit, [payout.sending_id])).get(payout.sending_id):
                if news := _wallets_news(flow, payout, sending):
                    return news
                if isinstance(result, Refuse):
                    return await _withdraw(unit, payout, result)
        return result

    async def _see_it_through(self, flow: Flow, _: Heartbeat) -> Result:
        async with self._database.unit() as unit:
            (sending,) = (await engine.load(unit, [sending_id_of(flow.id)])).values()
            payout = await load_payout(unit, flow.store_id, flow.id)
            if sending.state == FAILED:
                return Refuse(str(sending.failure_code), str(sending.note))
            if sending.commitment == "none" and (news := _wallets_news(flow, payout, sending)):
                return news
            if sending.state == SUCCESS:
                return Advance(SETTLED, money_moved=True)
            if flow.state == AWAITING_WALLET:
                if await checks.lacks_authority(unit, payout):
                    return Advance(AWAITING_APPROVAL, note=checks.lost_authority(payout))
                if isinstance(refusal := await _unless_backed(unit, payout), Refuse):
                    return await _withdraw(unit, payout, refusal)
        return Wait(LOOK_AGAIN_SECONDS)


def _wallets_news(flow: Flow, payout: Payout, sending: Flow) -> Advance | None:
    """It is SETTLING for as long as a transaction of the merchant's wallet pays it."""
    tx_hash = sending.data.get("tx_hash")
    if tx_hash == flow.data.get("tx_hash"):
        return None
    data = {"tx_hash": tx_hash, "amount": payout.amount}
    if tx_hash is None:
        return Advance(AWAITING_WALLET, data, sending.note)
    return Advance(SETTLING, data, f"{plain(payout.amount)} {payout.asset} in {tx_hash}")


async def _withdraw(unit: Unit, payout: Payout, refusal: Refuse) -> Refuse | Wait:
    try:
        await outputs.stop_awaiting(unit, payout.sending_id, refusal, clock.now())
    except Conflict:
        return Wait(LOOK_AGAIN_SECONDS)
    return refusal


async def _alert_once(unit: Unit, flow: Flow, payout: Payout, kind: str, reason: str) -> None:
    await raise_once_for_order(
        unit,
        f"{kind}:{flow.id}",
        flow.store_id,
        flow.livemode,
        kind,
        f"A {flow.kind} of {plain(payout.amount)} {payout.asset} has to wait. {reason}",
        clock.now(),
        link=f"/payouts/{flow.id}",
        payment_id=flow.payment_id,
        network=payout.network,
        payout_id=flow.id,
    )


def _wait_for_inheritance(flow: Flow, treasury: Treasury) -> Wait:
    waited = (clock.now() - flow.changed_at).total_seconds()
    seconds = min(max(treasury.network.poll_seconds, waited / 4), LOOK_AGAIN_SECONDS)
    return Wait(seconds, "It waits for the money to be moved from the earlier hot wallet.")


async def _await_address(flow: Flow, _: Heartbeat) -> Result:
    return _patience(flow, "claim_expired", "the payer's address")


def _patience(flow: Flow, code: str, what: str) -> Wait | Refuse:
    if (seconds := (flow.changed_at + PATIENCE - clock.now()).total_seconds()) > 0:
        return Wait(seconds, f"It waits for {what}.")
    return Refuse(code, f"It waited {PATIENCE.days} days for {what}.")


async def _hindrance(
    unit: Unit, flow: Flow, payout_id: str, state: signers.SignerState, treasury: Treasury
) -> Result | None:
    payout = await load_payout(unit, flow.store_id, payout_id)
    if state.frozen:
        reason = "Payouts are frozen until the hot wallet is reconciled with the chain."
        return Wait(treasury.network.funds_check_seconds, reason)
    if payout.network in await own_wallet.freezes_of(unit, flow.store_id):
        reason = "Your own wallet may have paid it before the restore. See Balances."
        return Wait(treasury.network.funds_check_seconds, reason)
    if await is_leaving(unit, state.signer_id, payout.network, payout.asset):
        return Wait(treasury.network.poll_seconds, "It waits for a withdrawal from the hot wallet.")
    if payout.doubted_at_retry is not None and flow.retries <= payout.doubted_at_retry:
        return _DOUBTED
    if await checks.lacks_authority(unit, payout):
        return Advance(AWAITING_APPROVAL, note=checks.lost_authority(payout))
    limits = await hot_wallet.limits_of(unit, flow.store_id)
    used = await hot_wallet.signed_today_usd(unit, flow.store_id, clock.now())
    if limits is None or used + (payout.usd or ZERO) > limits.daily_usd:
        reason = "It waits for room under the daily limit."
        if limits is None or (payout.usd or ZERO) > limits.daily_usd:
            reason = "It is above the daily limit, so it waits until an owner raises that."
        await _alert_once(unit, flow, payout, "payout_waiting", reason)
        return Wait(LOOK_AGAIN_SECONDS, reason)
    return await _unless_backed(unit, payout) or await _unless_unpaid(unit, flow, payout, treasury)


async def _unless_unpaid(
    unit: Unit, flow: Flow, payout: Payout, treasury: Treasury
) -> Result | None:
    """It may stand in for one that the merchant's wallet was to pay, and has paid after all."""
    network, now = treasury.network, clock.now()
    paid: set[str] = set()
    for earlier in await outputs.cancelled_before(unit, sending_for(payout, network, now), now):
        (ended,) = (await engine.load(unit, [earlier.id])).values()
        tip = await load_tip(unit, network.name)
        if tip is None or not tip.synced_after(ended.changed_at):
            request_poll(unit, network.name, ended.changed_at)
            return Wait(network.poll_seconds, "It waits to see that your wallet has not paid it.")
        found = await outputs.at_address(unit, earlier)
        paid.update(each.tx_hash for each in found.spare_since(earlier))
    doubt = StepError(
        "may_have_been_paid",
        "One to the same address was cancelled, and may have been paid all the same, in "
        f"{' and '.join(sorted(paid))}. Retry sends this one too. Or cancel it.",
    )
    return doubt if paid and not await failures.was_retried(unit, flow.id, doubt) else None


async def _unless_backed(unit: Unit, payout: Payout) -> Wait | Refuse | None:
    """A refund's deposit may have been reorged, or refunded, since it was asked for."""
    if payout.payment_id is None:
        return None
    if await unit.execute(
        "SELECT FROM chain_change WHERE payment_id = %(id)s", id=payout.payment_id
    ):
        return Wait(1)
    money = await load_refundable(unit, payout.store_id, payout.payment_id)
    if await inquiries.is_in_doubt(unit, money.payment):
        return Wait(LOOK_AGAIN_SECONDS, inquiries.IN_DOUBT)
    if money.backs_refunds_at((payout.network, payout.asset)):
        return None
    if any(not each.final and each.status != "orphaned" for each in money.payment.deposits):
        return Wait(3, "A reorg has taken the deposit's block. It waits for the outcome.")
    detail = "A reorg took the money back, or another refund was paid too high or twice."
    return Refuse("deposit_reversed", detail)
