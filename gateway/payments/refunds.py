"""How much of a payment can go back to the payer, and what is set aside for that."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.core.errors import NotFound
from gateway.core.money import ZERO, plain
from gateway.infra.alerts import clear_others, raise_once
from gateway.infra.database import Unit, as_json
from gateway.payments import follow_ups, loading
from gateway.payments.follow_ups import FollowUpObject, Resolution
from gateway.payments.model import Deposit, Payment

# A network and an asset.
Place = tuple[str, str]


class Hold(Struct):
    """Money that is refunded, or reserved for a refund."""

    id: str
    payment_id: str
    network: str
    asset: str
    amount: Decimal
    # The follow-up that it is the whole answer to.
    follow_up_id: str | None = None
    is_paid: bool = False


@dataclass(frozen=True)
class Refundable:
    payment: Payment
    holds: Sequence[Hold]

    @property
    def deposits(self) -> list[Deposit]:
        """What was at the address before the payment is not the payer's."""
        return [
            each
            for each in self.payment.deposits
            if each.final and not each.is_dust and each.excluded != "predates_payment"
        ]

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

    def rate(self, place: Place) -> Decimal:
        """The best that the payer got there, so that no refund is worth more than it seems."""
        rates = [d.rate for d in self.payment.deposits if (d.network, d.asset) == place and d.rate]
        return max(rates, default=ZERO)

    @property
    def kept_value(self) -> Decimal:
        """The final money that fills the payment, less what goes back, in its currency."""
        filling = {(each.network, each.asset) for each in self.payment.deposits if each.fills}
        places = [((hold.network, hold.asset), hold.amount) for hold in self.holds]
        going = sum([amount * self.rate(at) for at, amount in places if at in filling], ZERO)
        return self.payment.filled_finally - going


async def holds_of(unit: Unit, payment_id: str) -> list[Hold]:
    return await unit.rows(
        Hold, "SELECT * FROM refund_hold WHERE payment_id = %(id)s", id=payment_id
    )


async def load_refundable(unit: Unit, store_id: str, payment_id: str) -> Refundable:
    for shown in await loading.load_shown(unit, [payment_id]):
        if shown.payment.store_id == store_id:
            return Refundable(shown.payment, await holds_of(unit, payment_id))
    raise NotFound("payment")


async def lock_refundable(unit: Unit, store_id: str, payment_id: str) -> Refundable:
    await loading.lock_payments(unit, [payment_id])
    return await load_refundable(unit, store_id, payment_id)


async def set_aside(unit: Unit, hold: Hold) -> None:
    """The caller holds the payment's lock."""
    await unit.execute(
        "INSERT INTO refund_hold SELECT * FROM json_populate_record(NULL::refund_hold, %(hold)s)",
        hold=as_json(hold),
    )


async def release(unit: Unit, hold_id: str) -> None:
    await unit.execute("DELETE FROM refund_hold WHERE id = %(id)s", id=hold_id)


async def resize(
    unit: Unit, store_id: str, payment_id: str, hold_id: str, amount: Decimal, now: datetime
) -> None:
    """For a refund that the merchant's wallet has paid with another amount."""
    await loading.lock_payments(unit, [payment_id])
    sql = "UPDATE refund_hold SET amount = %(amount)s WHERE id = %(id)s AND amount <> %(amount)s"
    if await unit.execute(sql, id=hold_id, amount=amount):
        await report_loss(unit, await load_refundable(unit, store_id, payment_id), now)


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
        await raise_once(
            unit,
            condition,
            payment.store_id,
            payment.livemode,
            "refund_uncovered",
            f"{payment.id} was refunded {plain(amount)} {asset} more than it now has on {network}. "
            "Your wallet paid too much, or a deep reorg took a deposit. Unless the money comes "
            "back, that is your loss in all.",
            now,
            payment_id=payment.id,
            network=network,
            asset=asset,
            amount=plain(amount),
        )


async def note_paid(
    unit: Unit, store_id: str, payment_id: str, hold_id: str, who: str, now: datetime
) -> None:
    """Resolves its follow-up, and once nothing is left of the payment, all about its money."""
    await loading.lock_payments(unit, [payment_id])
    await unit.execute("UPDATE refund_hold SET is_paid = true WHERE id = %(id)s", id=hold_id)
    paid = (await load_refundable(unit, store_id, payment_id)).paid
    await report_loss(unit, paid, now)
    answered = {each.follow_up_id for each in paid.holds}
    is_all_back = not any(amount > 0 for amount in paid.left.values())
    for follow_up in await unit.rows(
        FollowUpObject,
        f"""
        SELECT {follow_ups.COLUMNS} FROM follow_up WHERE reference_id = %(id)s AND status = 'open'
        """,
        id=payment_id,
    ):
        is_about_money = follow_up.reason not in ("reversed", "predates_payment")
        if follow_up.id in answered or (is_all_back and is_about_money):
            resolution = Resolution("refunded", who, f"Refund {hold_id}")
            await follow_ups.resolve(unit, store_id, follow_up, resolution, now)
