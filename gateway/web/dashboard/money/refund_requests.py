"""A person's decision on a refund that a shop's plugin has asked for."""

from gateway.clearing.payouts import refund_requests
from gateway.clearing.payouts.model import Requester
from gateway.clearing.payouts.refund_requests import RefundRequest
from gateway.clearing.payouts.refund_terms import RefundOrder
from gateway.core.errors import Conflict
from gateway.core.validation import convert
from gateway.stores.api_keys import is_revoked
from gateway.web.dashboard.frame.visit import Confirmation, Pages, Redirect, View, Visit
from gateway.web.dashboard.money.payouts import refund_confirmation
from gateway.web.dashboard.payments.follow_up_facts import sum_text

pages = Pages()

_REVOKED = (
    "Its key has been revoked, and whoever held that key could claim the money. "
    "Reject it, and if the refund is owed, make it from the payment's page."
)


@pages.get("/refund-requests/{id}", "viewer")
async def request_page(visit: Visit) -> View:
    request = await refund_requests.find(visit.unit, visit.store.id, visit.id)
    catalog, order = visit.services.catalog, visit.query.get("order")
    ways = await refund_requests.ways_to_answer(visit.unit, catalog, request, order)
    obstacle = _REVOKED if await is_revoked(visit.unit, request.api_key_id) else None
    return View("money/refund_request.html", request=request, ways=ways, obstacle=obstacle)


@pages.post("/refund-requests/{id}/approve", "operator", request_page)
async def approve(visit: Visit) -> Redirect:
    unit, account = visit.unit, visit.account
    request = await refund_requests.lock_undecided(unit, visit.store.id, visit.id)
    if await is_revoked(unit, request.api_key_id):
        raise Conflict("key_revoked", _REVOKED)
    chosen = {name: visit.required(name) for name in ("reference_id", "network", "asset", "amount")}
    order = convert(chosen | {"note": request.text}, RefundOrder)
    refund = await visit.services.payouts.refund(
        unit,
        visit.store,
        order,
        Requester(account.email, (account.id,)),
        visit.now,
        request.claim_digest,
    )
    follows = "Whoever has the link that your shop was given can then say where it goes."
    confirmation = await refund_confirmation(visit, refund, follows)
    confirmation.facts |= _facts(request)
    visit.confirm(confirmation)
    await refund_requests.decide(unit, request.id, account.email, refund.id)
    visit.audit(f"Approved the shop's request {request.id}, as {refund.summary}")
    return Redirect(f"/payouts/{refund.id}", "approved")


@pages.post("/refund-requests/{id}/reject", "operator", request_page)
async def reject(visit: Visit) -> Redirect:
    request = await refund_requests.lock_undecided(visit.unit, visit.store.id, visit.id)
    consequence = "The payer's link then says so. Your shop is not told, so mend the order there."
    visit.confirm(Confirmation("Reject this refund?", _facts(request), consequence, "Reject it"))
    await refund_requests.decide(visit.unit, request.id, visit.account.email, None)
    visit.audit(f"Rejected the shop's request {request.id}: {request.text[:200]}")
    return Redirect("/payouts", "payout-rejected")


def _facts(request: RefundRequest) -> dict[str, str]:
    return {"The shop asks for": f"{sum_text(request.amount, request.currency)}: {request.text}"}
