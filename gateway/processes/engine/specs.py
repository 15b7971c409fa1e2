"""A model as SpiffWorkflow's specs. They are built once for a version, and never stored.

SpiffWorkflow keeps the tree of tasks, the sub-processes, the loops and the end of a scope.
Choosing flows and joining them is done here: its gateways take any truthy value for true, and
its joins count tokens from an earlier round of a cycle and overlook a started step. Its
look-ahead is off, so that every unfinished task in the tree is a real token.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from SpiffWorkflow.bpmn.specs import defaults
from SpiffWorkflow.bpmn.specs.bpmn_process_spec import BpmnProcessSpec
from SpiffWorkflow.task import Task, TaskState

from gateway.processes.diagrams.model import Loop, Model, MultiInstance, Node
from gateway.processes.diagrams.structure import edges, reachable

# At INFO it logs every change of state.
for _logger in ("spiff.task", "spiff.workflow"):
    logging.getLogger(_logger).setLevel(logging.WARNING)

# Stands for an expression, where a multi-instance task asks how many runs it has.
RUN_COUNT = object()


def unfinished_below(task: Task) -> Iterator[Task]:
    """The nearest ones. Not recursive, as the tree is as deep as the path taken is long."""
    pending = task.children[::-1]
    while pending:
        if (each := pending.pop()).has_state(TaskState.FINISHED_MASK):
            pending += each.children[::-1]
        else:
            yield each


def place_token(parent: Task, spec: Any, via: str | None = None) -> Task:
    task = Task(parent.workflow, spec, parent, state=TaskState.FUTURE)
    task.internal_data["via"] = via
    spec._predict(task, mask=TaskState.NOT_FINISHED_MASK)
    return task


class Element(defaults.BpmnSpecMixin):  # type: ignore[misc]
    """Tells the run, which is the workflow's script engine, when a token comes and goes."""

    node: Node

    def test(self) -> None:
        """Publishing has checked it."""

    def _predict(self, *_: object, **__: object) -> None:
        pass

    def _update(self, task: Task) -> None:
        if "visit" not in task.internal_data:
            task.workflow.script_engine.enter(task)
        super()._update(task)

    def _on_complete_hook(self, task: Task) -> None:
        task.workflow.script_engine.leave(task)
        super()._on_complete_hook(task)


class Join(Element):
    # For each incoming flow, the elements from which a token could still get to it.
    upstream: dict[str, set[str]]

    def _update_hook(self, task: Task) -> bool:
        here, elsewhere = [task], set()
        for each in unfinished_below(task.workflow.task_tree):
            if each.task_spec is not self:
                elsewhere.add(getattr(each.task_spec, "node", self.node).id)
            elif each is not task and each.state != TaskState.READY:
                here.append(each)
        arrived = {each.internal_data["via"]: each for each in reversed(here)}
        missing = self.upstream.keys() - arrived.keys()
        if self.node.kind == "inclusive":
            # A token that could also come by a flow that has one belongs to the next round.
            elsewhere -= {self.node.id}.union(*(self.upstream[flow] for flow in arrived))
            missing = {flow for flow in missing if self.upstream[flow] & elsewhere}
        for each in here:
            if not missing and each is arrived[each.internal_data["via"]]:
                if each is not task:
                    task.workflow.script_engine.close_visit(each, "joined")
                    each.cancel()
            else:
                # The library asks each WAITING task again after every step. One can ask for all.
                asks = each is task or not missing
                if each.state != (state := TaskState.WAITING if asks else TaskState.STARTED):
                    each._set_state(state)
        return not missing


class SubProcess(Element, defaults.SubWorkflowTask):  # type: ignore[misc]
    pass


class Repeated(Element):
    """Holds the runs of an activity, and takes its place among the flows and boundaries."""


class _Loop(Repeated, defaults.StandardLoopTask):  # type: ignore[misc]
    pass


class _OneByOne(Repeated, defaults.SequentialMultiInstanceTask):  # type: ignore[misc]
    pass


class _AllAtOnce(Repeated, defaults.ParallelMultiInstanceTask):  # type: ignore[misc]
    pass


class Program:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.process = BpmnProcessSpec("process")
        self.sub_processes = {
            node.id: BpmnProcessSpec("sub-process")
            for node in model.nodes.values()
            if node.kind == "sub_process"
        }
        self.boundaries: defaultdict[str, list[Node]] = defaultdict(list)
        self._incoming: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for node in model.nodes.values():
            if node.attached_to:
                self.boundaries[node.attached_to].append(node)
            for flow in node.flows:
                self._incoming[flow.target][flow.id] = node.id
        self.specs = {node.id: self._build(node) for node in model.nodes.values()}

    def _build(self, node: Node) -> Element:
        scope = self.sub_processes[node.within] if node.within else self.process
        # The prefix keeps an id such as "End" apart from the library's own names.
        name = f"{'run' if node.repeat else 'at'} {node.id}"
        spec: Element
        if node.kind == "sub_process":
            spec = SubProcess(scope, name, node.id)
        elif node.kind in ("parallel", "inclusive") and len(self._incoming[node.id]) > 1:
            spec = Join(scope, name)
            spec.upstream = self._upstream(node)
        else:
            spec = Element(scope, name)
        spec.node = node
        if node.kind == "start":
            scope.start.connect(spec)
            # The library wants its end to have an input. Tokens are placed there directly.
            spec.connect(scope.end)
        return _repeated(scope, spec, node.repeat) if node.repeat else spec

    def _upstream(self, join: Node) -> dict[str, set[str]]:
        links = edges(self.model.nodes.values()) if join.kind == "inclusive" else ()
        backwards = [(target, source) for source, target in links if join.id != target]
        return {
            flow: reachable([source], backwards) for flow, source in self._incoming[join.id].items()
        }


def _repeated(scope: Any, run: Element, repeat: Loop | MultiInstance) -> Element:
    name = f"at {run.node.id}"
    spec: Element
    if isinstance(repeat, Loop):
        spec = _Loop(scope, name, run.name, repeat.maximum, repeat.condition, repeat.tests_first)
    else:
        kind = _OneByOne if repeat.is_sequential else _AllAtOnce
        spec = kind(scope, name, run.name, cardinality=RUN_COUNT, condition=repeat.until)
    spec.node = run.node
    # The library does this only as it starts a run, which another process may have done.
    run.completed_event.connect(spec.merge_child)
    return spec
