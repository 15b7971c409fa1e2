"""What can be done for an instance, for its page to offer."""

from msgspec import Struct

from gateway.core.errors import Conflict
from gateway.infra.db.unit import Unit
from gateway.processes.diagrams.definitions import find_definition
from gateway.processes.instances.saving import Instance
from gateway.processes.mending import guards
from gateway.processes.mending.departures import who_has_left
from gateway.processes.mending.records import records_of
from gateway.processes.mending.setbacks import require_mendable
from gateway.stores.authority import workers_of


class Remedies(Struct):
    # Why nothing can be done.
    obstacle: str | None = None
    can_retry: bool = False
    # What `skip` takes for each, and its name.
    skippable: list[tuple[str, str]] = []
    gone: list[str] = []
    newer_version: int | None = None


async def remedies_for(unit: Unit, store_id: str, instance_id: str) -> Remedies:
    sql = "SELECT {fields} FROM process_instance WHERE id = %(id)s AND store_id = %(store_id)s"
    instances = await unit.rows(Instance, sql, id=instance_id, store_id=store_id)
    (record,) = await records_of(unit, instances)
    try:
        require_mendable(record)
    except Conflict as obstacle:
        return Remedies(obstacle.detail)
    instance, model, course = record.instance, record.version.model, record.course
    steps = [(each.id, model.nodes.get(each.element or "")) for each in record.open_steps]
    if failed := record.failed_element:
        steps = [(failed.id, failed)]
    last = (await find_definition(unit, store_id, instance.definition_id)).version or 0
    return Remedies(
        can_retry=bool(instance.setback or steps),
        skippable=[
            (step, node.name)
            for step, node in steps
            if node and not guards.why_needed(node, model, course)
        ],
        gone=[each.name for each in who_has_left(record, await workers_of(unit, store_id))],
        newer_version=last if last > instance.number else None,
    )
