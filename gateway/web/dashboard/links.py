"""Payment links."""

from gateway.web.dashboard.visit import PAGE_SIZE, Pages, Redirect, View, Visit

pages = Pages()


@pages.get("/links", "viewer")
async def link_list(visit: Visit) -> View:
    links, after = visit.services.links, visit.query.get("after")
    found = await links.newest_first(visit.unit, visit.store, after, PAGE_SIZE + 1)
    return View("links.html", **visit.paged(found, lambda link: link.id))


@pages.post("/links", "operator", link_list)
async def create_link(visit: Visit) -> Redirect:
    terms = visit.required("title"), visit.form.get("amount"), visit.form.get("currency")
    link = await visit.services.links.create(visit.unit, visit.store, *terms, visit.now)
    visit.audit(f"Created the payment link {link.title}")
    return Redirect("/links", "created")


@pages.post("/links/{id}/deactivate", "operator", link_list)
async def deactivate_link(visit: Visit) -> Redirect:
    link = await visit.services.links.deactivate(visit.unit, visit.store, visit.id)
    visit.audit(f"Turned off the payment link {link.title}")
    return Redirect("/links", "saved")
