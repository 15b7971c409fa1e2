"""The alerts, gathered by kind, and all those of one kind."""

from gateway.infra.events import alerts
from gateway.web.dashboard.frame.visit import PAGE_SIZE, Pages, Redirect, View, Visit

pages = Pages()


@pages.get("/alerts", "viewer")
async def alert_list(visit: Visit) -> View:
    unit, store_id = visit.unit, visit.store.id
    has_mail = visit.services.settings.smtp is not None
    if kind := visit.query.get("kind"):
        after = visit.query.get("after")
        found = await alerts.newest_alerts(unit, store_id, kind, after, PAGE_SIZE + 1)
        paged = visit.paged(found, lambda alert: alert.id)
        return View("store/alerts.html", has_mail=has_mail, kind=kind, **paged)
    groups = await alerts.alerts_by_kind(unit, store_id)
    return View("store/alerts.html", has_mail=has_mail, kind=None, groups=groups)


@pages.post("/alerts/read", "operator", alert_list)
async def mark_alerts_read(visit: Visit) -> Redirect:
    kind = visit.form.get("kind")
    await alerts.mark_read(visit.unit, visit.store.id, visit.required("up_to"), kind)
    visit.audit("Marked alerts as read")
    return Redirect("/alerts")
