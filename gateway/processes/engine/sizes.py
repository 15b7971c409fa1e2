"""Bounds what one instance stores with all that it calls, as their own limits multiply."""

from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.engine.model import Move, TokenState

MAX_MIB = 100
# What a visit's rows take, apart from the values in them.
VISIT_BYTES = 500
# Adding up reads the whole family, so it is done only for a move that adds this many bytes, or
# that passes a multiple of this many visits.
HEAVY_BYTES, VISITS_APART = 8 * 1024, 20

_STORED = """
    WITH member AS (
        SELECT id, octet_length(variables) + octet_length(tokens) + visits * %(each)s::int AS size
        FROM process_instance WHERE id = %(id)s OR root_id = %(id)s
    )
    SELECT coalesce(sum(size), 0) FROM (
        SELECT size FROM member
        UNION ALL
        SELECT coalesce(octet_length(arguments), 0) + coalesce(octet_length(instructions), 0)
             + coalesce(octet_length(request), 0)
        FROM process_task WHERE instance_id = ANY(ARRAY(SELECT id FROM member))
        UNION ALL
        SELECT octet_length(inputs)
        FROM process_call_activity WHERE instance_id = ANY(ARRAY(SELECT id FROM member))
        UNION ALL
        SELECT octet_length(inputs) + octet_length(result)
        FROM evaluation WHERE instance_id = ANY(ARRAY(SELECT id FROM member))
    ) AS part
"""


async def keep_within_limit(unit: Unit, root_id: str, before: TokenState, move: Move) -> None:
    """Makes a failure of a move for which there is no room."""
    if move.refuse is None:
        return
    after = move.position
    added = _bytes_of(after) - (_bytes_of(before) if before.visits else 0)
    added += sum(len(feel.dumps(each.arguments).encode()) for each in move.began if each.arguments)
    if added < HEAVY_BYTES and before.visits // VISITS_APART == after.visits // VISITS_APART:
        return
    (stored,) = await unit.column(int, _STORED, id=root_id, each=VISIT_BYTES)
    if stored + added > MAX_MIB * 2**20:
        move.refuse(
            f"It would store more than {MAX_MIB} MiB, which is the limit for an instance "
            "together with all that it calls."
        )


def _bytes_of(position: TokenState) -> int:
    return len(f"{position.variables}{position.tokens}".encode()) + position.visits * VISIT_BYTES
