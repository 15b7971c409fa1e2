"""Records, on a person's word, which output paid a payout. The chain says how much that was."""

from datetime import datetime
from decimal import Decimal

from gateway.chain import awaited, checks
from gateway.chain.awaited import Output
from gateway.clearing.payouts import outputs, repeats
from gateway.clearing.payouts.model import Payout
from gateway.clearing.sending import sendings
from gateway.core.errors import Conflict
from gateway.flows import flows
from gateway.flows.model import FAILED
from gateway.infra.db.unit import Unit
from gateway.networks.network import Network

MOST_OFFERED = 5


async def unrecorded(
    unit: Unit, network: Network, payout: Payout, looked_up: str | None
) -> list[tuple[str, Decimal]]:
    """The hashes and amounts of what has reached its address, and may be its payment."""
    sending = await sendings.load(unit, payout.sending_id)
    found = await outputs.at_address(unit, sending)
    own = found.held_by(sending)
    # One of the very amount is taken up without being asked, as its payment or as a repeat.
    amounts = sending.units, own and own.units
    recent = [
        each
        for each in found.spare_since(sending)
        if each.units not in amounts or each.sender_key in found.strangers
    ]
    if own:
        recent = [each for each in recent if repeats.is_near(sending, each)]
    offered = [each for each in recent if each.id not in found.holders][-MOST_OFFERED:]
    offered += [each for each in found.spare if each.tx_hash == looked_up and each not in offered]
    return [(o.tx_hash, sending.amount_of(o.units, network)) for o in offered]


async def output_in(unit: Unit, payout: Payout, tx_hash: str) -> Output | None:
    """The one nearest to its amount. None if the gateway has seen none to its address there."""
    sending = await sendings.load(unit, payout.sending_id)
    found = await outputs.at_address(unit, sending)
    there = [each for each in found.outputs if each.tx_hash == tx_hash]
    spare = [each for each in found.spare if each in there]
    if there and not spare:
        raise Conflict(
            "already_recorded",
            f"That transaction counts for {found.holders[there[0].id].payout_id} already.",
        )
    return min(
        spare,
        key=lambda each: (each.id in found.holders, abs(each.units - (sending.units or 0))),
        default=None,
    )


async def look_up(
    unit: Unit, payout: Payout, tx_hash: str, block_height: int | None, now: datetime
) -> checks.CheckObject:
    """Has the watcher fetch a transaction that was made while it did not watch the address."""
    await awaited.watch_at_least_until(unit, payout.sending_id, now + outputs.WATCHED_AFTERWARDS)
    store_id, network = payout.store_id, payout.network
    return await checks.request_check(unit, store_id, network, tx_hash, None, now, block_height)


async def record(unit: Unit, network: Network, payout: Payout, tx_hash: str, now: datetime) -> None:
    """As a repeat, if the payout has its output or was cancelled."""
    sending, flow, found = await outputs.lock_address(unit, payout.sending_id)
    if (output := await output_in(unit, payout, tx_hash)) is None:
        raise Conflict("not_found_on_chain", "That transaction has been dropped or replaced.")
    if flow.state != FAILED and found.held_by(sending) is None:
        await outputs.take(unit, sending, output, found, now)
        await flows.wake(unit, [sending.id])
        return
    if (holder := found.holders.get(output.id)) and not holder.is_disowned:
        raise Conflict("already_recorded", "That transaction is recorded already.")
    if holder:
        await outputs.set_output(unit, holder.id, None)
    await repeats.open_repeat(unit, network, sending, flow, output, now)
