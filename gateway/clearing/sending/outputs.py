"""Payouts that the merchant's own wallet signs. The gateway only sees them confirm."""

from datetime import datetime, timedelta

from gateway.chain import awaited
from gateway.chain.awaited import Awaited, Output
from gateway.chain.tips import load_tip
from gateway.clearing.engine import flows
from gateway.clearing.engine.model import Advance, Flow, Refuse, Result, Wait
from gateway.clearing.sending import sendings
from gateway.clearing.sending.following import CONFIRMED
from gateway.clearing.sending.sendings import Confirmation, Sending
from gateway.core.errors import Conflict
from gateway.infra.database import Unit
from gateway.networks.network import Network

# A reorg may still move its output to another block.
WATCHED_AFTERWARDS = timedelta(days=7)


async def await_output(unit: Unit, sending: Sending, livemode: bool) -> None:
    await sendings.open_sending(unit, sending, livemode)
    await awaited.watch_for(unit, sending.id, sending.network, _awaited(sending))


async def look_for_output(unit: Unit, network: Network, flow: Flow, now: datetime) -> Result:
    (present,) = (await flows.lock(unit, [flow.id])).values()
    if present.version != flow.version:
        return Wait(0)
    sending = await sendings.load(unit, flow.id)
    output, tip = await _unclaimed_output(unit, sending), await load_tip(unit, network.name)
    if output is None or tip is None or output.block_height > tip.confirmed_height:
        state = sendings.MINED if output else sendings.AWAITED
        reason = "It waits for confirmations." if output else "It waits for your wallet to pay it."
        if state != flow.state:
            return Advance(state, {"tx_hash": output and output.tx_hash}, reason)
        return Wait(network.poll_seconds, reason)
    units = _awaited(sending).units
    found = Confirmation(
        tx_hash=output.tx_hash,
        block_height=output.block_height,
        block_time=output.block_time,
        output_id=output.id,
        left_units=units,
        arrived_units=units,
    )
    await sendings.confirm(unit, network, sending, found, now)
    await awaited.watch_until(unit, sending.id, now + WATCHED_AFTERWARDS)
    return Advance(CONFIRMED, {"tx_hash": output.tx_hash, "fault": None})


async def stop_awaiting(unit: Unit, sending_id: str, why: Refuse, now: datetime) -> None:
    (flow,) = (await flows.lock(unit, [sending_id])).values()
    sending = await sendings.load(unit, sending_id)
    if flow.state != sendings.AWAITED or await _unclaimed_output(unit, sending):
        raise Conflict("already_sent", "It has been paid, and is in a block.")
    await flows.move(unit, flow, why, now)
    await awaited.watch_until(unit, sending_id, now)


def _awaited(sending: Sending) -> Awaited:
    return Awaited(sending.recipient or "", sending.units or 0)


async def _unclaimed_output(unit: Unit, sending: Sending) -> Output | None:
    """Two payouts of one amount to one address each need an output of their own."""
    found = await awaited.outputs_paying(
        unit, sending.network, _awaited(sending), sending.created_at
    )
    claimed = await unit.column(
        str,
        """
        SELECT output_id FROM sending
        WHERE network = %(network)s AND output_id = ANY(%(ids)s) AND id <> %(id)s
        """,
        network=sending.network,
        ids=[each.id for each in found],
        id=sending.id,
    )
    free = [each for each in found if each.id not in claimed]
    return next((each for each in free if each.id == sending.output_id), next(iter(free), None))
