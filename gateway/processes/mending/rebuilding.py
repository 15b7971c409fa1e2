"""The tokens of an instance that failed under the first release, which threw them away."""

from decimal import Decimal
from typing import Any

from SpiffWorkflow.task import TaskState

from gateway.core.errors import Conflict
from gateway.infra.db.unit import as_json
from gateway.processes.decisions import feel
from gateway.processes.diagrams.dataflow import names_in, names_set_by
from gateway.processes.diagrams.model import MultiInstance, Node
from gateway.processes.engine.tokens import Token
from gateway.processes.mending.records import Record, Stay

_LOST = "It failed in a repeated activity, of which the first release kept too little."


def rebuilt_tokens(record: Record, before: list[Stay], standing: list[Stay]) -> str:
    """As `tokens.save` wrote them before the move that failed."""
    nodes = record.version.model.nodes

    def within(scope: str | None) -> list[Token]:
        tokens: list[Token] = []
        for node in (each for each in nodes.values() if each.within == scope):
            state = (
                TaskState.WAITING if node.kind in ("parallel", "inclusive") else TaskState.STARTED
            )
            here = [
                Token(f"at {node.id}", state, {"visit": each.number, "via": each.via}, None, False)
                for each in standing
                if each.element == node.id
            ]
            if node.kind == "sub_process" and here:
                # Nothing says whose the tokens inside are, or what variables a run had of its own.
                if here[1:] or isinstance(node.repeat, MultiInstance):
                    raise Conflict("not_mendable", _LOST)
                here[0].inside = within(node.id)
            tokens += [_holding(record, before, node, here)] if node.repeat and here else here
        return tokens

    return as_json(within(None))


def first_run(record: Record, before: list[Stay], node: Node) -> int:
    """The whole of a repeated activity took the number before it, and has no entry."""
    taken = {each.number for each in before} | record.note_numbers
    return max(e.number for e in before if e.element == node.id and e.number - 1 not in taken)


def _holding(record: Record, before: list[Stay], node: Node, runs: list[Token]) -> Token:
    first = first_run(record, before, node)
    numbers = [each.number for each in before if each.element == node.id and each.number >= first]
    if runs[0].notes["visit"] < first:
        raise Conflict("not_mendable", _LOST)
    notes: dict[str, Any] = runs[0].notes | {"visit": first - 1}
    notes["merged"] = [""] * (len(numbers) - len(runs))
    whole = Token(f"at {node.id}", TaskState.STARTED, notes, None, False, runs)
    for run in runs:
        run.spec, run.is_run = f"run {node.id}", True
    if isinstance(repeat := node.repeat, MultiInstance):
        variables, nodes = feel.loads(record.instance.variables), record.version.model.nodes
        since = [nodes[each.element] for each in before if each.number > first]
        if any(names_set_by(each) & names_in([repeat.items]) for each in since if each != node):
            raise Conflict("not_mendable", _LOST)
        items = feel.expression(repeat.items).evaluate(variables)
        items = items if isinstance(items, list) else [Decimal(n + 1) for n in range(int(items))]
        whole.values = feel.dumps({"items": items, "collected": variables.get(repeat.collect, [])})
        notes |= {"cardinality": len(items), "current": len(numbers)}
        for run in runs:
            run.values = feel.dumps({repeat.item: items[numbers.index(run.notes["visit"])]})
    return whole
