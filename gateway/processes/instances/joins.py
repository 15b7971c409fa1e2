"""What a token leaves behind while it waits for a message or for a called instance."""

from collections.abc import Iterable

from gateway.infra.db.unit import Unit, Write
from gateway.infra.work.wakeups import wake_at_once
from gateway.processes.decisions import feel
from gateway.processes.engine.model import MessageWait, Visit
from gateway.processes.engine.versions import Version

# The worker's loop that looks at them.
TOPIC = "processes"

_NEW_WAIT = Write(
    "message_waits",
    """
    new_message_wait AS (
        INSERT INTO process_message_wait
        SELECT * FROM json_populate_recordset(NULL::process_message_wait, %(message_waits)s)
    )
    """,
)
_NEW_CALL = Write(
    "calls",
    """
    new_call AS (
        INSERT INTO process_call_activity
        SELECT * FROM json_populate_recordset(NULL::process_call_activity, %(calls)s)
    )
    """,
)


def listen(
    unit: Unit, version: Version, instance_id: str, waits: Iterable[MessageWait], is_held: bool
) -> None:
    for wait in waits:
        row = {
            "instance_id": instance_id,
            "visit": wait.visit,
            "element": wait.element,
            "store_id": version.store_id,
            "name": version.model.nodes[wait.element].message,
            "correlation_key": wait.key or instance_id,
            "is_fresh": True,
            "is_held": is_held,
        }
        unit.add(_NEW_WAIT, row)
        unit.wakes.add(TOPIC)


def call(unit: Unit, version: Version, instance_id: str, visit: Visit, is_held: bool) -> None:
    row = {
        "instance_id": instance_id,
        "visit": visit.number,
        "callee_id": visit.node.callee or version.definition_id,
        "inputs": feel.dumps((visit.arguments or {})["inputs"]),
        "is_due": True,
        "is_held": is_held,
    }
    unit.add(_NEW_CALL, row)
    wake_at_once(unit, TOPIC)


async def drop(unit: Unit, instance_id: str, visits: list[int] | None) -> None:
    """Those of these visits, or of all."""
    await unit.execute(
        """
        WITH wait AS (
            DELETE FROM process_message_wait
            WHERE instance_id = %(id)s AND (%(visits)s::int[] IS NULL OR visit = ANY(%(visits)s))
        )
        DELETE FROM process_call_activity
        WHERE instance_id = %(id)s AND (%(visits)s::int[] IS NULL OR visit = ANY(%(visits)s))
        """,
        id=instance_id,
        visits=visits,
    )
