"""Moves an instance's tokens until each one waits. It is pure: a position in, a `Move` out.

An instance has one set of variables, which every branch reads and writes, so a join has nothing
to merge. Only a run of a multi-instance activity has some of its own.
"""

import logging
import re
from collections import ChainMap
from collections.abc import Callable, Iterator
from datetime import datetime
from decimal import Decimal

from msgspec.structs import asdict, replace
from SpiffWorkflow.task import Task, TaskState

from gateway.core.errors import Refusal
from gateway.processes.decisions import feel
from gateway.processes.diagrams import vocabulary
from gateway.processes.diagrams.cycles import cycle_text
from gateway.processes.diagrams.element_settings import Sight, Unreadable, evaluated, timer_moment
from gateway.processes.diagrams.model import MAX_RUNS, MultiInstance, Node, SequenceFlow
from gateway.processes.engine import tokens
from gateway.processes.engine.model import (
    MAX_KEY_CHARACTERS,
    MAX_STATE_BYTES,
    MAX_VISITS,
    MAX_VISITS_WITHOUT_WAITING,
    CatchableError,
    Cause,
    MessageWait,
    Move,
    Outcome,
    Setback,
    Timer,
    TokenState,
    Visit,
)
from gateway.processes.engine.specs import (
    RUN_COUNT,
    Element,
    Join,
    Program,
    Repeated,
    place_token,
    unfinished_below,
)
from gateway.processes.engine.tokens import VALUES, live_tasks

log = logging.getLogger(__name__)


class Run:
    """Good for one move. It is also the workflow's script engine, so nothing but FEEL is run."""

    def __init__(self, program: Program, position: TokenState, now: datetime) -> None:
        self._program = program
        self._before = position
        self._now = now
        # One for all of the move's expressions, as it holds up the whole process while it runs.
        self._budget = feel.Budget()
        self._move = Move(replace(position))
        self._began: dict[int, Visit] = {}
        self._variables: dict[str, feel.Value] = feel.loads(position.variables)
        self._workflow = tokens.restore(program, position.tokens, self)
        self._tasks = self._visiting()
        # What is being worked on, to blame if that fails.
        self._task: Task | None = None

    def start(self) -> Move:
        start = self._program.specs[self._program.model.start.id]
        root = self._workflow.task_tree
        return self._moved(Cause("start"), lambda: start._update(place_token(root, start)))

    def complete(self, visit: int, result: feel.Value) -> Move:
        task = self._tasks[visit]
        return self._moved(Cause("complete", visit, result), lambda: self._finish(task, result))

    def fail(self, visit: int, failure: CatchableError) -> Move:
        task = self._tasks[visit]
        cause = Cause("fail", visit, asdict(failure))
        return self._moved(cause, lambda: self._throw(task, failure))

    def catches(self, visit: int, failure: CatchableError) -> bool:
        return self._catcher(self._tasks[visit], failure) is not None

    def fire(self, visit: int, element: str) -> Move:
        task, timer = self._tasks[visit], self._program.model.nodes[element]
        return self._moved(
            Cause("fire", visit, element),
            task.complete if timer.kind == "timer" else lambda: self._divert(task, timer),
        )

    def receive(self, visit: int, message: dict[str, feel.Value]) -> Move:
        """At a boundary. `message` has that `element`, and the `variables` that came."""
        task, boundary = self._tasks[visit], self._program.model.nodes[message["element"]]

        def take() -> None:
            self._scope(task)[boundary.settings["result"]] = message["variables"]
            self._divert(task, boundary)

        return self._moved(Cause("receive", visit, message), take)

    def cancel(self) -> Move:
        self._move.ended = dict.fromkeys(self._tasks, "withdrawn")
        self._move.position.tokens = "[]"
        return self._move

    # What the specs call.

    def evaluate(self, task: Task, question: str | object, **_: object) -> int | bool:
        self._task = task
        if question is RUN_COUNT:
            return len(task.internal_data[VALUES]["items"])
        return self._sight(task).holds(str(question))

    def enter(self, task: Task) -> None:
        self._task, node, position = task, task.task_spec.node, self._move.position
        number = position.visits = position.visits + 1
        task.internal_data["visit"] = number
        if task.triggered and isinstance(node.repeat, MultiInstance):
            index = task.internal_data.get("key_or_index", task.internal_data.get("item"))
            item = task.parent.internal_data[VALUES]["items"][index]
            task.internal_data[VALUES] = {node.repeat.item: item}
        if not isinstance(task.task_spec, Repeated):
            via = (task.parent if task.triggered else task).internal_data.get("via")
            self._began[number] = Visit(number, node, via)
        elif isinstance(node.repeat, MultiInstance):
            self._list_runs(task, node.repeat)
        if number > MAX_VISITS:
            raise Unreadable(f"the instance has passed {MAX_VISITS:,} elements, which is the limit")
        if number - self._before.visits > MAX_VISITS_WITHOUT_WAITING:
            raise Unreadable(f"{MAX_VISITS_WITHOUT_WAITING} elements went by without a wait")
        for each in (node, *(() if task.triggered else self._program.boundaries[node.id])):
            if each is not node or node.kind == "timer":
                self._set_timer(task, each)
        self._move.message_waits += self._message_waits(task)

    def leave(self, task: Task) -> None:
        self._task, node = task, task.task_spec.node
        if not task.triggered:
            for flow in self._chosen_flows(task):
                place_token(task, self._program.specs[flow.target], flow.id)
            if not node.flows:
                place_token(task, task.workflow.spec.end)
        elif isinstance(node.repeat, MultiInstance) and (name := node.repeat.collect):
            collected = task.parent.internal_data[VALUES]["collected"]
            collected.append(task.internal_data[VALUES])
            self._scope(task.parent)[name] = list(collected)
        self.close_visit(task, "done")

    def close_visit(self, task: Task, outcome: Outcome) -> None:
        if "visit" in task.internal_data:
            self._move.ended.setdefault(task.internal_data["visit"], outcome)

    # Moving.

    def _moved(self, cause: Cause, first: Callable[[], object]) -> Move:
        move = self._move
        try:
            first()
            while task := next((t for t in self._live() if t.state == TaskState.READY), None):
                self._run(task)
            self._come_to_rest()
            move.refuse = lambda why: self._refuse(cause, why)
        except Exception as fault:
            # Anything but a refusal is a bug, which must not stop every other instance too.
            if not isinstance(fault, Refusal):
                log.exception("An instance could not be moved")
            why = fault.detail if isinstance(fault, Refusal) else "the gateway failed; see its log"
            self._refuse(cause, why)
        else:
            self._settle()
        return move

    def _refuse(self, cause: Cause, why: str) -> None:
        self._move.error = f"{self._task.task_spec.node.name}: {why}" if self._task else why
        self._move.refuse = None
        if self._task:
            self.close_visit(self._task, "failed")
        self._set_back(cause)
        self._settle()

    def _settle(self) -> None:
        move = self._move
        is_over = move.error or move.is_complete
        staying = {} if is_over else self._visiting()
        if is_over:
            move.position.tokens = "[]"
        for number in (self._tasks.keys() | self._began.keys()) - staying.keys():
            move.ended.setdefault(number, "withdrawn")
        move.began = list(self._began.values())
        move.timers = [timer for timer in move.timers if timer.visit in staying]
        move.message_waits = [wait for wait in move.message_waits if wait.visit in staying]

    def _set_timer(self, task: Task, event: Node) -> None:
        visit, now = task.internal_data["visit"], self._now
        if event.timer:
            due_at = timer_moment(event.timer, self._sight(task))
            self._move.timers.append(Timer(visit, event.id, due_at))
        elif event.cycle:
            cycle = cycle_text(event.cycle, self._sight(task))
            self._move.timers.append(Timer(visit, event.id, now, cycle, now))

    def _message_waits(self, task: Task) -> Iterator[MessageWait]:
        """Of a repeated activity, the runs wait for its own message and the whole for others."""
        node = task.task_spec.node
        own = () if isinstance(task.task_spec, Repeated) else (node,)
        for event in (*own, *(() if task.triggered else self._program.boundaries[node.id])):
            if event.waits_for_message:
                yield MessageWait(task.internal_data["visit"], event.id, self._key(task, event))

    def _key(self, task: Task, event: Node) -> str | None:
        if "correlation" not in event.settings:
            return None
        value = self._sight(task).value(event.settings["correlation"])
        key = feel.to_text(value).strip() if isinstance(value, str | Decimal) else ""
        if not 0 < len(key) <= MAX_KEY_CHARACTERS or "\0" in key:
            raise Unreadable(
                f"a message's key must be a number or 1 to {MAX_KEY_CHARACTERS} characters, "
                f"not {feel.literal(value)[:40]}"
            )
        return key

    def _set_back(self, cause: Cause) -> None:
        before, variables = self._before, feel.loads(self._before.variables)
        setback = self._move.setback = Setback(
            before.tokens, before.visits, cause.action, cause.visit
        )
        setback.element = self._task.task_spec.node.id if self._task else None
        task = self._tasks[cause.visit] if cause.action == "complete" else None
        if task and len(self._scope(task).maps) == 1:
            setback.kept_as = task.task_spec.node.settings.get("result")
        if setback.kept_as:
            variables[setback.kept_as] = cause.value
        else:
            setback.value = feel.dumps(cause.value)
        self._move.position.variables = feel.dumps(variables)

    def _come_to_rest(self) -> None:
        self._task = None
        saved, variables = tokens.save(self._workflow), feel.dumps(self._variables)
        if len(saved.encode()) + len(variables.encode()) > MAX_STATE_BYTES:
            raise Unreadable(f"The variables have grown past {MAX_STATE_BYTES // 1024} KiB")
        self._move.position.tokens, self._move.position.variables = saved, variables
        self._move.is_complete = self._workflow.completed
        visiting = self._visiting().values()
        if not self._move.is_complete and not any(map(_waits_for_the_world, visiting)):
            self._task = next(each for each in visiting if isinstance(each.task_spec, Join))
            raise Unreadable("it waits for a branch that can no longer come")

    def _run(self, task: Task) -> None:
        if type(task.task_spec) is not Element:
            task.run()
            return
        self._task, node = task, task.task_spec.node
        if node.kind == "error_end":
            self._throw(task, CatchableError(node.error_code or "error", node.name))
        elif node.kind == "terminate":
            for other in list(unfinished_below(task.workflow.task_tree)):
                if other is not task:
                    other.cancel()
            task.run()
        elif node.settings.get("step") == "set":
            self._finish(task, self._arguments(task)["value"])
        elif node.kind in _WAITS:
            self._began[task.internal_data["visit"]].arguments = self._arguments(task)
            task.state = TaskState.STARTED
        else:
            task.run()

    def _arguments(self, task: Task) -> dict[str, feel.Value]:
        """Worked out once, so that every attempt of a step asks for the same thing."""
        if task.task_spec.node.kind == "call":
            return {"inputs": self._inputs(task)}
        settings = task.task_spec.node.settings
        kind = vocabulary.STEP_KIND.get(settings.get("step", ""))
        known = kind.settings if kind else vocabulary.HUMAN_TASK
        arguments = evaluated(settings, known, self._sight(task))
        if kind and kind.name == "decide":
            arguments.setdefault("inputs", dict(self._scope(task)))
        for name in arguments.keys() & {"signs", "about"}:
            if not isinstance(arguments[name], str) or not _ID.fullmatch(arguments[name]):
                raise Unreadable(f"its setting {name} must give an id")
        return arguments

    def _inputs(self, task: Task) -> dict[str, feel.Value]:
        settings, sight = task.task_spec.node.settings, self._sight(task)
        if "inputs" not in settings:
            # Or each round of a loop would hand on all the rounds before it.
            return {k: v for k, v in sight.variables.items() if k != settings.get("result")}
        if not isinstance(inputs := sight.value(settings["inputs"]), dict):
            raise Unreadable("its setting inputs must give a context, such as {amount: total}")
        if len(feel.dumps(inputs).encode()) > MAX_STATE_BYTES:
            raise Unreadable(f"its inputs have more than {MAX_STATE_BYTES // 1024} KiB")
        return inputs

    def _finish(self, task: Task, result: feel.Value) -> None:
        if name := task.task_spec.node.settings.get("result"):
            self._scope(task)[name] = result
        task.complete()

    def _throw(self, task: Task, failure: CatchableError) -> None:
        self._task = task
        if (caught := self._catcher(task, failure)) is None:
            self._move.thrown = failure
            raise Unreadable(f"{failure.message} ({failure.name})")
        host, boundary = caught
        self._scope(host)["error"] = asdict(failure)
        self.close_visit(task, "failed")
        self.close_visit(host, "failed")
        self._divert(host, boundary)

    def _catcher(self, task: Task, failure: CatchableError) -> tuple[Task, Node] | None:
        """The nearest boundary around this very task, and not one on a task beside it."""
        for host in (each for each in _enclosing(task) if not each.triggered):
            boundaries = self._program.boundaries[host.task_spec.node.id]
            for code in (failure.name.lower(), str(failure.status), None):
                for each in boundaries:
                    if each.kind == "error_boundary" and each.error_code == code:
                        return host, each
        return None

    def _divert(self, host: Task, boundary: Node) -> None:
        spec = self._program.specs[boundary.id]
        token = place_token(host.parent, spec)
        if boundary.interrupts:
            host.cancel()
        spec._update(token)

    def _chosen_flows(self, task: Task) -> list[SequenceFlow]:
        node: Node = task.task_spec.node
        chosen = []
        for flow in node.flows:
            if not flow.is_default and (not flow.condition or self.evaluate(task, flow.condition)):
                chosen.append(flow)
                if node.kind == "exclusive":
                    return chosen
        if not any(flow.condition for flow in chosen):
            chosen += [flow for flow in node.flows if flow.is_default]
        if node.flows and not chosen:
            raise Unreadable("no condition on its flows holds, and it has no default flow")
        return chosen

    def _list_runs(self, task: Task, repeat: MultiInstance) -> None:
        items = self._sight(task).value(repeat.items)
        if feel.kind(items) == "number" and 0 <= items <= MAX_RUNS and items == int(items):
            items = [Decimal(number + 1) for number in range(int(items))]
        if not isinstance(items, list) or len(items) > MAX_RUNS:
            raise Unreadable(f"it needs a list, or a whole number of runs, of {MAX_RUNS} at most")
        task.internal_data[VALUES] = {"items": items, "collected": []}
        if repeat.collect:
            self._scope(task)[repeat.collect] = []

    def _sight(self, task: Task) -> Sight:
        return Sight(self._scope(task), self._now, self._budget)

    def _scope(self, task: Task) -> ChainMap[str, feel.Value]:
        runs = [each.internal_data for each in _enclosing(task) if each.triggered]
        return ChainMap(*(run[VALUES] for run in runs if VALUES in run), self._variables)

    def _live(self) -> Iterator[Task]:
        return live_tasks(self._workflow.task_tree)

    def _visiting(self) -> dict[int, Task]:
        return {
            task.internal_data["visit"]: task
            for task in self._live()
            if "visit" in task.internal_data
        }


_ID = re.compile(r"[a-z0-9_]{1,80}")
_WAITS = ("human", "automated", "timer", "receive", "call")


def _waits_for_the_world(task: Task) -> bool:
    return task.task_spec.node.kind in _WAITS


def _enclosing(task: Task) -> Iterator[Task]:
    """The task, then each loop and sub-process that it is in, from the inside out."""
    while True:
        yield task
        if task.triggered and task.parent:
            task = task.parent
        elif (outer := task.workflow.parent_task_id) is not None:
            task = task.workflow.top_workflow.get_task_from_id(outer)
        else:
            return
