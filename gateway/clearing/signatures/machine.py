"""Has the gas wallet submit a payer's authorization, and waits for the token's word on it.

The flow only reports. What counts for the payment is the transfer that a watcher finds.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from gateway.chain import transfers
from gateway.chain.authorizations import register
from gateway.chain.model import Sighting, Tip
from gateway.chain.poll_requests import request_poll
from gateway.chain.tips import load_tip
from gateway.clearing.sending import signers
from gateway.clearing.sending.ceiling import DECIMALS, Withheld
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signing import Prepared, ShortOfGas, Signing, attempts_of
from gateway.clearing.signatures import gas_budget, model
from gateway.clearing.signatures.model import Submission
from gateway.clearing.signatures.offers import CLOCK_ERROR, is_about_to_lapse, wallet_to_pay
from gateway.clearing.signatures.service import FLAWS, NOT_OFFERED, wallet_id_of
from gateway.core import clock
from gateway.core.money import from_base_units, to_base_units
from gateway.flows import flows as engine
from gateway.flows.model import (
    FAILED,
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
from gateway.flows.retry_policy import StepError
from gateway.infra.db.unit import Unit
from gateway.infra.events import alerts
from gateway.networks.network import Network
from gateway.networks.treasury import TooDear, Treasury, WouldRevert
from gateway.payments.records.loading import load_dossiers
from gateway.payments.rules.quoting import amount_to_send
from gateway.payments.service import Payments
from gateway.stores.stores import SignatureLimits, load_store

_SENT = Advance(model.SUBMITTED)
_TOO_LATE = Refuse("wrong_deadline", "It lapsed before it could be sent.")
_REVERTED = Refuse("chain_reverted", "The payer cancelled it or moved the money first.")
_CANCELLED = Refuse("chain_cancelled", "An owner cancelled its transaction.")
_LAPSED = Refuse("chain_lapsed", "It lapsed before it was mined.")
_NOT_LOGGED = StepError(
    "not_logged",
    "A payer's authorization was mined, and no transfer is on record for it. Check the "
    "transaction on the payment's page: the money may be in the cold wallet.",
)
# The store's to mend, while every payer is turned away.
_TOLD = (gas_budget.OVER_DAILY_CAP, "no_gas", "over_ceiling")


class Submitting(Machine):
    kind = model.KIND

    def __init__(self, signing: Signing, payments: Payments) -> None:
        self._signing = signing
        self._database = signing.database
        self._payments = payments

    def steps(self) -> Mapping[str, Step]:
        return {
            model.RECEIVED: Step.singly(self._send, waits_for_node=True),
            model.SUBMITTED: Step.singly(self._follow, waits_for_node=True),
        }

    async def changed(self, unit: Unit, flows: Sequence[Flow], now: datetime) -> None:
        for flow in flows:
            condition = f"signatures_refused:{flow.store_id}:{flow.lane}"
            if flow.state not in FINAL:
                await alerts.clear(unit, condition)
                continue
            submission = await model.close(unit, flow.id, flow.failure_code == _REVERTED.code)
            if flow.state == FAILED:
                await register.give_up(unit, submission.payment_id, submission.authorization_id)
            if flow.failure_code == _LAPSED.code:
                await engine.wake(unit, [submission.sending_id])
            if flow.failure_code in _TOLD:
                await alerts.raise_once(
                    unit,
                    condition,
                    flow.store_id,
                    flow.livemode,
                    "signatures_refused",
                    f"Payers who sign are being turned away, and can only transfer. {flow.note}",
                    now,
                    link="/settings#signatures" if flow.failure_code == _TOLD[0] else "/balances",
                    network=flow.lane,
                )

    async def _send(self, flow: Flow, _: Heartbeat) -> Result:
        async with self._database.unit() as unit:
            submission = await model.load(unit, flow.id)
            signer = await signers.signer_of(unit, flow.store_id, "gas")
            if ending := await _unless_unsent(unit, submission):
                return ending
            (registered,) = (await register.find(unit, [submission.authorization_id])).values()
        signed, treasury = submission.signed, self._signing.treasuries.get(submission.network)
        if treasury is None or signed.asset not in treasury.network.signable:
            return Refuse(*NOT_OFFERED)
        network = treasury.network
        if is_about_to_lapse(signed, network, clock.now()):
            return _TOO_LATE
        if signer is None:
            return Wait(1, "The gas wallet is being made.")
        tip = await self._signing.current_tip(treasury)
        try:
            draft = await treasury.draft_authorization(signer.address, signed, registered.match_key)
        except WouldRevert:
            return await self._explain(submission, treasury)
        except TooDear as error:
            return Refuse("over_gas_cap", error.for_merchant)
        serial = await treasury.count_sent(signer.address, tip.hash)
        (coin_units,) = await treasury.balances(network.coin, [signer.address], tip.hash)
        await treasury.get_ready_to_sign()
        prepared = Prepared(signer, draft, serial, coin_units)
        try:
            await self._signing.ceiling.require_spare_fees(network)
            return await self._sign_if_covered(flow, submission, prepared, registered.match_key)
        except ShortOfGas as shortage:
            return Refuse("no_gas", str(shortage))
        except Withheld as why:
            return Refuse("over_ceiling", str(why))

    async def _explain(self, submission: Submission, treasury: Treasury) -> Result:
        flaw = await treasury.flaw_of(submission.signed)
        is_new = submission.signed.valid_after > (clock.now() - CLOCK_ERROR).timestamp()
        if is_new and flaw in (None, "not_yet_valid"):
            return Wait(treasury.network.poll_seconds, "It is valid from the next block.")
        flaw = flaw or "invalid_signature"
        # Someone else may have submitted it, which the token's logs will show.
        return _SENT if flaw == "already_used" else Refuse(flaw, FLAWS[flaw])

    async def _sign_if_covered(
        self, flow: Flow, submission: Submission, prepared: Prepared, match_key: str
    ) -> Result:
        """Authorizations that each pass alone could all but one fail, at the store's expense."""
        signed, treasury = submission.signed, self._signing.treasuries[submission.network]
        network = treasury.network
        # In this order, one that is mined in between counts twice and not never.
        async with self._database.unit() as unit:
            before = await model.units_under_way(unit, submission)
        (row,) = await treasury.latest_balances([signed.payer])
        held = row[list(network.assets).index(signed.asset)] or 0
        async with self._database.unit() as unit:
            await unit.lock(f"signatures of {signed.payer}")
            promised = max(before, await model.units_under_way(unit, submission))
            if promised and held < promised + signed.units:
                return Wait(
                    network.poll_seconds, "An earlier one of the payer's waits for a block."
                )
            return await self._sign(unit, flow, submission, prepared, match_key)

    async def _sign(
        self, unit: Unit, flow: Flow, submission: Submission, prepared: Prepared, match_key: str
    ) -> Result:
        treasury, now = self._signing.treasuries[submission.network], clock.now()
        network, draft, signed = treasury.network, prepared.draft, submission.signed
        (present,) = (await engine.lock(unit, [flow.id])).values()
        if present.version != flow.version or present.commitment != "none":
            return Wait(0)
        limits = await self._limits_if_wanted(unit, submission, network, now)
        if isinstance(limits, Refuse):
            return limits
        coin = network.coin
        most = from_base_units(treasury.needed_units(draft.call, [draft.fees]), coin.decimals)
        coin_usd = from_base_units(self._signing.ceiling.worth(coin, 10**coin.decimals), DECIMALS)
        if refusal := await gas_budget.reserve(unit, submission, limits, most, coin_usd, now):
            return refusal
        sending = Sending(
            id=submission.sending_id,
            store_id=flow.store_id,
            network=network.name,
            purpose="authorization",
            payment_id=submission.payment_id,
            created_at=now,
        )
        state = await signers.lock_state(unit, prepared.signer.id, network.name)
        await engine.mark_signed(unit, flow.id)
        await self._signing.sign(unit, state, prepared, sending)
        (attempt,) = await attempts_of(unit, sending.id)
        seen = Sighting(
            attempt.hash,
            match_key,
            signed.asset,
            signed.units,
            sender=network.read_address("payer", signed.payer),
            authorization_id=submission.authorization_id,
        )
        await transfers.record_unmined(unit, network, {submission.created_at: [seen]}, None, now)
        # In this commit, so that no cancel and no expiry can come between.
        await self._payments.review(unit, {submission.payment_id}, now)
        return _SENT

    async def _limits_if_wanted(
        self, unit: Unit, submission: Submission, network: Network, now: datetime
    ) -> SignatureLimits | Refuse:
        """Locks the payment. Anything may have happened since the payer signed."""
        signed, payment_id = submission.signed, submission.payment_id
        ((_, payment),) = await self._payments.judge_afresh(unit, {payment_id}, now)
        (dossier,) = (await load_dossiers(unit, [payment_id])).dossiers
        store = await load_store(unit, submission.store_id)
        if not payment.is_open:
            return Refuse("payment_closed", f"The payment was {payment.status} first.")
        wallet = wallet_to_pay(store, network, wallet_id_of(dossier, network))
        if not (store.signature_limits and store.takes_signatures and wallet):
            return Refuse(*NOT_OFFERED)
        decimals = network.assets[signed.asset].decimals
        owed = [amount_to_send(payment, q) for q in payment.quotes if q.asset == signed.asset]
        if signed.units > to_base_units(max(owed), decimals):
            return Refuse("deposit_confirming", "Other money came for the payment first.")
        return store.signature_limits

    async def _follow(self, flow: Flow, _: Heartbeat) -> Result:
        now = clock.now()
        async with self._database.unit() as unit:
            submission = await model.load(unit, flow.id)
            # Before the transfer, which is stored with the tip that covers it.
            tip = await load_tip(unit, submission.network)
            if mined := await _if_mined(unit, submission):
                return mined
            request_poll(unit, submission.network, now)
        treasury = self._signing.treasuries.get(submission.network)
        if treasury is None or tip is None:
            return Wait(60, "Its network is not in the config.")
        if ending := await self._if_in_vain(flow, submission, treasury, tip):
            return ending
        waited = (now - submission.created_at).total_seconds()
        seconds = max(treasury.network.poll_seconds / 2, min(waited / 4, 30))
        return Wait(seconds, "It waits for a block.")

    async def _if_in_vain(
        self, flow: Flow, submission: Submission, treasury: Treasury, tip: Tip
    ) -> Result | None:
        """No transfer is on record for it up to that tip."""
        async with self._database.unit() as unit:
            attempts = await attempts_of(unit, submission.sending_id)
        has_lapsed = tip.synced_after(submission.valid_before)
        if not attempts:
            # The token had it as used, before the watcher got this far.
            leeway = timedelta(seconds=max(3 * treasury.network.block_seconds, 10))
            is_read = tip.synced_after(flow.changed_at + leeway)
            return Refuse("already_used", FLAWS["already_used"]) if is_read or has_lapsed else None
        receipt = await treasury.receipt_of_any([each.hash for each in attempts], must_exist=False)
        if receipt is None:
            return _LAPSED if has_lapsed else None
        if receipt.height > tip.height:
            return None
        if receipt.transaction_hash != attempts[0].hash:
            return _LAPSED if has_lapsed else _CANCELLED
        if not receipt.succeeded:
            return _REVERTED
        return _NOT_LOGGED if has_lapsed else None


async def _unless_unsent(unit: Unit, submission: Submission) -> Result | None:
    return _SENT if submission.sent_at else await _if_mined(unit, submission)


async def _if_mined(unit: Unit, submission: Submission) -> Advance | None:
    tx_hash = await model.mined_in(unit, submission)
    return Advance(SUCCESS, {"tx_hash": tx_hash}) if tx_hash else None
