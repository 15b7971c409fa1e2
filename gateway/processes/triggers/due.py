"""The worker's loop: events, timers, early messages, call activities and deadlines.

None of these calls out, so each is a single transaction and needs no lease.
"""

from datetime import datetime

from msgspec import Struct

from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.infra.events.feed import read_types
from gateway.processes.decisions import feel
from gateway.processes.engine.variables import as_variables, decode_json
from gateway.processes.engine.versions import load_version
from gateway.processes.instances import joins, outdated_tasks, saving, tasks
from gateway.processes.instances.isolation import contained
from gateway.processes.instances.task_actions import escalate
from gateway.processes.setup import subscriptions
from gateway.processes.triggers import calls, messages, timers

TOPIC = joins.TOPIC
BATCH = 50
EVENTS_PER_READ = 200


class _Due(Struct):
    stores_with_events: list[str]
    stores_with_starts: list[str]
    fresh_waits: list[messages.Address]
    has_calls: bool
    has_timers: bool
    has_deadlines: bool


class _Subscription(Struct):
    definition_id: str
    latest_version: int
    event_type: str
    first_event_id: str


class _Feed(Struct):
    position: int
    first_event_id: str
    subscribed: list[_Subscription]


class _LateTask(tasks.Task, kw_only=True):
    livemode: bool


async def run_what_is_due(database: Database) -> bool:
    """True if there was anything. With nothing to do it costs one statement."""
    async with database.unit() as unit:
        (due,) = await unit.rows(
            _Due,
            """
            SELECT
                ARRAY(
                    SELECT store_id FROM process_feed AS feed
                    WHERE (
                        SELECT true FROM event
                        WHERE store_id = feed.store_id AND position IS NULL
                        ORDER BY written LIMIT 1
                    ) OR (
                        SELECT true FROM event
                        WHERE store_id = feed.store_id AND position > feed.position
                        ORDER BY position LIMIT 1
                    )
                ) AS stores_with_events,
                ARRAY(
                    SELECT DISTINCT store_id FROM process_schedule WHERE due_at <= %(now)s
                ) AS stores_with_starts,
                ARRAY(
                    SELECT to_json(wait) FROM (
                        SELECT store_id, name, correlation_key FROM process_message_wait
                        WHERE is_fresh AND NOT is_held
                        ORDER BY instance_id LIMIT %(count)s
                    ) AS wait
                ) AS fresh_waits,
                EXISTS (
                    SELECT FROM process_call_activity WHERE is_due AND NOT is_held
                ) AS has_calls,
                EXISTS (
                    SELECT FROM process_timer WHERE NOT is_held AND due_at <= %(now)s
                ) AS has_timers,
                EXISTS (
                    SELECT FROM process_task
                    WHERE ended_at IS NULL AND NOT is_overdue AND NOT is_held AND due_at <= %(now)s
                ) AS has_deadlines
            """,
            now=clock.now(),
            count=BATCH,
        )
    done = len(due.fresh_waits)
    for address in dict.fromkeys(due.fresh_waits):
        async with database.unit() as unit:
            await messages.deliver_early(unit, address, clock.now())
    if due.has_calls:
        async with database.unit() as unit:
            done += await calls.run_calls(unit, clock.now())
    for store_id in due.stores_with_events:
        async with database.unit() as unit:
            done += await read_events(unit, store_id)
    for store_id in due.stores_with_starts:
        async with database.unit() as unit:
            done += await timers.start_scheduled(unit, store_id, clock.now())
    if due.has_timers:
        async with database.unit() as unit:
            done += await timers.fire_timers(unit, clock.now())
    if due.has_deadlines:
        async with database.unit() as unit:
            done += await pass_deadlines(unit, clock.now())
    return done > 0


async def read_events(unit: Unit, store_id: str) -> int:
    """What they cause and the new place in the feed are one commit, so each counts once."""
    await subscriptions.lock(unit, store_id)
    feed = await unit.row(
        _Feed,
        """
        SELECT position, first_event_id, ARRAY(
            SELECT to_json(each_one) FROM (
                SELECT definition_id, latest_version, event_type, subscription.first_event_id
                FROM process_subscription AS subscription
                JOIN process_definition AS definition ON definition.id = definition_id
                WHERE subscription.store_id = %(id)s
            ) AS each_one
        ) AS subscribed
        FROM process_feed
        WHERE store_id = %(id)s
        """,
        id=store_id,
    )
    if feed is None:
        return 0
    types, decided = [*outdated_tasks.EVENTS, *(each.event_type for each in feed.subscribed)], []
    events, position = await read_types(
        unit, store_id, feed.position, types, feed.first_event_id, EVENTS_PER_READ
    )
    for event in events:
        variables = as_variables(decode_json(event.body))
        decided += outdated_tasks.decided_by(variables)
        if await outdated_tasks.never_waited(unit, variables):
            continue
        for each in feed.subscribed:
            if each.event_type == variables["event"] and event.age_mark >= each.first_event_id:
                number = each.latest_version
                await start_for_event(unit, store_id, each.definition_id, number, variables)
    if decided:
        await outdated_tasks.withdraw_tasks_about(unit, store_id, decided, clock.now())
    sql = "UPDATE process_feed SET position = %(position)s WHERE store_id = %(id)s"
    await unit.execute(sql, id=store_id, position=position)
    return position - feed.position


async def start_for_event(
    unit: Unit, store_id: str, definition_id: str, number: int, event: feel.Variables
) -> None:
    what, now = f"start the process {definition_id} for the event {event['event_id']}", clock.now()
    async with contained(unit, store_id, what, now):
        version = await load_version(unit, definition_id, number)
        is_wanted, error = saving.judge_start(version, event, now)
        if is_wanted:
            await saving.begin_instance(unit, version, event, None, now, error)


async def pass_deadlines(unit: Unit, now: datetime) -> int:
    late = await unit.rows(
        _LateTask,
        """
        SELECT {fields}
        FROM process_task, LATERAL (SELECT livemode FROM store WHERE id = store_id) AS store
        WHERE ended_at IS NULL AND NOT is_overdue AND NOT is_held AND due_at <= %(now)s
        ORDER BY due_at
        LIMIT %(count)s
        FOR UPDATE OF process_task SKIP LOCKED
        """,
        now=now,
        count=BATCH,
    )
    for task in late:
        task.is_overdue = True
        if task.kind == "human" and not task.is_escalated:
            await escalate(
                unit, task, task.livemode, "The gateway", "Its deadline has passed.", now
            )
        else:
            unit.add(tasks.UPDATE, task)
    return len(late)
