"""An instance among those that it has called, and those that have called it.

A call activity has a row for as long as a token waits at it. The locks go from the caller to the
called instance, and from there to that row.
"""

from msgspec.structs import replace

from gateway.core import clock
from gateway.infra.db.unit import Unit, Write
from gateway.infra.work.wakeups import wake_at_once
from gateway.processes.engine.model import CatchableError, TokenState
from gateway.processes.engine.versions import load_version
from gateway.processes.instances.joins import TOPIC
from gateway.stores.authority import workers_of

_CHILD_ENDED = Write(
    "answered_calls",
    """
    answer AS (
        SELECT * FROM json_populate_recordset(NULL::process_call_activity, %(answered_calls)s)
    ),
    answered_call AS (
        UPDATE process_call_activity AS call SET is_due = true, failure = answer.failure
        FROM answer
        WHERE call.child_id = answer.child_id
          AND call.child_id = ANY(ARRAY(SELECT child_id FROM answer))
    )
    """,
)


class _Caller(TokenState):
    id: str
    definition_id: str
    number: int
    visit: int


def tell_caller(unit: Unit, child_id: str, failure: CatchableError | None) -> None:
    """That the child has ended."""
    # PostgreSQL takes no NUL, which a service's reply may have brought in.
    failure = failure and replace(failure, message=failure.message.replace("\0", ""))
    unit.add(_CHILD_ENDED, {"child_id": child_id, "failure": failure})
    wake_at_once(unit, TOPIC)


async def is_caught_above(unit: Unit, instance_id: str, failure: CatchableError) -> bool:
    """By a boundary around the call of this instance, or around a call further up."""
    sql = """
        SELECT {fields} FROM process_call_activity JOIN process_instance ON id = instance_id
        WHERE child_id = %(id)s AND ended_at IS NULL
    """
    while caller := await unit.row(_Caller, sql, id=instance_id):
        version = await load_version(unit, caller.definition_id, caller.number)
        if version.run(caller, clock.now()).catches(caller.visit, failure):
            return True
        instance_id = caller.id
    return False


async def children_at(unit: Unit, instance_id: str, visits: list[int] | None = None) -> list[str]:
    """Those for which it waits, at these visits or at any."""
    sql = """
        SELECT child_id FROM process_call_activity
        WHERE instance_id = %(id)s AND child_id IS NOT NULL
          AND (%(visits)s::int[] IS NULL OR visit = ANY(%(visits)s::int[]))
        ORDER BY visit
    """
    return await unit.column(str, sql, id=instance_id, visits=visits)


async def who_has_shaped(unit: Unit, store_id: str, root_id: str) -> list[str]:
    """Whoever has had a say in any instance under one root, as variables pass both ways.

    A former publisher or mender counts only while they could approve something.
    """
    return await unit.column(
        str,
        """
        WITH member AS (
            SELECT id, menders, relieved_ids FROM process_instance
            WHERE id = %(id)s OR root_id = %(id)s
        )
        SELECT assignee_id FROM process_task
        WHERE instance_id = ANY(ARRAY(SELECT id FROM member)) AND kind = 'human'
          AND status IN ('completed', 'rejected') AND assignee_id IS NOT NULL
        UNION
        SELECT sender_id FROM process_message WHERE instance_id = ANY(ARRAY(SELECT id FROM member))
        UNION
        SELECT actor FROM (
            SELECT mender ->> 'id' FROM member, jsonb_array_elements(menders) AS mender
            UNION
            SELECT jsonb_array_elements_text(relieved_ids) FROM member
            UNION
            SELECT publisher_id FROM process_version
            WHERE (definition_id, number) IN (
                SELECT definition_id, version_number FROM process_visit
                WHERE instance_id = ANY(ARRAY(SELECT id FROM member))
            )
        ) AS others (actor)
        WHERE actor = ANY(%(workers)s::text[])
        """,
        id=root_id,
        workers=list(await workers_of(unit, store_id)),
    )
