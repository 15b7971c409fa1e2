"""Stores a move: the instance, its history, its timers and its tasks, all in one commit."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct

from gateway.core.errors import NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, Write
from gateway.infra.events.alerts import raise_alert
from gateway.payments.records.order_names import order_of
from gateway.processes.decisions import feel
from gateway.processes.engine.model import CatchableError, Move, Setback, Timer, TokenState
from gateway.processes.engine.sizes import keep_within_limit
from gateway.processes.engine.versions import Version, load_version
from gateway.processes.instances import family, joins, waits
from gateway.processes.instances.tasks import Task
from gateway.processes.setup.authority import Actor

InstanceStatus = Literal["running", "suspended", "completed", "cancelled", "failed"]
UNFINISHED = ("running", "suspended")


class Instance(TokenState, kw_only=True):
    id: str
    store_id: str
    definition_id: str
    number: int
    status: InstanceStatus = "running"
    is_switched_off: bool = False
    # None if an event started it.
    starter_id: str | None
    started_by: str
    event_id: str | None = None
    reference_id: str | None = None
    error: str | None = None
    setback: Setback | None = None
    # Whoever has changed its course or taken it over, and those from whom it was taken over.
    menders: list[Actor] = []  # noqa: RUF012
    relieved_ids: list[str] = []  # noqa: RUF012
    # The instance that called it, and the one at the top of all those calls.
    parent_id: str | None = None
    root_id: str | None = None
    depth: int = 0
    created_at: datetime
    ended_at: datetime | None = None


class _Visit(Struct):
    instance_id: str
    number: int
    definition_id: str
    version_number: int
    entered_at: datetime
    element: str | None = None
    via: str | None = None
    left_at: datetime | None = None
    outcome: str | None = None
    note: str | None = None


def _inserting(table: str) -> Write:
    return Write(
        table,
        f"""
        new_{table} AS (
            INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %({table})s)
        )
        """,
    )


_NEW_INSTANCE = _inserting("process_instance")
_NEW_VISIT = _inserting("process_visit")
_NEW_TIMER = _inserting("process_timer")
# The ids are named twice, as a plan made while a table was small would else read all of it.
_CHANGED_INSTANCE = Write(
    "moved_instances",
    """
    moved AS (SELECT * FROM json_populate_recordset(NULL::process_instance, %(moved_instances)s)),
    moved_instance AS (
        UPDATE process_instance AS instance
        SET (status, is_switched_off, tokens, variables, visits, error, ended_at,
             number, setback, menders, relieved_ids)
          = (next.status, next.is_switched_off, next.tokens, next.variables, next.visits,
             next.error, next.ended_at, next.number, next.setback, next.menders, next.relieved_ids)
        FROM moved AS next
        WHERE instance.id = next.id AND instance.id = ANY(ARRAY(SELECT id FROM moved))
    )
    """,
)
_ENDED_VISIT = Write(
    "ended_visits",
    """
    ended AS (SELECT * FROM json_populate_recordset(NULL::process_visit, %(ended_visits)s)),
    ended_visit AS (
        UPDATE process_visit AS visit SET left_at = ended.left_at, outcome = ended.outcome
        FROM ended
        WHERE visit.instance_id = ended.instance_id AND visit.number = ended.number
          AND visit.instance_id = ANY(ARRAY(SELECT instance_id FROM ended))
          AND visit.number = ANY(ARRAY(SELECT number FROM ended))
    ),
    ended_timer AS (
        DELETE FROM process_timer AS timer USING ended
        WHERE timer.instance_id = ended.instance_id AND timer.visit = ended.number
          AND timer.instance_id = ANY(ARRAY(SELECT instance_id FROM ended))
    )
    """,
)


class _TaskRows(Struct):
    instance: Instance
    task: Task


async def lock_instance(unit: Unit, store_id: str, instance_id: str) -> tuple[Instance, Version]:
    """Nothing moves an instance, or ends one of its tasks, without holding it."""
    sql = "SELECT {fields} FROM process_instance WHERE id = %(id)s FOR UPDATE"
    instance = await unit.row(Instance, sql, id=instance_id)
    if instance is None or instance.store_id != store_id:
        raise NotFound("instance")
    return instance, await load_version(unit, instance.definition_id, instance.number)


async def lock_with_task(
    unit: Unit, store_id: str, task_id: str
) -> tuple[Instance, Version, Task] | None:
    """None unless it is a task of one of the store's instances."""
    sql = """
        SELECT instance, task
        FROM process_instance AS instance, process_task AS task
        WHERE task.id = %(id)s AND instance.id = task.instance_id
        FOR UPDATE OF instance, task
    """
    rows = await unit.row(_TaskRows, sql, id=task_id)
    if rows is None or (instance := rows.instance).store_id != store_id:
        return None
    return instance, await load_version(unit, instance.definition_id, instance.number), rows.task


async def begin_instance(
    unit: Unit,
    version: Version,
    variables: Mapping[str, feel.Value],
    starter: Actor | None,
    now: datetime,
    error: str | None = None,
) -> Instance:
    """Without a starter, the variables are those of the event that starts it."""
    started_by = starter.name if starter else variables["event"]
    instance = new_instance(version, variables, starter.id if starter else None, started_by, now)
    instance.event_id = None if starter else variables["event_id"]
    await begin(unit, instance, version, now, error)
    return instance


def new_instance(
    version: Version,
    variables: feel.Variables,
    starter_id: str | None,
    started_by: str,
    now: datetime,
) -> Instance:
    """`begin` stores it."""
    reference_id = variables.get("reference_id")
    return Instance(
        tokens="[]",
        variables=feel.dumps(variables),
        visits=0,
        id=new_id("ins", now),
        store_id=version.store_id,
        definition_id=version.definition_id,
        number=version.number,
        starter_id=starter_id,
        started_by=started_by,
        reference_id=reference_id[:80] if isinstance(reference_id, str) else None,
        created_at=now,
    )


async def begin(
    unit: Unit, instance: Instance, version: Version, now: datetime, error: str | None = None
) -> None:
    move = Move(instance, error=error) if error else version.run(instance, now).start()
    await keep_within_limit(unit, instance.root_id or instance.id, instance, move)
    await _apply(unit, instance, version, move, now)
    unit.add(_NEW_INSTANCE, instance)


def judge_start(
    version: Version, variables: feel.Variables, now: datetime
) -> tuple[bool, str | None]:
    """Whether the start event's condition lets an instance start, and the error that it gets."""
    start = version.model.start
    try:
        return feel.expression(start.settings.get("when", "true")).holds(variables, now), None
    except feel.FeelError as fault:
        # Passing it over in silence could let the very thing through that it is to catch.
        return True, f"{start.name}: {fault.detail}"


async def store_move(
    unit: Unit, instance: Instance, version: Version, move: Move, now: datetime
) -> None:
    """The caller has already ended the task that caused it, if one did."""
    await keep_within_limit(unit, instance.root_id or instance.id, instance, move)
    earlier = {number: how for number, how in move.ended.items() if number <= instance.visits}
    await _apply(unit, instance, version, move, now)
    for number, outcome in earlier.items():
        ended = {"instance_id": instance.id, "number": number, "left_at": now, "outcome": outcome}
        unit.add(_ENDED_VISIT, ended)
    await store_instance(unit, instance)
    if cut_short := [number for number, outcome in earlier.items() if outcome != "done"]:
        await waits.withdraw(unit, instance.id, cut_short, now)
    if version.has_joins and move.error:
        # They go on if it is mended.
        await hold_joins(unit, instance, True, "Suspended, as its caller has failed", now)
    elif version.has_joins and cut_short:
        await end_joins(unit, instance, list(earlier), now)
    elif version.has_joins and earlier:
        # A call that is done has left no instance to cancel.
        await joins.drop(unit, instance.id, list(earlier))


async def store_cancellation(
    unit: Unit, instance: Instance, version: Version, note: str, now: datetime
) -> None:
    instance.status, instance.ended_at = "cancelled", now
    note_in_history(unit, instance, note, now)
    await store_move(unit, instance, version, version.run(instance, now).cancel(), now)


async def store_held(
    unit: Unit, instance: Instance, is_held: bool, note: str, now: datetime
) -> None:
    """Suspends or resumes it, with all that it has called."""
    instance.status = "suspended" if is_held else "running"
    note_in_history(unit, instance, note, now)
    await store_instance(unit, instance)
    await hold_joins(unit, instance, is_held, note, now)


async def hold_joins(
    unit: Unit, instance: Instance, is_held: bool, note: str, now: datetime
) -> None:
    for child_id in await family.children_at(unit, instance.id):
        child, _ = await lock_instance(unit, instance.store_id, child_id)
        if child.status == ("running" if is_held else "suspended"):
            await store_held(unit, child, is_held, note, now)
    await waits.set_held(unit, [instance.id], is_held)


async def end_joins(
    unit: Unit, instance: Instance, visits: list[int] | None, now: datetime
) -> None:
    """At these visits, or at all. An instance for which its caller no longer waits is cancelled."""
    for child_id in await family.children_at(unit, instance.id, visits):
        child, version = await lock_instance(unit, instance.store_id, child_id)
        if child.status in UNFINISHED:
            note = "Cancelled, as its caller no longer waits for it"
            await store_cancellation(unit, child, version, note, now)
        elif child.status == "failed":
            await end_joins(unit, child, None, now)
    await joins.drop(unit, instance.id, visits)


async def store_instance(unit: Unit, *instances: Instance) -> None:
    unit.add(_CHANGED_INSTANCE, *instances)
    await unit.flush()


async def add_timers(unit: Unit, instance: Instance, version: Version, timers: list[Timer]) -> None:
    owner = {"instance_id": instance.id, "is_held": instance.status == "suspended"}
    for timer in timers:
        if due_at := await waits.due_time(unit, version, timer):
            unit.add(_NEW_TIMER, {**vars(timer), **owner, "due_at": due_at})


def note_in_history(unit: Unit, instance: Instance, note: str, now: datetime) -> None:
    """The caller stores the instance, whose count of visits this raises."""
    instance.visits += 1
    visit = _Visit(instance.id, instance.visits, instance.definition_id, instance.number, now)
    visit.left_at, visit.note = now, note
    unit.add(_NEW_VISIT, visit)


async def _apply(
    unit: Unit, instance: Instance, version: Version, move: Move, now: datetime
) -> None:
    position, is_held = move.position, instance.status == "suspended"
    instance.tokens, instance.variables = position.tokens, position.variables
    instance.visits, instance.setback = position.visits, move.setback
    for visit in move.began:
        row = _Visit(instance.id, visit.number, version.definition_id, version.number, now)
        row.element, row.via, row.outcome = visit.node.id, visit.via, move.ended.get(visit.number)
        row.left_at = now if row.outcome else None
        unit.add(_NEW_VISIT, row)
        if not row.outcome and visit.node.kind in ("human", "automated"):
            waits.open_wait(unit, version, instance.id, instance.reference_id, visit, is_held, now)
        elif not row.outcome and visit.node.kind == "call":
            joins.call(unit, version, instance.id, visit, is_held)
    joins.listen(unit, version, instance.id, move.message_waits, is_held)
    await add_timers(unit, instance, version, move.timers)
    if move.is_complete and not move.error:
        instance.status, instance.ended_at = "completed", now
    failure = None
    if move.error:
        error = move.error.replace("\0", "")[:2000]
        instance.status, instance.ended_at, instance.error = "failed", now, error
        failure = move.thrown or CatchableError("process_failed", error)
    if instance.parent_id and instance.ended_at:
        family.tell_caller(unit, instance.id, failure)
    if failure and not (
        instance.parent_id and await family.is_caught_above(unit, instance.id, failure)
    ):
        message, store_id = f"A process could not go on. {instance.error}", version.store_id
        raise_alert(
            unit,
            store_id,
            version.livemode,
            "process_failed",
            message,
            now,
            link=f"/instances/{instance.id}",
            order=await order_of(unit, store_id, instance.reference_id),
            instance_id=instance.id,
        )
