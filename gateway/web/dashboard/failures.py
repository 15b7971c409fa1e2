"""Failure review."""

from gateway.clearing.engine import failures
from gateway.clearing.engine.failures import FailureStatus
from gateway.web.dashboard.visit import PAGE_SIZE, Pages, Redirect, View, Visit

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
    visit.audit(f"Retried step {failure.step} of {failure.flow_id}")
    return Redirect("/failures", "retrying")


@pages.post("/failures/{id}/close", "operator", review)
async def close(visit: Visit) -> Redirect:
    who, why = visit.account.email, visit.required("reason")
    failure = await failures.close(visit.unit, visit.store.id, visit.id, who, why, visit.now)
    visit.audit(f"Closed the failure of {failure.flow_id}: {why}")
    return Redirect("/failures", "failure-closed")
