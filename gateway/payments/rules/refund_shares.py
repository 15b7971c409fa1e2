"""Divides a payment's final money into what pays for the order and what does not. No I/O.

Refunds are then laid over those shares, however they were asked for. Follow-ups, acceptance and
the amounts of new refunds are all read from the result.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.money import ZERO, round_down, smallest_unit
from gateway.payments.rules.model import (
    PAID,
    Deposit,
    FollowUp,
    FollowUpReason,
    Hold,
    Payment,
    Place,
)
from gateway.payments.rules.quoting import is_over

# A division by a rate has no last digit. What it is out by lies far below any asset's places.
_DIVIDED_TO, _EXACT_TO = smallest_unit(40), smallest_unit(24)


class Share(Struct):
    """Some or all of a deposit. Its amounts are in the asset."""

    deposit: Deposit
    amount: Decimal
    # None where it pays for the order.
    reason: FollowUpReason | None = None
    # The resolved follow-up that was about it.
    settled_by: FollowUp | None = None
    reserved: Decimal = ZERO
    refunded: Decimal = ZERO

    @property
    def rate(self) -> Decimal:
        return self.deposit.rate or ZERO

    @property
    def left(self) -> Decimal:
        return self.amount - self.reserved - self.refunded

    @property
    def is_undecided(self) -> bool:
        return self.reason is not None and self.settled_by is None

    def belongs_to(self, follow_up: FollowUp) -> bool:
        if self.settled_by:
            return self.settled_by.id == follow_up.id
        return follow_up.status == "open" and self.reason == follow_up.reason


def shares_of(
    payment: Payment, follow_ups: Sequence[FollowUp], holds: Sequence[Hold]
) -> list[Share]:
    """Oldest first. Money that has only lost its block stays in, until it is orphaned."""
    shares = list(_divided(payment, follow_ups))
    by_place: defaultdict[Place, list[Share]] = defaultdict(list)
    for share in shares:
        if share.deposit.is_the_payers:
            by_place[share.deposit.place].append(share)

    named = {each.id: each for each in follow_ups}
    # In the order in which they were asked for, so that each finds what it was made from.
    for hold in sorted(holds, key=lambda hold: hold.id):
        here, follow_up = by_place[hold.place], named.get(hold.follow_up_id or "")
        meant = [each for each in here if follow_up and each.belongs_to(follow_up)]
        _lay(hold, [*meant, *_likeliest_first(hold, here)])
    return shares


def worth(shares: Iterable[Share]) -> Decimal:
    return sum([each.amount * each.rate for each in shares], ZERO)


def worth_left(shares: Iterable[Share]) -> Decimal:
    return sum([each.left * each.rate for each in shares], ZERO)


def rounded(amount: Decimal, decimals: int) -> Decimal:
    """Down, but not from 29.999... that stands for 30."""
    return round_down(amount.quantize(_EXACT_TO), decimals)


def amount_worth(value: Decimal, rate: Decimal) -> Decimal:
    return (value / rate).quantize(_DIVIDED_TO)


def oldest_worth(shares: Iterable[Share], value: Decimal, decimals: int) -> list[Share]:
    """The shares that someone who was shown `value`, which is rounded, had in mind."""
    taken, total = [], ZERO
    for share in shares:
        if rounded(total + worth([share]), decimals) > value:
            if total < value:
                amount = amount_worth(value - total, share.rate)
                refunded = min(share.refunded, amount)
                reserved = min(share.reserved, amount - refunded)
                taken.append(replace(share, amount=amount, reserved=reserved, refunded=refunded))
            break
        taken.append(share)
        total += worth([share])
    return taken


def _divided(payment: Payment, follow_ups: Sequence[FollowUp]) -> Iterator[Share]:
    deposits = [each for each in payment.deposits if each.noted and not each.is_dust]
    accepted: defaultdict[str, Decimal] = defaultdict(Decimal)
    settled: defaultdict[str, list[FollowUp]] = defaultdict(list)
    for follow_up in follow_ups:
        for deposit_id, amount in follow_up.settled.items():
            if follow_up.status == "accepted":
                accepted[deposit_id] += amount
            else:
                settled[deposit_id].append(follow_up)

    counting = [each for each in deposits if not each.excluded]
    paying = _paying(payment, counting, accepted)
    if_timely = _reason_if_timely(payment, counting, follow_ups)
    for deposit in deposits:
        if own := paying.get(deposit.id, ZERO):
            yield Share(deposit, own)
        rest = deposit.amount - own
        reason = deposit.excluded or (if_timely if _is_timely(payment, deposit) else "late")
        for follow_up in settled.get(deposit.id, ()):
            if amount := min(rest, follow_up.settled[deposit.id]):
                yield Share(deposit, amount, reason, follow_up)
                rest -= amount
        if rest:
            yield Share(deposit, rest, reason)


def _is_timely(payment: Payment, deposit: Deposit) -> bool:
    """What first shows after a payment has closed unpaid is late for the shop, however early."""
    if payment.status in PAID or payment.closed_at is None:
        return not deposit.late
    return not deposit.late and deposit.first_seen_at <= payment.closed_at


def _reason_if_timely(
    payment: Payment, deposits: Sequence[Deposit], follow_ups: Sequence[FollowUp]
) -> FollowUpReason:
    if payment.status in PAID:
        return "excess"
    timely = sum([each.value for each in deposits if _is_timely(payment, each)], ZERO)
    if timely >= (payment.paid_floor or payment.amount - payment.tolerance):
        return "late"  # It was orphaned, and has come back after all.
    if payment.closed_reason != "reversed":
        return "short"
    is_decided = any(each.reason == "reversed" and each.status != "open" for each in follow_ups)
    return "late" if is_decided else "reversed"


def _paying(
    payment: Payment, deposits: Sequence[Deposit], accepted: Mapping[str, Decimal]
) -> dict[str, Decimal]:
    """How much of each deposit pays for the order."""
    timely = [each for each in deposits if not each.late]
    if payment.status not in PAID:
        return {each.id: each.amount for each in timely} if payment.is_open else {}
    own = {each.id: min(accepted.get(each.id, ZERO), each.amount) for each in deposits}

    def total() -> Decimal:
        return sum([own[each.id] * (each.rate or ZERO) for each in deposits], ZERO)

    def fill(these: Sequence[Deposit], up_to: Decimal) -> None:
        wanted = up_to - total()
        for each in these:
            if wanted > _EXACT_TO and each.rate:
                more = min(each.amount - own[each.id], amount_worth(wanted, each.rate))
                own[each.id] += more
                wanted -= more * each.rate

    on_time = total() + sum([(d.amount - own[d.id]) * (d.rate or ZERO) for d in timely], ZERO)
    if is_over(payment, on_time):
        fill(timely, payment.amount)
    else:
        own |= {each.id: each.amount for each in timely}
    # After a reorg, late money can be all that keeps the payment paid.
    floor = payment.paid_floor or ZERO
    if on_time < floor:
        was_paid_in_full = floor >= payment.amount - payment.tolerance
        fill(deposits, payment.amount if was_paid_in_full else floor)
    return own


def _lay(hold: Hold, shares: Iterable[Share]) -> None:
    amount = hold.amount
    for share in shares:
        taken = min(amount, share.left)
        if hold.is_paid:
            share.refunded += taken
        else:
            share.reserved += taken
        if not (amount := amount - taken):
            break


def _likeliest_first(hold: Hold, shares: Sequence[Share]) -> list[Share]:
    """A refund means money that was there when it was made, and the order's own last of all."""
    ranked, before = [], ZERO
    for share in shares:
        came_later = hold.out_of is not None and before >= hold.out_of
        if share.reason is None:
            # At the payer's best rate, so that no refund is worth more than it seems.
            rank = 3, -share.rate
        elif share.settled_by is None:
            rank = 1, ZERO
        else:
            rank = (0 if share.settled_by.status == "refunded" else 2), ZERO
        ranked.append(((came_later, rank), share))
        before += share.amount
    return [share for _, share in sorted(ranked, key=lambda each: each[0])]
