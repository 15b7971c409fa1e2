"""Refunds and payouts. Approval takes a person, so it is only in the dashboard."""

from gateway.clearing.payouts.listing import newest_payouts
from gateway.clearing.payouts.model import Kind, Requester
from gateway.clearing.payouts.refund_terms import Note, RefundOrder
from gateway.clearing.payouts.service import PayoutOrder
from gateway.clearing.payouts.view import PayoutObject
from gateway.core.errors import NotFound
from gateway.web.api.money import OfPayment
from gateway.web.api.operations import Call, Input, Operations, Page, PageQuery, page_of

operations = Operations()


class Cancellation(Input):
    note: Note | None = None


@operations.add("POST", "/refund", 201, demands_key=True)
async def create_refund(call: Call, body: RefundOrder) -> PayoutObject:
    """Refund confirmed money of a closed payment. Without an address, the payer gives one."""
    payouts = call.services.payouts
    refund = await payouts.refund(call.unit, call.store, body, _requester(call), call.now)
    call.audit(f"Asked for {refund.summary}")
    return refund


@operations.add("GET", "/refund")
async def list_refunds(call: Call, query: OfPayment) -> Page[PayoutObject]:
    """List refunds, newest first."""
    return await _list(call, "refund", query, query.reference_id)


@operations.add("GET", "/refund/{id}")
async def get_refund(call: Call) -> PayoutObject:
    """Read a refund."""
    return await _find(call, "refund")


@operations.add("POST", "/refund/{id}/cancel")
async def cancel_refund(call: Call, body: Cancellation) -> PayoutObject:
    """Cancel a refund that has not been sent."""
    return await _cancel(call, "refund", body)


@operations.add("POST", "/payout", 201, demands_key=True)
async def create_payout(call: Call, body: PayoutOrder) -> PayoutObject:
    """Pay someone: from the hot wallet or from your own."""
    payouts = call.services.payouts
    payout = await payouts.pay_out(call.unit, call.store, body, _requester(call), call.now)
    call.audit(f"Asked for {payout.summary}")
    return payout


@operations.add("GET", "/payout")
async def list_payouts(call: Call, query: PageQuery) -> Page[PayoutObject]:
    """List payouts, newest first."""
    return await _list(call, "payout", query, None)


@operations.add("GET", "/payout/{id}")
async def get_payout(call: Call) -> PayoutObject:
    """Read a payout."""
    return await _find(call, "payout")


@operations.add("POST", "/payout/{id}/cancel")
async def cancel_payout(call: Call, body: Cancellation) -> PayoutObject:
    """Cancel a payout that has not been sent."""
    return await _cancel(call, "payout", body)


def _requester(call: Call) -> Requester:
    return Requester(call.key_id, (call.key_id,))


async def _find(call: Call, kind: Kind) -> PayoutObject:
    found = await call.services.payouts.find(call.unit, call.store.id, call.id)
    if found.kind != kind:
        raise NotFound(kind)
    return found


async def _list(
    call: Call, kind: Kind, query: PageQuery, payment_id: str | None
) -> Page[PayoutObject]:
    found = await newest_payouts(
        call.unit, call.store.id, [kind], query.after, query.limit + 1, payment_id
    )
    return page_of(await call.services.payouts.show(call.unit, found), query, lambda each: each.id)


async def _cancel(call: Call, kind: Kind, body: Cancellation) -> PayoutObject:
    call.audit(f"Cancelled {(await _find(call, kind)).summary}")
    payouts = call.services.payouts
    return await payouts.cancel(call.unit, call.store.id, call.id, call.key_id, body.note, call.now)
