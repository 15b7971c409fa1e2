"""Turns BPMN 2.0 XML into a model, and says of each element that cannot run why not.

The file itself is never changed. What only decorates it, such as lanes, notes, data stores and
other modellers' extensions, is passed over.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gateway.core.errors import Invalid, Refusal
from gateway.processes.decisions import feel
from gateway.processes.diagrams import sketches, vocabulary
from gateway.processes.diagrams.element_settings import (
    Unreadable,
    read_settings,
    read_whole,
    split,
)
from gateway.processes.diagrams.model import (
    ACTIVITIES,
    MAX_ELEMENTS,
    MAX_FLOWS,
    ElementProblem,
    FormField,
    Loop,
    Model,
    MultiInstance,
    Node,
    NodeKind,
    SequenceFlow,
)
from gateway.processes.diagrams.structure import self_starting, structural_faults
from gateway.processes.diagrams.triggers import callee_of, read_message, read_schedule, read_timer
from gateway.processes.diagrams.vocabulary import Setting
from gateway.processes.files.safe_xml import read_xml

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

BPMN = "{http://www.omg.org/spec/BPMN/20100524/MODEL}"
OURS = f"{{{vocabulary.NAMESPACE}}}"
MAX_NESTING = 10
MAX_FORM_FIELDS = 30
# What a human task's result holds besides its form.
RESERVED_FIELDS = ("decision", "by", "note")

_KINDS: dict[str, NodeKind] = {
    "startEvent": "start",
    "startEvent message": "start",
    "startEvent signal": "start",
    "startEvent timer": "start",
    "endEvent": "end",
    "endEvent terminate": "terminate",
    "endEvent error": "error_end",
    "intermediateThrowEvent": "milestone",
    "intermediateCatchEvent timer": "timer",
    "boundaryEvent timer": "timer_boundary",
    "boundaryEvent error": "error_boundary",
    "exclusiveGateway": "exclusive",
    "parallelGateway": "parallel",
    "inclusiveGateway": "inclusive",
    "userTask": "human",
    "manualTask": "human",
    "serviceTask": "automated",
    "sendTask": "automated",
    "businessRuleTask": "automated",
    "subProcess": "sub_process",
    "receiveTask": "receive",
    "intermediateCatchEvent message": "receive",
    "boundaryEvent message": "message_boundary",
    "callActivity": "call",
}
_CANNOT_RUN = {
    "task": "a plain task takes no settings; make it a human task or an automated step",
    "scriptTask": "scripts are never run; use an automated step that works out a value",
    "transaction": "transactions are not supported; use a sub-process with an error boundary",
    "adHocSubProcess": "ad-hoc sub-processes are not supported; use a case",
    "eventBasedGateway": "event-based gateways cannot run; use a receive task with boundaries",
    "complexGateway": "complex gateways are not supported; use an inclusive one",
}
# What an event there is called, and what to use for one that cannot run.
_PLACES = {
    "startEvent": ("start", "a plain start event, and choose the events that start it"),
    "endEvent": ("end", "a plain end event, after an automated step that notifies or calls a URL"),
    "boundaryEvent": ("boundary", "a timer, a message or an error boundary"),
    "intermediateCatchEvent": (
        "catching",
        "a timer, a message, a human task, or a flow in place of a link",
    ),
    "intermediateThrowEvent": ("throwing", "an automated step, or a flow in place of a link"),
}
_NODE_TAGS = [BPMN + tag for tag in {*_KINDS, *_CANNOT_RUN, *_PLACES} if " " not in tag]
_SETTING_NAMES = {
    setting.name
    for group in (
        (vocabulary.STEP, *vocabulary.RETRIES, *vocabulary.START_EVENT, *vocabulary.HUMAN_TASK),
        (*vocabulary.MULTI_INSTANCE, *vocabulary.MESSAGE, *vocabulary.CALL_ACTIVITY),
        *(kind.settings for kind in vocabulary.STEP_KINDS),
    )
    for setting in group
}


def bpmn_root(xml: str) -> "Element":
    root = read_xml(xml)
    if root.tag != f"{BPMN}definitions":
        raise Invalid("xml", "is not BPMN 2.0, whose root is <definitions> in BPMN's namespace")
    return root


def name_in(xml: str) -> str | None:
    root = bpmn_root(xml)
    named = (*root.iter(f"{BPMN}process"), *root.iter(f"{BPMN}participant"), root)
    return next((name for each in named if (name := _name(each))), None)


def read_model(xml: str) -> tuple[Model, list[ElementProblem]]:
    """The model can run only if there are no problems."""
    reader = _Reader(bpmn_root(xml))
    reader.read()
    return Model(reader.nodes, reader.warnings, reader.key), reader.problems


class _Reader:
    def __init__(self, root: "Element") -> None:
        self._root = root
        self._errors = {each.get("id"): each for each in root.iterchildren(f"{BPMN}error")}
        self._pools = {
            _reference(each.get("processRef")): each for each in root.iter(f"{BPMN}participant")
        }
        self._inherited: dict[str, str] = {}
        # By id, why each element that does nothing does so.
        self._idle: dict[str | None, str] = {}
        self.key = ""
        self.nodes: dict[str, Node] = {}
        self.problems: list[ElementProblem] = []
        self.warnings: list[ElementProblem] = []

    def read(self) -> None:
        drawn = [each for each in self._root.iterchildren(f"{BPMN}process") if _nodes_in(each)]
        if not drawn:
            return self._complain(self._root, "the diagram is empty; draw a start event")
        # Other pools may show what somebody else does.
        marked = [each for each in drawn if _flag(each, "isExecutable")] or drawn
        process = next(filter(sketches.has_settings, marked), marked[0])
        for other in (each for each in drawn if each is not process):
            why = "a file runs one pool, which is not this one; select the one to run, and mark it"
            is_rival = other in marked and sketches.has_settings(other)
            (self._complain if is_rival else self._warn)(other, why)
        if len(list(process.iter(*_NODE_TAGS))) > MAX_ELEMENTS:
            return self._complain(process, f"it has more than {MAX_ELEMENTS} elements")
        if len(list(process.iter(f"{BPMN}sequenceFlow"))) > MAX_FLOWS:
            return self._complain(process, f"it has more than {MAX_FLOWS:,} flows")
        self.key = process.get("id", "")[:200]
        self._inherited = self._settings(process, vocabulary.RETRIES)
        self._find_idle(process)
        self._read_scope(process, None, 0)
        return self._refuse_self_starting()

    def _refuse_self_starting(self) -> None:
        events = ",".join(node.settings.get("events", "") for node in self.nodes.values())
        why = "it makes what this process starts on, so that would never stop"
        for node in self_starting(split(events), self.nodes.values()):
            self.problems.append(ElementProblem(node.id, node.name, why))

    def _complain(self, element: "Element", why: str) -> None:
        self.problems.append(self._finding(element, why))

    def _warn(self, element: "Element", why: str) -> None:
        self.warnings.append(self._finding(element, why))

    def _finding(self, element: "Element", why: str) -> ElementProblem:
        # A process has no shape of its own to mark, but its pool has.
        shown = self._pools.get(element.get("id", ""), element)
        return ElementProblem(shown.get("id", ""), _label(shown), why)

    def _find_idle(self, process: "Element") -> None:
        elements = list(process.iter(*_NODE_TAGS))
        # A process that was chosen in the editor acts too.
        has_steps = any("step" in _ours(e) or callee_of(e).startswith("prc_") for e in elements)
        # For a collapsed sub-process, some modellers call an empty process or a global task.
        blank = {
            "",
            *(
                each.get("id")
                for each in self._root.iterchildren(f"{BPMN}*")
                if not _nodes_in(each)
            ),
        }
        for each in elements:
            is_empty = callee_of(each) in blank and not (_nodes_in(each) or _text(each, "script"))
            why = sketches.why_idle(_tag(each), each, is_empty, has_steps)
            if why and not _flag(each, "triggeredByEvent") and not _flag(each, "isForCompensation"):
                self._idle[each.get("id", "")] = why
        for each in elements:
            if _reference(each.get("attachedToRef")) in self._idle:
                self._idle[each.get("id", "")] = "it never fires, as what it is on passes at once"

    @contextmanager
    def _checking(self, element: "Element", what: str = "") -> Iterator[None]:
        try:
            yield
        except Refusal as fault:
            self._complain(element, f"{what}: {fault.detail}" if what else fault.detail)

    def _settings(
        self, element: "Element", known: Sequence[Setting], blame: "Element | None" = None
    ) -> dict[str, str]:
        blamed = element if blame is None else blame
        return read_settings(_ours(element), known, lambda why: self._complain(blamed, why))

    def _read_scope(self, scope: "Element", within: str | None, depth: int) -> None:
        elements, nodes = {}, {}
        for element in _nodes_in(scope):
            node = Node(element.get("id", ""), _label(element), "milestone", within)
            if not node.id or node.id in self.nodes:
                self._complain(element, "it needs an id of its own")
                continue
            # One that cannot run keeps its place, so that its neighbours are not blamed too.
            elements[node.id], nodes[node.id], self.nodes[node.id] = element, node, node
            with self._checking(element):
                self._read_node(element, node, depth)
        flow_names: dict[str, str] = {}
        for flow in scope.iterchildren(f"{BPMN}sequenceFlow"):
            with self._checking(flow):
                if flow.get("id", "") in flow_names:
                    raise Unreadable("it needs an id of its own")
                flow_names[flow.get("id", "")] = _name(flow)
                self._read_flow(flow, nodes, elements)
        for blamed, why in sketches.blank_conditions(nodes, scope):
            self._complain(elements[blamed], why)
        named = {problem.element for problem in self.problems}
        for node_id, why in structural_faults(nodes):
            if node_id is None or node_id not in named:
                self._complain(scope if node_id is None else elements[node_id], why)
        for node_id, why in sketches.open_choices(nodes, flow_names):
            self._warn(elements[node_id], why)

    def _read_node(self, element: "Element", node: Node, depth: int) -> None:
        if element.tag == f"{BPMN}startEvent":
            node.kind = "start"
        node.attached_to = _reference(element.get("attachedToRef"))
        if node.id in self._idle:
            self._warn(element, self._idle[node.id])
            return
        node.kind, trigger = _kind_of(element)
        for name in sorted(_ours(element).keys() - _SETTING_NAMES):
            self._complain(element, f"there is no setting named {name}")
        if node.kind in ACTIVITIES:
            node.repeat = self._read_repeat(element)
        if node.kind == "start":
            node.settings = {} if depth else self._settings(element, vocabulary.START_EVENT)
            if trigger is not None:
                self._read_start(element, trigger, node)
        elif node.kind == "human":
            self._read_human_task(element, node)
        elif node.kind == "automated":
            self._read_step(element, node)
        elif node.kind == "sub_process":
            if depth >= MAX_NESTING:
                raise Unreadable(f"sub-processes are nested more than {MAX_NESTING} deep")
            self._read_scope(element, node.id, depth + 1)
        elif node.kind == "call":
            node.settings = self._settings(element, vocabulary.CALL_ACTIVITY)
            node.callee = callee_of(element)
            if not node.callee:
                raise Unreadable("it calls nothing; choose a process, or make it a sub-process")
        elif node.waits_for_message:
            node.interrupts = _flag(element, "cancelActivity", default=True)
            node.message, implied = read_message(element, element if trigger is None else trigger)
            node.settings = implied | self._settings(element, vocabulary.MESSAGE)
        elif trigger is not None and node.kind in ("timer", "timer_boundary"):
            node.interrupts = _flag(element, "cancelActivity", default=True)
            node.timer, node.cycle = read_timer(trigger)
        elif trigger is not None and (error_id := _reference(trigger.get("errorRef"))):
            if (error := self._errors.get(error_id)) is None:
                raise Unreadable(f"its error, {error_id}, is not in the file")
            node.error_code = (error.get("errorCode") or _name(error)).strip().lower() or None

    def _read_start(self, element: "Element", trigger: "Element", node: Node) -> None:
        if node.within:
            raise Unreadable("a sub-process begins when it is reached; use a plain start event")
        if _tag(trigger) == "timerEventDefinition":
            node.cycle = read_schedule(trigger)
        elif "events" in node.settings:
            return
        elif _tag(trigger) != "messageEventDefinition":
            raise Unreadable("signals start nothing; use a message, or choose the gateway's events")
        elif "when" in node.settings:
            raise Unreadable("a message always starts it; put the condition on a gateway")
        else:
            node.message, _ = read_message(element, trigger)

    def _read_step(self, element: "Element", node: Node) -> None:
        if not (step := self._settings(element, [vocabulary.STEP])):
            return
        own = vocabulary.STEP_KIND[step["step"]].settings
        known = (*own, vocabulary.RESULT, *vocabulary.RETRIES)
        node.settings = self._inherited | step | self._settings(element, known)
        codes = [each for each in split(node.settings.get("retryOn", "")) if each.isdecimal()]
        if not all(100 <= int(code) <= 599 for code in codes):
            raise Unreadable("a status code to retry on must be from 100 to 599")
        if step["step"] == "set" and "result" not in _ours(element):
            raise Unreadable("it needs a variable to keep the result in")

    def _read_human_task(self, element: "Element", node: Node) -> None:
        node.settings = self._settings(element, vocabulary.HUMAN_TASK)
        if "decisions" in node.settings:
            node.settings["decisions"] = node.settings["decisions"].lower()
        if "signs" in node.settings:
            node.settings.setdefault("decisions", "approve,reject")
            if "approve" not in split(node.settings["decisions"]):
                raise Unreadable("a task that signs needs a decision named approve")
        fields = element.findall(f"{BPMN}extensionElements/{OURS}field")
        if len(fields) > MAX_FORM_FIELDS:
            raise Unreadable(f"its form has more than {MAX_FORM_FIELDS} fields")
        for each in fields:
            read = read_settings(
                dict(each.items()),
                vocabulary.FORM_FIELD,
                lambda why: self._complain(element, f"a field of its form: {why}"),
            )
            if "name" in read:
                node.form.append(_form_field(read, node.form))
        if "request" in node.settings and ("decisions" in node.settings or not node.form):
            raise Unreadable("a task that asks an outsider needs a form, and cannot have decisions")
        if "mailTo" in node.settings and "request" not in node.settings:
            raise Unreadable('to mail its link, it needs the words under "Ask an outsider"')

    def _read_repeat(self, element: "Element") -> Loop | MultiInstance | None:
        if (loop := element.find(f"{BPMN}standardLoopCharacteristics")) is not None:
            condition = self._feel(element, loop, "loopCondition")
            maximum = None
            if written := loop.get("loopMaximum", "").strip():
                with self._checking(element, "its loopMaximum"):
                    maximum = read_whole(written, 1, 1000)
            elif not condition:
                self._complain(element, "its loop needs a condition or a maximum")
            return Loop(condition, maximum, _flag(loop, "testBefore"))
        if (multi := element.find(f"{BPMN}multiInstanceLoopCharacteristics")) is None:
            return None
        settings = self._settings(multi, vocabulary.MULTI_INSTANCE, blame=element)
        count = self._feel(element, multi, "loopCardinality")
        if bool(count) == bool(_ours(multi).get("items", "").strip()):
            self._complain(element, "it needs either a list to run over or a number of runs")
        return MultiInstance(
            is_sequential=_flag(multi, "isSequential"),
            items=count or settings.get("items", ""),
            item=settings.get("item", "item"),
            collect=settings.get("collect"),
            until=self._feel(element, multi, "completionCondition"),
        )

    def _feel(self, blame: "Element", parent: "Element", tag: str) -> str | None:
        if text := _text(parent, tag):
            with self._checking(blame, f"rewrite its {tag} in FEEL"):
                feel.expression(text)
        return text

    def _read_flow(
        self, element: "Element", nodes: Mapping[str, Node], elements: Mapping[str, "Element"]
    ) -> None:
        source, target = (nodes.get(element.get(end, "")) for end in ("sourceRef", "targetRef"))
        if source is None or target is None:
            raise Unreadable("it must join two elements of the same process or sub-process")
        flow = SequenceFlow(element.get("id", ""), target.id)
        source.flows.append(flow)
        flow.is_default = elements[source.id].get("default") == flow.id
        if not flow.is_default:
            flow.condition = self._feel(element, element, "conditionExpression")
        if flow.condition and source.kind == "parallel":
            raise Unreadable("a parallel gateway takes every flow, so it cannot have a condition")


def _kind_of(element: "Element") -> tuple[NodeKind, "Element | None"]:
    tag = _tag(element)
    triggers = [each for each in element.iterchildren(f"{BPMN}*") if "EventDef" in _tag(each)]
    if _flag(element, "triggeredByEvent"):
        raise Unreadable("event sub-processes are not supported; use a boundary event")
    if _flag(element, "isForCompensation"):
        raise Unreadable("compensation is not supported; undo the work after an error boundary")
    if tag in _CANNOT_RUN:
        raise Unreadable(_CANNOT_RUN[tag])
    if element.find(f"{BPMN}eventDefinitionRef") is not None:
        raise Unreadable("shared event definitions are not supported; draw this event anew")
    names = [_tag(each).removesuffix("EventDefinition") for each in triggers]
    if (kind := _KINDS.get(" ".join([tag, *names]))) is None:
        described = " and ".join(names) or "blank"
        place, instead = _PLACES.get(tag, (tag, "one without a trigger"))
        raise Unreadable(f"{described} {place} events are not supported; use {instead}")
    return kind, triggers[0] if triggers else None


def _form_field(read: Mapping[str, str], earlier: Sequence[FormField]) -> FormField:
    name, choices = read["name"], split(read.get("choices", ""))
    if name in (*RESERVED_FIELDS, *(each.name for each in earlier)):
        raise Unreadable(f"the name {name} is taken; give that field of its form another")
    kind = read.get("type", "choice" if choices else "text")
    if kind == "choice" and not choices:
        raise Unreadable(f"the field {name} of its form needs choices")
    return FormField(name, read.get("label", name), kind, choices, read.get("required") == "true")


def _nodes_in(scope: "Element") -> list["Element"]:
    return list(scope.iterchildren(*_NODE_TAGS))


def _tag(element: "Element") -> str:
    return str(element.tag).removeprefix(BPMN)


def _name(element: "Element") -> str:
    return " ".join(element.get("name", "").split())[:200]


def _label(element: "Element") -> str:
    return _name(element) or element.get("id", "")[:200] or _tag(element)


def _ours(element: "Element") -> dict[str, str]:
    return {
        name.removeprefix(OURS): text for name, text in element.items() if name.startswith(OURS)
    }


def _flag(element: "Element", name: str, default: bool = False) -> bool:
    text = element.get(name, "").strip().lower()
    return text in ("true", "1") if text else default


def _text(parent: "Element", tag: str) -> str | None:
    child = parent.find(BPMN + tag)
    # Not `.text`, which would end at a comment.
    return None if child is None else "".join(child.xpath("text()")).strip() or None


def _reference(text: str | None) -> str | None:
    """Some modellers put their namespace's prefix before the id."""
    return text.rpartition(":")[2].strip() if text else None
