"""Payments by the merchant's own wallet of a payout that is paid already, or was cancelled."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from gateway.chain.awaited import Output
from gateway.clearing.payouts import outputs, paid_amounts
from gateway.clearing.payouts.model import load_payout
from gateway.clearing.sending.sendings import Sending
from gateway.core.errors import Conflict
from gateway.core.ids import new_id
from gateway.core.money import plain
from gateway.flows import flows
from gateway.flows.model import FAILED, Flow
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events.alerts import raise_alert
from gateway.networks.network import Network
from gateway.payments.records.order_names import order_of, raise_once_for_order

# A wallet may round the amount, or take its fee out of it.
_NEAR = Decimal("0.1")
_TOLD = "payout_repeated:"
_OWN_SENDERS = outputs.OWN_SENDERS.format("sending.store_id")


class Repeat(Struct):
    id: str
    tx_hash: str
    amount: Decimal
    is_booked: bool


class _Repeating(Struct):
    id: str
    repeats: str


class _Suspect(Struct):
    sending_id: str
    output_id: str
    is_exact: bool


def is_near(sending: Sending, output: Output) -> bool:
    asked = sending.units or 0
    return abs(output.units - asked) <= asked * _NEAR


async def repeated_by(unit: Unit, ids: list[str]) -> dict[str, str]:
    """The payout's id, for each of the ids that is a repeat's."""
    sql = "SELECT id, repeats FROM sending WHERE id = ANY(%(ids)s) AND repeats IS NOT NULL"
    return {each.id: each.repeats for each in await unit.rows(_Repeating, sql, ids=ids)}


async def book_next(unit: Unit, network: Network, now: datetime) -> None:
    """Others may pay the payee too, so a person has to say whether a near amount counts."""
    for suspect in await _suspects(unit, network, now):
        sending, flow, found = await outputs.lock_address(unit, suspect.sending_id)
        output = next((each for each in found.outputs if each.id == suspect.output_id), None)
        if output is None or output.id in found.holders:
            continue
        unpaid = await _unpaid(unit, sending, found)
        if suspect.is_exact and not any(output in found.fitting(*each) for each in unpaid):
            await open_repeat(unit, network, sending, flow, output, now)
            return
        # A payout that is unpaid has its own alert for another amount.
        if not suspect.is_exact and not unpaid:
            await _tell_of_near_amount(unit, network, sending, flow, output, now)
            return


async def _suspects(unit: Unit, network: Network, now: datetime) -> list[_Suspect]:
    # By the end of the next poll, a transaction that this one has replaced is known to be gone.
    return await unit.rows(
        _Suspect,
        f"""
        SELECT sending.id AS sending_id, output.id AS output_id,
               is_same AND is_ours AS is_exact
        FROM awaited_output AS watch
        JOIN tip USING (network)
        JOIN seen_output AS output USING (network, match_key)
        JOIN sending ON sending.id = watch.id AND sending.asset = output.asset
        JOIN json_each_text(%(scales)s) AS scale ON scale.key = output.asset
        JOIN payout ON payout.id = sending.payout_id
        CROSS JOIN LATERAL (
            SELECT output.units IN (sending.units, payout.amount * scale.value::numeric),
                   output.sender_key IS NULL OR output.sender_key IN ({_OWN_SENDERS})
        ) AS compared (is_same, is_ours)
        WHERE watch.network = %(network)s AND watch.until > %(now)s
          AND output.read_at > sending.created_at AND output.read_at < tip.synced_at
          AND output.unknown_since IS NULL
          AND NOT EXISTS (
              SELECT FROM sending AS holder
              WHERE holder.network = output.network AND holder.output_id = output.id
          )
          AND (is_same AND is_ours OR (
              (is_same OR is_ours AND abs(output.units - sending.units) <= sending.units * %(near)s)
              AND NOT EXISTS (SELECT FROM standing_alert WHERE condition = %(told)s || output.id)
          ))
        ORDER BY is_exact DESC, sending.created_at DESC, output.read_at
        """,
        network=network.name,
        now=now,
        scales=_scales(network),
        near=_NEAR,
        told=_TOLD,
    )


async def _unpaid(
    unit: Unit, paid: Sending, found: outputs.AtAddress
) -> list[tuple[Sending, Flow]]:
    """The payouts to that address that have no output, or are about to lose theirs."""
    waiting = await unit.rows(
        Sending,
        """
        SELECT {fields} FROM awaited_output JOIN sending USING (id, network)
        WHERE network = %(network)s AND match_key = %(match_key)s AND until = 'infinity'
          AND payout_id IS NOT NULL AND asset = %(asset)s
        """,
        network=paid.network,
        match_key=paid.recipient,
        asset=paid.asset,
    )
    states = await flows.load(unit, [each.id for each in waiting])
    return [
        (each, states[each.id])
        for each in waiting
        if (own := found.held_by(each)) is None or own.unknown_since
    ]


async def _tell_of_near_amount(
    unit: Unit, network: Network, first: Sending, flow: Flow, output: Output, now: datetime
) -> None:
    amount = plain(first.amount_of(output.units, network))
    what = "although it was cancelled" if flow.state == FAILED else "again"
    await raise_once_for_order(
        unit,
        _TOLD + output.id,
        flow.store_id,
        flow.livemode,
        "payout_repeated",
        f"The {first.purpose} {first.payout_id} may have been paid {what}: {amount} {first.asset} "
        f"went to its address in {output.tx_hash}. If your wallet sent it, record it on its page.",
        now,
        link=f"/payouts/{first.payout_id}",
        payment_id=first.payment_id,
        network=network.name,
        payout_id=str(first.payout_id),
    )


async def open_repeat(
    unit: Unit, network: Network, first: Sending, flow: Flow, output: Output, now: datetime
) -> None:
    """For an output that nothing holds, under the address's lock. It is booked once it confirms."""
    payout = await load_payout(unit, first.store_id, str(first.payout_id))
    repeat = replace(
        first,
        id=new_id("txn", now),
        payout_id=None,
        repeats=payout.id,
        units=output.units,
        output_id=output.id,
        tx_hash=None,
        block_height=None,
        arrived_units=None,
        created_at=now,
    )
    await outputs.await_output(unit, repeat, str(payout.address), flow.livemode)
    # Another refund of the same money must stop asking to be paid.
    others = "SELECT id FROM payout WHERE payment_id = %(id)s AND is_open"
    await flows.wake(unit, await unit.column(str, others, id=payout.payment_id))
    await paid_amounts.note_repeat(unit, network, repeat, now)
    amount = plain(first.amount_of(output.units, network))
    what = "was paid although it was cancelled" if flow.state == FAILED else "was paid again"
    raise_alert(
        unit,
        payout.store_id,
        flow.livemode,
        "payout_repeated",
        f"The {payout.kind} {payout.id} {what}: {amount} {payout.asset} went to {payout.address} "
        f"in {output.tx_hash}. It is booked as paid by your wallet once it confirms. If somebody "
        "else sent it, say so on its page.",
        now,
        link=f"/payouts/{payout.id}",
        order=await order_of(unit, payout.store_id, payout.payment_id),
        network=network.name,
        payout_id=payout.id,
    )


async def repeats_of(unit: Unit, network: Network, payout_id: str) -> list[Repeat]:
    return await unit.rows(
        Repeat,
        """
        SELECT sending.id, output.tx_hash, sending.block_height IS NOT NULL AS is_booked,
               trim_scale(output.units / scale.value::numeric) AS amount
        FROM sending
        JOIN flow USING (id)
        JOIN seen_output AS output ON (output.network, output.id) = (sending.network, output_id)
        JOIN json_each_text(%(scales)s) AS scale ON scale.key = output.asset
        WHERE repeats = %(id)s AND state <> %(failed)s
        ORDER BY sending.id
        """,
        id=payout_id,
        failed=FAILED,
        scales=_scales(network),
    )


async def disown(
    unit: Unit, network: Network, payout_id: str, repeat_id: str, who: str, now: datetime
) -> Repeat:
    for repeat in await repeats_of(unit, network, payout_id):
        if repeat.id == repeat_id:
            await outputs.lock_address(unit, repeat_id)
            why = f"{who} says that somebody else sent it."
            await outputs.withdraw_repeat(unit, repeat_id, why, now)
            return repeat
    raise Conflict("not_booked", "That payment is no longer among this one's.")


def _scales(network: Network) -> object:
    return as_json({symbol: 10**asset.decimals for symbol, asset in network.assets.items()})
