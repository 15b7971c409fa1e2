"""Makes a payout's amount, and what is left to refund, follow what the wallet has really paid."""

from datetime import datetime
from decimal import Decimal

from gateway.clearing.sending.sendings import Sending
from gateway.infra.db.unit import Unit
from gateway.networks.network import Network
from gateway.payments.follow_ups import refunds
from gateway.payments.rules.model import Hold


async def note_unconfirmed(
    unit: Unit, network: Network, sending: Sending, units: int, now: datetime
) -> None:
    """It may yet be dropped, so all that was asked for stays set aside."""
    await _restate_payout(unit, sending, sending.amount_of(units, network))
    await _resize_hold(
        unit, sending, sending.amount_of(max(units, sending.units or 0), network), now
    )


async def note_confirmed(
    unit: Unit, network: Network, sending: Sending, units: int, now: datetime
) -> None:
    await _restate_payout(unit, sending, sending.amount_of(units, network))
    await _resize_hold(unit, sending, sending.amount_of(units, network), now)
    if sending.repeats and sending.payment_id:
        store_id, payment_id = sending.store_id, sending.payment_id
        await refunds.note_paid(unit, store_id, payment_id, sending.id, "your wallet", now)


async def note_repeat(unit: Unit, network: Network, repeat: Sending, now: datetime) -> None:
    if repeat.payment_id:
        money = await refunds.lock_refundable(unit, repeat.store_id, repeat.payment_id)
        amount = repeat.amount_of(repeat.units or 0, network)
        hold = Hold(repeat.id, repeat.payment_id, network.name, str(repeat.asset), amount)
        await refunds.set_aside(unit, money.payment, hold, now)


async def note_withdrawn(unit: Unit, repeat: Sending, now: datetime) -> None:
    if repeat.payment_id:
        await refunds.release(unit, repeat.store_id, repeat.payment_id, repeat.id, now)
        money = await refunds.lock_refundable(unit, repeat.store_id, repeat.payment_id)
        await refunds.report_loss(unit, money, now)


async def _restate_payout(unit: Unit, sending: Sending, amount: Decimal) -> None:
    await unit.execute(
        """
        UPDATE payout
        SET amount = %(amount)s,
            asked_amount = nullif(coalesce(asked_amount, amount), %(amount)s),
            usd = round(usd * %(amount)s / amount, 2)
        WHERE id = %(id)s AND amount <> %(amount)s
        """,
        id=sending.payout_id,
        amount=amount,
    )


async def _resize_hold(unit: Unit, sending: Sending, amount: Decimal, now: datetime) -> None:
    if sending.payment_id and sending.payout_id:
        store_id, payment_id = sending.store_id, sending.payment_id
        await refunds.resize(unit, store_id, payment_id, sending.payout_id, amount, now)
