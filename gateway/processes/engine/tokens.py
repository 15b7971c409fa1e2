"""Saves and restores where an instance stands.

Only unfinished tasks are kept, as plain JSON, so an instance is as small after a thousand rounds
of a cycle as after one. SpiffWorkflow's serializers are not used: they keep the whole past, lose
variables whose keys were reordered, and restore the engine that calls `eval`.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from SpiffWorkflow.bpmn.util.subworkflow import BpmnSubWorkflow
from SpiffWorkflow.bpmn.workflow import BpmnWorkflow
from SpiffWorkflow.task import Task, TaskState

from gateway.infra.db.unit import as_json
from gateway.processes.decisions import feel
from gateway.processes.engine.specs import Program, unfinished_below

# The key in a task's `internal_data` under which its FEEL values are.
VALUES = "values"


class Token(Struct, omit_defaults=True):
    spec: str
    state: int
    notes: dict[str, Any]
    values: str | None
    is_run: bool
    below: list["Token"] = []
    # Those of its sub-process.
    inside: list["Token"] = []


_decode = msgspec.json.Decoder(list[Token]).decode


def live_tasks(parent: Task) -> Iterator[Task]:
    for task in unfinished_below(parent):
        yield task
        yield from live_tasks(task)
        if inner := task.workflow.top_workflow.get_subprocess(task):
            yield from live_tasks(inner.task_tree)


def save(workflow: BpmnWorkflow) -> str:
    return as_json(_tokens_below(workflow.task_tree))


def restore(program: Program, saved: str, engine: object) -> BpmnWorkflow:
    workflow = BpmnWorkflow(program.process, program.sub_processes, engine, deserializing=True)
    _plant(workflow, _decode(saved))
    return workflow


def _tokens_below(parent: Task) -> list[Token]:
    tokens = []
    for task in unfinished_below(parent):
        notes = dict(task.internal_data)
        values = feel.dumps(notes.pop(VALUES)) if VALUES in notes else None
        inner = task.workflow.top_workflow.get_subprocess(task)
        token = Token(task.task_spec.name, task.state, notes, values, task.triggered)
        token.below = _tokens_below(task)
        token.inside = _tokens_below(inner.task_tree) if inner else []
        tokens.append(token)
    return tokens


def _plant(workflow: Any, tokens: list[Token]) -> None:
    workflow.task_tree = Task(workflow, workflow.spec.start, state=TaskState.COMPLETED)
    _hang(workflow.task_tree, tokens)


def _hang(parent: Task, tokens: list[Token]) -> None:
    workflow, top = parent.workflow, parent.workflow.top_workflow
    for token in tokens:
        spec = workflow.spec.task_specs[token.spec]
        task = Task(workflow, spec, parent, state=token.state)
        task.internal_data, task.triggered = token.notes, token.is_run
        if token.values is not None:
            task.internal_data[VALUES] = feel.loads(token.values)
        _hang(task, token.below)
        if token.inside:
            inner = BpmnSubWorkflow(
                top.subprocess_specs[spec.spec], task.id, top, deserializing=True
            )
            inner.completed_event.connect(spec._on_subworkflow_completed, task)
            top.subprocesses[task.id] = inner
            _plant(inner, token.inside)
