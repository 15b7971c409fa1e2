"""What a diagram that was drawn for people leaves unsaid, and how it runs all the same.

Work that is only named passes at once, and a choice with no rule is put to a person.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from gateway.processes.decisions import feel
from gateway.processes.diagrams.element_settings import split
from gateway.processes.diagrams.model import Node
from gateway.processes.diagrams.vocabulary import NAMESPACE

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

# No setting can name a variable with a space, so this one takes the place of none.
WAY_TAKEN = "way taken"

_AUTOMATED = ("serviceTask", "sendTask", "businessRuleTask")
_PASSES = "so it passes at once and does nothing"
# By a modeller's namespace, what it writes for a condition that was left blank.
_PLACEHOLDERS = {"http://www.itp-commerce.com/BPMN2.0": "_undefined"}


def has_settings(element: "Element") -> bool:
    """Of ours, on it or on anything in it."""
    return bool(element.xpath("boolean(.//@*[namespace-uri() = $ours])", ours=NAMESPACE))


def why_idle(tag: str, element: "Element", is_empty: bool, has_steps: bool) -> str | None:
    """For an activity that says nothing of what it does."""
    if has_settings(element):
        return None
    if tag == "task":
        return f"it is a plain task, {_PASSES}; make it a human task or an automated step"
    if tag == "subProcess" and is_empty:
        return f"it is empty, {_PASSES}; draw a start event and its steps in it"
    # Among steps that act, a blank one is more likely a check that was forgotten.
    if not has_steps and (tag in _AUTOMATED or (tag == "scriptTask" and is_empty)):
        return f"it has no step, {_PASSES}; make it an automated step, and choose what that does"
    if not has_steps and tag == "callActivity" and is_empty:
        return f"it calls nothing that is drawn, {_PASSES}; choose a process"
    return None


def blank_conditions(nodes: Mapping[str, Node], scope: "Element") -> Iterator[tuple[str, str]]:
    """Drops a modeller's placeholders where a flow is then never taken unasked. Else, why not."""
    placeholders = {_PLACEHOLDERS[each] for each in scope.nsmap.values() if each in _PLACEHOLDERS}
    for node in nodes.values():
        blank = [flow for flow in node.flows if flow.condition in placeholders]
        if node.kind == "exclusive" and len(node.flows) > 1:
            for flow in blank:
                flow.condition = None
        elif blank:
            ids = ", ".join(flow.id for flow in blank)
            yield node.id, f"a flow's condition is a placeholder; write one in FEEL: {ids}"


def open_choices(nodes: Mapping[str, Node], labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Settles each fork that has no condition, and says how. `labels` are the flows' names."""
    for node in nodes.values():
        if len(node.flows) < 2 or any(flow.condition for flow in node.flows):
            continue
        if node.kind == "exclusive":
            _ask_a_person(node, [labels[each.id] or nodes[each.target].name for each in node.flows])
            outcome = "an operator is asked which one to take"
        elif (
            node.kind == "inclusive"
            or "decisions" in node.settings
            or any(flow.is_default for flow in node.flows)
        ):
            outcome = "all of them are taken"
        else:
            continue
        yield node.id, f"its flows have no conditions, so {outcome}; select a flow to give it one"


def _ask_a_person(gateway: Node, labels: list[str]) -> None:
    ways = [" ".join(split(label.lower()))[:60].strip() for label in labels]
    if "" in ways or len(set(ways)) < len(ways):
        ways = [f"{number}. {way}".strip() for number, way in enumerate(ways, 1)]
    gateway.kind = "human"
    gateway.settings = {
        "instructions": "Choose the way on.",
        "decisions": ",".join(ways),
        "result": WAY_TAKEN,
    }
    for flow, way in zip(gateway.flows, ways, strict=True):
        flow.is_default, flow.condition = False, f"{WAY_TAKEN}.decision = {feel.literal(way)}"
