from typing import Annotated

from msgspec import Meta

from gateway.processes.cases import reading
from gateway.processes.cases.changing import Casework
from gateway.processes.cases.reading import CaseObject, CaseStatus, CaseSummary
from gateway.processes.setup.teams import OPERATORS
from gateway.web.api.operations import Call, Input, Operations, Page, PageQuery, page_of

operations = Operations(needs_processes=True)


class NewCase(Input):
    title: str
    reference_ids: Annotated[tuple[str, ...], Meta(description="The payments it is about.")] = ()
    note: str | None = None


class CaseQuery(PageQuery):
    status: CaseStatus | None = None
    reference_id: str | None = None


class CaseNote(Input):
    note: str


class CasePayment(Input):
    reference_id: str


class MilestoneChange(Input):
    name: str
    reached: bool = False


class CaseTask(Input):
    name: str
    team: str = OPERATORS
    deadline: Annotated[str, Meta(description="From now.", examples=["4h", "P2D"])] | None = None
    instructions: str | None = None


class CaseResolution(Input):
    resolution: str


@operations.add("POST", "/case", 201)
async def open_case(call: Call, body: NewCase) -> CaseObject:
    """Open a case."""
    payments = list(body.reference_ids)
    work = await Casework.open(
        call.unit, call.store.id, body.title, payments, body.note, call.key_id, call.now
    )
    return await work.shown()


@operations.add("GET", "/case")
async def list_cases(call: Call, query: CaseQuery) -> Page[CaseSummary]:
    """List cases, newest first."""
    found = await reading.list_cases(
        call.unit, call.store.id, query.after, query.limit + 1, query.status, query.reference_id
    )
    return page_of(found, query, lambda case: case.id)


@operations.add("GET", "/case/{id}")
async def get_case(call: Call) -> CaseObject:
    """Read a case, with its payments, milestones, tasks, notes and changes."""
    return await reading.find_case(call.unit, call.store.id, call.id)


async def _work(call: Call) -> Casework:
    return await Casework.on(call.unit, call.store.id, call.id, call.key_id, call.now)


@operations.add("POST", "/case/{id}/note")
async def add_case_note(call: Call, body: CaseNote) -> CaseObject:
    """Add a note."""
    await (await _work(call)).add_note(body.note)
    return await get_case(call)


@operations.add("POST", "/case/{id}/link")
async def link_payment(call: Call, body: CasePayment) -> CaseObject:
    """Link a payment to the case."""
    await (await _work(call)).link([body.reference_id])
    return await get_case(call)


@operations.add("POST", "/case/{id}/unlink")
async def unlink_payment(call: Call, body: CasePayment) -> CaseObject:
    """Take a payment off the case."""
    await (await _work(call)).unlink(body.reference_id)
    return await get_case(call)


@operations.add("POST", "/case/{id}/milestone")
async def set_milestone(call: Call, body: MilestoneChange) -> CaseObject:
    """Add a milestone, or mark the one of that name as reached."""
    await (await _work(call)).set_milestone(body.name, body.reached)
    return await get_case(call)


@operations.add("POST", "/case/{id}/task")
async def add_case_task(call: Call, body: CaseTask) -> CaseObject:
    """Put a task in a team's queue. It is the last of the case's `tasks`."""
    await (await _work(call)).add_task(body.name, body.team, body.deadline, body.instructions)
    return await get_case(call)


@operations.add("POST", "/case/{id}/resolve")
async def resolve_case(call: Call, body: CaseResolution) -> CaseObject:
    """Say how it ended. Its open tasks are withdrawn."""
    await (await _work(call)).resolve(body.resolution)
    return await get_case(call)


@operations.add("POST", "/case/{id}/reopen")
async def reopen_case(call: Call) -> CaseObject:
    """Open a resolved case again."""
    await (await _work(call)).reopen()
    return await get_case(call)


@operations.add("POST", "/case/{id}/close")
async def close_case(call: Call) -> CaseObject:
    """Close a resolved case for good."""
    await (await _work(call)).close()
    return await get_case(call)
