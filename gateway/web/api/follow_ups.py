from typing import Annotated

from msgspec import Meta

from gateway.payments import listing
from gateway.payments.follow_ups import FollowUpObject, FollowUpStatus, Resolution, find_follow_up
from gateway.payments.model import FollowUpReason
from gateway.payments.unmatched import UnmatchedDepositObject, list_unmatched
from gateway.web.api.operations import Call, Input, Operations, Page, PageQuery, page_of

operations = Operations()


class FollowUpQuery(PageQuery):
    reference_id: str | None = None
    reason: FollowUpReason | None = None
    status: FollowUpStatus | None = None


class Decision(Input):
    note: Annotated[str, Meta(max_length=2000, pattern=r"\S", description="Why, for the record.")]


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
    return page_of(found, query, lambda follow_up: follow_up.id)


@operations.add("GET", "/follow-up/{id}")
async def get_follow_up(call: Call) -> FollowUpObject:
    """Read a follow-up."""
    return await find_follow_up(call.unit, call.store.id, call.id)


@operations.add("POST", "/follow-up/{id}/accept")
async def accept_follow_up(call: Call, body: Decision) -> FollowUpObject:
    """Accept short or late money as payment in full. The payment becomes FILLED."""
    return await _resolve(call, Resolution("accepted", call.key_id, body.note.strip()))


@operations.add("POST", "/follow-up/{id}/close")
async def close_follow_up(call: Call, body: Decision) -> FollowUpObject:
    """Close a follow-up, leaving the payment as it is."""
    return await _resolve(call, Resolution("closed", call.key_id, body.note.strip()))


class UnmatchedQuery(PageQuery):
    address: str | None = None


@operations.add("GET", "/unmatched-deposit")
async def list_unmatched_deposits(
    call: Call, query: UnmatchedQuery
) -> Page[UnmatchedDepositObject]:
    """List money for payments that were lost when a backup was restored, newest first."""
    found = await list_unmatched(
        call.unit, call.store, call.services.catalog, query.address, query.after, query.limit + 1
    )
    return page_of(found, query, lambda deposit: deposit.id)


async def _resolve(call: Call, resolution: Resolution) -> FollowUpObject:
    call.audit(f"{resolution.status.capitalize()} follow-up {call.id}: {resolution.why}")
    payments = call.services.payments
    return await payments.resolve_follow_up(call.unit, call.store.id, call.id, resolution, call.now)
