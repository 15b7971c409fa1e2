"""The queue of money that needs a decision."""

from typing import Literal

from gateway.clearing.payouts.view import newest_payouts
from gateway.payments import listing
from gateway.payments.follow_ups import Resolution
from gateway.payments.unmatched import list_unmatched
from gateway.web.dashboard.visit import PAGE_SIZE, Pages, Redirect, View, Visit

pages = Pages()

MAX_REFUNDS = 200


@pages.get("/follow-ups", "viewer")
async def queue(visit: Visit) -> View:
    unit, store_id, query = visit.unit, visit.store.id, visit.query
    status = query.get("status", "open")
    found = await listing.follow_ups(
        unit, store_id, query.get("after"), PAGE_SIZE + 1, status=status
    )
    payments = await visit.services.payments.show(
        unit, store_id, [each.reference_id for each in found]
    )
    under_way = await newest_payouts(unit, store_id, ["refund"], None, MAX_REFUNDS, only_open=True)
    return View(
        "follow_ups.html",
        status=status,
        refunds=await visit.services.payouts.show(unit, under_way),
        payments={payment.reference_id: payment for payment in payments},
        **visit.paged(found, lambda follow_up: follow_up.id),
    )


@pages.get("/follow-ups/unmatched", "viewer")
async def unmatched(visit: Visit) -> View:
    address, after = visit.query.get("address"), visit.query.get("after")
    found = await list_unmatched(
        visit.unit, visit.store, visit.services.catalog, address, after, PAGE_SIZE + 1
    )
    return View("unmatched.html", **visit.paged(found, lambda deposit: deposit.id))


@pages.post("/follow-ups/{id}", "operator", queue)
async def resolve(visit: Visit) -> Redirect:
    status: Literal["accepted", "closed"] = "accepted" if "accept" in visit.form else "closed"
    resolution = Resolution(status, visit.account.email, visit.required("reason"))
    payments, store_id = visit.services.payments, visit.store.id
    resolved = await payments.resolve_follow_up(
        visit.unit, store_id, visit.id, resolution, visit.now
    )
    visit.audit(f"{status.capitalize()} a follow-up of {resolved.reference_id}: {resolution.why}")
    return Redirect("/follow-ups", status)
