"""The queue: human tasks, and the automated steps beside them."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.core.errors import Invalid, NotFound
from gateway.core.ids import new_id
from gateway.infra.database import Unit, Write
from gateway.processes.model import FormField
from gateway.processes.teams import OWNERS, team_names

TaskKind = Literal["human", "automated"]
TaskStatus = Literal["open", "completed", "rejected", "failed", "withdrawn"]


class LogEntry(Struct):
    at: datetime
    by: str
    action: str
    note: str | None = None


class _Task(Struct, kw_only=True):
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
    decisions: list[str] = []
    form: list[FormField] = []
    signs: Annotated[str | None, Meta(description="The payout or refund that it approves.")] = None
    about: Annotated[str | None, Meta(description="A follow-up, a payout or a refund.")] = None
    decision: str | None = None
    answers: dict[str, Any] | None = None
    log: list[LogEntry] = []
    due_at: datetime | None = None
    is_overdue: bool = False
    is_escalated: bool = False
    is_held: Annotated[bool, Meta(description="Its instance is suspended.")] = False
    created_at: datetime
    ended_at: datetime | None = None


class Task(_Task, kw_only=True):
    """As it is stored."""

    store_id: str
    # A case's task has 0.
    visit: int = 0
    arguments: str | None = None


class Progress(Struct):
    attempts: int
    last_sign_of_life_at: datetime
    next_attempt_at: datetime | None
    note: Annotated[str | None, Meta(description="Its last error, or what it waits for.")]
    failure_id: Annotated[str | None, Meta(description="Its entry in Failure review.")]


class TaskObject(_Task, kw_only=True):
    process: str | None
    reference_id: Annotated[str | None, Meta(description="Its instance's.")]
    progress: Annotated[Progress | None, Meta(description="Of an open automated step.")]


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

_SHOWN = """
    SELECT task.*,
        (
            SELECT definition.name
            FROM process_instance AS instance
            JOIN process_definition AS definition ON definition.id = instance.definition_id
            WHERE instance.id = task.instance_id
        ) AS process,
        (SELECT reference_id FROM process_instance WHERE id = task.instance_id),
        (
            SELECT json_build_object(
                'attempts', coalesce(work.failures, 0) + (work.lease IS NOT NULL)::int
                            + coalesce(failure.attempts, 0),
                'last_sign_of_life_at', greatest(flow.alive_at, flow.changed_at),
                'next_attempt_at', CASE WHEN work.lease IS NULL THEN work.due_at END,
                'note', flow.note,
                'failure_id', failure.id
            )
            FROM flow
            LEFT JOIN work ON work.id = flow.id
            LEFT JOIN failure ON flow_id = flow.id AND failure.status IN ('open', 'retrying')
            WHERE flow.id = task.id AND task.status = 'open' AND task.kind = 'automated'
        ) AS progress
    FROM process_task AS task
    WHERE store_id = %(store_id)s
"""


async def list_tasks(
    unit: Unit,
    store_id: str,
    after: str | None,
    limit: int,
    *,
    status: str | None = None,
    kind: str | None = None,
    team: str | None = None,
    assignee_id: str | None = None,
    instance_id: str | None = None,
    case_id: str | None = None,
    overdue: bool = False,
) -> list[TaskObject]:
    """Newest first."""
    given = {
        "status": None if status == "open" else status,
        "kind": kind,
        "team": team and " ".join(team.lower().split()),
        "assignee_id": assignee_id,
        "instance_id": instance_id,
        "case_id": case_id,
    }
    filters = {name: value for name, value in given.items() if value}
    conditions = [f"{name} = %({name})s" for name in filters]
    # Written out, and in the words of the partial index that suits the other filters.
    if overdue:
        conditions.append("ended_at IS NULL AND is_overdue")
    elif status == "open":
        conditions.append("ended_at IS NULL" if filters.keys() - {"kind"} else "status = 'open'")
    return await unit.rows(
        TaskObject,
        f"""
        {_SHOWN} AND {" AND ".join([*conditions, "id < %(after)s"])}
        ORDER BY id DESC
        LIMIT %(limit)s
        """,
        store_id=store_id,
        after=after or "~",
        limit=limit,
        **filters,
    )


async def find_task(unit: Unit, store_id: str, task_id: str) -> TaskObject:
    sql = f"{_SHOWN} AND id = %(id)s"
    if task := await unit.row(TaskObject, sql, store_id=store_id, id=task_id):
        return task
    raise NotFound("task")


async def lock_task(unit: Unit, store_id: str, task_id: str) -> Task:
    """Whoever also needs its instance locks that first."""
    sql = "SELECT * FROM process_task WHERE id = %(id)s AND store_id = %(store_id)s FOR UPDATE"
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
