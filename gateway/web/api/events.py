from typing import Annotated

from msgspec import Meta, Raw

from gateway.infra.event_feed import read_feed, read_payment_feed
from gateway.web.api.operations import Call, Operations, Page, PageQuery, page_of

operations = Operations()


class EventQuery(PageQuery):
    reference_id: Annotated[str, Meta(description="Only events about this payment.")] | None = None


@operations.add("GET", "/event")
async def list_events(call: Call, query: EventQuery) -> Page[Raw]:
    """List webhook bodies, oldest first. Poll with `after` set to the last `event_id` read."""
    unit, store_id, limit = call.unit, call.store.id, query.limit + 1
    if query.reference_id:
        found = await read_payment_feed(unit, store_id, query.reference_id, query.after, limit)
    else:
        found = await read_feed(unit, store_id, query.after, limit)
    page = page_of(found, query, lambda event: event.id)
    return Page([Raw(event.body) for event in page.items], page.next)
