from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.dashboard import PASSWORD, add_person, text_of
from tests.support.diagrams.bpmn import diagram, form, human, on_error
from tests.support.diagrams.processes import publish, switch_on


@pytest.fixture(scope="module")
def shop(shared_gateway):
    return switch_on(shared_gateway, shared_gateway.add_store({}))


@pytest.fixture(scope="module")
def people(shared_gateway, shop):
    """An owner, two operators in the team risk, and one outside it."""
    roles = ("owner", "operator", "operator", "operator")
    owner, ann, ben, cy = everyone = [add_person(shared_gateway, shop, role) for role in roles]
    for person in everyone:
        ((person.id,),) = shared_gateway.sql(
            "SELECT id FROM account WHERE email = %s", person.email
        )
    ticks = {f"member:{each.id}": "on" for each in (ann, ben)}
    owner.submit("~/process-setup/teams", name=" Risk ", **ticks)
    return owner, ann, ben, cy


def started(shop, *inner, **settings):
    instance = publish(shop, diagram("start -> a -> b", human("a", *inner, **settings))).start(n=7)
    return instance, instance.at("a")


def act(person, task, action, **fields):
    return person.agree(f"~/tasks/{task.id}/{action}", **fields)


def test_of_several_who_take_a_task_at_once_one_wins(gateway, shop, people):
    _, task = started(shop)
    with ThreadPoolExecutor(4) as pool:
        statuses = [each.status_code for each in pool.map(lambda p: act(p, task, "take"), people)]
    assert sorted(statuses) == [303, 409, 409, 409]
    winner = people[statuses.index(303)]
    assert task.read()["assignee"] == winner.email
    assert task.refusal("complete")["code"] == "already_taken"
    assert task.id in winner.get("~/tasks", mine="on").text
    assert task.id not in people[statuses.index(409)].get("~/tasks", mine="on").text


def test_completing_a_task_twice_runs_its_successor_once(gateway, shop):
    instance, task = started(shop)
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda _: shop.http.post(f"{task.path}/complete"), range(6))
    assert sorted(reply.status_code for reply in replies) == [200, *[409] * 5]
    assert instance.history() == ["start done", "a done", "b None"]


def test_a_task_stays_within_its_team_whoever_has_it(gateway, shop, people):
    owner, ann, ben, outsider = people
    instance, task = started(shop, team="RISK")
    assert task.id in [each["id"] for each in shop.items("/task", team="Risk", status="open")]
    for action in ("take", "complete", "reject", "delegate", "return"):
        assert act(outsider, task, action, reason="x", to=outsider.id).status_code == 403
    assert task.refusal("complete")["code"] == "forbidden"

    act(ann, task, "take")
    assert "someone in the team risk" in text_of(act(ann, task, "delegate", to=outsider.email))
    assert act(ben, task, "return").status_code == 409
    act(ann, task, "delegate", to=ben.email.upper(), note="Yours")
    assert act(ann, task, "complete").status_code == 409
    act(ben, task, "return")
    act(ann, task, "take")
    act(owner, task, "return")
    act(ben, task, "complete")
    assert [(each["by"], each["action"]) for each in task.read()["log"]] == [
        (ann.email, "took it"),
        (ann.email, f"delegated it to {ben.email}"),
        (ben.email, "returned it to the pool"),
        (ann.email, "took it"),
        (owner.email, "returned it to the pool"),
        (ben.email, "completed it"),
    ]
    instance.task("b")


def test_someone_who_has_lost_the_role_cannot_finish_what_they_took(gateway, shop, people):
    leaver = add_person(gateway, shop, "operator")
    _, task = started(shop)
    act(leaver, task, "take")
    account_id = task.read()["assignee_id"]
    people[0].submit(f"~/settings/team/{account_id}/role", role="viewer", password=PASSWORD)
    assert act(leaver, task, "complete").status_code == 403
    assert task.read()["assignee"] is None


def test_a_form_is_checked_and_its_answers_become_variables(gateway, shop, people):
    fields = form(
        {"name": "share", "type": "number", "required": "true"},
        {"name": "kind", "choices": "Fraud, Honest mistake"},
        {"name": "sure", "type": "boolean"},
    )
    settings = {"decisions": "Keep, Give back", "result": "r", "instructions": "<b>{{ n * 2 }}</b>"}
    instance, task = started(shop, fields, **settings)
    assert "&lt;b&gt;14&lt;/b&gt;" in people[1].get(f"~/tasks/{task.id}").text
    for body, cause in (
        ({"answers": {"share": 1}}, "decision: must be one of: keep, give back"),
        ({"decision": "keep"}, "share: is required"),
        ({"decision": "keep", "answers": {"share": "1,5"}}, "share: must be a number"),
        ({"decision": "keep", "answers": {"share": [1]}}, "share: must be a single value"),
        ({"decision": "keep", "answers": {"share": 1, "kind": "x"}}, "kind: must be one of"),
        ({"decision": "keep", "answers": {"share": 1, "by": "me"}}, "by: is not a field"),
    ):
        assert task.refusal("complete", **body)["detail"].startswith(cause)

    answers = {"answer:share": " 0.10 ", "answer:kind": "honest  MISTAKE"}
    assert act(people[1], task, "complete", decision="Give Back", **answers).status_code == 303
    assert instance.read()["variables"]["r"] == {
        "share": "0.1",
        "kind": "Honest mistake",
        "sure": False,
        "decision": "give back",
        "by": people[1].email,
        "note": None,
    }


def test_a_rejected_task_never_counts_as_done(gateway, shop):
    instance, task = started(shop)
    assert task.post("reject", reason="Not mine")["status"] == "rejected"
    assert instance.read()["error"] == "a: Not mine (rejected)"
    assert len(instance.tasks()) == 1

    caught = publish(shop, diagram("start -> a -> b; no -> c", on_error("no", "a", "rejected")))
    instance = caught.start()
    instance.at("a").post("reject", reason="Not mine")
    assert [each["element"] for each in instance.read()["waiting_at"]] == ["c"]
    assert instance.read()["variables"]["error"]["message"] == "Not mine"


def test_a_task_is_escalated_once_by_its_deadline_or_by_hand(gateway, shop, people):
    owner, ann, *_ = people
    instance, late = started(shop, deadline="1h", escalateTo="risk")
    late.post("take")
    # Only now, as the key may not take it once it is with the team risk.
    gateway.sql("UPDATE process_task SET due_at = due_at - interval '1h' WHERE id = %s", late.id)
    _, early = started(shop, deadline="1 day")
    _, theirs = started(shop, team="owners", escalateTo="operators")
    assert theirs.refusal("escalate")["code"] == "forbidden"
    assert act(ann, theirs, "escalate").status_code == 403
    assert early.post("escalate", note="Too large")["team"] == "owners"
    assert early.refusal("escalate")["code"] == "already_escalated"
    assert act(ann, early, "complete").status_code == 403

    overdue = instance.task("a", lambda task: task["is_overdue"])
    assert (overdue["team"], overdue["assignee"]) == ("risk", None)
    assert [each["id"] for each in shop.items("/task", overdue=True)] == [late.id]
    page = owner.get("~/tasks", overdue="on").text
    assert late.id in page and early.id not in page
    alerts = [each for each in shop.items("/event") if each["event"].endswith("task_escalated")]
    assert sorted(each["task_id"] for each in alerts) == [late.id, early.id]
    act(ann, late, "complete")
    assert shop.items("/task", overdue=True) == []
