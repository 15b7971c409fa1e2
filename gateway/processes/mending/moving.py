"""Moves instances to a newer version, or says what that would do."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from gateway.core.errors import Conflict, NotFound
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.diagrams.definitions import find_definition
from gateway.processes.engine.versions import Version, load_version
from gateway.processes.instances.saving import UNFINISHED, Instance
from gateway.processes.instances.service import require_switch
from gateway.processes.mending.changes import Changes, changes_since
from gateway.processes.mending.fit import Fit
from gateway.processes.mending.records import Record, records_of
from gateway.processes.mending.repairs import Repairs
from gateway.processes.mending.reviving import revive
from gateway.processes.mending.setbacks import require_mendable
from gateway.processes.setup.authority import Actor

BATCH = 200
EXAMPLES = 5
RETRIED = "It has failed, and is retried."


class Group(Struct):
    what: str
    count: int
    instance_ids: Annotated[list[str], Meta(description=f"The first {EXAMPLES}.")]


class MoveReport(Struct):
    version: int
    fitting: Annotated[int, Meta(description="Those that move, or have moved.")]
    changes: Annotated[list[Group], Meta(description="What else happens to those.")]
    misfits: Annotated[list[Group], Meta(description="Why the others stay where they are.")]


@dataclass
class Moving:
    """Of the process's unfinished instances on older versions, or of one instance."""

    unit: Unit
    store_id: str
    definition_id: str
    now: datetime
    # The last by default.
    version: int | None = None
    from_version: int | None = None
    instance_id: str | None = None
    with_failed: bool = False
    _fits: dict[int, Fit] = field(default_factory=dict)

    async def preview(self) -> MoveReport:
        return await self._go_through(None)

    async def move(self, actor: Actor) -> MoveReport:
        """Each full batch is a commit, so none waits long, and a second run moves what is left."""
        report = await self._go_through(actor)
        if self.instance_id and report.misfits:
            raise Conflict("does_not_fit", report.misfits[0].what)
        return report

    async def _go_through(self, actor: Actor | None) -> MoveReport:
        target, after, fitting = await self._target(), "", 0
        changes, misfits = _Tally(), _Tally()
        while records := await self._batch(target.number, after, locks=actor is not None):
            moved = []
            for record in records:
                try:
                    moved.append((record, record.instance.number, self._fitted(record, target)))
                except Conflict as misfit:
                    misfits.add([misfit.detail], record)
                else:
                    retried = [RETRIED] if record.instance.setback else []
                    changes.add(moved[-1][2].told + retried, record)
            if actor and moved:
                await self._store(moved, target.number, actor)
            fitting, after = fitting + len(moved), records[-1].instance.id
            if len(records) < BATCH:
                break
            await self.unit.commit()
        return MoveReport(target.number, fitting, changes.groups, misfits.groups)

    async def _target(self) -> Version:
        last = (await find_definition(self.unit, self.store_id, self.definition_id)).version
        if last is None or (self.version or 0) > last:
            raise NotFound("version")
        return await load_version(self.unit, self.definition_id, self.version or last)

    async def _batch(self, target: int, after: str, locks: bool) -> list[Record]:
        if locks:
            await require_switch(self.unit, self.store_id)
        if self.instance_id:
            chosen = "id = %(id)s"
        else:
            chosen = """
                id > %(after)s AND number < %(target)s AND status = ANY(%(statuses)s)
                AND number = coalesce(%(source)s, number)
            """
        instances = await self.unit.rows(
            Instance,
            f"""
            SELECT {{fields}} FROM process_instance
            WHERE store_id = %(store_id)s AND definition_id = %(definition_id)s AND {chosen}
            ORDER BY id LIMIT %(count)s {"FOR UPDATE" if locks else ""}
            """,
            store_id=self.store_id,
            definition_id=self.definition_id,
            id=self.instance_id,
            after=after,
            target=target,
            source=self.from_version,
            statuses=[*UNFINISHED, *["failed"] * self.with_failed],
            count=BATCH,
        )
        return await records_of(self.unit, instances)

    def _fitted(self, record: Record, target: Version) -> Changes:
        """Puts the record on the new version, or raises why it does not fit."""
        instance, old = record.instance, record.version
        require_mendable(record)
        if old.number >= target.number:
            raise Conflict("does_not_fit", f"It is on version {old.number} already.")
        if old.number not in self._fits:
            self._fits[old.number] = Fit(old.model, target.model)
        variables = feel.loads(instance.variables)
        if why := self._fits[old.number].why_not(record.course, variables, self.now):
            raise Conflict("does_not_fit", why)
        if setback := instance.setback:
            setback.skipped = []
            if setback.action in ("fire", "receive"):
                value = feel.loads(setback.value)
                event = value if setback.action == "fire" else value["element"]
                was, node = old.model.nodes[event], target.model.nodes.get(event)
                if not node or (node.kind, node.attached_to) != (was.kind, was.attached_to):
                    why = f'It failed after "{was.name}", which the new version lacks.'
                    raise Conflict("does_not_fit", why)
        instance.number, record.versions[target.number] = target.number, target
        return changes_since(record, old.model, (), self.now)

    async def _store(self, moved: list[tuple[Record, int, Changes]], to: int, actor: Actor) -> None:
        repairs = Repairs(self.unit, actor, self.now)
        for record, source, changes in moved:
            repairs.note(record, f"Moved from version {source} to {to}")
            repairs.take_part(record)
            await repairs.apply(record, changes)
        await repairs.store()
        await self.unit.execute(
            """
            UPDATE process_visit SET version_number = %(to)s
            WHERE instance_id = ANY(%(ids)s::text[]) AND outcome IS NULL AND element IS NOT NULL
            """,
            to=to,
            ids=[record.instance.id for record, _, _ in moved],
        )
        for record, _, _ in moved:
            if setback := record.instance.setback:
                await revive(self.unit, record, setback, actor, self.now)


class _Tally:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, sentences: list[str], record: Record) -> None:
        for each in dict.fromkeys(sentences):
            self._counts[each] += 1
            if self._counts[each] <= EXAMPLES:
                self._examples[each].append(record.instance.id)

    @property
    def groups(self) -> list[Group]:
        return [Group(what, n, self._examples[what]) for what, n in self._counts.most_common(100)]
