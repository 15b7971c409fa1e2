"""Instances with all that mending has to know of them, read a batch at a time."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from gateway.infra.db.unit import Unit
from gateway.processes.diagrams.model import Node
from gateway.processes.engine.model import TokenState
from gateway.processes.engine.versions import Version, load_version
from gateway.processes.instances.saving import Instance
from gateway.processes.instances.tasks import Task
from gateway.processes.mending.course import Course, Stand, names_taken_from

ANSWERED = ("completed", "rejected")


class Stay(Struct):
    """An entry of the history, at an element."""

    instance_id: str
    number: int
    version_number: int
    element: str
    via: str | None
    entered_at: datetime
    left_at: datetime | None
    outcome: str | None


@dataclass
class Record:
    instance: Instance
    # All on which it has run.
    versions: dict[int, Version]
    history: list[Stay]
    # By their visits.
    tasks: dict[int, Task]
    # Of the entries that say what somebody did.
    note_numbers: set[int]
    # It was called, and its caller has gone on without it.
    is_abandoned: bool = False
    handed_back: frozenset[str] = frozenset()

    @property
    def version(self) -> Version:
        return self.versions[self.instance.number]

    @property
    def position(self) -> TokenState:
        """A failed one stands where it stood before the move that failed."""
        instance = self.instance
        tokens = instance.setback.tokens if instance.setback else instance.tokens
        return TokenState(tokens, instance.variables, instance.visits)

    @property
    def past(self) -> list[Stay]:
        """Without the move that failed, which a retry makes anew."""
        setback = self.instance.setback
        return [each for each in self.history if not setback or each.number <= setback.visits]

    @property
    def standing(self) -> list[Stay]:
        return [each for each in self.past if each.left_at == self.instance.ended_at]

    @property
    def open_steps(self) -> list[Task]:
        return [t for t in self.tasks.values() if t.status == "open" and t.kind == "automated"]

    @property
    def failed_element(self) -> Node | None:
        """One that it came to in the move that failed."""
        setback = self.instance.setback
        cause = next(
            (each for each in self.standing if setback and each.number == setback.visit), None
        )
        if setback is None or (cause and cause.element == setback.element):
            return None
        return self.version.model.nodes.get(setback.element or "")

    @property
    def course(self) -> Course:
        setback, standing = self.instance.setback, self.standing
        done = setback.visit if setback and setback.action == "complete" else None
        passed = {
            each.element: self.versions[each.version_number].model.nodes[each.element]
            for each in self.past
            if (each.outcome == "done" and each not in standing)
            or each.number == done
            # Its inputs are handed over, and somebody may be answering on them.
            or (each in standing and self.version.model.nodes[each.element].kind == "call")
            or (each.number in self.tasks and self.tasks[each.number].status in ANSWERED)
        }
        stands = frozenset(Stand(each.element, each.via, each.number == done) for each in standing)
        event = None if self.instance.starter_id else self.instance.started_by
        return Course(stands, passed, event, bool(self.instance.parent_id), self.handed_back)


async def records_of(unit: Unit, instances: list[Instance]) -> list[Record]:
    ids = [each.id for each in instances]
    histories: defaultdict[str, list[Stay]] = defaultdict(list)
    notes: defaultdict[str, set[int]] = defaultdict(set)
    for stay in await unit.rows(
        Stay,
        """
        SELECT stay.* FROM unnest(%(ids)s::text[]) AS wanted (id), LATERAL (
            SELECT instance_id, number, version_number, coalesce(element, '') AS element, via,
                   entered_at, left_at, outcome
            FROM process_visit
            WHERE instance_id = wanted.id
            ORDER BY number
        ) AS stay
        """,
        ids=ids,
    ):
        if stay.element:
            histories[stay.instance_id].append(stay)
        else:
            notes[stay.instance_id].add(stay.number)
    tasks: defaultdict[str | None, dict[int, Task]] = defaultdict(dict)
    for task in await unit.rows(
        Task,
        """
        SELECT task.* FROM unnest(%(ids)s::text[]) AS wanted (id), LATERAL (
            SELECT {fields} FROM process_task WHERE instance_id = wanted.id ORDER BY visit
        ) AS task
        """,
        ids=ids,
    ):
        tasks[task.instance_id][task.visit] = task
    called = [each.id for each in instances if each.parent_id]
    handed_back = await _handed_back(unit, called) if called else {}
    records = []
    for each in instances:
        numbers = {each.number, *(stay.version_number for stay in histories[each.id])}
        versions = {n: await load_version(unit, each.definition_id, n) for n in numbers}
        records.append(
            Record(
                each,
                versions,
                histories[each.id],
                tasks[each.id],
                notes[each.id],
                bool(each.parent_id) and each.id not in handed_back,
                handed_back.get(each.id, frozenset()),
            )
        )
    return records


class _Call(Struct):
    child_id: str
    definition_id: str
    number: int
    element: str
    is_called: bool


async def _handed_back(unit: Unit, child_ids: list[str]) -> dict[str, frozenset[str]]:
    """For each for which its caller still waits."""
    sql = """
        SELECT child_id, caller.definition_id, caller.number, stay.element,
               caller.parent_id IS NOT NULL AS is_called
        FROM process_call_activity AS call
        JOIN process_instance AS caller ON caller.id = call.instance_id
        JOIN process_visit AS stay ON stay.instance_id = caller.id AND stay.number = call.visit
        WHERE child_id = ANY(%(ids)s)
    """
    found = {}
    for call in await unit.rows(_Call, sql, ids=child_ids):
        model = (await load_version(unit, call.definition_id, call.number)).model
        found[call.child_id] = names_taken_from(model.nodes[call.element], model, call.is_called)
    return found
