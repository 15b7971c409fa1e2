"""The page on which an owner lets a BTCPay plugin into a store."""

from urllib.parse import urlsplit

from gateway.core.errors import Forbidden, NotFound
from gateway.stores import api_keys, audit, sites
from gateway.stores.stores import load_store
from gateway.web.btcpay.permissions import MEANINGS, Application, effects_of, for_store
from gateway.web.dashboard.frame.visit import Pages, Redirect, Secret, View, Visit

pages = Pages()


@pages.get("/connect", "signed in")
async def consent_form(visit: Visit) -> View:
    packed = visit.query.get("request") or visit.required("request", 10_000)
    application = Application.unpack(packed)
    owned = [each for each in visit.visitor.memberships if each.role == "owner"]
    return View(
        "store/connect.html",
        packed=packed,
        application=application,
        abilities=[MEANINGS[each] for each in effects_of(application.granted)],
        # A shop cannot tell test money from real, so a test store is never the one by default.
        stores=sorted(owned, key=lambda each: not each.livemode),
    )


@pages.post("/connect", "signed in", consent_form)
async def connect(visit: Visit) -> Redirect:
    unit, application = visit.unit, Application.unpack(visit.required("request", 10_000))
    roles = {each.store_id: each.role for each in visit.visitor.memberships}
    if (store_id := visit.required("store")) not in roles:
        raise NotFound("store")
    if roles[store_id] != "owner":
        raise Forbidden("This takes the role of owner. Ask an owner of the store.")
    await visit.confirm_password()

    store, site, granted = await load_store(unit, store_id), application.site, application.granted
    name = application.name + (f" at {urlsplit(site).netloc}" if site else "")
    new = api_keys.NewKey(name, "btcpay", visit.account.email, granted, site)
    key = await api_keys.create_api_key(unit, store.id, store.livemode, new, visit.now)
    action = f"Connected {name}, with a key for: {', '.join(granted)}"
    if site:
        await sites.admit(unit, store.id, site)
        action += f". Listed {site} for the modal and the way back"
    audit.record(unit, store.id, visit.actor, action, visit.now)

    fields = [("apiKey", key), *(("permissions[]", each) for each in for_store(granted, store.id))]
    advice = f"It is for the store with the id {store.id}."
    secret = Secret("Your shop's key is ready", advice, key, application.redirect, fields)
    return Redirect(f"/{store.id}/settings/keys", secret=secret)
