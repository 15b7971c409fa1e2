from typing import Annotated, Any

from msgspec import Meta

from gateway.payments.links import MAX_TITLE_LENGTH, LinkObject
from gateway.payments.orders import Symbol
from gateway.web.api.operations import Call, Input, Operations, Page, PageQuery, page_of

operations = Operations()


class NewLink(Input):
    title: Annotated[str, Meta(max_length=MAX_TITLE_LENGTH, description="Shown to the payer.")]
    amount: Annotated[
        Any,
        Meta(
            description="Without one, the payer says how much.",
            extra_json_schema={"type": ["string", "number", "null"]},
            examples=["19.99"],
        ),
    ] = None
    currency: Annotated[Symbol, Meta(description="The store's by default.")] | None = None


@operations.add("POST", "/payment-link", 201)
async def create_link(call: Call, body: NewLink) -> LinkObject:
    """Make a link that any number of people can pay through."""
    amount = None if body.amount is None else str(body.amount)
    links = call.services.links
    return await links.create(call.unit, call.store, body.title, amount, body.currency, call.now)


@operations.add("GET", "/payment-link")
async def list_links(call: Call, query: PageQuery) -> Page[LinkObject]:
    """List payment links, newest first."""
    links = call.services.links
    found = await links.newest_first(call.unit, call.store, query.after, query.limit + 1)
    return page_of(found, query, lambda link: link.id)


@operations.add("GET", "/payment-link/{id}")
async def get_link(call: Call) -> LinkObject:
    """Read a payment link."""
    return await call.services.links.find(call.unit, call.store, call.id)


@operations.add("POST", "/payment-link/{id}/deactivate")
async def deactivate_link(call: Call) -> LinkObject:
    """Stop a link from making payments. Those that it has made stay open."""
    return await call.services.links.deactivate(call.unit, call.store, call.id)
