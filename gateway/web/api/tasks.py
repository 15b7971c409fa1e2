from typing import Annotated, Any

from msgspec import Meta

from gateway.processes.instances import task_views
from gateway.processes.instances.task_actions import TaskActions
from gateway.processes.instances.task_views import TaskObject
from gateway.processes.instances.tasks import TaskKind, TaskStatus
from gateway.web.api.operations import Call, Input, Operations, Page, PageQuery, page_of
from gateway.web.api.processes import actor_of

operations = Operations(needs_processes=True)

Note = Annotated[str, Meta(max_length=2000)]


class TaskQuery(PageQuery):
    status: TaskStatus | None = None
    kind: TaskKind | None = None
    team: str | None = None
    instance_id: str | None = None
    case_id: str | None = None
    overdue: Annotated[bool, Meta(description="Only open ones whose time has passed.")] = False


class TaskNote(Input):
    note: Note = ""

    @property
    def text(self) -> str | None:
        return self.note.strip() or None


class TaskCompletion(TaskNote):
    decision: Annotated[str, Meta(description="One of the task's `decisions`.")] | None = None
    answers: Annotated[dict[str, Any], Meta(description="By the names in `form`.")] = {}  # noqa: RUF012


class TaskDelegation(TaskNote, kw_only=True):
    to: Annotated[str, Meta(description="The email address of someone in the task's team.")]


class TaskRejection(Input):
    reason: Annotated[str, Meta(max_length=2000, pattern=r"\S")]


def _actions(call: Call) -> TaskActions:
    return TaskActions(call.unit, call.store.id, call.id, actor_of(call), call.now)


@operations.add("GET", "/task")
async def list_tasks(call: Call, query: TaskQuery) -> Page[TaskObject]:
    """List human tasks and automated steps, newest first."""
    found = await task_views.list_tasks(
        call.unit,
        call.store.id,
        query.after,
        query.limit + 1,
        status=query.status,
        kind=query.kind,
        team=query.team,
        instance_id=query.instance_id,
        case_id=query.case_id,
        overdue=query.overdue,
    )
    return page_of(found, query, lambda task: task.id)


@operations.add("GET", "/task/{id}")
async def get_task(call: Call) -> TaskObject:
    """Read a task."""
    return await task_views.find_task(call.unit, call.store.id, call.id)


@operations.add("POST", "/task/{id}/take")
async def take_task(call: Call) -> TaskObject:
    """Take it from the pool. Of several who try, one wins and the others get 409."""
    await _actions(call).take()
    return await get_task(call)


@operations.add("POST", "/task/{id}/complete")
async def complete_task(call: Call, body: TaskCompletion) -> TaskObject:
    """Complete one that this key has taken, or one in the pool."""
    await _actions(call).complete(body.decision, body.answers, body.text)
    return await get_task(call)


@operations.add("POST", "/task/{id}/delegate")
async def delegate_task(call: Call, body: TaskDelegation) -> TaskObject:
    """Hand it to someone else in its team."""
    await _actions(call).delegate(body.to, body.text)
    return await get_task(call)


@operations.add("POST", "/task/{id}/return")
async def return_task(call: Call, body: TaskNote) -> TaskObject:
    """Return it to the pool."""
    await _actions(call).give_back(body.text)
    return await get_task(call)


@operations.add("POST", "/task/{id}/reject")
async def reject_task(call: Call, body: TaskRejection) -> TaskObject:
    """Refuse it. That is the failure `rejected`, which an error boundary can catch."""
    await _actions(call).reject(body.reason.strip())
    return await get_task(call)


@operations.add("POST", "/task/{id}/escalate")
async def escalate_task(call: Call, body: TaskNote) -> TaskObject:
    """Move it to the pool of the team that it escalates to, with an alert."""
    await _actions(call).escalate(call.store.livemode, body.text)
    return await get_task(call)
