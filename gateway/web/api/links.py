from gateway.payments.links import LinkObject, NewLink
from gateway.web.api.operations import Call, Operations, Page, PageQuery, page_of

operations = Operations()


@operations.add("POST", "/payment-link", 201)
async def create_link(call: Call, body: NewLink) -> LinkObject:
    """Make a link that any number of people can pay through."""
    return await call.services.links.create(call.unit, call.store, body, call.now)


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
