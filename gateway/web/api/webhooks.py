from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from gateway.web.api.operations import Call, Input, Operations, Page, PageQuery, page_of
from gateway.webhooks import deliveries
from gateway.webhooks.deliveries import DeliveryObject, DeliveryStatus
from gateway.webhooks.endpoints import EndpointObject, EndpointWithSecret
from gateway.webhooks.signing import Format
from gateway.webhooks.urls import masked

operations = Operations()

EndpointT = TypeVar("EndpointT", bound=EndpointObject)

Url = Annotated[str, Meta(max_length=2000)]
EventTypes = Annotated[
    list[str], Meta(description="Names such as `payment.filled` or `payment.*`; `*` is all.")
]


class NewEndpoint(Input):
    url: Url
    events: EventTypes | None = None
    format: Format | None = None


class EndpointChange(Input):
    url: Url | None = None
    events: EventTypes | None = None
    format: Format | None = None


class TestEvent(Struct):
    event_id: str


class DeliveryQuery(PageQuery):
    status: DeliveryStatus | None = None
    endpoint_id: str | None = None
    event: str | None = None
    event_id: str | None = None
    reference_id: str | None = None


@operations.add("POST", "/webhook-endpoint", 201)
async def create_endpoint(call: Call, body: NewEndpoint) -> EndpointWithSecret:
    """Add an endpoint. Its secret is shown this once."""
    call.audit(f"Added a webhook endpoint at {masked(body.url)}")
    created = await call.services.endpoints.create(
        call.unit, call.store.id, body.url, body.events, body.format or "standard", call.now
    )
    return await _shown(call, created)


@operations.add("GET", "/webhook-endpoint")
async def list_endpoints(call: Call, query: PageQuery) -> Page[EndpointObject]:
    """List endpoints, newest first."""
    endpoints = call.services.endpoints
    found = await endpoints.newest_first(call.unit, call.store.id, query.after, query.limit + 1)
    if call.scope == "full":
        await endpoints.unmask(call.unit, found)
    return page_of(found, query, lambda endpoint: endpoint.id)


@operations.add("GET", "/webhook-endpoint/{id}")
async def get_endpoint(call: Call) -> EndpointObject:
    """Read an endpoint."""
    endpoint = await call.services.endpoints.find(call.unit, call.store.id, call.id)
    return await _shown(call, endpoint)


@operations.add("PATCH", "/webhook-endpoint/{id}")
async def change_endpoint(call: Call, body: EndpointChange) -> EndpointObject:
    """Change the fields that are given."""
    call.audit(f"Changed webhook endpoint {call.id} {masked(body.url or '')}".strip())
    changed = await call.services.endpoints.change(
        call.unit, call.store.id, call.id, body.url, body.events, body.format
    )
    return await _shown(call, changed)


@operations.add("DELETE", "/webhook-endpoint/{id}", 204)
async def delete_endpoint(call: Call) -> None:
    """Delete an endpoint. Its waiting deliveries are dropped."""
    call.audit(f"Deleted webhook endpoint {call.id}")
    await call.services.endpoints.delete(call.unit, call.store.id, call.id, call.now)


@operations.add("POST", "/webhook-endpoint/{id}/enable")
async def enable_endpoint(call: Call) -> EndpointObject:
    """Turn on an endpoint that was disabled for answering 410. Its held deliveries go out."""
    call.audit(f"Turned on webhook endpoint {call.id}")
    endpoint = await call.services.endpoints.enable(call.unit, call.store.id, call.id)
    return await _shown(call, endpoint)


@operations.add("POST", "/webhook-endpoint/{id}/rotate")
async def rotate_secret(call: Call) -> EndpointWithSecret:
    """Make a new secret. The old one signs as well until `old_secret_expires_at`."""
    call.audit(f"Rotated the secret of webhook endpoint {call.id}")
    endpoint = await call.services.endpoints.rotate(call.unit, call.store.id, call.id, call.now)
    return await _shown(call, endpoint)


@operations.add("POST", "/webhook-endpoint/{id}/test")
async def test_endpoint(call: Call) -> TestEvent:
    """Send an `endpoint.test` event to this endpoint alone."""
    endpoints = call.services.endpoints
    return TestEvent(await endpoints.send_test(call.unit, call.store, call.id, call.now))


@operations.add("GET", "/delivery")
async def list_deliveries(call: Call, query: DeliveryQuery) -> Page[DeliveryObject]:
    """List deliveries with their attempts, newest first."""
    found = await deliveries.list_deliveries(
        call.unit,
        call.store.id,
        query.after,
        query.limit + 1,
        status=query.status,
        endpoint_id=query.endpoint_id,
        event=query.event,
        event_id=query.event_id,
        reference_id=query.reference_id,
    )
    return page_of(found, query, lambda delivery: delivery.id)


@operations.add("GET", "/delivery/{id}")
async def get_delivery(call: Call) -> DeliveryObject:
    """Read a delivery."""
    return await deliveries.find_delivery(call.unit, call.store.id, call.id)


@operations.add("POST", "/delivery/{id}/resend")
async def resend_delivery(call: Call) -> DeliveryObject:
    """Send it again, with the same id and body and a fresh signature."""
    return await deliveries.resend(call.unit, call.store.id, call.id)


async def _shown(call: Call, endpoint: EndpointT) -> EndpointT:
    if call.scope == "full":
        await call.services.endpoints.unmask(call.unit, [endpoint])
    return endpoint
