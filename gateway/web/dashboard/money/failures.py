"""Failure review."""

from gateway.flows import failures
from gateway.flows.failures import FailureStatus
from gateway.web.dashboard.frame.visit import PAGE_SIZE, Confirmation, Pages, Redirect, View, Visit
from gateway.web.dashboard.money.payout_facts import facts_of_payout

pages = Pages()


@pages.get("/failures", "viewer")
async def review(visit: Visit) -> View:
    is_past = "past" in visit.query
    statuses: list[FailureStatus] = ["recovered", "closed"] if is_past else ["open", "retrying"]
    after = visit.query.get("after")
    found = await failures.newest_failures(
        visit.unit, visit.store.id, statuses, after, PAGE_SIZE + 1
    )
    return View("money/failures.html", is_past=is_past, **visit.paged(found, lambda each: each.id))


@pages.post("/failures/{id}/retry", "operator", review)
async def retry(visit: Visit) -> Redirect:
    failure = await failures.retry(visit.unit, visit.store.id, visit.id, visit.account.email)
    facts = {"Step": failure.step, "It failed with": failure.message}
    consequence = "The step runs again, and may repeat a call to another service."
    is_payout = failure.kind in ("refund", "payout")
    if payout_id := failure.flow_id if is_payout else failure.context.get("payout_id"):
        payout = await visit.services.payouts.find(visit.unit, visit.store.id, payout_id)
        facts = await facts_of_payout(visit, payout) | facts
        consequence = "This can send the money. Make sure that it has not been paid in another way."
    visit.confirm(Confirmation("Retry this step?", facts, consequence, "Retry it"))
    visit.audit(f"Retried step {failure.step} of {failure.flow_id}")
    return Redirect("/failures", "retrying")


@pages.post("/failures/{id}/close", "operator", review)
async def close(visit: Visit) -> Redirect:
    who, why = visit.account.email, visit.required("reason")
    failure = await failures.close(visit.unit, visit.store.id, visit.id, who, why, visit.now)
    visit.audit(f"Closed the failure of {failure.flow_id}: {why}")
    return Redirect("/failures", "failure-closed")
