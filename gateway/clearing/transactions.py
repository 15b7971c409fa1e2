"""The flow of a sending: SIGNED, or AWAITED, SEEN and MINED, then CONFIRMED, then its end."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from gateway.clearing.payouts import outputs
from gateway.clearing.sending import sendings
from gateway.clearing.sending.following import CONFIRMED, PATIENCE, SERIAL_TAKEN, Tracker
from gateway.clearing.sending.signing import Signing
from gateway.clearing.signatures.gas_budget import note_fee
from gateway.clearing.signatures.model import of_sending
from gateway.clearing.sweeps.verdict import judge_sweep
from gateway.core import clock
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
from gateway.infra.events.alerts import raise_alert
from gateway.networks.catalog import Catalog
from gateway.payments.records.order_names import order_of

_FAULTS = {
    "chain_reverted": "The transaction was mined and failed. Only its fee was spent.",
    "chain_not_transferred": "The transaction was mined, and the token moved nothing.",
    "chain_cancelled": "It was cancelled, and the cancellation was mined in its place.",
    SERIAL_TAKEN: "Another transaction was mined in its place.",
}


class Sendings(Machine):
    kind = sendings.KIND

    def __init__(self, signing: Signing, catalog: Catalog) -> None:
        self._signing = signing
        self._database = signing.database
        self._catalog = catalog

    def steps(self) -> Mapping[str, Step]:
        return {
            sendings.SIGNED: Step.singly(self._follow, waits_for_node=True, policy=PATIENCE),
            sendings.AWAITED: Step.singly(self._look_for_output),
            sendings.SEEN: Step.singly(self._look_for_output),
            sendings.MINED: Step.singly(self._look_for_output),
            CONFIRMED: Step.singly(self._conclude, waits_for_node=True),
        }

    async def changed(self, unit: Unit, flows: Sequence[Flow], now: datetime) -> None:
        ended = {
            flow.data["payout_id"]: flow
            for flow in flows
            if flow.state in FINAL and "payout_id" in flow.data
        }
        for payout in (await engine.load(unit, ended)).values():
            flow = ended[payout.id]
            if payout.state in FINAL and payout.state != flow.state:
                verdict = "has gone through" if flow.state == SUCCESS else "has failed"
                message = (
                    f"After a deep reorg, {payout.id} {verdict}, although it is {payout.state}."
                )
                store_id, kind, network = flow.store_id, "payout_reorged", flow.data["network"]
                raise_alert(
                    unit,
                    store_id,
                    flow.livemode,
                    kind,
                    message,
                    now,
                    link=f"/payouts/{payout.id}",
                    order=await order_of(unit, store_id, payout.payment_id),
                    network=network,
                )
        await engine.wake(
            unit, [each.data["payout_id"] for each in flows if "payout_id" in each.data]
        )
        for flow in flows:
            has_failed = flow.failure_code not in (None, "chain_cancelled")
            if has_failed and flow.data["purpose"] == "withdrawal":
                raise_alert(
                    unit,
                    flow.store_id,
                    flow.livemode,
                    "withdrawal_failed",
                    f"Money could not be moved out of a gas or hot wallet. {flow.note}",
                    now,
                    link="/balances",
                    network=flow.data["network"],
                )

    async def _follow(self, flow: Flow, heartbeat: Heartbeat) -> Result:
        async with self._database.unit() as unit:
            sending = await sendings.load(unit, flow.id)
            if sending.purpose == "authorization":
                lapses_at = (await of_sending(unit, sending)).valid_before
                # Whoever got it mined, ours could only fail now, and all later ones wait behind it.
                if lapses_at < clock.now():
                    sending.cancel_asked_at = sending.cancel_asked_at or lapses_at
        if waiting := self._unless_configured(sending):
            return waiting
        return await (await Tracker.of(self._signing, flow, sending)).look(heartbeat)

    async def _look_for_output(self, flow: Flow, _: Heartbeat) -> Result:
        async with self._database.unit() as unit:
            sending = await sendings.load(unit, flow.id)
            return self._unless_configured(sending) or await outputs.look_for_output(
                unit, self._catalog[sending.network], flow, clock.now()
            )

    async def _conclude(self, flow: Flow, _: Heartbeat) -> Result:
        async with self._database.unit() as unit:
            sending = await sendings.load(unit, flow.id)
        if waiting := self._unless_configured(sending):
            return waiting
        fault = flow.data["fault"]
        if sending.purpose == "sweep":
            await judge_sweep(self._signing, self._catalog, sending, fault)
        if sending.purpose == "authorization":
            await self._database.run(lambda unit: note_fee(unit, sending))
        return Refuse(fault, _FAULTS[fault]) if fault else Advance(SUCCESS)

    def _unless_configured(self, sending: sendings.Sending) -> Wait | None:
        network = self._catalog.get(sending.network)
        if network is None or (sending.asset and sending.asset not in network.assets):
            return Wait(60, "Its network or its asset is not in the config.")
        return None
