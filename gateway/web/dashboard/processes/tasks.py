"""The queue of human tasks and automated steps."""

from contextlib import suppress
from decimal import Decimal

from gateway.core.errors import NotFound
from gateway.core.money import read_typed
from gateway.payments.follow_ups.refunds import load_refundable
from gateway.payments.follow_ups.service import find_follow_up
from gateway.payments.records.order_names import order_of, orders_of
from gateway.payments.rules.model import FollowUp
from gateway.processes.documents.access import downloadable
from gateway.processes.documents.storage import files_of_task, newest_files
from gateway.processes.engine.variables import seen_amount
from gateway.processes.instances import limit_requests, task_views
from gateway.processes.instances.task_actions import APPROVE, TaskActions
from gateway.processes.instances.task_links import open_link_of
from gateway.processes.instances.tasks import load_task
from gateway.processes.setup.teams import members_of_team, team_names
from gateway.web.dashboard.frame.visit import PAGE_SIZE, Confirmation, Pages, Redirect, View, Visit
from gateway.web.dashboard.money.payout_facts import facts_of_payout
from gateway.web.dashboard.payments.follow_up_facts import order_facts, sum_text
from gateway.web.dashboard.processes.definitions import actor_of

pages = Pages(needs_processes=True)

ANSWER = "answer:"
MAX_FILES = 200


@pages.get("/tasks", "viewer")
async def queue(visit: Visit) -> View:
    unit, store_id, query = visit.unit, visit.store.id, visit.query
    found = await task_views.list_tasks(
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
    orders = await orders_of(unit, store_id, [task.reference_id for task in found])
    paged = visit.paged(found, lambda task: task.id)
    return View("processes/tasks.html", teams=teams, orders=orders, **paged)


@pages.get("/tasks/{id}", "viewer")
async def task_page(visit: Visit) -> View:
    unit, store_id = visit.unit, visit.store.id
    task = await task_views.find_task(unit, store_id, visit.id)
    members = await members_of_team(unit, store_id, task.team) if task.team else {}
    payout = None
    if task.signs:
        # As the gateway has it, whatever the diagram's instructions say.
        with suppress(NotFound):
            payout = await visit.services.payouts.find(unit, store_id, task.signs)
    follow_up, facts = await _follow_up_of(visit, task)
    files = await newest_files(unit, store_id, task.instance_id or task.case_id, None, MAX_FILES)
    return View(
        "processes/task.html",
        task=task,
        order=await order_of(unit, store_id, task.reference_id),
        members=members,
        files=files,
        downloadable=await downloadable(unit, store_id, actor_of(visit), files),
        link=await open_link_of(unit, task.id, visit.now),
        limit_facts=await _limit_facts(visit, task),
        payout=payout,
        follow_up=follow_up,
        facts=facts,
    )


@pages.post("/tasks/{id}/take", "operator", task_page)
async def take(visit: Visit) -> Redirect:
    await _actions(visit).take()
    return Redirect(f"/tasks/{visit.id}", "taken")


@pages.post("/tasks/{id}/complete", "operator", task_page)
async def complete(visit: Visit) -> Redirect:
    unit, decision = visit.unit, visit.form.get("decision")
    task = await task_views.find_task(unit, visit.store.id, visit.id)
    given = {name: visit.form[ANSWER + name] for name in visit.ticked("answer")}
    for field in task.form:
        if field.type == "number" and field.name in given:
            given[field.name] = f"{read_typed(field.name, given[field.name], signed=True):f}"
    note, signs = _note(visit), bool(task.signs) and decision == APPROVE
    grants = task.step == limit_requests.STEP and decision == limit_requests.GRANT
    limit_facts = await _limit_facts(visit, task)
    # The code or the password is checked with the confirmation, without which none of this stands.
    await _actions(visit).complete(
        decision, given, note, code_was_checked=signs, password_was_checked=grants
    )
    facts = {"Task": task.name} | ({"Decision": decision} if decision else {})
    if payout_id := task.signs or task.about:
        with suppress(NotFound):
            payout = await visit.services.payouts.find(unit, visit.store.id, payout_id)
            facts |= await facts_of_payout(visit, payout)
    facts |= (await _follow_up_of(visit, task))[1] | limit_facts
    for file in await files_of_task(unit, task.id) if task.file_fields else []:
        given[file.field or ""] = f"{given.get(file.field or '', '')}\n{file.name}".strip()
    # With a prefix, so that no label from a diagram can stand in for a fact of ours.
    facts |= {
        f"Your answer: {field.label}": given.get(field.name, "Left empty") for field in task.form
    }
    consequence = (
        "It is approved in your name, and may be sent at once."
        if signs
        else "Your answer cannot be changed, and what waits for it goes on at once."
    )
    visit.confirm(
        Confirmation(
            "Complete this task?",
            facts,
            consequence,
            "Complete the task",
            asks_password=grants,
            asks_code=signs,
        )
    )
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
    task = await task_views.find_task(visit.unit, visit.store.id, visit.id)
    reason = visit.required("reason")
    await _actions(visit).reject(reason)
    visit.confirm(
        Confirmation(
            "Reject this task?",
            {"Task": task.name, "Why": reason},
            "It cannot be opened again. An instance whose diagram does not provide for this fails.",
            "Reject the task",
        )
    )
    return Redirect(f"/tasks/{visit.id}", "task-rejected")


async def _follow_up_of(
    visit: Visit, task: task_views.TaskObject
) -> tuple[FollowUp | None, dict[str, str]]:
    """The open one that it is about, as the gateway has it, and the amounts that are at stake."""
    unit, store_id = visit.unit, visit.store.id
    try:
        payment_id = (await find_follow_up(unit, store_id, task.about or "")).reference_id
    except NotFound:
        return None, {}
    money = await load_refundable(unit, store_id, payment_id)
    if (follow_up := money.follow_up(task.about or "")).status != "open":
        return None, {}
    sql = "SELECT variables FROM process_instance WHERE id = %(id)s"
    (variables,) = await unit.column(str, sql, id=task.instance_id)
    seen = min(seen_amount(variables, follow_up.id) or follow_up.shown_amount, follow_up.amount)
    facts = order_facts(money.payment, follow_up, seen)
    if since := follow_up.amount - seen:
        facts["Come since"] = f"{sum_text(since, follow_up.currency)}, to be decided afterwards"
    return follow_up, facts


async def _limit_facts(visit: Visit, task: task_views.TaskObject) -> dict[str, str]:
    """As the gateway has them, whatever the diagram's reason says."""
    if (task.step, task.kind, task.status) != (limit_requests.STEP, "human", "open"):
        return {}
    request = await limit_requests.request_in(visit.unit, await load_task(visit.unit, task.id))
    facts = {
        "Daily limit now": _usd(request.limits.daily_usd),
        "Asked for": _usd(request.asked),
    }
    if request.asked > request.ceiling:
        facts["The server's ceiling"] = (
            f"{_usd(request.ceiling)} a day, for all stores together. No more than "
            "that is paid until signing.daily_ceiling_usd is raised in the server's settings."
        )
    return facts


def _usd(amount: Decimal) -> str:
    return f"{amount:,.2f} USD"


def _actions(visit: Visit) -> TaskActions:
    return TaskActions(visit.unit, visit.store.id, visit.id, actor_of(visit), visit.now)


def _note(visit: Visit) -> str | None:
    return visit.required("note") if "note" in visit.form else None
