"""Messages, as they are shown."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.core.errors import NotFound
from gateway.infra.db.listing import Listing
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.instances.tables import process_message

_STATUSES = "It is forbidden if its sender's key was revoked while it waited."


class MessageObject(Struct):
    id: str
    name: str
    correlation_key: str | None
    message_id: str | None
    variables: Annotated[Any, Meta(description="An object. Numbers are strings.")]
    status: Annotated[
        Literal["started", "delivered", "waiting", "expired", "forbidden"],
        Meta(description=_STATUSES),
    ]
    instance_id: Annotated[str | None, Meta(description="The one that it started or reached.")]
    element: str | None
    sent_by: str
    created_at: datetime
    expires_at: Annotated[datetime, Meta(description="Until when it waits for an instance.")]
    delivered_at: datetime | None


_MESSAGES = Listing(MessageObject, process_message)


async def find_message(unit: Unit, store_id: str, message_id: str, now: datetime) -> MessageObject:
    if found := await _MESSAGES.find(unit, store_id, message_id):
        return _shown(found, now)
    raise NotFound("message")


async def list_messages(
    unit: Unit, store_id: str, after: str | None, limit: int, now: datetime, **columns: str | None
) -> list[MessageObject]:
    """Newest first, of those with the given value in each of `columns`."""
    found = await _MESSAGES.page(unit, store_id, after, limit, **columns)
    return [_shown(each, now) for each in found]


def _shown(message: MessageObject, now: datetime) -> MessageObject:
    message.variables = feel.for_json(feel.loads(message.variables))
    if message.status == "waiting" and message.expires_at <= now:
        message.status = "expired"
    return message
