"""All that can be done to a case. Each change is made under its lock, and leaves an entry."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from gateway.core.errors import Conflict, Invalid, Refusal
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit
from gateway.processes.cases.reading import (
    MAX_ENTRIES,
    MAX_PARTS,
    CaseObject,
    CaseStatus,
    find_case,
)
from gateway.processes.diagrams.element_settings import read_duration
from gateway.processes.instances import tasks

MAX_LINE = 200
MAX_TEXT = 4000
MAX_DEADLINE = timedelta(days=366)

_REFERENCE = re.compile(r"\bpay_[0-9a-f]+")


def _within(field: str, text: str, most: int) -> str:
    if not 0 < len(text) <= most:
        raise Invalid(field, f"must have 1 to {most:,} characters")
    return text


def _line(field: str, text: str) -> str:
    return _within(field, " ".join(text.split()), MAX_LINE)


def _text(field: str, text: str) -> str:
    return _within(field, text.replace("\r\n", "\n").strip(), MAX_TEXT)


def _reference_in(text: str) -> str:
    """A checkout's or the dashboard's address for the payment does as well."""
    found = _REFERENCE.search(text.lower())
    return found[0] if found else text.strip()


def _deadline(text: str) -> timedelta:
    try:
        deadline = read_duration(text)
    except Refusal as fault:
        raise Invalid("deadline", fault.detail) from None
    if not timedelta() < deadline <= MAX_DEADLINE:
        raise Invalid("deadline", f"must be more than nothing and at most {MAX_DEADLINE.days} days")
    return deadline


@dataclass
class Casework:
    """One person's or key's changes to one case."""

    unit: Unit
    store_id: str
    case: CaseObject
    author: str
    now: datetime

    @classmethod
    async def on(
        cls, unit: Unit, store_id: str, case_id: str, author: str, now: datetime
    ) -> "Casework":
        await unit.lock(f"case {case_id} of {store_id}")
        return cls(unit, store_id, await find_case(unit, store_id, case_id), author, now)

    @classmethod
    async def open(
        cls,
        unit: Unit,
        store_id: str,
        title: str,
        payments: list[str],
        note: str | None,
        author: str,
        now: datetime,
    ) -> "Casework":
        case_id = new_id("cas", now)
        await unit.execute(
            """
            INSERT INTO case_file (id, store_id, title, status, created_at, updated_at)
            VALUES (%(id)s, %(store_id)s, %(title)s, 'open', %(now)s, %(now)s)
            """,
            id=case_id,
            store_id=store_id,
            title=_line("title", title),
            now=now,
        )
        work = await cls.on(unit, store_id, case_id, author, now)
        await work._record("Opened the case")
        await work.link(payments)
        if note and note.strip():
            await work.add_note(note)
        return work

    async def shown(self) -> CaseObject:
        return await find_case(self.unit, self.store_id, self.case.id)

    async def add_note(self, text: str) -> None:
        self._require("open", "resolved")
        await self._record(_text("note", text), "note")

    async def link(self, payments: list[str]) -> None:
        self._require("open")
        wanted = sorted({*map(_reference_in, payments)} - {*self.case.reference_ids})
        self._require_room("payments", len(self.case.reference_ids) + len(wanted))
        linked = await self.unit.column(
            str,
            """
            INSERT INTO case_payment (case_id, reference_id)
            SELECT %(id)s, id FROM payment WHERE id = ANY(%(wanted)s) AND store_id = %(store_id)s
            RETURNING reference_id
            """,
            id=self.case.id,
            wanted=wanted,
            store_id=self.store_id,
        )
        if unknown := {*wanted} - {*linked}:
            raise Invalid("payment", f"this store has none with the reference {min(unknown)[:60]}")
        if linked:
            await self._record(f"Linked {', '.join(linked)}")

    async def unlink(self, payment: str) -> None:
        self._require("open")
        if await self.unit.execute(
            "DELETE FROM case_payment WHERE case_id = %(id)s AND reference_id = %(reference_id)s",
            id=self.case.id,
            reference_id=_reference_in(payment),
        ):
            await self._record(f"Unlinked {_reference_in(payment)}")

    async def set_milestone(self, name: str, reached: bool) -> None:
        """Adds one that is new. One that has been reached stays so."""
        self._require("open")
        name = _line("name", name)
        known = {each.name.casefold(): each for each in self.case.milestones}.get(name.casefold())
        if known and (known.reached_at or not reached):
            return
        self._require_room("milestones", len(self.case.milestones) + (known is None))
        name = known.name if known else name
        await self.unit.execute(
            """
            INSERT INTO case_milestone (case_id, name, created_at, reached_at)
            VALUES (%(id)s, %(name)s, %(now)s, %(reached_at)s)
            ON CONFLICT (case_id, name) DO UPDATE SET reached_at = excluded.reached_at
            """,
            id=self.case.id,
            name=name,
            now=self.now,
            reached_at=self.now if reached else None,
        )
        await self._record(f"{'Reached' if reached else 'Added'} the milestone {name}")

    async def add_task(
        self, name: str, team: str, deadline: str | None, instructions: str | None
    ) -> None:
        self._require("open")
        self._require_room("tasks", len(self.case.tasks) + 1)
        name = _line("name", name)
        await tasks.open_task(
            self.unit,
            self.store_id,
            name,
            team,
            _deadline(deadline) if deadline and deadline.strip() else None,
            _text("instructions", instructions) if instructions and instructions.strip() else None,
            self.case.id,
            self.now,
        )
        await self._record(f"Added the task {name}")

    async def resolve(self, resolution: str) -> None:
        """Its open tasks leave the queue."""
        self._require("open")
        resolution = _text("resolution", resolution)
        await tasks.withdraw_for_case(self.unit, self.case.id, self.now)
        await self._become("resolved", resolution, f"Resolved the case: {resolution}")

    async def reopen(self) -> None:
        self._require("resolved")
        await self._become("open", None, "Reopened the case")

    async def close(self) -> None:
        self._require("resolved")
        await self._become("closed", self.case.resolution, "Closed the case")

    def _require(self, *statuses: CaseStatus) -> None:
        if self.case.status not in statuses:
            advice = {
                "open": "Resolve it first.",
                "resolved": "Reopen it first.",
                "closed": "It cannot change any more.",
            }[self.case.status]
            raise Conflict(f"case_{self.case.status}", f"The case is {self.case.status}. {advice}")

    def _require_room(self, parts: str, count: int, most: int = MAX_PARTS) -> None:
        if count > most:
            raise Conflict("case_full", f"A case can have {most:,} {parts} at most.")

    async def _become(self, status: CaseStatus, resolution: str | None, entry: str) -> None:
        await self.unit.execute(
            """
            UPDATE case_file SET status = %(status)s, resolution = %(resolution)s WHERE id = %(id)s
            """,
            id=self.case.id,
            status=status,
            resolution=resolution,
        )
        # A full case can still be resolved and closed.
        await self._record(entry, always=status != "open")

    async def _record(self, text: str, kind: str = "change", always: bool = False) -> None:
        if not always:
            self._require_room("notes and changes", len(self.case.entries) + 1, MAX_ENTRIES)
        await self.unit.execute(
            """
            WITH touched AS (UPDATE case_file SET updated_at = %(now)s WHERE id = %(id)s)
            INSERT INTO case_entry (case_id, position, kind, text, author, created_at)
            SELECT %(id)s, count(*), %(kind)s, %(text)s, %(author)s, %(now)s
            FROM case_entry WHERE case_id = %(id)s
            """,
            id=self.case.id,
            kind=kind,
            text=text,
            author=self.author,
            now=self.now,
        )
