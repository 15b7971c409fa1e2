"""Screening: money does not confirm until who sent it has been cleared. No I/O.

A deposit that waits stays `confirming`. So it pays nothing and is not booked, and as it is on its
way, its payment neither expires nor is replaced. One that is refused confirms and does not count.
`docs/guides/screening.md` has the rules.
"""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from gateway.chain.model import UNKNOWN_SENDER
from gateway.core.errors import Conflict
from gateway.core.money import ZERO, round_down
from gateway.payments.rules.model import Deposit, Facts, Payment, Screening, ScreeningStatus
from gateway.stores.stores import ScreeningPolicy, Verdict

BY_LIST, BY_DEADLINE, BY_GATEWAY = "list", "deadline", "gateway"
# A process that needs no person is done well within this.
PROCESS_PATIENCE = timedelta(minutes=1)
# That a process is handed. The list is asked about all of them.
MAX_SENDERS = 100


class Decide(Struct, frozen=True):
    screening_id: str
    verdict: Verdict
    who: str
    why: str


def payment_id_of(screening_id: str) -> str:
    return "pay_" + screening_id.partition("_")[2].rpartition("_")[0]


def screen(
    last: Payment,
    payment: Payment,
    hastened: Payment,
    facts: Facts,
    now: datetime,
    decision: Decide | None,
) -> Payment:
    """`hastened` is `payment` with what can be confirmed fast.

    One screening opens or ends at most, so that each has an event of its own.
    """
    if decision and (
        last.open_screening is None or last.open_screening.id != decision.screening_id
    ):
        raise Conflict("already_resolved", "That screening is no longer open.")
    if not (facts.screening or last.screening or any(each.screening for each in last.deposits)):
        return hastened

    earlier = {each.id: each for each in last.deposits}
    marked = [_marked(each, earlier.get(each.id), facts.screening) for each in hastened.deposits]
    screening, decided = _next(last, marked, facts, now, decision)
    verdicts = {each.id: each.screening for each in marked}
    if screening:
        verdicts |= dict.fromkeys(
            decided, "cleared" if screening.status == "cleared" else "refused"
        )

    # Only money that makes a payment paid is confirmed early.
    is_all_clear = all(
        verdicts[each.id] in (None, "cleared") for each in hastened.deposits if each.fills
    )
    deposits = [
        _obeying(replace(each, screening=verdicts[each.id]), earlier)
        for each in (hastened if is_all_clear else payment).deposits
    ]
    return replace(payment, deposits=tuple(deposits), screening=screening)


def review_times(last: Payment, payment: Payment, now: datetime) -> list[datetime]:
    if held := payment.open_screening:
        return [held.deadline, held.alert_at or held.deadline]
    # What became ready while the last was open gets the next.
    is_waiting = any(each.screening == "pending" for each in payment.deposits)
    return [now] if is_waiting and last.open_screening else []


def overruled(payment: Payment, now: datetime) -> Screening | None:
    """Its screening, once a person has accepted money that was refused."""
    if payment.screening and payment.screening.status == "refused":
        return _ended(payment.screening, "cleared", BY_GATEWAY, "Its money was accepted.", now)
    return payment.screening


def _marked(deposit: Deposit, before: Deposit | None, policy: ScreeningPolicy | None) -> Deposit:
    """What had confirmed before the store began to screen is left alone."""
    if deposit.screening == "refused":
        return deposit
    if deposit.is_dust or not deposit.is_listed:
        return replace(deposit, screening=None)
    is_known = before and _is_same(before, deposit) and (before.screening or before.rate_is_final)
    return replace(deposit, screening="pending") if policy and not is_known else deposit


def _is_same(before: Deposit, deposit: Deposit) -> bool:
    """Money that only a balance showed may get its hash long after it has paid the order."""
    has_stood = before.status == "confirmed" and before.block_hash == deposit.block_hash
    return before.tx_hash == deposit.tx_hash or (before.tx_hash is None and has_stood)


def _next(
    last: Payment, deposits: Sequence[Deposit], facts: Facts, now: datetime, decision: Decide | None
) -> tuple[Screening | None, list[str]]:
    """The payment's screening, and the deposits that it has just cleared or refused."""
    pending = [
        each for each in deposits if each.screening == "pending" and each.status != "orphaned"
    ]
    held = last.open_screening
    covered = [each for each in pending if held and (each.id, each.tx_hash) in held.covers.items()]
    ids = {each.id for each in covered}
    waiting = [each for each in pending if each.status == "confirmed" or each.id in ids]
    if not held and not waiting:
        return last.screening, []

    senders = _senders(waiting, facts)
    screening = held or _opened(last, waiting, senders, facts.screening, now)
    if listed := next((each for each in senders if each.lower() in facts.listed), None):
        why = f"{listed} is listed: {facts.listed[listed.lower()]}"
        return _ended(screening, "refused", BY_LIST, why, now), [each.id for each in waiting]
    if not held:
        holds = facts.screening.holds if facts.screening else "nothing"
        if holds == "everything" or (holds == "unknown" and screening.has_unknown_sender):
            return screening, []
        who, why = (BY_LIST, "No sender is listed.") if facts.screening else _SWITCHED_OFF
        return _ended(screening, "cleared", who, why, now), [each.id for each in waiting]

    if not covered:
        why = "Its money has gone, or has another transaction now."
        return _ended(held, "withdrawn", BY_GATEWAY, why, now), []
    if decision is None and now >= held.deadline:
        decision = Decide(held.id, held.at_deadline, BY_DEADLINE, "Nobody decided in time.")
    if decision is None:
        return replace(held, alert_at=None) if held.alert_at and held.alert_at <= now else held, []
    # A clearance covers only what its decider could see. A refusal stops the whole order.
    if decision.verdict == "clear":
        return _ended(held, "cleared", decision.who, decision.why, now), list(ids)
    return _ended(held, "refused", decision.who, decision.why, now), [each.id for each in waiting]


_SWITCHED_OFF = BY_GATEWAY, "The store no longer screens."


def _senders(deposits: Iterable[Deposit], facts: Facts) -> list[str]:
    """Of their whole transactions, as only one transfer of each may carry a long list."""
    transactions = {(each.network, each.tx_hash) for each in deposits}
    transfers = [each.transfer for each in facts.transfers]
    found = [
        sender
        for each in transfers
        if (each.network, each.tx_hash) in transactions
        for sender in (each.sender or UNKNOWN_SENDER, *each.other_senders)
    ]
    return list(dict.fromkeys(found))


def _opened(
    payment: Payment,
    deposits: Sequence[Deposit],
    senders: Sequence[str],
    policy: ScreeningPolicy | None,
    now: datetime,
) -> Screening:
    policy = policy or ScreeningPolicy("nothing")
    covers = {each.id: each.tx_hash for each in deposits}
    # With its money in it, so that after a restore no id stands for other money than it did.
    digest = hashlib.sha256(f"{payment.version} {covers}".encode()).hexdigest()[:8]
    known = [each for each in senders if each != UNKNOWN_SENDER]
    return Screening(
        id=f"scr_{payment.id.partition('_')[2]}_{digest}",
        covers=covers,
        senders=tuple(known[:MAX_SENDERS]),
        has_unknown_sender=len(known) < len(senders),
        usd=round_down(sum([each.amount * (each.usd_rate or 0) for each in deposits], ZERO), 2),
        opened_at=now,
        deadline=now + timedelta(seconds=policy.deadline_seconds),
        at_deadline=policy.at_deadline,
        alert_at=now + PROCESS_PATIENCE if policy.holds == "everything" else None,
    )


def _ended(
    screening: Screening, status: ScreeningStatus, who: str, why: str, now: datetime
) -> Screening:
    return replace(screening, status=status, resolved_at=now, resolved_by=who, note=why)


def _obeying(deposit: Deposit, earlier: dict[str, Deposit]) -> Deposit:
    if deposit.screening == "refused":
        return replace(deposit, excluded="refused")
    if deposit.screening == "pending" and deposit.status == "confirmed":
        was_valued = _was_valued(deposit, earlier)
        return replace(deposit, status="confirming", final=False, rate_is_final=was_valued)
    return deposit


def _was_valued(deposit: Deposit, earlier: dict[str, Deposit]) -> bool:
    if before := earlier.get(deposit.id):
        return before.rate_is_final
    # A part that is split off has a new id, and the first sighting of its deposit.
    return any(
        each.rate_is_final
        for each in earlier.values()
        if (each.place, each.first_seen_at) == (deposit.place, deposit.first_seen_at)
    )
