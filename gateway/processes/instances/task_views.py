"""Tasks as they are shown."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import (
    Integer,
    and_,
    case,
    cast,
    column,
    func,
    select,
    table,
)

from gateway.core.errors import NotFound
from gateway.flows.tables import failure, flow
from gateway.infra.db.listing import Listing, constant
from gateway.infra.db.unit import Unit
from gateway.infra.work.tables import work
from gateway.processes.instances.tasks import TaskFields
from gateway.processes.setup.tables import (
    process_call,
    process_definition,
    process_instance,
    process_task,
)


class Progress(Struct):
    attempts: int
    last_sign_of_life_at: datetime
    next_attempt_at: datetime | None
    note: Annotated[str | None, Meta(description="Its last error, or what it waits for.")]
    failure_id: Annotated[str | None, Meta(description="Its entry in Failure review.")]


class TaskObject(TaskFields, kw_only=True):
    process: str | None
    reference_id: Annotated[str | None, Meta(description="Its instance's, or its case's oldest.")]
    progress: Annotated[Progress | None, Meta(description="Of an open automated step.")]


_task, _instance = process_task.c, process_instance.c
# Cases import tasks, and not the other way round.
_case_payment = table("case_payment", column("case_id"), column("reference_id"))
_is_unresolved = failure.c.status.in_([constant("open"), constant("retrying")])
_attempts = (
    func.coalesce(work.c.failures, 0)
    + cast(work.c.lease.is_not(None), Integer)
    + func.coalesce(failure.c.attempts, 0)
)
_PROGRESS = (
    select(
        func.json_build_object(
            *(constant("attempts"), _attempts),
            *(constant("last_sign_of_life_at"), func.greatest(flow.c.alive_at, flow.c.changed_at)),
            *(constant("next_attempt_at"), case((work.c.lease.is_(None), work.c.due_at))),
            *(constant("note"), func.coalesce(flow.c.note, process_call.c.note)),
            *(constant("failure_id"), failure.c.id),
        )
    )
    .select_from(flow)
    .outerjoin(work, work.c.id == flow.c.id)
    .outerjoin(process_call, process_call.c.task_id == flow.c.id)
    .outerjoin(failure, and_(failure.c.flow_id == flow.c.id, _is_unresolved))
    .where(flow.c.id == _task.id)
    .where(_task.status == constant("open"), _task.kind == constant("automated"))
)
_TASKS = Listing(
    TaskObject,
    process_task,
    fields={
        "process": select(process_definition.c.name)
        .where(
            _instance.id == _task.instance_id, process_definition.c.id == _instance.definition_id
        )
        .scalar_subquery(),
        "reference_id": func.coalesce(
            select(_instance.reference_id)
            .where(_instance.id == _task.instance_id)
            .scalar_subquery(),
            select(func.min(_case_payment.c.reference_id))
            .where(_case_payment.c.case_id == _task.case_id)
            .scalar_subquery(),
        ),
        "progress": _PROGRESS.scalar_subquery(),
    },
    # In the words of the partial indexes.
    filters={
        "overdue": and_(_task.ended_at.is_(None), _task.is_overdue),
        "not_ended": _task.ended_at.is_(None),
        "open": _task.status == constant("open"),
    },
)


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
        "overdue": overdue,
    }
    filters = {name: value for name, value in given.items() if value}
    if status == "open" and not overdue:
        # They mean the same. Each has the index that suits the other filters.
        filters["not_ended" if filters.keys() - {"kind"} else "open"] = True
    return await _TASKS.page(unit, store_id, after, limit, **filters)


async def find_task(unit: Unit, store_id: str, task_id: str) -> TaskObject:
    if task := await _TASKS.find(unit, store_id, task_id):
        return task
    raise NotFound("task")
