"""Lets a failed instance go on, by making the move that failed once more.

What set that move off is not done again: a step's result and a person's answer were kept. The other
branches get back the very tasks and steps that the failure had withdrawn.
"""

from datetime import datetime

from gateway.core.errors import Refusal
from gateway.flows import flows
from gateway.flows.model import FAILED, SUCCESS, Advance
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.engine.model import Move, Setback, Visit
from gateway.processes.engine.sizes import keep_within_limit
from gateway.processes.instances import outdated_tasks, saving, waits
from gateway.processes.mending.changes import timers_of
from gateway.processes.mending.records import Record
from gateway.processes.mending.repairs import Repairs
from gateway.processes.setup.authority import Actor


async def revive(unit: Unit, record: Record, setback: Setback, actor: Actor, now: datetime) -> None:
    """If it fails again, only its error changes."""
    instance, version = record.instance, record.version
    if setback.action == "stay" and setback.visit in record.tasks:
        repairs = Repairs(unit, actor, now)
        repairs.retire(record, setback.visit)
        await repairs.store()
    try:
        if setback.action == "start" and not _still_starts(record, now):
            instance.status, instance.error, instance.setback = "cancelled", None, None
            saving.note_in_history(unit, instance, "Cancelled, as it does not start on this", now)
            return await saving.store_instance(unit, instance)
        move = version.mending_run(record.position, now).replay(setback)
        instance.setback = move.setback or setback
        await keep_within_limit(unit, instance.root_id or instance.id, instance, move)
        if not move.error:
            return await _go_on(unit, record, setback, move, now)
        error = move.error
    except Refusal as fault:
        error = fault.detail
    instance.error = error.replace("\0", "")[:2000]
    saving.note_in_history(unit, instance, f"It failed again. {instance.error}", now)
    return await saving.store_instance(unit, instance)


def _still_starts(record: Record, now: datetime) -> bool:
    is_asked_for = record.instance.starter_id or record.instance.parent_id
    when = None if is_asked_for else record.version.model.start.settings.get("when")
    return not when or feel.expression(when).holds(feel.loads(record.instance.variables), now)


async def _go_on(unit: Unit, record: Record, setback: Setback, move: Move, now: datetime) -> None:
    instance, version = record.instance, record.version
    staying = [each for each in record.standing if each.number not in move.ended]
    fired = (setback.visit, feel.loads(setback.value)) if setback.action == "fire" else None
    timers = [
        each
        for each in (timers_of(record, now) if staying else ())
        if each.visit not in move.ended and (each.cycle or (each.visit, each.element) != fired)
    ]
    unasked = [
        Visit(each.number, node, each.via)
        for each in staying
        if (node := version.model.nodes[each.element]).kind in ("human", "automated")
        and each.number not in record.tasks
    ]
    for visit in unasked:
        visit.arguments = version.mending_run(record.position, now).arguments_at(visit.number)
    # Nothing was written up to here, so a refusal has left no trace.
    for stay in record.standing:
        if move.ended.get(stay.number) == stay.outcome:
            del move.ended[stay.number]
    instance.status, instance.ended_at, instance.error = "running", None, None
    if staying:
        await _reopen(unit, record, [each.number for each in staying], now)
    if version.has_joins:
        left = [each.number for each in record.standing if each not in staying]
        await saving.end_joins(unit, instance, left, now)
        await saving.hold_joins(unit, instance, False, "Resumed, as its caller was mended", now)
    for visit in unasked:
        waits.open_wait(unit, version, instance.id, instance.reference_id, visit, False, now)
    await saving.add_timers(unit, instance, version, timers)
    await saving.store_move(unit, instance, version, move, now)
    if unasked or any(task.about for each in staying if (task := record.tasks.get(each.number))):
        # While it lay failed, no event could withdraw them.
        await outdated_tasks.catch_up(unit, instance.store_id, now)


async def _reopen(unit: Unit, record: Record, visits: list[int], now: datetime) -> None:
    task_ids = await unit.column(
        str,
        """
        WITH reopened AS (
            UPDATE process_visit SET left_at = NULL, outcome = NULL, version_number = %(version)s
            WHERE instance_id = %(id)s AND number = ANY(%(visits)s::int[])
        )
        UPDATE process_task
        SET status = 'open', ended_at = NULL, is_held = false, assignee_id = NULL, assignee = NULL
        WHERE instance_id = %(id)s AND visit = ANY(%(visits)s::int[]) AND status = 'withdrawn'
        RETURNING id
        """,
        id=record.instance.id,
        version=record.instance.number,
        visits=visits,
    )
    # In its first state a flow has the idempotency key that it had.
    first = {each.flow_id: each.state for each in reversed(await flows.history(unit, task_ids))}
    for flow in (await flows.lock(unit, task_ids)).values():
        if flow.state == FAILED:
            await flows.move(unit, flow, Advance(first[flow.id]), now)
        elif flow.state != SUCCESS:
            # An attempt under way may have found its task withdrawn. This voids its verdict.
            await flows.move(unit, flow, Advance(flow.state), now)
