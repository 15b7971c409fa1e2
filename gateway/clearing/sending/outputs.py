"""Payouts that the merchant's own wallet signs. The gateway only sees them confirm."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from gateway.chain import awaited
from gateway.chain.awaited import Output
from gateway.chain.tips import load_tip
from gateway.clearing.engine import flows
from gateway.clearing.engine.model import Advance, Flow, Refuse, Result, Wait
from gateway.clearing.sending import sendings
from gateway.clearing.sending.following import CONFIRMED, STUCK_AFTER
from gateway.clearing.sending.sendings import Confirmation, Sending
from gateway.core.errors import Conflict, Invalid
from gateway.core.money import from_base_units, plain
from gateway.infra.alerts import raise_once
from gateway.infra.database import Unit
from gateway.networks.network import Network

# A reorg may still move its output to another block.
WATCHED_AFTERWARDS = timedelta(days=7)


async def await_output(unit: Unit, sending: Sending, livemode: bool) -> None:
    await sendings.open_sending(unit, sending, livemode)
    await awaited.watch_for(unit, sending.id, sending.network, sending.recipient or "")


async def look_for_output(unit: Unit, network: Network, flow: Flow, now: datetime) -> Result:
    (present,) = (await flows.lock(unit, [flow.id])).values()
    if present.version != flow.version:
        return Wait(0)
    sending = await sendings.load(unit, flow.id)
    free, tip = await _unclaimed_outputs(unit, sending), await load_tip(unit, network.name)
    output = _its_own(sending, free)
    if output is None or tip is None or output.block_height > tip.confirmed_height:
        state = sendings.MINED if output else sendings.AWAITED
        reason = "It waits for confirmations." if output else _awaiting(network, free)
        if sending.tx_hash and not output and now - flow.changed_at > STUCK_AFTER:
            message = f"A reorg took the block of {sending.payout_id}, and it has not come back."
            kind, store_id = "payout_reorged", flow.store_id
            await raise_once(
                unit,
                f"{kind}:{flow.id}",
                store_id,
                flow.livemode,
                kind,
                message,
                now,
                network=network.name,
            )
        if state != flow.state:
            return Advance(state, {"tx_hash": output and output.tx_hash}, reason)
        return Wait(network.poll_seconds, reason)
    found = Confirmation(
        tx_hash=output.tx_hash,
        block_height=output.block_height,
        block_time=output.block_time,
        output_id=output.id,
        left_units=output.units,
        arrived_units=output.units,
    )
    await sendings.confirm(unit, network, sending, found, now)
    await awaited.watch_until(unit, sending.id, now + WATCHED_AFTERWARDS)
    return Advance(CONFIRMED, {"tx_hash": output.tx_hash, "fault": None})


async def stop_awaiting(unit: Unit, sending_id: str, why: Refuse, now: datetime) -> None:
    (flow,) = (await flows.lock(unit, [sending_id])).values()
    sending = await sendings.load(unit, sending_id)
    if flow.state != sendings.AWAITED or _its_own(sending, await _unclaimed_outputs(unit, sending)):
        raise Conflict("already_sent", "It has been paid, and is in a block.")
    await flows.move(unit, flow, why, now)
    await awaited.watch_until(unit, sending_id, now)


async def take_output(unit: Unit, sending_id: str, tx_hash: str) -> None:
    """On the merchant's word, for a wallet that took its fee out of the amount."""
    (flow,) = (await flows.lock(unit, [sending_id])).values()
    sending = await sendings.load(unit, sending_id)
    if flow.state != sendings.AWAITED:
        raise Conflict("already_sent", "It has been paid, and is in a block.")
    found = [each for each in await _unclaimed_outputs(unit, sending) if each.tx_hash == tx_hash]
    if not found:
        raise Invalid(
            "transaction", "is in no block since the request, or does not pay the address"
        )
    if found[0].units > (sending.units or 0):
        raise Invalid("transaction", "pays more than was asked for")
    sql = "UPDATE sending SET output_id = %(output_id)s WHERE id = %(id)s"
    await unit.execute(sql, id=sending_id, output_id=found[0].id)
    await flows.wake(unit, [sending_id])


def _its_own(sending: Sending, free: Sequence[Output]) -> Output | None:
    taken = [each for each in free if each.id == sending.output_id]
    return next(iter(taken + [each for each in free if each.units == sending.units]), None)


def _awaiting(network: Network, others: Sequence[Output]) -> str:
    for other in others[-1:]:
        amount = plain(from_base_units(other.units, network.coin.decimals))
        return (
            f"{amount} {network.coin.symbol}, which is another amount, went to that address in "
            f"{other.tx_hash}. If that was it, do not pay again: record it as paid."
        )
    return "It waits for your wallet to pay it."


async def _unclaimed_outputs(unit: Unit, sending: Sending) -> list[Output]:
    """Two payouts of one amount to one address each need an output of their own."""
    found = await awaited.outputs_paying(
        unit, sending.network, sending.recipient or "", sending.created_at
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
    return [each for each in found if each.id not in claimed]
