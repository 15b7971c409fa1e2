"""Starting, suspending, resuming and cancelling an instance."""

from collections.abc import Mapping
from datetime import datetime
from zoneinfo import ZoneInfo

from msgspec import Struct

from gateway.core.errors import Conflict, NotFound
from gateway.infra.db.unit import Unit
from gateway.processes.diagrams.schedules import time_zone_of
from gateway.processes.engine.variables import as_variables, due_variables
from gateway.processes.engine.versions import load_version
from gateway.processes.instances import saving
from gateway.processes.instances.saving import UNFINISHED, Instance
from gateway.processes.setup.authority import Actor


class _Startable(Struct):
    status: str
    latest_version: int | None


async def start(
    unit: Unit,
    store_id: str,
    definition_id: str,
    variables: Mapping[str, object],
    actor: Actor,
    now: datetime,
) -> str:
    await require_switch(unit, store_id)
    sql = """
        SELECT status, latest_version FROM process_definition
        WHERE id = %(id)s AND store_id = %(store_id)s
    """
    definition = await unit.row(_Startable, sql, id=definition_id, store_id=store_id)
    if definition is None:
        raise NotFound("process")
    if definition.status != "published" or definition.latest_version is None:
        raise Conflict("not_published", "The process is a draft. Publish it first.")
    version = await load_version(unit, definition_id, definition.latest_version)
    given = as_variables(variables)
    if version.model.start.cycle:
        given = due_variables(now, ZoneInfo(await time_zone_of(unit, store_id))) | given
    instance = await saving.begin_instance(unit, version, given, actor, now)
    await unit.flush()
    return instance.id


async def suspend(unit: Unit, store_id: str, instance_id: str, actor: Actor, now: datetime) -> None:
    instance, _ = await saving.lock_instance(unit, store_id, instance_id)
    _require(instance, "running")
    await saving.store_held(unit, instance, True, f"Suspended by {actor.name}", now)


async def resume(unit: Unit, store_id: str, instance_id: str, actor: Actor, now: datetime) -> None:
    await require_switch(unit, store_id)
    instance, _ = await saving.lock_instance(unit, store_id, instance_id)
    _require(instance, "suspended")
    await saving.store_held(unit, instance, False, f"Resumed by {actor.name}", now)


async def cancel(
    unit: Unit, store_id: str, instance_id: str, actor: Actor, reason: str | None, now: datetime
) -> None:
    """What its steps have done stays done."""
    instance, version = await saving.lock_instance(unit, store_id, instance_id)
    _require(instance, *UNFINISHED)
    note = f"Cancelled by {actor.name}" + (f": {reason}" if reason else "")
    await saving.store_cancellation(unit, instance, version, note, now)


async def require_switch(unit: Unit, store_id: str) -> None:
    """The caller's copy of the store may be a second old. The lock makes the switch wait."""
    sql = "SELECT has_processes FROM store WHERE id = %(id)s FOR SHARE"
    if await unit.column(bool, sql, id=store_id) != [True]:
        raise NotFound("process")


def _require(instance: Instance, *statuses: str) -> None:
    if instance.status not in statuses:
        raise Conflict(f"instance_{instance.status}", f"The instance is {instance.status}.")
