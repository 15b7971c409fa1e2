"""What people do to a human task. Each action checks the task under its lock."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from gateway.clearing.payouts.model import AWAITING_APPROVAL, load_payout
from gateway.core.errors import Conflict, Forbidden, Invalid, NotFound
from gateway.flows import flows
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.payments.follow_ups.service import find_follow_up
from gateway.payments.records.order_names import order_of
from gateway.processes.decisions import feel
from gateway.processes.documents.storage import files_of_task
from gateway.processes.engine.forms import pick, read_answers
from gateway.processes.engine.model import CatchableError
from gateway.processes.engine.versions import Version
from gateway.processes.instances import limit_requests, saving, tasks
from gateway.processes.instances.tasks import LogEntry, Task
from gateway.processes.setup.authority import Actor
from gateway.processes.setup.teams import OWNERS, members_of_team
from gateway.stores.authority import Worker

APPROVE, ACCEPT = "approve", "accept"
MAX_LOG_ENTRIES = 200


@dataclass(frozen=True)
class TaskActions:
    unit: Unit
    store_id: str
    task_id: str
    actor: Actor
    now: datetime

    async def take(self) -> None:
        task = await self._open_task()
        await self._require_mine(task)
        if task.assignee_id is None:
            task.assignee_id, task.assignee = self.actor.id, self.actor.name
            await self._store(task, "took it")

    async def delegate(self, to: str, note: str | None) -> None:
        """`to` is the email address or the id of someone in the task's team."""
        task = await self._open_task()
        members, wanted = await self._require_mine(task, or_owner=True), to.strip().lower()
        member = next((each for each in members.values() if wanted in (each.id, each.name)), None)
        if member is None:
            raise Invalid("to", f"must be someone in the team {task.team}")
        task.assignee_id, task.assignee = member.id, member.name
        await self._store(task, f"delegated it to {member.name}", note)

    async def give_back(self, note: str | None) -> None:
        task = await self._open_task()
        # Someone who has left the team can still let go of it.
        if task.assignee_id != self.actor.id:
            await self._require_mine(task, or_owner=True)
        if task.assignee_id is None:
            raise Conflict("not_taken", "The task is in the pool already.")
        task.assignee_id = task.assignee = None
        await self._store(task, "returned it to the pool", note)

    async def escalate(self, livemode: bool, note: str | None) -> None:
        task = await self._open_task()
        if task.is_escalated:
            raise Conflict("already_escalated", "The task has been escalated already.")
        # Or the team that it escalates to could help itself to it.
        await self._require_mine(task, or_owner=True)
        await escalate(self.unit, task, livemode, self.actor.name, note, self.now)
        await self.unit.flush()

    async def complete(
        self,
        decision: str | None,
        given: Mapping[str, object],
        note: str | None,
        code_was_checked: bool = False,
        password_was_checked: bool = False,
    ) -> None:
        task, held = await self._open_task_to_end()
        if decision and not task.decisions:
            raise Invalid("decision", "this task takes none")
        task.decision = pick("decision", decision or "", task.decisions) if task.decisions else None
        if task.signs and task.decision == APPROVE:
            if not code_was_checked:
                raise Forbidden("Approving this takes a person's two-step code, in the dashboard.")
            # The service would refuse too, but only after the task had gone.
            payout = await load_payout(self.unit, self.store_id, task.signs)
            if self.actor.name in payout.requesters:
                raise Conflict("second_person_needed", "You had a part in asking for this one.")
            # Or the signature could be kept for a refund whose address is given afterwards.
            state = (await flows.load(self.unit, [payout.id]))[payout.id].state
            if state != AWAITING_APPROVAL:
                raise Conflict(
                    "not_awaiting_approval", f"It does not wait for approval: it is {state}."
                )
        if task.about and task.decision == ACCEPT:
            await _refuse_unless_acceptable(self.unit, self.store_id, task.about)
        files = await files_of_task(self.unit, task.id) if task.file_fields else []
        answers = read_answers(task.form, given, files)
        if task.step == limit_requests.STEP:
            if task.decision == limit_requests.GRANT and not password_was_checked:
                raise Forbidden("Granting this takes an owner's password, in the dashboard.")
            answers = await limit_requests.settle(self.unit, task, self.actor, self.now)
        action = f"decided: {task.decision}" if task.decision else "completed it"
        entry = LogEntry(self.now, self.actor.name, action, note)
        await store_completion(self.unit, task, held, answers, entry)

    async def reject(self, reason: str) -> None:
        """It is the failure `rejected`. The instance never goes on as if the task were done."""
        task, held = await self._open_task_to_end()
        task.status = "rejected"
        self._log(task, "rejected it", reason)
        if held:
            instance, version = held
            move = version.run(instance, self.now).fail(
                task.visit, CatchableError("rejected", reason)
            )
            await saving.store_move(self.unit, instance, version, move, self.now)
        await self.unit.flush()

    async def _open_task(self, locked: Task | None = None) -> Task:
        task = locked or await tasks.lock_task(self.unit, self.store_id, self.task_id)
        if task.kind != "human":
            raise Conflict("automated_step", "This is an automated step, which no person does.")
        if task.status != "open":
            raise Conflict("task_ended", f"The task is already {task.status}.")
        return task

    async def _open_task_to_end(self) -> tuple[Task, tuple[saving.Instance, Version] | None]:
        """A case's task has no instance."""
        held = await saving.lock_with_task(self.unit, self.store_id, self.task_id)
        task = await self._open_task(held[2] if held else None)
        await self._require_mine(task)
        if task.is_held:
            raise Conflict("instance_suspended", "Its instance is suspended. Resume that first.")
        task.assignee_id, task.assignee, task.ended_at = self.actor.id, self.actor.name, self.now
        return task, held[:2] if held else None

    async def _require_mine(self, task: Task, or_owner: bool = False) -> dict[str, Worker]:
        """A task in the pool is any member's. Returns the members."""
        members = await members_of_team(self.unit, self.store_id, task.team or OWNERS)
        if (me := members.get(self.actor.id)) is None:
            raise Forbidden(f"This task is for the team {task.team}, which you are not in.")
        if task.assignee_id not in (None, me.id) and not (or_owner and me.role == "owner"):
            raise Conflict("already_taken", f"{task.assignee} has taken this task.")
        return members

    def _log(self, task: Task, action: str, note: str | None) -> None:
        record(self.unit, task, LogEntry(self.now, self.actor.name, action, note))

    async def _store(self, task: Task, action: str, note: str | None = None) -> None:
        self._log(task, action, note)
        await self.unit.flush()


async def store_completion(
    unit: Unit,
    task: Task,
    held: tuple[saving.Instance, Version] | None,
    answers: Mapping[str, feel.Value],
    entry: LogEntry,
) -> None:
    task.status, task.answers = "completed", feel.for_json(answers)
    record(unit, task, entry)
    if held:
        instance, version = held
        result = {**answers, "decision": task.decision, "by": entry.by, "note": entry.note}
        move = version.run(instance, entry.at).complete(task.visit, result)
        await saving.store_move(unit, instance, version, move, entry.at)
    await unit.flush()


async def escalate(
    unit: Unit, task: Task, livemode: bool, by: str, note: str | None, now: datetime
) -> None:
    task.team, task.is_escalated = task.escalate_to, True
    task.assignee_id = task.assignee = None
    record(unit, task, LogEntry(now, by, f"escalated it to {task.team}", note))
    message = f'The task "{task.name}" was escalated to {task.team}. {note or ""}'.strip()
    about = await unit.column(
        str,
        """
        SELECT reference_id FROM process_instance WHERE id = %(instance_id)s
        UNION ALL
        SELECT min(reference_id) FROM case_payment WHERE case_id = %(case_id)s
        """,
        instance_id=task.instance_id,
        case_id=task.case_id,
    )
    raise_alert(
        unit,
        task.store_id,
        livemode,
        "process_task_escalated",
        message,
        now,
        link=f"/tasks/{task.id}",
        order=await order_of(unit, task.store_id, about[0]),
        task_id=task.id,
    )


async def _refuse_unless_acceptable(unit: Unit, store_id: str, about: str) -> None:
    """The step that follows would refuse too, but only after the task had gone."""
    with suppress(NotFound):
        follow_up = await find_follow_up(unit, store_id, about)
        if follow_up.status == "open" and not follow_up.can_accept:
            cause = "Its money cannot be accepted: it is refunded, or the order was paid before."
            raise Conflict("nothing_to_accept", cause)


def record(unit: Unit, task: Task, entry: LogEntry) -> None:
    task.log = [*task.log, entry][-MAX_LOG_ENTRIES:]
    unit.add(tasks.UPDATE, task)
