"""Definitions: a draft that can always be edited, and the versions published from it."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from gateway.core import clock
from gateway.core.errors import Conflict, Invalid, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, as_json
from gateway.processes.decisions.catalog import published_keys
from gateway.processes.diagrams import names, schedules
from gateway.processes.diagrams.dataflow import unset_variables
from gateway.processes.diagrams.model import ElementProblem, Model
from gateway.processes.diagrams.reading import name_in, read_model
from gateway.processes.files.model_cache import KeptModels, fingerprint_of
from gateway.processes.files.safe_xml import xml_text
from gateway.processes.setup import subscriptions
from gateway.processes.setup.authority import Actor
from gateway.processes.setup.teams import team_names
from gateway.stores.authority import workers_of

MAX_DEFINITIONS = 200
PROBLEMS_IN_A_REFUSAL = 50

_models = KeptModels(read_model, 4)


class DefinitionObject(Struct):
    id: str
    name: str
    status: Annotated[
        Literal["draft", "published"], Meta(description="Only a published one starts instances.")
    ]
    revision: Annotated[int, Meta(description="Counts the saves of the draft.")]
    fingerprint: Annotated[str, Meta(description="The SHA-256 of the draft's XML.")]
    version: Annotated[int | None, Meta(description="The last one published.")]
    has_unpublished_changes: bool
    events: Annotated[list[str], Meta(description="Those that start an instance.")]
    cycle: Annotated[str | None, Meta(description="That of its timer start, while published.")]
    message: Annotated[str | None, Meta(description="The one that starts an instance.")]
    next_start_at: Annotated[datetime | None, Meta(description="When that timer is next due.")]
    created_at: datetime
    updated_at: datetime


class VersionObject(Struct):
    definition_id: str
    version: int
    fingerprint: str
    published_by: str
    published_at: datetime
    running: int
    suspended: int


class Findings(Struct):
    problems: list[ElementProblem]
    warnings: list[ElementProblem]


_SELECT = """
    SELECT id, name, status, revision, definition.fingerprint, latest_version AS version,
           definition.fingerprint IS DISTINCT FROM latest.fingerprint AS has_unpublished_changes,
           ARRAY(
               SELECT event_type FROM process_subscription
               WHERE definition_id = definition.id ORDER BY 1
           ) AS events,
           (
               SELECT name FROM process_name WHERE definition_id = definition.id AND kind = 'start'
           ) AS message,
           cycle, next_start_at, created_at, updated_at
    FROM process_definition AS definition
    LEFT JOIN process_version AS latest ON definition_id = id AND number = latest_version
    LEFT JOIN LATERAL (
        SELECT cycle, due_at AS next_start_at FROM process_schedule
        WHERE store_id = %(store_id)s AND definition_id = definition.id AND ends_at IS NULL
    ) AS schedule ON true
    WHERE store_id = %(store_id)s
"""


async def list_definitions(
    unit: Unit, store_id: str, after: str | None = None, limit: int = MAX_DEFINITIONS
) -> list[DefinitionObject]:
    sql = f"{_SELECT} AND id < coalesce(%(after)s, '~') ORDER BY id DESC LIMIT %(limit)s"
    return await unit.rows(DefinitionObject, sql, store_id=store_id, after=after, limit=limit)


async def find_definition(unit: Unit, store_id: str, definition_id: str) -> DefinitionObject:
    sql = f"{_SELECT} AND id = %(id)s"
    if found := await unit.row(DefinitionObject, sql, store_id=store_id, id=definition_id):
        return found
    raise NotFound("process")


async def versions_of(unit: Unit, store_id: str, definition_ids: list[str]) -> list[VersionObject]:
    """Newest first, also those whose instances have all ended."""
    return await unit.rows(
        VersionObject,
        """
        SELECT definition_id, number AS version, fingerprint, published_by, published_at, counted.*
        FROM process_version AS published, LATERAL (
            SELECT count(*) FILTER (WHERE status = 'running') AS running,
                   count(*) FILTER (WHERE status = 'suspended') AS suspended
            FROM process_instance
            WHERE store_id = %(store_id)s AND status IN ('running', 'suspended')
              AND definition_id = published.definition_id AND number = published.number
        ) AS counted
        WHERE definition_id = ANY(%(ids)s)
        ORDER BY number DESC
        """,
        store_id=store_id,
        ids=definition_ids,
    )


async def xml_of(unit: Unit, store_id: str, definition_id: str, version: int | None = None) -> str:
    """Of a version, or else of the draft."""
    for xml in await unit.column(
        str,
        """
        SELECT coalesce(xml, draft)
        FROM process_definition
        LEFT JOIN process_version ON definition_id = id AND number = %(version)s::bigint
        WHERE id = %(id)s AND store_id = %(store_id)s
          AND (number IS NULL) = (%(version)s::bigint IS NULL)
        """,
        id=definition_id,
        store_id=store_id,
        version=version,
    ):
        return xml
    raise NotFound("process" if version is None else "version")


async def create_definition(
    unit: Unit, store_id: str, source: str | bytes, now: datetime
) -> DefinitionObject:
    """Takes any BPMN file, whether or not it could run."""
    xml, definition_id = xml_text(source), new_id("prc", now)
    name = name_in(xml) or "Untitled process"
    await _models.read(unit, xml)
    await subscriptions.lock(unit, store_id)
    if not await unit.execute(
        """
        INSERT INTO process_definition (
            id, store_id, name, draft, fingerprint, created_at, updated_at
        )
        SELECT %(id)s, %(store_id)s, %(name)s, %(xml)s, %(fingerprint)s, %(now)s, %(now)s
        WHERE (SELECT count(*) FROM process_definition WHERE store_id = %(store_id)s) < %(most)s
        """,
        id=definition_id,
        store_id=store_id,
        name=name,
        xml=xml,
        fingerprint=fingerprint_of(xml),
        now=now,
        most=MAX_DEFINITIONS,
    ):
        raise Conflict("too_many_processes", f"A store can have {MAX_DEFINITIONS} at most.")
    return await find_definition(unit, store_id, definition_id)


async def save_draft(
    unit: Unit,
    store_id: str,
    definition_id: str,
    source: str | bytes,
    revision: int | None,
    now: datetime,
) -> DefinitionObject:
    """What is published goes on as it is, and under its name."""
    await find_definition(unit, store_id, definition_id)
    xml = xml_text(source)
    await _models.read(unit, xml)
    await _locked(unit, store_id, definition_id, revision)
    await unit.execute(
        """
        UPDATE process_definition
        SET draft = %(xml)s, fingerprint = %(fingerprint)s, revision = revision + 1,
            name = coalesce(CASE WHEN latest_version IS NULL THEN %(name)s END, name),
            updated_at = %(now)s
        WHERE id = %(id)s AND fingerprint <> %(fingerprint)s
        """,
        id=definition_id,
        xml=xml,
        fingerprint=fingerprint_of(xml),
        name=name_in(xml),
        now=now,
    )
    return await find_definition(unit, store_id, definition_id)


async def findings_of(unit: Unit, store_id: str, source: str | bytes) -> Findings:
    model, problems = await _checked(unit, store_id, xml_text(source))
    return Findings(problems, model.warnings if problems else warnings_of(model))


def warnings_of(model: Model) -> list[ElementProblem]:
    return [*model.warnings, *unset_variables(model)]


async def publish(
    unit: Unit, store_id: str, definition_id: str, actor: Actor, revision: int | None, now: datetime
) -> DefinitionObject:
    await _models.read(unit, await xml_of(unit, store_id, definition_id))
    definition = await _locked(unit, store_id, definition_id, revision)
    xml = await xml_of(unit, store_id, definition_id)
    model, problems = await _checked(unit, store_id, xml)
    if not problems and model.start.message:
        problems = await names.rival_start(unit, store_id, definition_id, model.start)
    if problems:
        named = [f"{each.name} ({each.element}): {each.why}." for each in problems]
        if more := named[PROBLEMS_IN_A_REFUSAL:]:
            named[PROBLEMS_IN_A_REFUSAL:] = [f"And {len(more)} more."]
        raise Invalid("diagram", f"cannot run. {' '.join(named)}", "cannot_run")
    if definition.has_unpublished_changes:
        await unit.execute(
            """
            WITH published AS (
                INSERT INTO process_version (
                    definition_id, number, xml, fingerprint, model, publisher_id, published_by,
                    published_at
                )
                SELECT id, %(number)s, draft, fingerprint, %(model)s, %(by_id)s, %(by)s, %(now)s
                FROM process_definition WHERE id = %(id)s
            )
            UPDATE process_definition
            SET latest_version = %(number)s, name = coalesce(%(name)s, name)
            WHERE id = %(id)s
            """,
            id=definition_id,
            number=(definition.version or 0) + 1,
            name=name_in(xml),
            model=as_json(model),
            by_id=actor.id,
            by=actor.name,
            now=now,
        )
    else:
        await replace_lost_publisher(unit, store_id, definition_id, actor, now)
    sql = "UPDATE process_definition SET status = 'published' WHERE id = %(id)s"
    await unit.execute(sql, id=definition_id)
    await subscriptions.subscribe(unit, store_id, definition_id, model.events, now)
    await names.register(unit, store_id, definition_id, model)
    # By the time under the lock, before which the old cycle may have started an instance.
    cycle = model.start.cycle
    await schedules.publish(unit, store_id, definition_id, definition.version, cycle, clock.now())
    return await find_definition(unit, store_id, definition_id)


async def replace_lost_publisher(
    unit: Unit, store_id: str, definition_id: str, actor: Actor, now: datetime
) -> bool:
    """If the last version's publisher has left, its diagram becomes a version of the actor's."""
    await _locked(unit, store_id, definition_id, None)
    return bool(
        await unit.execute(
            """
            WITH published AS (
                INSERT INTO process_version (
                    definition_id, number, xml, fingerprint, model, publisher_id, published_by,
                    published_at
                )
                SELECT id, number + 1, xml, latest.fingerprint, model, %(by_id)s, %(by)s, %(now)s
                FROM process_definition
                JOIN process_version AS latest ON definition_id = id AND number = latest_version
                WHERE id = %(id)s AND publisher_id <> ALL(%(workers)s::text[])
                RETURNING number
            )
            UPDATE process_definition SET latest_version = number FROM published WHERE id = %(id)s
            """,
            id=definition_id,
            workers=list(await workers_of(unit, store_id)),
            by_id=actor.id,
            by=actor.name,
            now=now,
        )
    )


async def unpublish(
    unit: Unit, store_id: str, definition_id: str, now: datetime
) -> DefinitionObject:
    """No more instances start. Those that have started go on."""
    await _locked(unit, store_id, definition_id, None)
    sql = "UPDATE process_definition SET status = 'draft' WHERE id = %(id)s"
    await unit.execute(sql, id=definition_id)
    await subscriptions.subscribe(unit, store_id, definition_id, [], now)
    await schedules.unpublish(unit, definition_id)
    await names.register(unit, store_id, definition_id, None)
    return await find_definition(unit, store_id, definition_id)


async def delete_definition(unit: Unit, store_id: str, definition_id: str) -> DefinitionObject:
    definition = await _locked(unit, store_id, definition_id, None)
    if definition.version:
        raise Conflict("was_published", "A process that has been published stays on record.")
    await unit.execute("DELETE FROM process_definition WHERE id = %(id)s", id=definition_id)
    return definition


async def _locked(
    unit: Unit, store_id: str, definition_id: str, revision: int | None
) -> DefinitionObject:
    await subscriptions.lock(unit, store_id)
    definition = await find_definition(unit, store_id, definition_id)
    if revision not in (None, definition.revision):
        raise Conflict("stale_revision", "The draft has been changed since you read it.")
    return definition


async def _checked(unit: Unit, store_id: str, xml: str) -> tuple[Model, list[ElementProblem]]:
    model, in_the_file = await _models.read(unit, xml)
    model, problems = await names.with_callees(unit, store_id, model)
    problems = in_the_file + problems
    teams, tables = await team_names(unit, store_id), await published_keys(unit, store_id)
    for node in model.nodes.values():
        for setting, known, what in (
            ("team", teams, "team"),
            ("escalateTo", teams, "team"),
            ("table", tables, "published decision table"),
        ):
            if (name := node.settings.get(setting)) is not None and name not in known:
                problems.append(
                    ElementProblem(node.id, node.name, f"there is no {what} named {name}")
                )
    return model, problems
