"""The names by which a store's processes are called, and those of the messages that they take."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gateway.infra.db.unit import Unit
from gateway.processes.diagrams.model import ElementProblem, Model, Node

# Its id in its file, the message that starts it, or one for which some version of it waits.
Kind = Literal["key", "start", "wait"]


class _Callable(Struct):
    id: str
    name: str
    key: str | None
    is_published: bool


async def register(unit: Unit, store_id: str, definition_id: str, model: Model | None) -> None:
    """With no model, it goes back to draft. Its instances then still wait for their messages."""
    names: set[tuple[Kind, str]] = set()
    if model:
        names.add(("key", model.key))
        for node in model.nodes.values():
            if node.message:
                names.add(("wait" if node.waits_for_message else "start", node.message))
    sql = "DELETE FROM process_name WHERE definition_id = %(id)s AND kind <> 'wait'"
    await unit.execute(sql, id=definition_id)
    await unit.execute(
        """
        INSERT INTO process_name (definition_id, store_id, kind, name)
        SELECT %(id)s, %(store_id)s, * FROM unnest(%(kinds)s::text[], %(names)s::text[])
        ON CONFLICT DO NOTHING
        """,
        id=definition_id,
        store_id=store_id,
        kinds=[kind for kind, _ in names],
        names=[name for _, name in names],
    )


async def rival_start(
    unit: Unit, store_id: str, definition_id: str, start: Node
) -> list[ElementProblem]:
    """A message has one effect, so only one process can start on it."""
    sql = """
        SELECT definition.name FROM process_name AS taken
        JOIN process_definition AS definition ON definition.id = definition_id
        WHERE taken.store_id = %(store_id)s AND taken.name = %(name)s AND kind = 'start'
          AND definition_id <> %(id)s
    """
    rivals = await unit.column(str, sql, store_id=store_id, name=start.message, id=definition_id)
    why = 'the process "{}" starts on that message already; give this one another name'
    return [ElementProblem(start.id, start.name, why.format(each)) for each in rivals]


async def with_callees(
    unit: Unit, store_id: str, model: Model
) -> tuple[Model, list[ElementProblem]]:
    """Each call activity gets its process's id, so that no later name can redirect it."""
    calls = [node for node in model.nodes.values() if node.kind == "call" and node.callee]
    if not calls:
        return model, []
    processes = await unit.rows(
        _Callable,
        """
        SELECT id, definition.name, key.name AS key, status = 'published' AS is_published
        FROM process_definition AS definition
        LEFT JOIN process_name AS key ON definition_id = id AND kind = 'key'
        WHERE definition.store_id = %(id)s
        """,
        id=store_id,
    )
    nodes, problems, warnings = dict(model.nodes), [], list(model.warnings)
    for node in calls:
        found = [each for each in processes if node.callee in (each.id, each.key, each.name)]
        found = [each for each in found if each.is_published] or found
        if node.callee == model.key:
            nodes[node.id] = replace(node, callee=None)
        elif len(found) != 1:
            count = "are several processes" if found else "is no process"
            why = f"there {count} named {node.callee}; publish the one to call, and choose it here"
            problems.append(ElementProblem(node.id, node.name, why))
        else:
            nodes[node.id] = replace(node, callee=found[0].id)
            if not found[0].is_published:
                why = f'it fails for as long as "{found[0].name}" is a draft'
                warnings.append(ElementProblem(node.id, node.name, why))
    return replace(model, nodes=nodes, warnings=warnings), problems
