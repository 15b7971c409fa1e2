"""How much of a payment can go back to the payer, and what is set aside for that."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property

from gateway.core.errors import NotFound
from gateway.core.money import ZERO, plain
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events.alerts import clear_others
from gateway.payments.follow_ups import service as follow_ups
from gateway.payments.records import loading
from gateway.payments.records.order_names import raise_once_for_order
from gateway.payments.rules.follow_up_rules import Resolution
from gateway.payments.rules.model import PAID, Deposit, FollowUp, Hold, Payment, Place
from gateway.payments.rules.refund_shares import Share, rounded, shares_of, worth, worth_left


@dataclass(frozen=True)
class Refundable:
    payment: Payment
    holds: Sequence[Hold]
    follow_ups: Sequence[FollowUp] = ()

    @property
    def deposits(self) -> list[Deposit]:
        deposits = [each for each in self.payment.deposits if not each.is_simulated]
        return [each for each in deposits if each.final and each.is_the_payers and not each.is_dust]

    @property
    def left(self) -> dict[Place, Decimal]:
        """Below zero where a reorg has taken money that is set aside."""
        left: defaultdict[Place, Decimal] = defaultdict(Decimal)
        for deposit in self.deposits:
            left[deposit.network, deposit.asset] += deposit.amount
        for hold in self.holds:
            left[hold.network, hold.asset] -= hold.amount
        return dict(left)

    @property
    def overdrawn(self) -> dict[Place, Decimal]:
        """By how much the refunds exceed the money, unless a reorg's outcome is still open."""
        undecided = {
            (each.network, each.asset) for each in self.payment.deposits if each.awaits_finality
        }
        return {at: -left for at, left in self.left.items() if left < 0 and at not in undecided}

    @property
    def paid(self) -> "Refundable":
        return Refundable(self.payment, [each for each in self.holds if each.is_paid])

    @cached_property
    def shares(self) -> list[Share]:
        return shares_of(self.payment, self.follow_ups, self.holds)

    @property
    def excess(self) -> Decimal:
        """What a paid payment keeps above its amount, in its currency."""
        kept = worth_left(each for each in self.shares if each.deposit.fills and each.deposit.final)
        return max(kept - self.payment.amount, ZERO) if self.payment.status in PAID else ZERO

    @property
    def order_keeps(self) -> Decimal:
        """How much of the payment's amount its final money covers, after all its refunds."""
        counting = [each for each in self.shares if each.deposit.counts]
        kept = worth_left(counting) - worth(each for each in counting if not each.deposit.final)
        return rounded(min(max(kept, ZERO), self.payment.amount), self.payment.decimals)

    def backs_refunds_at(self, place: Place) -> bool:
        """The money is there, and the order keeps no less than someone has agreed to.

        After a reorg or a second payment, a refund of an excess could be of the order's own money.
        """
        agreed = [hold.order_keeps for hold in self.holds if hold.order_keeps is not None]
        return self.left.get(place, ZERO) >= 0 and self.order_keeps >= min(agreed, default=ZERO)

    def follow_up(self, follow_up_id: str) -> FollowUp:
        for each in self.follow_ups:
            if each.id == follow_up_id:
                return each
        raise NotFound("follow-up of that payment")


async def holds_of(unit: Unit, payment_id: str) -> list[Hold]:
    return await unit.rows(
        Hold, "SELECT {fields} FROM refund_hold WHERE payment_id = %(id)s", id=payment_id
    )


async def load_refundable(unit: Unit, store_id: str, payment_id: str) -> Refundable:
    for shown in await loading.load_shown(unit, [payment_id]):
        if shown.payment.store_id == store_id:
            records = await follow_ups.load_records(unit, payment_id)
            return Refundable(shown.payment, records.holds, records.follow_ups)
    raise NotFound("payment")


async def lock_refundable(unit: Unit, store_id: str, payment_id: str) -> Refundable:
    await loading.lock_payments(unit, [payment_id])
    return await load_refundable(unit, store_id, payment_id)


async def set_aside(unit: Unit, payment: Payment, hold: Hold, now: datetime) -> None:
    """The caller holds the payment's lock."""
    await unit.execute(
        "INSERT INTO refund_hold SELECT * FROM json_populate_record(NULL::refund_hold, %(hold)s)",
        hold=as_json(hold),
    )
    await follow_ups.bring_up_to_date(unit, payment, now)


async def release(unit: Unit, store_id: str, payment_id: str, hold_id: str, now: datetime) -> None:
    payment = (await lock_refundable(unit, store_id, payment_id)).payment
    await unit.execute("DELETE FROM refund_hold WHERE id = %(id)s", id=hold_id)
    await follow_ups.bring_up_to_date(unit, payment, now)


async def resize(
    unit: Unit, store_id: str, payment_id: str, hold_id: str, amount: Decimal, now: datetime
) -> None:
    """For a refund that the merchant's wallet has paid with another amount."""
    await loading.lock_payments(unit, [payment_id])
    sql = "UPDATE refund_hold SET amount = %(amount)s WHERE id = %(id)s AND amount <> %(amount)s"
    if await unit.execute(sql, id=hold_id, amount=amount):
        money = await load_refundable(unit, store_id, payment_id)
        await report_loss(unit, money, now)
        await follow_ups.bring_up_to_date(unit, money.payment, now)


def loss_condition(payment_id: str, place: Place, amount: Decimal) -> str:
    """With the amount, so that a loss that changes is told again."""
    return _losses_at(payment_id, place) + plain(amount)


def _losses_at(payment_id: str, place: Place) -> str:
    return "refund_uncovered:{}:{}:{}:".format(payment_id, *place)


async def report_loss(unit: Unit, money: Refundable, now: datetime) -> None:
    """A refund that is signed goes out even if a deep reorg then takes its deposit."""
    payment, paid = money.payment, money.paid
    for place in {(hold.network, hold.asset) for hold in paid.holds}:
        if paid.left[place] >= 0:
            await clear_others(unit, _losses_at(payment.id, place), [])
    for place, amount in paid.overdrawn.items():
        condition, (network, asset) = loss_condition(payment.id, place, amount), place
        await clear_others(unit, _losses_at(payment.id, place), [condition])
        await raise_once_for_order(
            unit,
            condition,
            payment.store_id,
            payment.livemode,
            "refund_uncovered",
            f"{payment.id} was refunded {plain(amount)} {asset} more than it now has on {network}. "
            "Your wallet paid too much, or a deep reorg took a deposit. Unless the money comes "
            "back, that is your loss in all.",
            now,
            link=f"/payments/{payment.id}",
            payment_id=payment.id,
            network=network,
            asset=asset,
            amount=plain(amount),
        )


async def note_paid(
    unit: Unit, store_id: str, payment_id: str, hold_id: str, who: str, now: datetime
) -> None:
    await loading.lock_payments(unit, [payment_id])
    await unit.execute("UPDATE refund_hold SET is_paid = true WHERE id = %(id)s", id=hold_id)
    paid = (await load_refundable(unit, store_id, payment_id)).paid
    await report_loss(unit, paid, now)
    if_refunded = Resolution("refunded", who, f"Refund {hold_id}")
    await follow_ups.bring_up_to_date(unit, paid.payment, now, if_refunded)
