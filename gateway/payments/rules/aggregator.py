"""The one rule that moves a payment from its last state to its next. No I/O.

Nothing is added to a running total: each evaluation starts from all the facts, so reorgs,
replays and duplicates take a plain payment's path. `docs/guides/payments.md` has the rules.
"""

import math
from datetime import datetime, timedelta
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.errors import Conflict
from gateway.core.money import ZERO
from gateway.payments.rules import fee_bumps, screening
from gateway.payments.rules.deposits import WATCHER_PATIENCE, deposits_of, orphan_deadline
from gateway.payments.rules.fast_confirmation import confirm_fast
from gateway.payments.rules.model import (
    PAID,
    Choice,
    ClosedReason,
    Deposit,
    Facts,
    PayeeStatus,
    Payment,
    Quote,
    Shipping,
    Status,
    usd_not_final,
)
from gateway.payments.rules.quoting import is_over
from gateway.payments.rules.screening import Decide

LAG_BLOCKS_CLOSING_FOR = timedelta(minutes=15)
# Long enough for a poll and a block. A network that nobody chose holds nothing up for longer.
SIBLING_PATIENCE = timedelta(seconds=20)
PRICE_WAIT = timedelta(seconds=10)
CAP_WAIT = timedelta(seconds=5)
SHORTEST_WAIT = timedelta(seconds=0.5)
LONGEST_WAIT = timedelta(minutes=1)
MILLISECOND = timedelta(milliseconds=1)


class Choose(Struct, frozen=True):
    choice: Choice
    quote: Quote


class LockPrices(Struct, frozen=True):
    """For a payer who is told several amounts, and has yet to choose."""

    quotes: tuple[Quote, ...]


class Cancel(Struct, frozen=True):
    pass


class Replace(Struct, frozen=True):
    pass


class Accept(Struct, frozen=True):
    # What is taken as payment in full. By default, all that is confirmed.
    value: Decimal | None = None
    # Deposits that were refused or are in a switched-off asset, which count from now on.
    admitted: frozenset[str] = frozenset()


class ReportPayee(Struct, frozen=True):
    status: PayeeStatus


Command = Choose | LockPrices | Cancel | Replace | Accept | Decide | ReportPayee


class Change(Struct, frozen=True):
    payment: Payment
    event: str | None
    # The networks that had not been read when it expired all the same.
    unread_networks: tuple[str, ...]


def evaluate(last: Payment, facts: Facts, now: datetime, command: Command | None = None) -> Change:
    """Raises `Conflict` if the command cannot be carried out."""
    payment = replace(last, deposits=deposits_of(last, facts, now))
    hastened, awaits_room = confirm_fast(payment, facts)
    decision = command if isinstance(command, Decide) else None
    payment = screening.screen(last, payment, hastened, facts, now, decision)
    if payment.is_open and any(each.excluded == "refused" for each in payment.deposits):
        payment = _cancelled(payment, "merchant", now)
    elif payment.is_open:
        payment = _expire_if_due(_fill(payment, now), facts, now)
    elif payment.status in PAID:
        payment = _reverse_if_short(payment)
    if command is not None:
        payment = _obey(payment, command, facts, now)

    event = _event(last, payment)
    just_expired = last.is_open and payment.closed_reason == "expired"
    payment = replace(
        payment,
        deposits=tuple([_noted(deposit) for deposit in payment.deposits]),
        shipping=_shipping(payment),
        at_risk_usd=usd_not_final(payment.deposits) if payment.status in PAID else ZERO,
        review_at=_next_review(last, payment, facts, now, awaits_room),
    )
    if event:
        event_at = max(now, last.event_at + MILLISECOND) if last.sequence else now
        payment = replace(payment, sequence=last.sequence + 1, event_at=event_at)
    if payment != last:
        payment = replace(payment, version=last.version + 1)
    return Change(payment, event, _unread_networks(payment, facts) if just_expired else ())


def _fill(payment: Payment, now: datetime) -> Payment:
    floor = payment.amount - payment.tolerance
    if payment.filled_in_time < floor:
        return replace(
            payment, status=Status.PARTIALLY_FILLED if payment.filled else Status.PENDING
        )
    over = is_over(payment, payment.filled_in_time)
    status = Status.OVER_FILLED if over else Status.FILLED
    return replace(payment, status=status, closed_at=now, paid_at=now, paid_floor=floor)


def _expire_if_due(payment: Payment, facts: Facts, now: datetime) -> Payment:
    if not payment.is_open or now < payment.expires_at or _awaits_timely_deposit(payment):
        return payment
    if _unread_networks(payment, facts) and now < payment.expires_at + WATCHER_PATIENCE:
        return payment
    if now < payment.expires_at + SIBLING_PATIENCE and _has_unread_sibling(payment, facts):
        return payment
    return _cancelled(payment, "expired", now)


def _has_unread_sibling(payment: Payment, facts: Facts) -> bool:
    return any(
        not facts.networks[sibling].tip.synced_after(payment.expires_at)
        for name in payment.quoted_networks
        for sibling in facts.networks[name].idle_siblings
        if sibling in facts.networks
    )


def _awaits_timely_deposit(payment: Payment) -> bool:
    return any(deposit.is_on_its_way and not deposit.late for deposit in payment.deposits)


def _unread_networks(payment: Payment, facts: Facts) -> tuple[str, ...]:
    return tuple(
        name
        for name in payment.quoted_networks
        if not facts.networks[name].tip.synced_after(payment.expires_at)
    )


def _reverse_if_short(payment: Payment) -> Payment:
    # Money that once confirmed may come back until it is orphaned. New money does not put
    # the verdict off, or a payer could stall it with a transaction that is never mined.
    standing = [each for each in payment.deposits if each.status != "orphaned" and each.counts]
    at_best = sum([each.value for each in standing if each.rate_is_final], ZERO)
    # A replacement that pays less decides nothing until it has confirmed.
    counted = {each.status for each in payment.deposits if each.rate_is_final and each.counts}
    is_decided = "orphaned" in counted or counted <= {"confirmed"}
    if is_decided and payment.paid_floor is not None and at_best < payment.paid_floor:
        return replace(payment, status=Status.CANCELLED, closed_reason="reversed")
    return payment


def _cancelled(payment: Payment, reason: ClosedReason, now: datetime) -> Payment:
    return replace(payment, status=Status.CANCELLED, closed_reason=reason, closed_at=now)


def _obey(payment: Payment, command: Command, facts: Facts, now: datetime) -> Payment:
    match command:
        case Choose():
            return _choose(payment, command, now)
        case LockPrices():
            refuse_unless_payable(payment, now)
            return replace(payment, quotes=(*payment.quotes, *command.quotes))
        case Accept():
            return _accept(payment, command, now)
        # A step may run again, and late. What it says then undoes nothing.
        case ReportPayee(status) if payment.payee and payment.payee_status != "paid":
            is_old = status == "pending" and payment.payee_status
            return payment if is_old else replace(payment, payee_status=status)
        case Cancel() if payment.is_open:
            _refuse_while_money_may_be_coming(payment, facts, now)
            return _cancelled(payment, "merchant", now)
        case Cancel() if payment.status is not Status.CANCELLED:
            raise Conflict("payment_closed", f"The payment is already {payment.status}.")
        case Replace() if payment.is_open:
            _refuse_while_money_may_be_coming(payment, facts, now)
            return replace(payment, status=Status.REPLACED, closed_at=now)
    return payment


def refuse_unless_payable(payment: Payment, now: datetime) -> None:
    if not payment.is_open:
        raise Conflict("payment_closed", f"The payment is already {payment.status}.")
    if now >= payment.expires_at:
        raise Conflict("payment_closed", "The time to pay is over.")


def _choose(payment: Payment, command: Choose, now: datetime) -> Payment:
    refuse_unless_payable(payment, now)
    is_new = command.quote not in payment.quotes
    overshoot = max(each.overshoot for each in (payment.choice, command.choice) if each)
    return replace(
        payment,
        choice=replace(command.choice, overshoot=overshoot),
        quotes=(*payment.quotes, command.quote) if is_new else payment.quotes,
        quoted_networks=tuple(sorted({*payment.quoted_networks, *command.choice.networks})),
    )


def _accept(payment: Payment, command: Accept, now: datetime) -> Payment:
    deposits = [
        replace(each, excluded=None, screening=each.screening and "cleared")
        if each.id in command.admitted
        else each
        for each in payment.deposits
    ]
    if any(each.id in command.admitted and each.excluded == "refused" for each in payment.deposits):
        payment = replace(payment, screening=screening.overruled(payment, now))
    payment = replace(payment, deposits=tuple(deposits))
    value = command.value or payment.filled
    if payment.paid_floor is not None:
        raise Conflict("already_paid_once", "The payment has been reported as paid before.")
    if not value:
        raise Conflict("nothing_to_accept", "The payment has no confirmed money.")
    if payment.open_screening:
        raise Conflict("not_final", "Some of its money is being screened. Decide on that first.")
    if payment.has_fast_money or payment.filled < value:
        raise Conflict("not_final", "Its money does not have the full confirmations yet.")
    return replace(
        payment,
        status=Status.FILLED,
        closed_reason=None,
        closed_at=payment.closed_at or now,
        paid_at=now,
        paid_floor=min(value, payment.amount - payment.tolerance),
    )


def _refuse_while_money_may_be_coming(payment: Payment, facts: Facts, now: datetime) -> None:
    if payment.open_screening:
        cause = f"Payment {payment.id} has money that is being screened."
        raise Conflict("deposit_confirming", cause, retry_after_seconds=30)
    for deposit in payment.deposits:
        if deposit.is_on_its_way:
            network = facts.networks[deposit.network]
            to_go = deposit.required_confirmations - deposit.confirmations(network.tip.height)
            raise Conflict(
                "deposit_confirming",
                f"Payment {payment.id} has a deposit on its way.",
                retry_after_seconds=min(math.ceil(max(to_go, 1) * network.block_seconds), 600),
            )
    for name in payment.quoted_networks:
        network = facts.networks[name]
        lags_from = (network.tip.synced_at or payment.created_at) + network.lag_after
        if lags_from <= now < lags_from + LAG_BLOCKS_CLOSING_FOR:
            raise Conflict(
                "deposit_confirming",
                f"Payment {payment.id} may have a deposit on {name}, which is not up to date.",
                retry_after_seconds=30,
            )


def _noted(deposit: Deposit) -> Deposit:
    """An orphan that returns is news again."""
    noted = deposit.final or (deposit.noted and deposit.status != "orphaned")
    return deposit if noted == deposit.noted else replace(deposit, noted=noted)


def _event(last: Payment, payment: Payment) -> str | None:
    if last.sequence == 0:
        return "payment.created"
    if payment.status is not last.status and not payment.is_open:
        if payment.closed_reason == "reversed":
            return "payment.reversed"
        return f"payment.{payment.status.lower()}"
    is_news = _progress(payment) != _progress(last) or payment.payee_status != last.payee_status
    return "payment.progress" if is_news else None


def _progress(payment: Payment) -> object:
    deposits = {
        (each.id, each.status, each.amount, each.tx_hash, each.block_hash)
        for each in payment.deposits
        if each.is_listed and not each.is_dust
    }
    screened = payment.screening and (payment.screening.id, payment.screening.status)
    quoted = payment.choice, len(payment.quotes)
    return payment.status, quoted, deposits, payment.has_fast_money, screened


def _shipping(payment: Payment) -> Shipping:
    if payment.closed_reason == "reversed":
        return "stop"
    return "hold" if payment.paid_floor and payment.filled < payment.paid_floor else "go"


def _next_review(
    last: Payment, payment: Payment, facts: Facts, now: datetime, awaits_room: bool
) -> datetime | None:
    deadlines = []
    if payment.is_open and (now < payment.expires_at or not _awaits_timely_deposit(payment)):
        deadlines.append(payment.expires_at)
    if waiting := {deposit.id for deposit in payment.deposits if deposit.status == "seen"}:
        parts = fee_bumps.parts(facts.transfers, payment.deposits)
        deadlines += filter(None, (orphan_deadline(part) for part in parts if part.id in waiting))
    # One that has passed is waiting for a watcher: look again, ever less often.
    times = [
        due if due > now else now + min(max((now - due) / 4, SHORTEST_WAIT), LONGEST_WAIT)
        for due in deadlines
    ]
    if not payment.open_screening and any(_awaits_price(each, facts) for each in payment.deposits):
        times.append(now + PRICE_WAIT)
    if awaits_room:
        times.append(now + CAP_WAIT)
    return min(times + screening.review_times(last, payment, now), default=None)


def _awaits_price(deposit: Deposit, facts: Facts) -> bool:
    if deposit.rate_is_final or deposit.block_height is None:
        return False
    transfers = [valued.transfer for valued in facts.transfers]
    # The end of a hold marks the payment for review.
    if all(each.held_from for each in transfers if each.block_hash == deposit.block_hash):
        return False
    return deposit.block_height <= facts.networks[deposit.network].tip.confirmed_height
