"""Withdraws the tasks about a follow-up, screening, payout or refund that was decided elsewhere."""

from datetime import datetime

from gateway.clearing.payouts.model import AWAITING_APPROVAL
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.engine.model import CatchableError
from gateway.processes.instances import saving
from gateway.processes.instances.isolation import contained

EVENTS = (
    "follow_up.resolved",
    "screening.resolved",
    *(f"{kind}.{change}" for kind in ("payout", "refund") for change in ("progress", "failed")),
)
FAILURE = CatchableError("decided_elsewhere", "What it was about has been decided elsewhere.")


def decided_by(event: feel.Variables) -> list[str]:
    """The id of what the event settles, if it settles anything."""
    if event["event"] not in EVENTS:
        return []
    subject = event[event["event"].partition(".")[0]]
    return [] if subject.get("state") == AWAITING_APPROVAL else [subject["id"]]


async def never_waited(unit: Unit, event: feel.Variables) -> bool:
    """True for a follow-up that was decided as it opened, before any task could be about it."""
    if event["event"] != "follow_up.opened":
        return False
    sql = "SELECT FROM follow_up WHERE id = %(id)s AND resolved_at = created_at"
    return bool(await unit.execute(sql, id=event["follow_up"]["id"]))


async def catch_up(unit: Unit, store_id: str, now: datetime) -> None:
    """With what was decided while no event could withdraw its task, or before that opened."""
    sql = """
        SELECT about FROM process_task AS task
        WHERE store_id = %(store_id)s AND ended_at IS NULL AND about IS NOT NULL AND (
            EXISTS (SELECT FROM follow_up WHERE id = about AND status <> 'open')
            OR EXISTS (
                SELECT FROM payout JOIN flow USING (id)
                WHERE id = about AND state <> %(awaiting)s AND (
                    changed_at > task.created_at
                    OR task.signs = about AND state IN ('SUCCESS', 'FAILED')
                )
            )
            OR starts_with(about, 'scr_') AND about NOT IN (
                SELECT screening ->> 'id' FROM payment
                WHERE store_id = %(store_id)s AND screening ->> 'status' = 'open'
            )
        )
    """
    decided = await unit.column(str, sql, store_id=store_id, awaiting=AWAITING_APPROVAL)
    await withdraw_tasks_about(unit, store_id, decided, now)


async def withdraw_tasks_about(unit: Unit, store_id: str, ids: list[str], now: datetime) -> None:
    """An error boundary can catch that. Without one, the instance has lost its purpose."""
    sql = """
        SELECT id FROM process_task
        WHERE about = ANY(%(ids)s) AND ended_at IS NULL AND store_id = %(store_id)s
    """
    for task_id in await unit.column(str, sql, ids=ids, store_id=store_id):
        held = await saving.lock_with_task(unit, store_id, task_id)
        if held is None or held[2].status != "open":
            continue
        instance, version, task = held
        what = f"withdraw a task of the instance {instance.id}"
        async with contained(unit, store_id, what, now, instance.id):
            if (run := version.run(instance, now)).catches(task.visit, FAILURE):
                await saving.store_move(unit, instance, version, run.fail(task.visit, FAILURE), now)
            else:
                note = f"Cancelled, as {task.about} was decided elsewhere"
                await saving.store_cancellation(unit, instance, version, note, now)
