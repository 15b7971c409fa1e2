from typing import Annotated

from msgspec import Meta

from gateway.payments import listing
from gateway.payments.follow_ups import unmatched
from gateway.payments.follow_ups.service import (
    FollowUpObject,
    SeenAmount,
    find_follow_up,
    note_shown,
    read_seen_amount,
)
from gateway.payments.follow_ups.unmatched import UnmatchedDepositObject
from gateway.payments.records.view import PaymentObject
from gateway.payments.rules.follow_up_rules import Resolution
from gateway.payments.rules.model import FollowUpReason, FollowUpStatus
from gateway.web.api.operations import Call, Input, Operations, Page, PageQuery, page_of

operations = Operations()


class FollowUpQuery(PageQuery):
    reference_id: str | None = None
    reason: FollowUpReason | None = None
    status: FollowUpStatus | None = None


Why = Annotated[str, Meta(max_length=2000, pattern=r"\S", description="Why, for the record.")]


class Decision(Input):
    note: Why
    seen_amount: SeenAmount = None


class Move(Decision, kw_only=True):
    reference_id: (
        Annotated[str, Meta(max_length=255, description="By default, the customer's open payment.")]
        | None
    ) = None


class Seen(Input):
    id: str
    seen_amount: SeenAmount = None


class Decisions(Input):
    note: Why
    follow_ups: Annotated[list[Seen], Meta(min_length=1, max_length=100)]


@operations.add("GET", "/follow-up")
async def list_follow_ups(call: Call, query: FollowUpQuery) -> Page[FollowUpObject]:
    """List money that needs a decision, newest first."""
    found = await listing.follow_ups(
        call.unit,
        call.store.id,
        query.after,
        query.limit + 1,
        reference_id=query.reference_id,
        reason=query.reason,
        status=query.status,
    )
    page = page_of(found, query, lambda follow_up: follow_up.id)
    await _note_shown(call, page.items)
    return page


@operations.add("GET", "/follow-up/{id}")
async def get_follow_up(call: Call) -> FollowUpObject:
    """Read a follow-up."""
    follow_up = await find_follow_up(call.unit, call.store.id, call.id)
    await _note_shown(call, [follow_up])
    return follow_up


@operations.add("POST", "/follow-up/{id}/accept")
async def accept_follow_up(call: Call, body: Decision) -> FollowUpObject:
    """Accept its money as payment in full. The payment becomes FILLED."""
    return await _resolve(call, "accepted", body)


@operations.add("POST", "/follow-up/{id}/close")
async def close_follow_up(call: Call, body: Decision) -> FollowUpObject:
    """Close a follow-up, leaving the payment as it is."""
    return await _resolve(call, "closed", body)


@operations.add("POST", "/follow-up/{id}/move")
async def move_follow_up(call: Call, body: Move) -> PaymentObject:
    """Give its money to an open payment, for good, and answer that payment."""
    why, to = body.note.strip(), body.reference_id and body.reference_id.strip()
    resolution = Resolution("closed", call.key_id, why, read_seen_amount(body.seen_amount))
    payment = await call.services.payments.move_follow_up(
        call.unit, call.store, call.id, to, resolution, call.now
    )
    call.audit(f"Moved the money of follow-up {call.id} to {payment.reference_id}: {why}")
    return payment


@operations.add("POST", "/follow-up/accept")
async def accept_follow_ups(call: Call, body: Decisions) -> Page[FollowUpObject]:
    """Accept several follow-ups: all of them, or none."""
    return await _resolve_all(call, "accepted", body)


@operations.add("POST", "/follow-up/close")
async def close_follow_ups(call: Call, body: Decisions) -> Page[FollowUpObject]:
    """Close several follow-ups: all of them, or none."""
    return await _resolve_all(call, "closed", body)


class UnmatchedQuery(PageQuery):
    address: Annotated[str, Meta(description="Or the sender, or a transaction's hash.")] | None = (
        None
    )
    decision: unmatched.Decision = "open"


class Dismissal(Input):
    note: Annotated[str, Meta(max_length=2000, description="Why, for the record.")] | None = None


class Assignment(Dismissal, kw_only=True):
    reference_id: Annotated[str, Meta(max_length=255, description="The payment that it is for.")]
    accept: Annotated[
        bool | None,
        Meta(description="If the payment has closed unpaid, accept its money as payment in full."),
    ] = None


@operations.add("GET", "/unmatched-deposit")
async def list_unmatched_deposits(
    call: Call, query: UnmatchedQuery
) -> Page[UnmatchedDepositObject]:
    """List money that is no payment's, newest first, with the payments that it may be for."""
    wanted = unmatched.Wanted(decision=query.decision, address=query.address)
    found = await unmatched.list_unmatched(
        call.unit, call.store, call.services.catalog, wanted, query.after, query.limit + 1
    )
    return page_of(found, query, lambda deposit: deposit.id)


@operations.add("POST", "/unmatched-deposit/{id}/assign")
async def assign_unmatched_deposit(call: Call, body: Assignment) -> PaymentObject:
    """Give it to a payment, for good. It counts there as if it had matched."""
    deposit, payment_id = await _unmatched(call), body.reference_id.strip()
    call.audit(f"Assigned {_described(deposit)}, to {payment_id}{_why(body)}")
    payments = call.services.payments
    payment = await payments.assign(call.unit, call.store, deposit.id, payment_id, call.now)
    if body.accept and not payment.paid:
        why = f"Assigned{_why(body)}"
        payment = await payments.accept_if_closed(
            call.unit, payment, call.store.id, call.key_id, why, call.now
        )
        if payment.paid:
            call.audit(f"Accepted the money of {payment_id} as payment in full")
    return payment


@operations.add("POST", "/unmatched-deposit/{id}/dismiss")
async def dismiss_unmatched_deposit(call: Call, body: Dismissal) -> UnmatchedDepositObject:
    """Take it off the list, as not a payment. It stays in the books, and can still be assigned."""
    deposit = await _unmatched(call)
    await unmatched.dismiss(call.unit, call.store, [deposit])
    call.audit(f"Dismissed {_described(deposit)}{_why(body)}")
    return await _unmatched(call)


async def _unmatched(call: Call) -> UnmatchedDepositObject:
    return await unmatched.find_unmatched(call.unit, call.store, call.services.catalog, call.id)


def _described(deposit: UnmatchedDepositObject) -> str:
    return f"unmatched deposit {deposit.id}, of {deposit.amount} {deposit.asset}"


def _why(body: Dismissal) -> str:
    return f": {body.note.strip()}" if body.note else ""


async def _note_shown(call: Call, follow_ups: list[FollowUpObject]) -> None:
    if call.scope == "full":
        await note_shown(call.unit, follow_ups)


async def _resolve(call: Call, status: FollowUpStatus, body: Decision) -> FollowUpObject:
    seen_amount = read_seen_amount(body.seen_amount)
    resolution = Resolution(status, call.key_id, body.note.strip(), seen_amount)
    call.audit(f"{resolution.status.capitalize()} follow-up {call.id}: {resolution.why}")
    payments = call.services.payments
    return await payments.resolve_follow_up(call.unit, call.store.id, call.id, resolution, call.now)


async def _resolve_all(call: Call, status: FollowUpStatus, body: Decisions) -> Page[FollowUpObject]:
    why = body.note.strip()
    resolutions = {
        each.id.strip(): Resolution(status, call.key_id, why, read_seen_amount(each.seen_amount))
        for each in body.follow_ups
    }
    for follow_up_id in resolutions:
        call.audit(f"{status.capitalize()} follow-up {follow_up_id}: {why}")
    payments = call.services.payments
    resolved = await payments.resolve_follow_ups(call.unit, call.store.id, resolutions, call.now)
    return Page(resolved, None)
