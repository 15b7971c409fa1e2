"""What follows when a person or a key may no longer act for a store, and taking over from them."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from gateway.core.errors import Conflict
from gateway.flows import failures
from gateway.infra.db.unit import Unit
from gateway.processes.diagrams import definitions
from gateway.processes.engine.versions import Version, load_version
from gateway.processes.instances import tasks
from gateway.processes.instances.principals import principals_of
from gateway.processes.instances.saving import Instance
from gateway.processes.mending.course import needs_authority
from gateway.processes.mending.records import Record, records_of
from gateway.processes.mending.repairs import Repairs
from gateway.processes.mending.service import hold
from gateway.processes.setup.authority import Actor
from gateway.stores.authority import workers_of

BATCH = 200
ORPHANED = "Processes whose money steps fail until an owner takes them over"
NOBODY_HAS_LEFT = "Everyone for whom it acts still has the right to."

# `principals_of` says the same of one instance.
_ORPHANED_INSTANCES = """
    FROM process_instance AS instance
    JOIN (SELECT definition_id, number, publisher_id FROM process_version) AS version
        USING (definition_id, number)
    WHERE store_id = %(store_id)s AND status IN ('running', 'suspended')
      AND definition_id = %(definition_id)s
      AND CASE
          WHEN menders = '[]' THEN NOT ARRAY[publisher_id, coalesce(starter_id, publisher_id)]
              <@ %(workers)s::text[]
          ELSE NOT to_jsonb(%(workers)s::text[]) || relieved_ids @> (
              jsonb_build_array(publisher_id, coalesce(starter_id, publisher_id))
              || jsonb_path_query_array(menders, '$[*].id')
          )
      END
"""


class Orphan(Struct):
    """A version whose money steps would fail, as they act for someone who has left."""

    definition_id: str
    name: str
    number: int
    instances: int = 0


async def orphaned_processes(unit: Unit, store_id: str) -> list[Orphan]:
    """The published ones whose publisher has left."""
    found = await unit.rows(
        Orphan,
        """
        SELECT definition_id, name, number
        FROM process_definition
        JOIN process_version ON definition_id = id AND number = latest_version
        WHERE store_id = %(store_id)s AND status = 'published'
          AND publisher_id <> ALL(%(workers)s::text[])
        """,
        store_id=store_id,
        workers=list(await workers_of(unit, store_id)),
    )
    return await _with_money_steps(unit, found)


async def orphaned_instances(unit: Unit, store_id: str, definition_id: str | None) -> list[Orphan]:
    """How many unfinished ones each version has that act for someone who has left."""
    sql = """
        SELECT definition_id, name, number
        FROM process_definition JOIN process_version ON definition_id = id
        WHERE store_id = %(store_id)s AND id = coalesce(%(id)s, id) AND EXISTS (
            SELECT FROM process_instance AS instance
            WHERE store_id = %(store_id)s AND status IN ('running', 'suspended')
              AND instance.definition_id = process_version.definition_id
              AND instance.number = process_version.number
        )
    """
    in_use = await unit.rows(Orphan, sql, store_id=store_id, id=definition_id)
    for each in (versions := await _with_money_steps(unit, in_use)):
        (each.instances,) = await unit.column(
            int,
            f"SELECT count(*) {_ORPHANED_INSTANCES} AND number = %(number)s",
            store_id=store_id,
            definition_id=each.definition_id,
            number=each.number,
            workers=list(await workers_of(unit, store_id)),
        )
    return [each for each in versions if each.instances]


async def after_leaving(unit: Unit, store_id: str, now: datetime) -> list[str]:
    """Returns their tasks to the pool. Gives the names of the processes that need taking over."""
    for task in await unit.rows(
        tasks.Task,
        """
        SELECT {fields} FROM process_task
        WHERE store_id = %(store_id)s AND status = 'open'
          AND assignee_id <> ALL(%(workers)s::text[])
        ORDER BY id FOR UPDATE
        """,
        store_id=store_id,
        workers=list(await workers_of(unit, store_id)),
    ):
        why = f"{task.assignee} may no longer do it."
        task.log = [*task.log, tasks.LogEntry(now, "The gateway", "returned it to the pool", why)]
        task.assignee_id = task.assignee = None
        unit.add(tasks.UPDATE, task)
    found = await orphaned_processes(unit, store_id) + await orphaned_instances(
        unit, store_id, None
    )
    return sorted({each.name for each in found})


def who_has_left(record: Record, worker_ids: Collection[str]) -> list[Actor]:
    named = (
        principals_of(record.instance, record.version) if _needs_authority(record.version) else []
    )
    return [each for each in named if each.id not in worker_ids]


async def take_over_instance(
    unit: Unit, store_id: str, instance_id: str, actor: Actor, now: datetime
) -> list[Actor]:
    """Returns those in whose place it now acts for the actor."""
    record, workers = await hold(unit, store_id, instance_id), await workers_of(unit, store_id)
    if not (gone := who_has_left(record, workers)):
        raise Conflict("nobody_has_left", NOBODY_HAS_LEFT)
    await _take_over(unit, [record], workers, actor, now)
    return gone


async def take_over_process(
    unit: Unit, store_id: str, definition_id: str, actor: Actor, now: datetime
) -> int:
    """With its unfinished instances, of which it returns the number. A full batch is a commit."""
    is_republished = await definitions.replace_lost_publisher(
        unit, store_id, definition_id, actor, now
    )
    workers, after, count = await workers_of(unit, store_id), "", 0
    while instances := await unit.rows(
        Instance,
        f"""
        SELECT {{fields}} {_ORPHANED_INSTANCES} AND id > %(after)s
        ORDER BY id LIMIT %(count)s FOR UPDATE OF instance
        """,
        store_id=store_id,
        definition_id=definition_id,
        workers=list(workers),
        after=after,
        count=BATCH,
    ):
        records = [
            each for each in await records_of(unit, instances) if who_has_left(each, workers)
        ]
        await _take_over(unit, records, workers, actor, now)
        count, after = count + len(records), instances[-1].id
        if len(instances) == BATCH:
            await unit.commit()
    if not count and not is_republished:
        raise Conflict("nobody_has_left", NOBODY_HAS_LEFT)
    return count


async def _take_over(
    unit: Unit, records: list[Record], worker_ids: Collection[str], actor: Actor, now: datetime
) -> None:
    repairs = Repairs(unit, actor, now)
    for record in records:
        gone = who_has_left(record, worker_ids)
        repairs.note(record, f"Taken over from {', '.join(each.name for each in gone)}")
        record.instance.relieved_ids += [each.id for each in gone]
        repairs.take_part(record)
    waiting = [t.id for each in records for t in each.tasks.values() if t.status == "open"]
    for failure in (await failures.unresolved(unit, waiting)).values():
        if failure.error == "forbidden":
            repairs.run_again(failure.flow_id)
    await repairs.store()


def _needs_authority(version: Version) -> bool:
    return any(map(needs_authority, version.model.nodes.values()))


async def _with_money_steps(unit: Unit, found: list[Orphan]) -> list[Orphan]:
    return [
        each
        for each in found
        if _needs_authority(await load_version(unit, each.definition_id, each.number))
    ]
