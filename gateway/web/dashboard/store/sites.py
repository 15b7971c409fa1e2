"""The checkout's place on the store's own sites and apps."""

from msgspec.structs import asdict, replace

from gateway.core.errors import Invalid
from gateway.stores.sites import Sites, check_way_back, origin_of, read_list, scheme_of, set_sites
from gateway.web.dashboard.frame.visit import Pages, Redirect, View, Visit

pages = Pages()


@pages.get("/settings/checkout", "owner")
async def sites_form(visit: Visit) -> View:
    settings = visit.services.settings
    return View("store/sites.html", public_url=settings.public_url, can_mail=bool(settings.smtp))


@pages.post("/settings/checkout", "owner", sites_form)
async def save_sites(visit: Visit) -> Redirect:
    form, store = visit.form, visit.store
    sites = Sites(
        return_url=None,
        return_schemes=read_list("return schemes", form.get("return_schemes", ""), scheme_of),
        modal_origins=read_list("modal origins", form.get("modal_origins", ""), origin_of),
        mails_receipts="mails_receipts" in form,
    )
    if "return_url" in form:
        with_schemes = replace(store, return_schemes=tuple(sites.return_schemes))
        sites.return_url = check_way_back("return url", visit.required("return_url"), with_schemes)
    if sites.mails_receipts and not visit.services.settings.smtp:
        raise Invalid("mails receipts", "the operator has to set up a mail server first")
    await set_sites(visit.unit, store.id, sites)
    for name, value in asdict(sites).items():
        if (shown := _in_words(value)) != _in_words(getattr(store, name)):
            visit.audit(f"Set {name.replace('_', ' ')} to {shown}")
    return Redirect("/settings/checkout", "saved")


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return str((", ".join(sorted(value)) if isinstance(value, list | tuple) else value) or "none")
