"""The queue: human tasks, and the automated steps beside them."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.core.errors import Invalid, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, Write
from gateway.processes.diagrams.model import FormField
from gateway.processes.setup.teams import OWNERS, team_names

TaskKind = Literal["human", "automated"]
TaskStatus = Literal["open", "completed", "rejected", "failed", "withdrawn"]


class LogEntry(Struct):
    at: datetime
    by: str
    action: str
    note: str | None = None


class TaskFields(Struct, kw_only=True):
    id: str
    kind: TaskKind
    name: str
    status: TaskStatus = "open"
    instance_id: str | None = None
    element: str | None = None
    case_id: str | None = None
    step: Annotated[str | None, Meta(description="What an automated one does.")] = None
    team: str | None = None
    escalate_to: str | None = None
    assignee_id: str | None = None
    assignee: str | None = None
    instructions: str | None = None
    request: Annotated[str | None, Meta(description="To the outsider who may complete it.")] = None
    decisions: list[str] = []
    form: list[FormField] = []
    signs: Annotated[str | None, Meta(description="The payout or refund that it approves.")] = None
    about: Annotated[str | None, Meta(description="A follow-up, screening, payout or refund.")] = (
        None
    )
    decision: str | None = None
    answers: dict[str, Any] | None = None
    log: list[LogEntry] = []
    due_at: datetime | None = None
    is_overdue: bool = False
    is_escalated: bool = False
    is_held: Annotated[bool, Meta(description="Its instance is suspended.")] = False
    created_at: datetime
    ended_at: datetime | None = None

    @property
    def file_fields(self) -> list[FormField]:
        return [each for each in self.form if each.type == "file"]


class Task(TaskFields, kw_only=True):
    """As it is stored."""

    store_id: str
    # A case's task has 0.
    visit: int = 0
    arguments: str | None = None


OPEN = Write(
    "new_tasks",
    """
    new_task AS (
        INSERT INTO process_task
        SELECT * FROM json_populate_recordset(NULL::process_task, %(new_tasks)s)
    )
    """,
)
UPDATE = Write(
    "changed_tasks",
    """
    next_task AS (SELECT * FROM json_populate_recordset(NULL::process_task, %(changed_tasks)s)),
    changed_task AS (
        UPDATE process_task AS task
        SET (status, team, assignee_id, assignee, decision, answers, log, is_overdue,
             is_escalated, ended_at)
          = (next.status, next.team, next.assignee_id, next.assignee, next.decision, next.answers,
             next.log, next.is_overdue, next.is_escalated, next.ended_at)
        FROM next_task AS next
        WHERE task.id = next.id AND task.id = ANY(ARRAY(SELECT id FROM next_task))
    )
    """,
)


async def load_task(unit: Unit, task_id: str) -> Task:
    if task := await unit.row(
        Task, "SELECT {fields} FROM process_task WHERE id = %(id)s", id=task_id
    ):
        return task
    raise NotFound("task")


async def lock_task(unit: Unit, store_id: str, task_id: str) -> Task:
    """Whoever also needs its instance locks that first."""
    sql = (
        "SELECT {fields} FROM process_task WHERE id = %(id)s AND store_id = %(store_id)s FOR UPDATE"
    )
    if task := await unit.row(Task, sql, id=task_id, store_id=store_id):
        return task
    raise NotFound("task")


async def open_task(
    unit: Unit,
    store_id: str,
    name: str,
    team: str,
    deadline: timedelta | None,
    instructions: str | None,
    case_id: str,
    now: datetime,
) -> str:
    """One that belongs to a case, and to no diagram."""
    team = " ".join(team.lower().split())
    if team not in await team_names(unit, store_id):
        raise Invalid("team", f"there is no team named {team[:60]}")
    task = Task(
        id=new_id("tsk", now),
        store_id=store_id,
        kind="human",
        name=name,
        case_id=case_id,
        team=team,
        escalate_to=OWNERS,
        instructions=instructions,
        due_at=now + deadline if deadline else None,
        created_at=now,
    )
    unit.add(OPEN, task)
    await unit.flush()
    return task.id


async def withdraw_for_case(unit: Unit, case_id: str, now: datetime) -> None:
    await unit.execute(
        """
        UPDATE process_task SET status = 'withdrawn', ended_at = %(now)s
        WHERE case_id = %(case_id)s AND ended_at IS NULL
        """,
        case_id=case_id,
        now=now,
    )


async def hold_for_cases(unit: Unit, store_id: str, is_held: bool) -> None:
    await unit.execute(
        """
        UPDATE process_task SET is_held = %(is_held)s
        WHERE store_id = %(store_id)s AND status = 'open' AND case_id IS NOT NULL
        """,
        store_id=store_id,
        is_held=is_held,
    )
