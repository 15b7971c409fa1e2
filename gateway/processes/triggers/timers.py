"""Timers: those that an instance waits for, and those that start one."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.ids import id_floor
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.processes.decisions.feel.temporal import MICROSECOND
from gateway.processes.diagrams import schedules
from gateway.processes.diagrams.cycles import SHORTEST
from gateway.processes.engine.model import Timer
from gateway.processes.engine.variables import due_variables
from gateway.processes.engine.versions import load_version
from gateway.processes.instances import saving
from gateway.processes.instances.isolation import contained
from gateway.processes.setup import subscriptions

BATCH = 50
STARTED_BY = "timer"
# Of one timer start's missed times. More would be a flood of work that is long out of date.
MAX_MADE_UP = 100
# A boundary's rounds that are later than this fire as one, or a customer gets a burst of reminders.
PATIENCE = timedelta(minutes=1)


class _Due(Struct):
    store_id: str
    status: str
    instance_id: str
    visit: int
    element: str


class _Fired(Struct):
    due_at: datetime
    cycle: str | None
    anchor: datetime | None


class _DueStart(Struct):
    schedule: schedules.Schedule
    number: int
    name: str
    has_processes: bool
    livemode: bool
    restored_at: datetime | None


async def fire_timers(unit: Unit, now: datetime) -> int:
    due = await unit.rows(
        _Due,
        """
        SELECT {fields}
        FROM (
            SELECT instance_id, visit, element, due_at FROM process_timer
            WHERE NOT is_held AND due_at <= %(now)s
            ORDER BY due_at
            LIMIT %(count)s
        ) AS timer, LATERAL (
            SELECT store_id, status FROM process_instance
            WHERE id = timer.instance_id
            FOR UPDATE SKIP LOCKED
        ) AS instance
        ORDER BY due_at, visit
        """,
        now=now,
        count=BATCH,
    )
    for timer in (each for each in due if each.status == "running"):
        what = f"fire a timer of the instance {timer.instance_id}"
        async with contained(unit, timer.store_id, what, now, timer.instance_id):
            await _fire(unit, timer, now)
    return len(due)


async def _fire(unit: Unit, timer: _Due, now: datetime) -> None:
    # Just before the lock, its visit may have ended, or its cycle have gone on to the next round.
    for fired in await unit.rows_after(
        """
        fired AS (
            DELETE FROM process_timer
            WHERE instance_id = %(id)s AND visit = %(visit)s AND element = %(element)s
              AND NOT is_held AND due_at <= %(now)s
            RETURNING due_at, cycle, anchor
        )
        """,
        _Fired,
        "SELECT * FROM fired",
        id=timer.instance_id,
        visit=timer.visit,
        element=timer.element,
        now=now,
    ):
        instance, version = await saving.lock_instance(unit, timer.store_id, timer.instance_id)
        move = version.run(instance, now).fire(timer.visit, timer.element)
        if fired.cycle and timer.visit not in move.ended:
            after = max(fired.due_at, now - PATIENCE)
            move.timers.append(Timer(timer.visit, timer.element, after, fired.cycle, fired.anchor))
        await saving.store_move(unit, instance, version, move, now)


async def start_scheduled(unit: Unit, store_id: str, now: datetime) -> int:
    """One instance for each due time, unless too many were missed."""
    await subscriptions.lock(unit, store_id)
    found = await unit.rows(
        _DueStart,
        """
        SELECT schedule, coalesce(number, latest_version) AS number, definition.name,
               has_processes, livemode, (SELECT restored_at FROM installation)
        FROM process_schedule AS schedule
        JOIN process_definition AS definition ON definition.id = definition_id
        JOIN store ON store.id = schedule.store_id
        WHERE schedule.store_id = %(id)s AND due_at <= %(now)s
        ORDER BY due_at
        LIMIT %(count)s
        """,
        id=store_id,
        now=now,
        count=BATCH,
    )
    for each in found:
        schedule = each.schedule
        # Published in the second after processes were switched off.
        if not each.has_processes:
            schedule.due_at = None
        if _is_far_behind(schedule, now):
            _pass_over(unit, each, now)
        for _ in range(BATCH // len(found)):
            if not (due_at := schedule.due_at) or due_at > now:
                break
            schedule.move_past(due_at)
            # So that they are listed in the order of their due times.
            now += MICROSECOND
            what = f"start the process {schedule.definition_id} by its timer"
            async with contained(unit, store_id, what, now):
                await _start(unit, each, due_at, now)
        await schedules.save(unit, schedule)
    return len(found)


def _is_far_behind(schedule: schedules.Schedule, now: datetime) -> bool:
    if not schedule.due_at or now - schedule.due_at < MAX_MADE_UP * SHORTEST:
        return False
    ahead = replace(schedule)
    for _ in range(MAX_MADE_UP):
        if ahead.due_at and ahead.due_at <= now:
            ahead.move_past(ahead.due_at)
    return ahead.due_at is not None and ahead.due_at <= now


def _pass_over(unit: Unit, start: _DueStart, now: datetime) -> None:
    schedule = start.schedule
    raise_alert(
        unit,
        schedule.store_id,
        start.livemode,
        "process_notice",
        f'The process "{start.name}" has missed more than {MAX_MADE_UP} due times since '
        f"{schedule.due_at:%Y-%m-%d %H:%M %Z}, so they are passed over. It starts again at its "
        "next one.",
        now,
        link=f"/processes/{schedule.definition_id}",
    )
    schedule.move_past(now)


async def _start(unit: Unit, start: _DueStart, due_at: datetime, now: datetime) -> None:
    schedule, restored_at = start.schedule, start.restored_at
    version = await load_version(unit, schedule.definition_id, start.number)
    variables = due_variables(due_at, ZoneInfo(schedule.time_zone))
    is_wanted, error = saving.judge_start(version, variables, now)
    if not is_wanted:
        return
    instance = saving.new_instance(version, variables, None, STARTED_BY, now)
    # The gateway that was lost may have started it, and have mailed, called or paid for it.
    if restored_at and due_at <= restored_at:
        instance.status = "suspended"
        note = "Suspended, as it may have run already in the time that a restore has lost"
        saving.note_in_history(unit, instance, note, now)
        await _tell_of_the_first(unit, start, instance, restored_at)
    await saving.begin(unit, instance, version, now, error)


async def _tell_of_the_first(
    unit: Unit, start: _DueStart, instance: saving.Instance, restored_at: datetime
) -> None:
    sql = """
        SELECT FROM process_instance
        WHERE definition_id = %(id)s AND number = %(number)s AND id >= %(first)s
          AND started_by = %(by)s
        LIMIT 1
    """
    process_id, first = instance.definition_id, id_floor("ins", restored_at)
    if not await unit.execute(
        sql, id=process_id, number=instance.number, first=first, by=STARTED_BY
    ):
        raise_alert(
            unit,
            instance.store_id,
            start.livemode,
            "process_notice",
            f'The process "{start.name}" was due between the backup and the restore. Its '
            "instances for that time are suspended. Resume those that have not run before.",
            instance.created_at,
            link=f"/instances?process={process_id}&status=suspended",
            instance_id=instance.id,
        )
