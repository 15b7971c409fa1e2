"""Call activities: starts the called instance, and brings its end back to the caller.

Each is a commit of its own, so that no chain of calls holds anything up for long. Only an instance
that completes without a wait does both in one.
"""

from datetime import datetime

from msgspec import Struct

from gateway.flows.flows import FLOW
from gateway.infra.db.unit import Unit
from gateway.infra.work.wakeups import wake_at_once
from gateway.processes.decisions import feel
from gateway.processes.diagrams.structure import self_starting
from gateway.processes.engine.model import CatchableError, Move
from gateway.processes.engine.versions import Version, load_version
from gateway.processes.instances import family, saving
from gateway.processes.instances.isolation import contained
from gateway.processes.instances.saving import Instance

BATCH = 50
MAX_DEPTH = 10
# Under one instance that nothing has called.
MAX_CALLED = 1000

CANCELLED = CatchableError("cancelled", "The instance that it called was cancelled.")


class _Due(Struct):
    store_id: str
    instance_id: str
    visit: int


class _Call(Struct):
    visit: int
    callee_id: str
    inputs: str
    child_id: str | None
    failure: CatchableError | None


class _Prospect(Struct):
    # None while it is a draft.
    number: int | None
    name: str
    called: int
    root_definition_id: str
    root_number: int


async def run_calls(unit: Unit, now: datetime) -> int:
    due = await unit.rows(
        _Due,
        """
        SELECT {fields}
        FROM (
            SELECT instance_id, visit FROM process_call_activity
            WHERE is_due AND NOT is_held
            ORDER BY instance_id, visit
            LIMIT %(count)s
        ) AS call, LATERAL (
            SELECT store_id FROM process_instance WHERE id = call.instance_id
            FOR UPDATE SKIP LOCKED
        ) AS caller
        """,
        count=BATCH,
    )
    for each in due:
        what = f"run a call of the instance {each.instance_id}"
        async with contained(unit, each.store_id, what, now, each.instance_id):
            await _run(unit, each, now)
    if FLOW in unit.wakes:
        wake_at_once(unit, FLOW)
    return len(due)


async def _run(unit: Unit, due: _Due, now: datetime) -> None:
    caller, version = await saving.lock_instance(unit, due.store_id, due.instance_id)
    child = None
    for child_id in await family.children_at(unit, caller.id, [due.visit]):
        child, _ = await saving.lock_instance(unit, due.store_id, child_id)
    for call in await unit.rows_after(
        """
        taken AS (
            UPDATE process_call_activity SET is_due = false
            WHERE instance_id = %(id)s AND visit = %(visit)s AND is_due AND NOT is_held
            RETURNING *
        )
        """,
        _Call,
        "SELECT {fields} FROM taken",
        id=caller.id,
        visit=due.visit,
    ):
        if child:
            move = await _answer(unit, caller, version, call, child, now)
        else:
            move = await _start(unit, caller, version, call, now)
        if move:
            await saving.store_move(unit, caller, version, move, now)


async def _start(
    unit: Unit, caller: Instance, version: Version, call: _Call, now: datetime
) -> Move | None:
    callee = await _callee(unit, caller, call.callee_id)
    if isinstance(callee, CatchableError):
        move = version.run(caller, now).fail(call.visit, callee)
        if move.setback and move.thrown == callee:
            # A retry calls again, where it would else fail in the same way.
            move.setback.action = "stay"
        return move
    inputs = feel.loads(call.inputs)
    child = saving.new_instance(callee, inputs, caller.starter_id, caller.started_by, now)
    child.reference_id = child.reference_id or caller.reference_id
    child.parent_id, child.root_id = caller.id, caller.root_id or caller.id
    child.depth = caller.depth + 1
    # It acts for all for whom its caller acts, besides its own publisher.
    child.menders = list(dict.fromkeys([*caller.menders, version.publisher]))
    child.relieved_ids = caller.relieved_ids
    sql = """
        UPDATE process_call_activity SET child_id = %(child_id)s, inputs = '{}'
        WHERE instance_id = %(id)s AND visit = %(visit)s
    """
    await unit.execute(sql, child_id=child.id, id=caller.id, visit=call.visit)
    await saving.begin(unit, child, callee, now)
    if child.status == "completed":
        return await _answer(unit, caller, version, call, child, now)
    return None


async def _callee(unit: Unit, caller: Instance, callee_id: str) -> Version | CatchableError:
    prospect = await unit.row(
        _Prospect,
        """
        SELECT CASE WHEN callee.status = 'published' THEN latest_version END AS number, name,
               (SELECT count(*) FROM process_instance WHERE root_id = root.id) AS called,
               root.definition_id AS root_definition_id, root.number AS root_number
        FROM process_definition AS callee, process_instance AS root
        WHERE callee.id = %(id)s AND root.id = %(root_id)s
        """,
        id=callee_id,
        root_id=caller.root_id or caller.id,
    )
    if prospect is None or prospect.number is None:
        name = f'"{prospect.name}"' if prospect else callee_id
        return CatchableError("not_published", f"The process {name} is not published.")
    if caller.depth >= MAX_DEPTH:
        return CatchableError("too_deep", f"Calls go {MAX_DEPTH} deep at most.")
    if prospect.called >= MAX_CALLED:
        return CatchableError("too_many_calls", f"One instance leads to {MAX_CALLED:,} at most.")
    callee = await load_version(unit, callee_id, prospect.number)
    root = await load_version(unit, prospect.root_definition_id, prospect.root_number)
    for node in self_starting(root.model.events, callee.model.nodes.values()):
        why = f'"{node.name}" makes what its caller starts on, so that would never stop.'
        return CatchableError("forbidden", why)
    return callee


async def _answer(
    unit: Unit, caller: Instance, version: Version, call: _Call, child: Instance, now: datetime
) -> Move | None:
    """A failure that nothing catches leaves the caller waiting for the child to be mended."""
    run = version.run(caller, now)
    if child.status == "completed":
        return run.complete(call.visit, feel.loads(child.variables))
    if child.status == "cancelled":
        if run.catches(call.visit, CANCELLED):
            return run.fail(call.visit, CANCELLED)
        note = "Cancelled, as the instance that it called was"
        await saving.store_cancellation(unit, caller, version, note, now)
    failure = call.failure if child.status == "failed" else None
    if failure and await family.is_caught_above(unit, child.id, failure):
        return run.fail(call.visit, failure)
    return None
