"""The queue of human tasks and automated steps."""

from contextlib import suppress

from gateway.core.errors import NotFound
from gateway.core.money import read_typed
from gateway.processes import tasks
from gateway.processes.forms import read_answers
from gateway.processes.task_actions import APPROVE, TaskActions
from gateway.processes.teams import members_of_team, team_names
from gateway.stores import two_step
from gateway.web.dashboard.processes import actor_of
from gateway.web.dashboard.visit import PAGE_SIZE, Pages, Redirect, View, Visit

pages = Pages(needs_processes=True)

ANSWER = "answer:"


@pages.get("/tasks", "viewer")
async def queue(visit: Visit) -> View:
    unit, store_id, query = visit.unit, visit.store.id, visit.query
    found = await tasks.list_tasks(
        unit,
        store_id,
        query.get("after"),
        PAGE_SIZE + 1,
        status=query.get("status", "open"),
        kind=query.get("kind"),
        team=query.get("team"),
        assignee_id=visit.account.id if "mine" in query else None,
        overdue="overdue" in query,
    )
    teams = await team_names(unit, store_id)
    return View("processes/tasks.html", teams=teams, **visit.paged(found, lambda task: task.id))


@pages.get("/tasks/{id}", "viewer")
async def task_page(visit: Visit) -> View:
    unit, store_id = visit.unit, visit.store.id
    task = await tasks.find_task(unit, store_id, visit.id)
    members = await members_of_team(unit, store_id, task.team) if task.team else {}
    payout = None
    if task.signs:
        # As the gateway has it, whatever the diagram's instructions say.
        with suppress(NotFound):
            payout = await visit.services.payouts.find(unit, store_id, task.signs)
    return View("processes/task.html", task=task, members=members, payout=payout)


@pages.post("/tasks/{id}/take", "operator", task_page)
async def take(visit: Visit) -> Redirect:
    await _actions(visit).take()
    return Redirect(f"/tasks/{visit.id}", "taken")


@pages.post("/tasks/{id}/complete", "operator", task_page)
async def complete(visit: Visit) -> Redirect:
    unit, decision = visit.unit, visit.form.get("decision")
    task = await tasks.find_task(unit, visit.store.id, visit.id)
    given = {name: visit.form[ANSWER + name] for name in visit.ticked("answer")}
    for field in task.form:
        if field.type == "number" and field.name in given:
            given[field.name] = f"{read_typed(field.name, given[field.name], signed=True):f}"
    note = _note(visit)
    if signs := bool(task.signs) and decision == APPROVE:
        # First, as a code works only once.
        read_answers(task.form, given)
        code, vault = visit.required("code"), visit.services.vault
        await two_step.check_code(unit, vault, visit.account, code, visit.address, visit.now)
    await _actions(visit).complete(decision, given, note, code_was_checked=signs)
    return Redirect("/tasks", "task-done")


@pages.post("/tasks/{id}/delegate", "operator", task_page)
async def delegate(visit: Visit) -> Redirect:
    await _actions(visit).delegate(visit.form.get("to", ""), _note(visit))
    return Redirect(f"/tasks/{visit.id}", "saved")


@pages.post("/tasks/{id}/return", "operator", task_page)
async def give_back(visit: Visit) -> Redirect:
    await _actions(visit).give_back(_note(visit))
    return Redirect(f"/tasks/{visit.id}", "saved")


@pages.post("/tasks/{id}/escalate", "operator", task_page)
async def escalate(visit: Visit) -> Redirect:
    await _actions(visit).escalate(visit.store.livemode, _note(visit))
    return Redirect(f"/tasks/{visit.id}", "saved")


@pages.post("/tasks/{id}/reject", "operator", task_page)
async def reject(visit: Visit) -> Redirect:
    await _actions(visit).reject(visit.required("reason"))
    return Redirect(f"/tasks/{visit.id}", "saved")


def _actions(visit: Visit) -> TaskActions:
    return TaskActions(visit.unit, visit.store.id, visit.id, actor_of(visit), visit.now)


def _note(visit: Visit) -> str | None:
    return visit.required("note") if "note" in visit.form else None
