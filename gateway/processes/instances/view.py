"""Instances and their histories, as they are shown."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct
from sqlalchemy import (
    func,
    select,
)

from gateway.core.errors import NotFound
from gateway.infra.db.listing import Expression, Listing, array_of, constant
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.engine.model import Outcome
from gateway.processes.engine.versions import load_version
from gateway.processes.instances.analytics import STOPPED
from gateway.processes.instances.saving import InstanceStatus
from gateway.processes.instances.tables import process_message_wait
from gateway.processes.setup.tables import (
    process_definition,
    process_instance,
    process_timer,
    process_visit,
)


class Place(Struct):
    element: str
    since: datetime
    name: str = ""


class PendingTimer(Struct):
    element: str
    due_at: datetime
    name: str = ""


class AwaitedMessage(Struct):
    element: str
    message: str
    correlation_key: str
    name: str = ""


class InstanceSummary(Struct):
    id: str
    definition_id: str
    process: str
    version: int
    status: InstanceStatus
    waiting_at: list[Place]
    started_by: Annotated[str, Meta(description="A person, an API key, a type of event or timer.")]
    event_id: str | None
    parent_id: Annotated[str | None, Meta(description="The instance that called it.")]
    reference_id: Annotated[
        str | None, Meta(description="The variable of that name, at the start.")
    ]
    error: str | None
    created_at: datetime
    ended_at: datetime | None


class InstanceObject(InstanceSummary):
    variables: Annotated[Any, Meta(description="An object. Numbers and times are strings.")]
    timers: Annotated[list[PendingTimer], Meta(description="When each fires next, soonest first.")]
    awaited_messages: list[AwaitedMessage]


class HistoryEntry(Struct):
    number: int
    element: Annotated[str | None, Meta(description="Null where `note` says what a person did.")]
    via: Annotated[str | None, Meta(description="The sequence flow that led here.")]
    entered_at: datetime
    left_at: datetime | None
    outcome: Annotated[
        Outcome | None, Meta(description="A step in Failure review is failed, and not yet left.")
    ]
    note: str | None
    version: int
    name: str | None = None


_instance, _visit = process_instance.c, process_visit.c
_PLACES = (
    select(
        func.json_build_object(
            constant("element"), _visit.element, constant("since"), func.min(_visit.entered_at)
        )
    )
    .where(_instance.ended_at.is_(None), _visit.instance_id == _instance.id)
    .where(_visit.outcome.is_(None), _visit.element.is_not(None))
    .group_by(_visit.element)
    .order_by(func.min(_visit.number))
)
_timer = process_timer.c
_TIMERS = (
    select(
        func.json_build_object(
            constant("element"), _timer.element, constant("due_at"), func.min(_timer.due_at)
        )
    )
    .where(_timer.instance_id == _instance.id)
    .group_by(_timer.element)
    .order_by(func.min(_timer.due_at))
)
_wait = process_message_wait.c
_AWAITED = (
    select(
        func.json_build_object(
            *(constant("element"), _wait.element, constant("message"), _wait.name),
            *(constant("correlation_key"), _wait.correlation_key),
        )
    )
    .where(_wait.instance_id == _instance.id, _instance.ended_at.is_(None))
    .order_by(_wait.visit, _wait.element)
)
_FIELDS: dict[str, Expression] = {
    "version": _instance.number,
    "process": select(process_definition.c.name)
    .where(process_definition.c.id == _instance.definition_id)
    .scalar_subquery(),
    "waiting_at": array_of(_PLACES),
}
_SUMMARIES = Listing(InstanceSummary, process_instance, fields=_FIELDS)
_DETAILS = _FIELDS | {"timers": array_of(_TIMERS), "awaited_messages": array_of(_AWAITED)}
_INSTANCES = Listing(InstanceObject, process_instance, fields=_DETAILS)


async def list_instances(
    unit: Unit, store_id: str, after: str | None, limit: int, **columns: str | int | None
) -> list[InstanceSummary]:
    """Newest first, of those with the given value in each of `columns`."""
    found = await _SUMMARIES.page(unit, store_id, after, limit, **columns)
    for instance in found:
        await _name(unit, instance, instance.waiting_at)
    return found


async def find_instance(unit: Unit, store_id: str, instance_id: str) -> InstanceObject:
    instance = await _INSTANCES.find(unit, store_id, instance_id)
    if instance is None:
        raise NotFound("instance")
    instance.variables = feel.for_json(feel.loads(instance.variables))
    await _name(
        unit, instance, [*instance.waiting_at, *instance.timers, *instance.awaited_messages]
    )
    return instance


async def history_of(
    unit: Unit, instance: InstanceSummary, after: int, limit: int
) -> list[HistoryEntry]:
    entries = await unit.rows(
        HistoryEntry,
        """
        SELECT number, element, via, entered_at, left_at, outcome, note,
               version_number AS version
        FROM process_visit
        WHERE instance_id = %(id)s AND number > %(after)s
        ORDER BY number
        LIMIT %(limit)s
        """,
        id=instance.id,
        after=after,
        limit=limit,
    )
    stopped = [] if instance.ended_at else await _stopped_visits(unit, instance)
    for entry in entries:
        if entry.number in stopped:
            entry.outcome = "failed"
        nodes = (await load_version(unit, instance.definition_id, entry.version)).model.nodes
        entry.name = nodes[entry.element].name if entry.element else None
    return entries


async def _stopped_visits(unit: Unit, instance: InstanceSummary) -> list[int]:
    store_id = (await load_version(unit, instance.definition_id, instance.version)).store_id
    sql = f"SELECT number FROM ({STOPPED}) AS stopped WHERE instance_id = %(id)s"
    return await unit.column(int, sql, id=instance.id, store_id=store_id)


async def _name(
    unit: Unit, instance: InstanceSummary, places: Sequence[Place | PendingTimer | AwaitedMessage]
) -> None:
    for place in places:
        version = await load_version(unit, instance.definition_id, instance.version)
        place.name = version.model.nodes[place.element].name
