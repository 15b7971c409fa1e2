"""A case as it is shown."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import (
    bindparam,
    select,
)

from gateway.core.errors import NotFound
from gateway.infra.db.listing import Listing
from gateway.infra.db.unit import Unit
from gateway.processes.cases.tables import case_file, case_payment
from gateway.processes.instances.task_views import TaskObject, list_tasks

CaseStatus = Literal["open", "resolved", "closed"]

# Of payments, of milestones and of tasks. A case is always shown whole.
MAX_PARTS = 100
MAX_ENTRIES = 1000


class CaseSummary(Struct):
    id: str
    title: str
    status: CaseStatus
    resolution: str | None
    created_at: datetime
    updated_at: datetime


class CaseMilestone(Struct):
    name: str
    reached_at: datetime | None


class CaseEntry(Struct):
    kind: Literal["note", "change"]
    text: str
    author: str
    created_at: datetime


class _Stored(CaseSummary):
    reference_ids: list[str]
    milestones: list[CaseMilestone]
    # Oldest first.
    entries: list[CaseEntry]


class CaseObject(_Stored):
    tasks: list[TaskObject]


_OF_PAYMENT = select(case_payment.c.case_id).where(
    case_payment.c.reference_id == bindparam("reference_id")
)
_CASES = Listing(CaseSummary, case_file, filters={"reference_id": case_file.c.id.in_(_OF_PAYMENT)})


async def find_case(unit: Unit, store_id: str, case_id: str) -> CaseObject:
    stored = await unit.row(
        _Stored,
        """
        SELECT id, title, status, resolution, created_at, updated_at,
            ARRAY(
                SELECT reference_id FROM case_payment WHERE case_id = %(id)s ORDER BY 1
            ) AS reference_ids,
            ARRAY(
                SELECT milestone FROM case_milestone AS milestone
                WHERE case_id = %(id)s ORDER BY created_at
            ) AS milestones,
            ARRAY(
                SELECT entry FROM case_entry AS entry WHERE case_id = %(id)s ORDER BY position
            ) AS entries
        FROM case_file WHERE id = %(id)s AND store_id = %(store_id)s
        """,
        id=case_id,
        store_id=store_id,
    )
    if stored is None:
        raise NotFound("case")
    tasks = await list_tasks(unit, store_id, None, MAX_PARTS, case_id=case_id)
    results = [_result_of(task) for task in tasks if task.status in ("completed", "rejected")]
    stored.entries = sorted([*stored.entries, *results], key=lambda entry: entry.created_at)
    return CaseObject(**asdict(stored), tasks=tasks[::-1])


def _result_of(task: TaskObject) -> CaseEntry:
    """Read from the task, so that the history of a case from an earlier release has it too."""
    last = task.log[-1]
    text = f"{task.status.capitalize()} the task {task.name}"
    return CaseEntry("change", f"{text}: {last.note}" if last.note else text, last.by, last.at)


async def list_cases(
    unit: Unit,
    store_id: str,
    after: str | None,
    limit: int,
    status: str | None,
    reference_id: str | None,
) -> list[CaseSummary]:
    payment_id = reference_id.lower() if reference_id else None
    return await _CASES.page(unit, store_id, after, limit, status=status, reference_id=payment_id)
