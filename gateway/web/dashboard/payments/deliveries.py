"""Deliveries, their attempts, and sending them again."""

from typing import get_args

from gateway.core.errors import Invalid
from gateway.infra.events.outbox import EVENT_TYPES
from gateway.infra.net.outbound import USER_AGENT
from gateway.web.dashboard.frame.dates import Dates, read_day
from gateway.web.dashboard.frame.visit import PAGE_SIZE, Pages, Redirect, View, Visit
from gateway.webhooks import deliveries
from gateway.webhooks.endpoints import MAX_ENDPOINTS

pages = Pages()

STATUSES = get_args(deliveries.DeliveryStatus)


@pages.get("/deliveries", "viewer")
async def delivery_list(visit: Visit) -> View:
    unit, store_id, query = visit.unit, visit.store.id, visit.query
    if query.get("status", "failed") not in STATUSES:
        raise Invalid("status", f"must be one of: {', '.join(STATUSES)}")
    found = await deliveries.list_deliveries(
        unit,
        store_id,
        query.get("after"),
        PAGE_SIZE + 1,
        status=query.get("status"),
        endpoint_id=query.get("endpoint"),
        event=query.get("event"),
        reference_id=query.get("payment"),
    )
    endpoints = await visit.services.endpoints.newest_first(unit, store_id, None, MAX_ENDPOINTS)
    return View(
        "payments/deliveries.html",
        statuses=STATUSES,
        events=EVENT_TYPES,
        urls={endpoint.id: endpoint.url for endpoint in endpoints},
        **visit.paged(found, lambda delivery: delivery.id),
    )


@pages.post("/deliveries/resend-failed", "operator", delivery_list)
async def resend_failed(visit: Visit) -> Redirect:
    calendar = visit.store.calendar
    day = read_day(calendar, "since", visit.form.get("since"))
    since = Dates(calendar, day).period.start if day else None
    resent = await deliveries.resend_failed(visit.unit, visit.store.id, since)
    if not resent.count:
        return Redirect("/deliveries", "none-resent-since" if since else "none-resent")
    period = f" since {day:%Y-%m-%d}" if day else ""
    visit.audit(f"Resent the {resent.count} deliveries that had failed{period}")
    return Redirect("/deliveries", "some-resent" if resent.held else "all-resent")


@pages.get("/deliveries/{id}", "viewer")
async def delivery_page(visit: Visit) -> View:
    delivery = await deliveries.find_delivery(visit.unit, visit.store.id, visit.id)
    body = await deliveries.body_sent(visit.unit, delivery, visit.services.catalog)
    return View("payments/delivery.html", delivery=delivery, body=body, user_agent=USER_AGENT)


@pages.post("/deliveries/{id}/resend", "operator", delivery_page)
async def resend(visit: Visit) -> Redirect:
    delivery = await deliveries.resend(visit.unit, visit.store.id, visit.id)
    visit.audit(f"Resent delivery {visit.id}")
    # The page says why one that is held or dropped does not go.
    return Redirect(f"/deliveries/{visit.id}", "resent" if delivery.status == "pending" else None)
