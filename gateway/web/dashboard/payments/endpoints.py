"""Webhook endpoints."""

from gateway.core.errors import Invalid
from gateway.infra.events.outbox import EVENT_TYPES
from gateway.web.dashboard.frame.visit import Confirmation, Pages, Redirect, Secret, View, Visit
from gateway.webhooks.endpoints import MAX_ENDPOINTS, EndpointObject, EndpointWithSecret

pages = Pages()

_FAMILIES = sorted({name.split(".")[0] for name in EVENT_TYPES} - {"endpoint"}, reverse=True)


@pages.get("/webhooks", "viewer")
async def endpoint_list(visit: Visit) -> View:
    found = await visit.services.endpoints.newest_first(
        visit.unit, visit.store.id, None, MAX_ENDPOINTS
    )
    if visit.role == "owner":
        await visit.services.endpoints.unmask(visit.unit, found)
    return View("payments/endpoints.html", endpoints=found, families=_FAMILIES, now=visit.now)


@pages.post("/webhooks", "owner", endpoint_list)
async def add_endpoint(visit: Visit) -> Redirect:
    families = visit.ticked("events")
    if not families:
        raise Invalid("events", "tick at least one")
    created = await visit.services.endpoints.create(
        visit.unit,
        visit.store.id,
        visit.required("url"),
        None if set(families) >= set(_FAMILIES) else [f"{family}.*" for family in families],
        "coldtill" if visit.form.get("format") == "coldtill" else "standard",
        visit.now,
    )
    visit.audit(f"Added a webhook endpoint at {created.url}")
    return _secret_of(
        created, "Give it to your shop, which checks each webhook's signature with it."
    )


@pages.post("/webhooks/{id}/url", "owner", endpoint_list)
async def move_endpoint(visit: Visit) -> Redirect:
    endpoints, url = visit.services.endpoints, visit.required("url")
    moved = await endpoints.change(visit.unit, visit.store.id, visit.id, url, None, None)
    visit.audit(f"Changed webhook endpoint {moved.id} to {moved.url}")
    return Redirect("/webhooks", "saved")


@pages.post("/webhooks/{id}/enable", "operator", endpoint_list)
async def enable_endpoint(visit: Visit) -> Redirect:
    endpoint = await visit.services.endpoints.enable(visit.unit, visit.store.id, visit.id)
    visit.audit(f"Turned on the webhook endpoint at {endpoint.url}")
    return Redirect("/webhooks", "saved")


@pages.post("/webhooks/{id}/rotate", "owner", endpoint_list)
async def rotate_secret(visit: Visit) -> Redirect:
    endpoints = visit.services.endpoints
    # Or two tabs could both confirm a first rotation.
    await visit.unit.lock(f"endpoints {visit.store.id}")
    visit.confirm(
        _question_of_rotating(await endpoints.find(visit.unit, visit.store.id, visit.id), visit)
    )
    rotated = await endpoints.rotate(visit.unit, visit.store.id, visit.id, visit.now)
    visit.audit(f"Rotated the secret of the webhook endpoint at {rotated.url}")
    if rotated.format != "standard":
        return _secret_of(rotated, "It has taken over already, so give it to your shop now.")
    overlap_ends = visit.store.calendar.spelt(rotated.old_secret_expires_at or visit.now)
    return _secret_of(rotated, f"The old one signs as well until {overlap_ends}.")


@pages.post("/webhooks/{id}/delete", "owner", endpoint_list)
async def delete_endpoint(visit: Visit) -> Redirect:
    endpoint = await visit.services.endpoints.find(visit.unit, visit.store.id, visit.id)
    visit.confirm(
        Confirmation(
            "Delete this endpoint?",
            {"Endpoint": endpoint.url},
            "Its waiting deliveries are dropped, and it hears of no more payments.",
            "Delete the endpoint",
        )
    )
    await visit.services.endpoints.delete(visit.unit, visit.store.id, visit.id, visit.now)
    visit.audit(f"Deleted the webhook endpoint at {endpoint.url}")
    return Redirect("/webhooks", "removed")


@pages.post("/webhooks/{id}/test", "operator", endpoint_list)
async def send_test(visit: Visit) -> Redirect:
    await visit.services.endpoints.send_test(visit.unit, visit.store, visit.id, visit.now)
    return Redirect(f"/deliveries?endpoint={visit.id}")


def _question_of_rotating(endpoint: EndpointObject, visit: Visit) -> Confirmation:
    facts, ends = {"Endpoint": endpoint.url}, endpoint.old_secret_expires_at
    if endpoint.format != "standard":
        consequence = (
            "The new secret takes over at once. Your shop refuses webhooks until it has it."
        )
    elif ends and ends > visit.now:
        facts["The secret before the present one"] = (
            f"Signs until {visit.store.calendar.spelt(ends)}"
        )
        consequence = (
            "That earlier secret stops at once, so make sure that your shop has the present one."
        )
    else:
        consequence = (
            "The present secret signs as well for a while. Give your shop the new one by then."
        )
    return Confirmation("Make a new secret?", facts, consequence, "Rotate the secret")


def _secret_of(endpoint: EndpointWithSecret, advice: str) -> Redirect:
    secret = Secret("The endpoint's signing secret", advice, endpoint.secret)
    return Redirect("/webhooks", secret=secret)
