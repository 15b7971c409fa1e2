"""When each published process with a timer start is next due.

A row's `due_at` is the first due time that has had no start. It moves on in the commit of that
start, under the store's lock for processes.
"""

from datetime import datetime
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, as_json
from gateway.processes.decisions.feel.temporal import MICROSECOND
from gateway.processes.diagrams.cycles import read_cycle
from gateway.processes.setup import subscriptions


class Schedule(Struct):
    id: str
    store_id: str
    definition_id: str
    cycle: str
    # What a cycle without a start counts from.
    anchor: datetime
    time_zone: str
    due_at: datetime | None = None
    # When a version with another cycle took over. What was due until then still starts.
    ends_at: datetime | None = None
    # The version that those start on. Until then it is the last.
    number: int | None = None

    def move_past(self, moment: datetime) -> None:
        due = read_cycle(self.cycle).after(moment, self.anchor, ZoneInfo(self.time_zone))
        self.due_at = None if due and self.ends_at and due > self.ends_at else due


class _RunningCycle(Struct):
    instance_id: str
    visit: int
    element: str
    cycle: str
    due_at: datetime
    anchor: datetime


async def time_zone_of(unit: Unit, store_id: str) -> str:
    (name,) = await unit.column(str, "SELECT time_zone FROM store WHERE id = %(id)s", id=store_id)
    return name


async def publish(
    unit: Unit,
    store_id: str,
    definition_id: str,
    before: int | None,
    cycle: str | None,
    now: datetime,
) -> None:
    """`before` is the version that was the last. An unchanged cycle keeps its place and count."""
    is_kept = False
    for old in await _of_store(unit, store_id):
        if old.definition_id == definition_id and old.ends_at is None:
            if is_kept := old.cycle == cycle:
                continue
            old.ends_at, old.number = now, before
            old.due_at = old.due_at if old.due_at and old.due_at <= now else None
            await save(unit, old)
    if cycle and not is_kept:
        zone = await time_zone_of(unit, store_id)
        new = Schedule(new_id("sch", now), store_id, definition_id, cycle, now, zone)
        new.move_past(now)
        await save(unit, new)


async def unpublish(unit: Unit, definition_id: str) -> None:
    sql = "DELETE FROM process_schedule WHERE definition_id = %(id)s"
    await unit.execute(sql, id=definition_id)


async def switch(unit: Unit, store_id: str, is_on: bool, now: datetime) -> None:
    """What falls due while processes are off is passed over, as events are."""
    for schedule in await _of_store(unit, store_id):
        schedule.due_at = None
        if is_on:
            schedule.move_past(now)
        await save(unit, schedule)


async def follow_time_zone(unit: Unit, store_id: str, name: str) -> None:
    """Before the store changes. Each cycle's next round keeps its date and its time of day, so
    that it neither repeats nor is left out."""
    await subscriptions.lock(unit, store_id)
    await _shift_running_cycles(unit, store_id, name)
    for schedule in await _of_store(unit, store_id):
        old, due = schedule.time_zone, schedule.due_at
        schedule.time_zone = name
        if read_cycle(schedule.cycle).goes_by_the_wall_clock:
            schedule.anchor = _shift(schedule.anchor, old, name)
            due = due and _shift(due, old, name)
        if due:
            schedule.move_past(due - MICROSECOND)
        await save(unit, schedule)


async def _shift_running_cycles(unit: Unit, store_id: str, name: str) -> None:
    running = await unit.rows(
        _RunningCycle,
        """
        SELECT {fields} FROM process_timer JOIN process_instance AS instance ON id = instance_id
        WHERE store_id = %(id)s AND status IN ('running', 'suspended') AND cycle IS NOT NULL
        ORDER BY instance_id
        FOR UPDATE OF process_timer
        """,
        id=store_id,
    )
    old = await time_zone_of(unit, store_id)
    shifted = [
        replace(each, due_at=_shift(each.due_at, old, name), anchor=_shift(each.anchor, old, name))
        for each in running
        if read_cycle(each.cycle).goes_by_the_wall_clock
    ]
    await unit.execute(
        """
        UPDATE process_timer AS timer SET (due_at, anchor) = (next.due_at, next.anchor)
        FROM json_populate_recordset(NULL::process_timer, %(rows)s) AS next
        WHERE (timer.instance_id, timer.visit, timer.element)
            = (next.instance_id, next.visit, next.element)
        """,
        rows=as_json(shifted),
    )


def _shift(moment: datetime, old_zone: str, new_zone: str) -> datetime:
    return moment.astimezone(ZoneInfo(old_zone)).replace(tzinfo=ZoneInfo(new_zone))


async def save(unit: Unit, schedule: Schedule) -> None:
    if schedule.ends_at and not schedule.due_at:
        await unit.execute("DELETE FROM process_schedule WHERE id = %(id)s", id=schedule.id)
        return
    await unit.execute(
        """
        INSERT INTO process_schedule
        SELECT * FROM json_populate_record(NULL::process_schedule, %(row)s)
        ON CONFLICT (id) DO UPDATE
        SET (number, anchor, time_zone, due_at, ends_at) = (
            excluded.number, excluded.anchor, excluded.time_zone, excluded.due_at, excluded.ends_at
        )
        """,
        row=as_json(schedule),
    )


async def _of_store(unit: Unit, store_id: str) -> list[Schedule]:
    sql = "SELECT {fields} FROM process_schedule WHERE store_id = %(id)s"
    return await unit.rows(Schedule, sql, id=store_id)
