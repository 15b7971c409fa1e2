"""The step that asks for a higher payout limit. It becomes a task of the owners, and waits."""

from decimal import Decimal

from gateway.core.errors import Invalid
from gateway.core.money import parse_amount, plain
from gateway.infra.db.unit import Unit, as_json
from gateway.processes.decisions import feel
from gateway.processes.instances.limit_requests import DECLINE, GRANT, limits_in_force
from gateway.processes.instances.task_actions import record
from gateway.processes.instances.tasks import LogEntry
from gateway.processes.setup.teams import OWNERS
from gateway.processes.steps import actions
from gateway.processes.steps.job import Job


async def ask_owners(unit: Unit, job: Job, ceiling: Decimal) -> None:
    actor, task = await job.borrow_authority(unit), job.task
    asked = parse_amount(feel.to_text(job.arguments["dailyLimit"]), 2, "USD")
    if asked <= (present := (await limits_in_force(unit, task.store_id)).daily_usd):
        raise Invalid("dailyLimit", f"is not above the present {plain(present)} USD", "not_a_raise")
    await unit.execute(
        """
        UPDATE process_task
        SET kind = 'human', escalate_to = %(owners)s, decisions = %(decisions)s, due_at = NULL,
            instructions = %(reason)s, arguments = %(arguments)s
        WHERE id = %(id)s
        """,
        id=task.id,
        owners=OWNERS,
        decisions=as_json([GRANT, DECLINE]),
        reason=job.text("reason"),
        arguments=feel.dumps({**job.arguments, "dailyLimit": asked, "ceiling": ceiling}),
    )
    task.team, task.is_overdue = OWNERS, False
    action = f"asked to raise the daily payout limit to {plain(asked)} USD"
    record(unit, task, LogEntry(job.now, actor.name, action))
    job.audit(unit, actor, action[0].upper() + action[1:])
    await actions.tell_team(unit, job, f"{actor.name} {action}.", f"/tasks/{task.id}")
