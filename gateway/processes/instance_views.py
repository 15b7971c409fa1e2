"""Instances and their histories, as they are shown."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from gateway.core.errors import NotFound
from gateway.infra.database import Unit
from gateway.processes.decisions import feel
from gateway.processes.moves import Outcome
from gateway.processes.moving import InstanceStatus
from gateway.processes.versions import load_version


class Place(Struct):
    element: str
    since: datetime
    name: str = ""


class InstanceSummary(Struct):
    id: str
    definition_id: str
    process: str
    version: int
    status: InstanceStatus
    waiting_at: list[Place]
    started_by: Annotated[str, Meta(description="A person, an API key or a type of event.")]
    event_id: str | None
    reference_id: Annotated[
        str | None, Meta(description="The variable of that name, at the start.")
    ]
    error: str | None
    created_at: datetime
    ended_at: datetime | None


class InstanceObject(InstanceSummary):
    variables: Annotated[Any, Meta(description="An object. Numbers and times are strings.")]


class HistoryEntry(Struct):
    number: int
    element: Annotated[str | None, Meta(description="Null where `note` says what a person did.")]
    via: Annotated[str | None, Meta(description="The sequence flow that led here.")]
    entered_at: datetime
    left_at: datetime | None
    outcome: Outcome | None
    note: str | None
    name: str | None = None


_COLUMNS = """
    id, definition_id, number AS version, status, started_by, event_id, reference_id, error,
    created_at, ended_at,
    (SELECT name FROM process_definition WHERE id = instance.definition_id) AS process,
    ARRAY(
        SELECT json_build_object('element', element, 'since', min(entered_at))
        FROM process_visit
        WHERE instance.ended_at IS NULL AND instance_id = instance.id AND outcome IS NULL
          AND element IS NOT NULL
        GROUP BY element
        ORDER BY min(number)
    ) AS waiting_at
"""


async def list_instances(
    unit: Unit, store_id: str, after: str | None, limit: int, **columns: str | int | None
) -> list[InstanceSummary]:
    """Newest first, of those with the given value in each of `columns`."""
    filters = {name: value for name, value in columns.items() if value is not None}
    found = await unit.rows(
        InstanceSummary,
        f"""
        SELECT {_COLUMNS} FROM process_instance AS instance
        WHERE store_id = %(store_id)s AND id < %(after)s
          {" ".join(f"AND {name} = %({name})s" for name in filters)}
        ORDER BY id DESC
        LIMIT %(limit)s
        """,
        store_id=store_id,
        after=after or "~",
        limit=limit,
        **filters,
    )
    for instance in found:
        await _name_places(unit, instance)
    return found


async def find_instance(unit: Unit, store_id: str, instance_id: str) -> InstanceObject:
    instance = await unit.row(
        InstanceObject,
        f"""
        SELECT {_COLUMNS}, variables FROM process_instance AS instance
        WHERE id = %(id)s AND store_id = %(store_id)s
        """,
        id=instance_id,
        store_id=store_id,
    )
    if instance is None:
        raise NotFound("instance")
    instance.variables = feel.for_json(feel.loads(instance.variables))
    await _name_places(unit, instance)
    return instance


async def history_of(
    unit: Unit, instance: InstanceSummary, after: int, limit: int
) -> list[HistoryEntry]:
    entries = await unit.rows(
        HistoryEntry,
        """
        SELECT * FROM process_visit
        WHERE instance_id = %(id)s AND number > %(after)s
        ORDER BY number
        LIMIT %(limit)s
        """,
        id=instance.id,
        after=after,
        limit=limit,
    )
    nodes = (await load_version(unit, instance.definition_id, instance.version)).model.nodes
    for entry in entries:
        entry.name = nodes[entry.element].name if entry.element else None
    return entries


async def _name_places(unit: Unit, instance: InstanceSummary) -> None:
    for place in instance.waiting_at:
        version = await load_version(unit, instance.definition_id, instance.version)
        place.name = version.model.nodes[place.element].name
