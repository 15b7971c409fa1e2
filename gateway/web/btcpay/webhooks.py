"""Webhooks. A plugin's key reaches only the endpoints that it has set up."""

from typing import Annotated

from msgspec import Meta, Struct

from gateway.core.errors import Invalid, NotFound, Unauthorized
from gateway.core.validation import without_login
from gateway.stores.api_keys import is_revoked
from gateway.web.api.operations import Call, Operations
from gateway.web.btcpay.permissions import WEBHOOKS
from gateway.web.btcpay.stores import AnyInput, Json
from gateway.webhooks.endpoints import BtcpayEndpoint
from gateway.webhooks.signing import new_secret
from gateway.webhooks.urls import masked

Name = Annotated[str, Meta(max_length=255)]

operations = Operations()


class Events(Struct, rename="camel"):
    everything: bool | None = None
    # Those that never happen here are kept too, as a plugin reads its list back.
    specific_events: Annotated[list[Name], Meta(max_length=100)] | None = None


class Webhook(Struct, rename="camel"):
    url: Annotated[str, Meta(max_length=2000)] | None = None
    authorized_events: Events | None = None
    enabled: bool = True
    secret: Name | None = None


@operations.add("POST", "/stores/{store}/webhooks", permission=WEBHOOKS)
async def create_webhook(call: Call, body: Webhook) -> Json:
    if not body.url:
        raise Invalid("url", "is required")
    unit, store_id, key_id, url = call.unit, call.store.id, call.caller.key_id, body.url.strip()
    endpoints = call.services.endpoints
    # A shop that connects again asks for a new one, and is still owed what waits for the old one.
    if earlier := await endpoints.left_to(unit, store_id, key_id, url):
        found = await endpoints.enable(unit, store_id, earlier)
    else:
        found = await endpoints.create(unit, store_id, url, None, "btcpay", call.now)
    call.audit(f"{'Took over the' if earlier else 'Added a'} webhook endpoint at {found.url}")
    body.secret = body.secret or new_secret()
    shown = await _set_terms(call, BtcpayEndpoint(found.id, url, key_id), body)
    return shown | {"secret": body.secret}


@operations.add("GET", "/stores/{store}/webhooks", permission=WEBHOOKS)
async def list_webhooks(call: Call, query: AnyInput) -> list[Json]:
    return [_shown(each) for each in await _own(call)]


@operations.add("GET", "/webhooks/{id}", permission=WEBHOOKS)
@operations.add("GET", "/stores/{store}/webhooks/{id}", permission=WEBHOOKS)
async def get_webhook(call: Call, query: AnyInput) -> Json:
    return _shown(await _find(call))


@operations.add("PUT", "/webhooks/{id}", permission=WEBHOOKS)
@operations.add("PUT", "/stores/{store}/webhooks/{id}", permission=WEBHOOKS)
async def change_webhook(call: Call, body: Webhook) -> Json:
    endpoint = await _find(call)
    # A login is never shown, so the URL as it was read stands for the whole one.
    if body.url and body.url != without_login(endpoint.url):
        endpoint.url = body.url.strip()
    endpoints = call.services.endpoints
    await endpoints.change(call.unit, call.store.id, call.id, endpoint.url, None, None)
    call.audit(f"Changed webhook endpoint {call.id} {masked(endpoint.url)}")
    return await _set_terms(call, endpoint, body)


@operations.add("DELETE", "/webhooks/{id}", permission=WEBHOOKS)
@operations.add("DELETE", "/stores/{store}/webhooks/{id}", permission=WEBHOOKS)
async def delete_webhook(call: Call, body: AnyInput) -> None:
    await call.services.endpoints.delete(call.unit, call.store.id, (await _find(call)).id, call.now)
    call.audit(f"Deleted webhook endpoint {call.id}")


async def _own(call: Call) -> list[BtcpayEndpoint]:
    return await call.services.endpoints.set_up_by(call.unit, call.store.id, call.caller.key_id)


async def _find(call: Call) -> BtcpayEndpoint:
    for endpoint in await _own(call):
        if endpoint.id == call.id:
            return endpoint
    raise NotFound("webhook")


async def _set_terms(call: Call, endpoint: BtcpayEndpoint, body: Webhook) -> Json:
    # A key is remembered for a moment, in which it must not undo its own revocation.
    if await is_revoked(call.unit, call.caller.key_id):
        raise Unauthorized("unauthorized", "Authorization: the API key is not known")
    if events := body.authorized_events:
        is_all = not events.specific_events if events.everything is None else events.everything
        endpoint.btcpay_events = None if is_all else events.specific_events or []
    endpoint.disabled_at = None if body.enabled else call.now
    await call.services.endpoints.set_btcpay_terms(call.unit, endpoint, body.secret or None)
    return _shown(endpoint)


def _shown(endpoint: BtcpayEndpoint) -> Json:
    events = endpoint.btcpay_events
    return {
        "id": endpoint.id,
        "url": without_login(endpoint.url),
        "enabled": endpoint.disabled_at is None,
        "automaticRedelivery": True,
        "authorizedEvents": {"everything": events is None, "specificEvents": events or []},
    }
