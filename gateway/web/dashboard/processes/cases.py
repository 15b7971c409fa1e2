"""Cases."""

from gateway.processes.cases import reading
from gateway.processes.cases.changing import MAX_TEXT, Casework
from gateway.processes.setup.teams import OPERATORS, team_names
from gateway.web.dashboard.frame.visit import PAGE_SIZE, Confirmation, Pages, Redirect, View, Visit

pages = Pages(needs_processes=True)

# A form sends each line end as two characters.
_MAX_TYPED = 2 * MAX_TEXT


@pages.get("/cases", "viewer")
async def case_list(visit: Visit) -> View:
    payment = visit.query.get("payment")
    status = visit.query.get("status", None if payment else "open")
    found = await reading.list_cases(
        visit.unit, visit.store.id, visit.query.get("after"), PAGE_SIZE + 1, status, payment
    )
    return View("cases/list.html", status=status, **visit.paged(found, lambda case: case.id))


@pages.post("/cases", "operator", case_list)
async def open_case(visit: Visit) -> Redirect:
    work = await Casework.open(
        visit.unit,
        visit.store.id,
        visit.required("title"),
        _listed(visit.form.get("payments", "")),
        visit.form.get("note"),
        visit.account.email,
        visit.now,
    )
    return Redirect(f"/cases/{work.case.id}")


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").replace(";", " ").split()


@pages.get("/cases/{id}", "viewer")
async def case_page(visit: Visit) -> View:
    unit, store_id = visit.unit, visit.store.id
    case = await reading.find_case(unit, store_id, visit.id)
    return View(
        "cases/case.html",
        case=case,
        payments=await visit.services.payments.show(unit, store_id, case.reference_ids),
        teams=await team_names(unit, store_id),
    )


async def _work(visit: Visit) -> Casework:
    return await Casework.on(visit.unit, visit.store.id, visit.id, visit.account.email, visit.now)


def _back(visit: Visit) -> Redirect:
    return Redirect(f"/cases/{visit.id}")


@pages.post("/cases/{id}/note", "operator", case_page)
async def add_note(visit: Visit) -> Redirect:
    await (await _work(visit)).add_note(visit.required("note", _MAX_TYPED))
    return _back(visit)


@pages.post("/cases/{id}/link", "operator", case_page)
async def link_payments(visit: Visit) -> Redirect:
    await (await _work(visit)).link(_listed(visit.required("payments", _MAX_TYPED)))
    return _back(visit)


@pages.post("/cases/{id}/unlink", "operator", case_page)
async def unlink_payment(visit: Visit) -> Redirect:
    await (await _work(visit)).unlink(visit.required("payment"))
    return _back(visit)


@pages.post("/cases/{id}/milestone", "operator", case_page)
async def set_milestone(visit: Visit) -> Redirect:
    await (await _work(visit)).set_milestone(visit.required("name"), "reached" in visit.form)
    return _back(visit)


@pages.post("/cases/{id}/task", "operator", case_page)
async def add_task(visit: Visit) -> Redirect:
    work, form = await _work(visit), visit.form
    team = form.get("team", OPERATORS)
    await work.add_task(
        visit.required("name"), team, form.get("deadline"), form.get("instructions")
    )
    return _back(visit)


@pages.post("/cases/{id}/resolve", "operator", case_page)
async def resolve_case(visit: Visit) -> Redirect:
    work = await _work(visit)
    case = await reading.find_case(visit.unit, visit.store.id, visit.id)
    await work.resolve(visit.required("resolution", _MAX_TYPED))
    if withdrawn := [task.name for task in case.tasks if task.status == "open"]:
        facts = {"Case": case.title, "Open tasks": "\n".join(withdrawn)}
        consequence = "Its open tasks are withdrawn, and reopening it does not bring them back."
        visit.confirm(Confirmation("Resolve this case?", facts, consequence, "Resolve the case"))
    return _back(visit)


@pages.post("/cases/{id}/reopen", "operator", case_page)
async def reopen_case(visit: Visit) -> Redirect:
    await (await _work(visit)).reopen()
    return _back(visit)


@pages.post("/cases/{id}/close", "operator", case_page)
async def close_case(visit: Visit) -> Redirect:
    work = await _work(visit)
    await work.close()
    facts = {"Case": work.case.title, "Resolution": work.case.resolution or "None"}
    visit.confirm(
        Confirmation("Close this case?", facts, "It cannot change after that.", "Close the case")
    )
    return _back(visit)
