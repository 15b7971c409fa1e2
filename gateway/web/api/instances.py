from typing import Annotated, Any

from msgspec import Meta

from gateway.core.errors import Invalid
from gateway.processes.instances import service as instances
from gateway.processes.instances import view as instance_views
from gateway.processes.instances.saving import InstanceStatus
from gateway.processes.instances.view import HistoryEntry, InstanceObject, InstanceSummary
from gateway.web.api.operations import Call, Input, Operations, Page, PageQuery, page_of
from gateway.web.api.processes import VersionNumber, actor_of

operations = Operations(needs_processes=True)


class NewInstance(Input):
    variables: dict[str, Any] = {}  # noqa: RUF012


class InstanceQuery(PageQuery):
    definition_id: str | None = None
    version: VersionNumber | None = None
    status: InstanceStatus | None = None
    reference_id: str | None = None


class InstanceCancellation(Input):
    reason: Annotated[str, Meta(max_length=2000)] = ""


@operations.add("POST", "/process/{id}/start", 201)
async def start_instance(call: Call, body: NewInstance) -> InstanceObject:
    """Start an instance of the published version. It has run up to its first wait."""
    instance_id = await instances.start(
        call.unit, call.store.id, call.id, body.variables, actor_of(call), call.now
    )
    return await instance_views.find_instance(call.unit, call.store.id, instance_id)


@operations.add("GET", "/instance")
async def list_instances(call: Call, query: InstanceQuery) -> Page[InstanceSummary]:
    """List instances, newest first."""
    found = await instance_views.list_instances(
        call.unit,
        call.store.id,
        query.after,
        query.limit + 1,
        definition_id=query.definition_id,
        number=query.version,
        status=query.status,
        reference_id=query.reference_id,
    )
    return page_of(found, query, lambda instance: instance.id)


@operations.add("GET", "/instance/{id}")
async def get_instance(call: Call) -> InstanceObject:
    """Read an instance, with its variables."""
    return await instance_views.find_instance(call.unit, call.store.id, call.id)


@operations.add("GET", "/instance/{id}/history")
async def instance_history(call: Call, query: PageQuery) -> Page[HistoryEntry]:
    """List the elements that it has come to, oldest first."""
    after = query.after or "0"
    if not after.isdecimal() or len(after) > 9:
        raise Invalid("after", "must be the number of an entry")
    instance = await get_instance(call)
    found = await instance_views.history_of(call.unit, instance, int(after), query.limit + 1)
    return page_of(found, query, lambda entry: str(entry.number))


@operations.add("POST", "/instance/{id}/suspend")
async def suspend_instance(call: Call) -> InstanceObject:
    """Hold its steps, tasks, timers and deadlines."""
    await instances.suspend(call.unit, call.store.id, call.id, actor_of(call), call.now)
    call.audit(f"Suspended the instance {call.id}")
    return await get_instance(call)


@operations.add("POST", "/instance/{id}/resume")
async def resume_instance(call: Call) -> InstanceObject:
    """Let it go on. Timers that fell due meanwhile fire now."""
    await instances.resume(call.unit, call.store.id, call.id, actor_of(call), call.now)
    call.audit(f"Resumed the instance {call.id}")
    return await get_instance(call)


@operations.add("POST", "/instance/{id}/cancel")
async def cancel_instance(call: Call, body: InstanceCancellation) -> InstanceObject:
    """End it, and withdraw its tasks. What its steps have done stays done."""
    reason = body.reason.strip()
    await instances.cancel(call.unit, call.store.id, call.id, actor_of(call), reason, call.now)
    call.audit(f"Cancelled the instance {call.id}")
    return await get_instance(call)
