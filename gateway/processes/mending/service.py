"""What an owner can do to one instance: correct its variables, and retry or skip a step."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from gateway.core.errors import Conflict, Forbidden, Invalid
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.diagrams.model import Node
from gateway.processes.engine.model import MAX_STATE_BYTES
from gateway.processes.engine.variables import as_variables
from gateway.processes.instances import saving
from gateway.processes.instances.service import require_switch
from gateway.processes.instances.tasks import Task
from gateway.processes.mending import guards
from gateway.processes.mending.changes import changes_since
from gateway.processes.mending.records import Record, records_of
from gateway.processes.mending.repairs import Repairs
from gateway.processes.mending.reviving import revive
from gateway.processes.mending.setbacks import require_mendable
from gateway.processes.setup.authority import Actor
from gateway.processes.setup.teams import OWNERS, members_of_team

MAX_CORRECTIONS = 50
# Of a value, in the history.
CHARACTERS_SHOWN = 300


async def hold(unit: Unit, store_id: str, instance_id: str) -> Record:
    await require_switch(unit, store_id)
    instance, _ = await saving.lock_instance(unit, store_id, instance_id)
    (record,) = await records_of(unit, [instance])
    require_mendable(record)
    return record


@dataclass(frozen=True)
class Mending:
    unit: Unit
    store_id: str
    instance_id: str
    actor: Actor
    now: datetime

    async def correct(self, given: Mapping[str, object], reason: str) -> list[str]:
        """A name may be a path, such as order.email. Returns what it has changed, in words."""
        if not 0 < len(given) <= MAX_CORRECTIONS:
            raise Invalid("variables", f"must have from 1 to {MAX_CORRECTIONS} names")
        record, repairs = await self._begin()
        instance, model = record.instance, record.version.model
        variables, corrected, told = feel.loads(instance.variables), set(), []
        were_set = set(variables)
        for path, value in given.items():
            if change := _put(variables, path, value):
                name = path.partition(".")[0]
                if why := guards.why_fixed(name, model, record.course, name in were_set):
                    raise Conflict("variable_fixed", f"{name} cannot be corrected, as {why}.")
                # A key could else put its own words and addresses into an owner's diagram.
                if guards.shapes_a_mail(name, model, record.course) and not await self._is_owner():
                    raise Forbidden(f"{name} goes into a mail, so only an owner can correct it.")
                corrected.add(name)
                told.append(change)
        if not told:
            return []
        instance.variables = feel.dumps(variables)
        if len(f"{instance.variables}{record.position.tokens}".encode()) > MAX_STATE_BYTES:
            raise Invalid("variables", f"would grow past {MAX_STATE_BYTES // 1024} KiB")
        changes = changes_since(record, model, corrected, self.now)
        repairs.note(record, "Corrected", f"{'; '.join(told)}. {reason}")
        repairs.take_part(record)
        await repairs.apply(record, changes)
        await repairs.store()
        return told + changes.told

    async def retry(self) -> None:
        """A failed instance goes on from where it failed. Otherwise its steps are tried now."""
        record, repairs = await self._begin()
        if not record.instance.setback:
            if not (steps := record.open_steps):
                raise Conflict("nothing_to_retry", "It has not failed, and waits at no step.")
            for step in steps:
                repairs.run_again(step.id)
        repairs.note(record, "Retried")
        await repairs.store()
        if setback := record.instance.setback:
            await revive(self.unit, record, setback, self.actor, self.now)

    async def skip(self, step: str, reason: str) -> str:
        """`step` is the id of an element, or of one of its tasks. Returns the step's name."""
        record, repairs = await self._begin()
        instance, model = record.instance, record.version.model
        node, task = _step_to_skip(record, step)
        if why := guards.why_needed(node, model, record.course):
            raise Conflict("step_needed", f'"{node.name}" cannot be skipped, as {why}.')
        repairs.note(record, f'"{node.name}" was skipped', reason)
        repairs.take_part(record)
        await repairs.store()
        if task:
            move = record.version.mending_run(instance, self.now).skip(task.visit)
            await saving.store_move(self.unit, instance, record.version, move, self.now)
        elif setback := instance.setback:
            setback.skipped = [*setback.skipped, node.id]
            await revive(self.unit, record, setback, self.actor, self.now)
        return node.name

    async def _is_owner(self) -> bool:
        return self.actor.id in await members_of_team(self.unit, self.store_id, OWNERS)

    async def _begin(self) -> tuple[Record, Repairs]:
        record = await hold(self.unit, self.store_id, self.instance_id)
        return record, Repairs(self.unit, self.actor, self.now)


def _step_to_skip(record: Record, step: str) -> tuple[Node, Task | None]:
    for task in record.tasks.values():
        if task.status == "open" and step in (task.id, task.element):
            return record.version.model.nodes[task.element or ""], task
    if (failed := record.failed_element) and failed.id == step:
        return failed, None
    raise Conflict("not_there", "The instance neither waits at that step nor has failed there.")


def _put(variables: dict[str, feel.Value], path: str, given: object) -> str | None:
    *owners, name = parts = path.split(".")
    if (
        len(path) > 200
        or len(parts) > 10
        or not all(each and each == each.strip() for each in parts)
    ):
        raise Invalid("name", "must be that of a variable, such as amount or order.email")
    for owner in owners:
        if not isinstance(variables.get(owner), dict):
            raise Invalid("name", f"{owner} is not a variable with parts")
        variables = variables[owner]
    value = as_variables(given, name)
    if name in variables and feel.dumps(variables[name]) == feel.dumps(value):
        return None
    was = f"from {_shown(variables[name])} " if name in variables else ""
    variables[name] = value
    return f"{path} {was}to {_shown(value)}"


def _shown(value: feel.Value) -> str:
    text = feel.literal(value).replace("\0", "")
    return text if len(text) <= CHARACTERS_SHOWN else f"{text[:CHARACTERS_SHOWN]}…"
