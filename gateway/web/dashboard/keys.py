"""API keys."""

from typing import Any

from gateway.core.validation import convert
from gateway.stores import api_keys
from gateway.web.dashboard.visit import Pages, Redirect, View, Visit

pages = Pages()


@pages.get("/settings/keys", "owner")
async def key_list(visit: Visit) -> View:
    return View("keys.html", keys=await api_keys.working_keys(visit.unit, visit.store.id))


@pages.post("/settings/keys", "owner", key_list)
async def create_key(visit: Visit) -> View:
    await visit.confirm_password()
    store, name = visit.store, visit.required("name", 100)
    shape: Any = api_keys.Scope
    scope = convert(visit.required("scope"), shape, "scope")
    new = api_keys.NewKey(name, scope, visit.account.email)
    key = await api_keys.create_api_key(visit.unit, store.id, store.livemode, new, visit.now)
    visit.audit(f"Created the API key {name}, with the scope {scope}")
    return View(
        "shown_once.html",
        heading="Your new API key",
        advice="Put it in your shop's settings on the server. It must never reach a browser.",
        secret=key,
        onward="/settings/keys",
    )


@pages.post("/settings/keys/{id}/revoke", "owner", key_list)
async def revoke_key(visit: Visit) -> Redirect:
    key = await api_keys.revoke_api_key(visit.unit, visit.store.id, visit.id, visit.now)
    visit.audit(f"Revoked the API key {key.name} ({key.id})")
    return Redirect("/settings/keys", "removed")
