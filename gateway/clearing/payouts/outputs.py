"""Payouts that the merchant's own wallet signs. The gateway only sees their outputs.

A sending holds at most one output, and an output is held by at most one sending. An output that
pays a payout once too often is held by a sending of its own, which `repeats` that payout.

Where an output has a sender, the payee's address is used for much else, and a stranger's round
amount must not pass for the payout. So a person has to record the first one from each new wallet.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.chain import awaited
from gateway.chain.awaited import Output
from gateway.chain.poll_requests import request_poll
from gateway.chain.tips import load_tip
from gateway.clearing.payouts import paid_amounts
from gateway.clearing.sending import sendings
from gateway.clearing.sending.following import CONFIRMED, STUCK_AFTER
from gateway.clearing.sending.funds import STATE_DEPTH
from gateway.clearing.sending.sendings import Confirmation, Sending
from gateway.core.errors import Conflict
from gateway.core.money import plain
from gateway.flows import flows
from gateway.flows.model import FAILED, Advance, Flow, Refuse, Result, Wait
from gateway.infra.db.unit import Unit
from gateway.networks.network import Network, Payee
from gateway.payments.records.order_names import raise_once_for_order

# A reorg may still move its output to another block, and the wallet may pay it again.
WATCHED_AFTERWARDS = timedelta(days=7)
# How long after it is asked for a watcher that asks seldom looks for it at every poll.
EXPECTED_FOR = timedelta(minutes=5)

# The senders that are known to be those of the store `{}`.
OWN_SENDERS = """
    SELECT watched_as FROM wallet WHERE store_id = {0} AND role = 'cold'
    UNION ALL
    SELECT paid.sender_key FROM seen_output AS paid
    JOIN sending AS holder ON (holder.network, holder.output_id) = (paid.network, paid.id)
    WHERE holder.store_id = {0} AND holder.payout_id IS NOT NULL AND paid.sender_key IS NOT NULL
"""

_REASONS = {
    sendings.SEEN: "It is sent, and waits for a block.",
    sendings.MINED: "It is in a block, and waits for confirmations.",
}


class Holder(Struct):
    id: str
    output_id: str
    payout_id: str | None
    # A repeat that a person has said was not from their wallet.
    is_disowned: bool


@dataclass(frozen=True)
class AtAddress:
    """The outputs to one payee that are in a block or in the mempool."""

    outputs: list[Output]
    # By the output's id.
    holders: dict[str, Holder]
    # The senders that are not known to be the store's.
    strangers: set[str]

    def held_by(self, sending: Sending) -> Output | None:
        return next((each for each in self.outputs if each.id == sending.output_id), None)

    @property
    def spare(self) -> list[Output]:
        """Those that are no payout's own. A repeat gives its output up to one that needs it."""
        taken = {key for key, holder in self.holders.items() if holder.payout_id}
        return [each for each in self.outputs if each.id not in taken]

    def spare_since(self, sending: Sending) -> list[Output]:
        """They go by when they were read, as a reorg can put a new one at an old height."""
        disowned = {key for key, holder in self.holders.items() if holder.is_disowned}
        return [
            each
            for each in self.spare
            if each.id not in disowned
            and (each.block_height is None or each.read_at > sending.created_at)
            and (each.sender_key not in self.strangers or each.units == sending.units)
        ]

    def fitting(self, sending: Sending, flow: Flow) -> list[Output]:
        """Of the amount that was asked for, or that a person has recorded it as paid with."""
        amounts = sending.units, sending.arrived_units, flow.data.get("units")
        fitting = [each for each in self.spare_since(sending) if each.units in amounts]
        return [each for each in fitting if each.sender_key not in self.strangers]

    def paying(self, sending: Sending, flow: Flow) -> Output | None:
        """The output that it holds, or else is about to take."""
        if (own := self.held_by(sending)) or sending.repeats:
            return own
        return next(iter(self.fitting(sending, flow)), None)


async def at_address(unit: Unit, sending: Sending) -> AtAddress:
    found = await awaited.outputs_paying(
        unit, sending.network, sending.recipient or "", sending.asset or ""
    )
    holders = await unit.rows(
        Holder,
        """
        SELECT id, output_id, payout_id, state = %(failed)s AS is_disowned
        FROM sending JOIN flow USING (id)
        WHERE network = %(network)s AND output_id = ANY(%(ids)s)
        """,
        network=sending.network,
        ids=[each.id for each in found],
        failed=FAILED,
    )
    if strangers := {each.sender_key for each in found if each.sender_key is not None}:
        own = OWN_SENDERS.format("%(store_id)s")
        sql = f"SELECT key FROM ({own}) AS own (key) WHERE key = ANY(%(keys)s)"
        strangers -= {*await unit.column(str, sql, store_id=sending.store_id, keys=[*strangers])}
    return AtAddress(found, {each.output_id: each for each in holders}, strangers)


async def lock_address(unit: Unit, sending_id: str) -> tuple[Sending, Flow, AtAddress]:
    """Held by whatever gives an output to a sending, or takes it away."""
    sending = await sendings.load(unit, sending_id)
    await unit.lock(f"outputs {sending.network} {sending.recipient}")
    (flow,) = (await flows.lock(unit, [sending_id])).values()
    sending = await sendings.load(unit, sending_id)
    return sending, flow, await at_address(unit, sending)


async def await_output(unit: Unit, sending: Sending, address: str, livemode: bool) -> None:
    await sendings.open_sending(unit, sending, livemode)
    payee = Payee(address, sending.recipient or "")
    await awaited.watch_for(unit, sending.id, sending.network, payee)
    await unit.flush()


async def look_for_output(unit: Unit, network: Network, flow: Flow, now: datetime) -> Result:
    sending, present, found = await lock_address(unit, flow.id)
    if present.version != flow.version:
        return Wait(0)
    _keep_watcher_looking(unit, network, flow, now)
    if (output := found.paying(sending, flow)) is None:
        return await _go_on_waiting(unit, network, sending, flow, found, now)
    await take(unit, sending, output, found, now)
    facts = {"tx_hash": output.tx_hash, "units": output.units, "lost": None}
    if confirmation := await _confirmation(unit, network, output):
        await sendings.confirm(unit, network, sending, confirmation, now)
        await paid_amounts.note_confirmed(unit, network, sending, output.units, now)
        await awaited.watch_until(unit, sending.id, now + WATCHED_AFTERWARDS)
        return Advance(CONFIRMED, {**facts, "fault": None})
    state = sendings.SEEN if output.block_height is None else sendings.MINED
    if state == sendings.SEEN:
        await _tell_if_reorged(unit, sending, flow, now)
    # After a reorg it is AWAITED, whatever its data says.
    if (state, output.tx_hash) == (flow.state, flow.data.get("tx_hash")):
        return Wait(network.poll_seconds, _REASONS[state])
    await paid_amounts.note_unconfirmed(unit, network, sending, output.units, now)
    return Advance(state, facts, _REASONS[state])


def _keep_watcher_looking(unit: Unit, network: Network, flow: Flow, now: datetime) -> None:
    if not network.polls_on_demand:
        return
    seconds = network.confirming_poll_seconds
    if flow.state == sendings.AWAITED:
        # At the least, before a pruned node has dropped the state that would show it.
        is_expected = now - flow.changed_at < EXPECTED_FOR
        seconds = network.poll_seconds if is_expected else STATE_DEPTH * network.block_seconds
    request_poll(unit, network.name, now - timedelta(seconds=seconds))


async def take(
    unit: Unit, sending: Sending, output: Output, found: AtAddress, now: datetime
) -> None:
    """For a spare output, under the address's lock."""
    if output.id == sending.output_id:
        return
    if repeat := found.holders.get(output.id):
        await withdraw_repeat(
            unit, repeat.id, f"It has turned out to pay {sending.payout_id}.", now
        )
        await set_output(unit, repeat.id, None)
    await set_output(unit, sending.id, output.id)


async def withdraw_repeat(unit: Unit, sending_id: str, why: str, now: datetime) -> None:
    """Takes it out of the books, under the address's lock. It keeps its output."""
    (flow,) = (await flows.lock(unit, [sending_id])).values()
    if flow.state != FAILED:
        sending = await sendings.load(unit, sending_id)
        await sendings.unbook(unit, sending, now)
        await paid_amounts.note_withdrawn(unit, sending, now)
        await awaited.watch_until(unit, sending_id, now)
        await flows.move(unit, flow, Refuse("withdrawn", why), now)


async def stop_awaiting(unit: Unit, sending_id: str, why: Refuse, now: datetime) -> None:
    sending, flow, found = await lock_address(unit, sending_id)
    if flow.state == FAILED:
        return
    if output := found.paying(sending, flow):
        raise Conflict("already_sent", f"Your wallet has sent it, in {output.tx_hash}.")
    if flow.state != sendings.AWAITED:
        raise Conflict("already_sent", "Your wallet has sent it, and it is not known to be lost.")
    await set_output(unit, sending_id, None)
    await flows.move(unit, flow, why, now)
    await awaited.watch_until(unit, sending_id, now + WATCHED_AFTERWARDS)


async def cancelled_before(unit: Unit, sending: Sending, now: datetime) -> list[Sending]:
    """What the merchant's wallet was lately to pay to the same payee, until that was called off."""
    return await unit.rows(
        Sending,
        """
        SELECT {fields} FROM awaited_output JOIN sending USING (id, network)
        WHERE network = %(network)s AND until > %(now)s AND until < 'infinity'
          AND match_key = %(match_key)s AND asset = %(asset)s AND store_id = %(store_id)s
          AND payout_id IS NOT NULL AND output_id IS NULL
        """,
        network=sending.network,
        match_key=sending.recipient,
        asset=sending.asset,
        store_id=sending.store_id,
        now=now,
    )


async def known_senders(unit: Unit, store_id: str, network: Network) -> list[str]:
    """The store's cold wallets for that network, and the others that have paid for it there."""
    sql = f"""
        SELECT DISTINCT key FROM ({OWN_SENDERS.format("%(store_id)s")}) AS own (key)
        WHERE key IN (SELECT watched_as FROM wallet WHERE scope = %(scope)s)
           OR EXISTS (SELECT FROM seen_output WHERE sender_key = key AND network = %(network)s)
    """
    return await unit.column(str, sql, store_id=store_id, scope=network.scope, network=network.name)


async def _confirmation(unit: Unit, network: Network, output: Output) -> Confirmation | None:
    if output.block_height is None or output.block_time is None:
        return None
    tip = await load_tip(unit, network.name)
    if tip is None or output.block_height > tip.confirmed_height:
        return None
    if not await awaited.hold_in_block(unit, network.name, output):
        return None
    return Confirmation(
        tx_hash=output.tx_hash,
        block_height=output.block_height,
        block_time=output.block_time,
        output_id=output.id,
        left_units=output.units,
        arrived_units=output.units,
    )


async def _go_on_waiting(
    unit: Unit, network: Network, sending: Sending, flow: Flow, found: AtAddress, now: datetime
) -> Result:
    if sending.repeats:
        await withdraw_repeat(unit, sending.id, "Its transaction was dropped or replaced.", now)
        await set_output(unit, sending.id, None)
        return Wait(0)
    await _tell_if_reorged(unit, sending, flow, now)
    lost, reason = flow.data.get("tx_hash"), "It waits for your wallet to pay it."
    if last_hash := lost or flow.data.get("lost"):
        reason = (
            f"Its transaction {last_hash} was dropped or replaced, so it is not paid. "
            "Abandon that one in your wallet before you pay it again."
        )
    for other in found.spare_since(sending)[-1:]:
        amount = plain(sending.amount_of(other.units, network))
        how = "which is another amount"
        if other.sender_key in found.strangers:
            how = f"from {other.sender_key}, which is not yet known as your wallet"
        reason = (
            f"{amount} {sending.asset}, {how}, went to that address in "
            f"{other.tx_hash}. If that was it, do not pay again: record it as paid."
        )
        message = f"{sending.payout_id} may have been paid. {reason}"
        await _alert_once(unit, sending, flow, "payout_waiting", message, now)
    if lost or flow.state != sendings.AWAITED:
        await paid_amounts.note_unconfirmed(unit, network, sending, sending.units or 0, now)
        return Advance(sendings.AWAITED, {"tx_hash": None, "lost": lost}, reason)
    return Wait(network.poll_seconds, reason)


async def _tell_if_reorged(unit: Unit, sending: Sending, flow: Flow, now: datetime) -> None:
    if sending.tx_hash and sending.payout_id and now - flow.changed_at > STUCK_AFTER:
        message = f"A reorg took the block of {sending.payout_id}, and it has not come back."
        await _alert_once(unit, sending, flow, "payout_reorged", message, now)


async def _alert_once(
    unit: Unit, sending: Sending, flow: Flow, kind: str, message: str, now: datetime
) -> None:
    await raise_once_for_order(
        unit,
        f"{kind}:{flow.id}",
        flow.store_id,
        flow.livemode,
        kind,
        message,
        now,
        link=f"/payouts/{sending.payout_id}",
        payment_id=sending.payment_id,
        network=sending.network,
        payout_id=str(sending.payout_id),
    )


async def set_output(unit: Unit, sending_id: str, output_id: str | None) -> None:
    sql = "UPDATE sending SET output_id = %(output_id)s WHERE id = %(id)s"
    await unit.execute(sql, id=sending_id, output_id=output_id)
