"""Payment links."""

from gateway.payments.links import NewLink
from gateway.web.dashboard.frame.visit import PAGE_SIZE, Confirmation, Pages, Redirect, View, Visit

pages = Pages()


@pages.get("/links", "viewer")
async def link_list(visit: Visit) -> View:
    links, after = visit.services.links, visit.query.get("after")
    found = await links.newest_first(visit.unit, visit.store, after, PAGE_SIZE + 1)
    return View("payments/links.html", **visit.paged(found, lambda link: link.id))


@pages.post("/links", "operator", link_list)
async def create_link(visit: Visit) -> Redirect:
    currency = visit.form.get("currency", visit.store.currency)
    amount = f"{visit.number('amount', currency):f}" if "amount" in visit.form else None
    return_url = visit.required("return_url") if "return_url" in visit.form else None
    new = NewLink(visit.required("title"), amount, currency, return_url, "asks_email" in visit.form)
    link = await visit.services.links.create(visit.unit, visit.store, new, visit.now)
    visit.audit(f"Created the payment link {link.title}")
    return Redirect("/links", "created")


@pages.post("/links/{id}/deactivate", "operator", link_list)
async def deactivate_link(visit: Visit) -> Redirect:
    link = await visit.services.links.deactivate(visit.unit, visit.store, visit.id)
    visit.confirm(
        Confirmation(
            "Turn this link off?",
            {"Title": link.title, "Link": link.url},
            "It cannot be turned on again. Payments that it has made stay open.",
            "Turn it off",
        )
    )
    visit.audit(f"Turned off the payment link {link.title}")
    return Redirect("/links", "saved")
