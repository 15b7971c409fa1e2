"""Mending instances, through the API and the dashboard."""

import tomllib
from datetime import timedelta
from threading import Event

import psycopg
import pytest

from gateway.cli.setup.new_config import new_config
from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.infra.host.settings import RetentionSettings
from gateway.operations import retention
from gateway.processes.decisions import catalog
from gateway.processes.decisions.evaluations import evaluate
from gateway.processes.diagrams import definitions
from gateway.processes.documents.kinds import read_upload
from gateway.processes.documents.storage import Shelf
from gateway.processes.instances import service as instances
from gateway.processes.instances.switch import set_switch
from gateway.processes.mending import moving
from gateway.processes.setup.authority import Actor
from gateway.stores.stores import NewStore, create_store
from tests.support.dashboard import PASSWORD, add_person, facts_in, text_of
from tests.support.diagrams.bpmn import (
    after,
    diagram,
    element,
    for_each,
    gateway_of,
    human,
    loop,
    on_error,
    step,
    sub_process,
    timer,
)
from tests.support.diagrams.dmn import risk_table
from tests.support.diagrams.processes import Process, publish, switch_on
from tests.support.gateway import in_a_loop, in_database
from tests.support.outside.servers import Receiver
from tests.support.waiting import eventually

SPLIT, JOIN = gateway_of("parallel", "split"), gateway_of("parallel", "join")
X = gateway_of("exclusive", "x", "x_end")


@pytest.fixture(scope="module")
def shop(shared_gateway):
    made = switch_on(shared_gateway, shared_gateway.add_store())
    sql = "SELECT id FROM api_key WHERE store_id = %s"
    ((made.key_id,),) = shared_gateway.sql(sql, made.store_id)
    made.post("/decision", xml=risk_table())
    made.post("/decision/risk/publish")
    return made


@pytest.fixture(scope="module")
def owner(shared_gateway, shop):
    return add_person(shared_gateway, shop)


@pytest.fixture
def service(gateway):
    """Only /right exists."""
    with Receiver(respond=lambda asked: (200 if asked.path == "/right" else 404, b"{}")) as running:
        yield running


def republish(process, xml):
    process.post("draft", xml=xml)
    return process.post("publish")


def notes(instance):
    entries = instance.shop.items(f"{instance.path}/history")
    return [each["note"].replace(instance.shop.key_id, "key") for each in entries if each["note"]]


def as_in_the_first_release(gateway, instance):
    """It kept no setback, and lost the result that led to the failure."""
    sql = """
        UPDATE process_instance
        SET setback = NULL, variables = (variables::jsonb - coalesce(setback->>'kept_as', ''))::text
        WHERE id = %s
    """
    gateway.sql(sql, instance.id)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_failed_instance_goes_on_with_its_other_branches_and_repeats_nothing(
    gateway, shop, service, is_old
):
    inner = sub_process(
        "sub", "start2 -> ask -> x -[n > 1]-> end2; x -> end", human("ask", result="said"), X
    )
    xml = diagram(
        "start -> split -> sub -> join -> end3; split -> call -> join; split -> join;"
        "split -> other -> join; nudge -> end4; late -> end5",
        *(SPLIT, JOIN, inner, step("call", "call", url=f"{service.url}/wrong")),
        *(after("nudge", "other", "1 ms", interrupts=False), after("late", "other", "2 days")),
    )
    instance = publish(shop, xml).start()
    other, call = instance.at("other"), instance.in_review("call")
    eventually(lambda: "nudge done" in instance.history())
    timers = "SELECT element, due_at FROM process_timer WHERE instance_id = %s"
    before = gateway.sql(timers, instance.id)
    instance.at("ask").post("complete", note="fine")
    assert "no variable named n" in instance.wait_for("failed")["error"]
    if is_old:
        as_in_the_first_release(gateway, instance)

    assert instance.post("retry")["status"] == "failed"
    instance.post("correct", variables={"n": 2}, reason="Left out")
    service.respond = lambda _: (200, b"")
    revived = instance.post("retry")
    assert (revived["status"], revived["error"], revived["ended_at"]) == ("running", None, None)
    assert revived["variables"]["said"]["note"] == "fine"
    assert gateway.sql(timers, instance.id) == before
    assert instance.task("call", status="completed")["id"] == call["id"]
    other.post("complete")
    instance.wait_for()
    assert len({each.headers["idempotency-key"] for each in service.requests}) == 1
    assert sorted(each["element"] for each in instance.tasks()) == ["ask", "call", "other"]
    assert instance.history().count("nudge done") == 1
    assert notes(instance) == [
        "Retried by key",
        "It failed again. x: there is no variable named n",
        "Corrected by key: n to 2. Left out",
        "Retried by key",
    ]
    assert instance.refusal("retry")["code"] == "instance_completed"


@pytest.mark.parametrize("is_old", [False, True])
def test_whatever_set_off_the_failed_move_is_not_done_again(gateway, shop, service, is_old):
    posting = {"url": f"{service.url}/right", "body": "1", "result": "reply"}
    beginnings = {
        "start": [],
        "start -> a": [timer("a", "1 ms")],
        "start -> b": [step("b", "call", **posting)],
        "start -> c": [step("c", "decide", table="risk", inputs="{amount: 1}", result="risk")],
        "start -> d; late": [after("late", "d", "1 ms")],
        "start -> e; gone": [
            step("e", "call", url=f"{service.url}/wrong"),
            on_error("gone", "e", "404"),
        ],
    }
    instances = [
        publish(shop, diagram(f"{arrows} -> x -[n > 1]-> end2; x -> end", X, *elements)).start()
        for arrows, elements in beginnings.items()
    ]
    for instance in instances:
        instance.wait_for("failed")
        if is_old:
            as_in_the_first_release(gateway, instance)
        instance.post("correct", variables={"n": 2}, reason="x")
        instance.post("retry")
    for instance in instances:
        instance.wait_for()
        assert instance.history()[-2:] == ["x done", "end2 done"]
    assert sorted(each.path for each in service.requests) == ["/right", "/wrong"]
    assert instances[3].read()["variables"]["risk"] == "low"


def test_a_run_that_failed_in_a_loop_is_not_run_again_and_its_bad_steps_can_be_skipped(shop):
    tell = step(
        "tell", "notify", for_each(True, count=3), message="{{ if item = 2 then oops else item }}"
    )
    more = step("more", "notify", message="{{ oops }}")
    instance = publish(shop, diagram("start -> tell -> more -> end", tell, more)).start()
    instance.wait_for("failed")
    assert instance.refusal("skip", step="more", reason="x")["code"] == "not_there"
    instance.post("correct", variables={"oops": "two"}, reason="x")
    instance.post("retry")
    instance.wait_for()
    events = [each for each in shop.items("/event") if each.get("instance_id") == instance.id]
    told = sorted(each["message"] for each in events if each["event"] == "alert.process_notice")
    assert told == ["1", "3", "two", "two"]

    both = diagram("start -> more -> most -> end", more, more.replace('"more"', '"most"'))
    instance = publish(shop, both).start()
    assert "most" in instance.post("skip", step="more", reason="Not needed")["error"]
    assert instance.post("skip", step="most", reason="Nor this")["status"] == "completed"
    assert instance.history()[-3:] == ["more withdrawn", "most withdrawn", "end done"]


@pytest.mark.parametrize(
    "repeat",
    [
        for_each(True, items="[7, 8, 9]", collect="all", until="item = 8 and done"),
        for_each(items="[7, 8, 9]", collect="all", until="item = 8 and done"),
        loop('said.note = "first" or not(done)', loopMaximum=3),
    ],
    ids=["in turn", "at once", "loop"],
)
def test_a_repeated_task_of_the_first_release_keeps_its_count(gateway, shop, repeat):
    instance = publish(
        shop, diagram("start -> ask -> end", human("ask", repeat, result="said"))
    ).start()

    def answer(note):
        oldest = min(instance.tasks(status="open"), key=lambda task: visits()[task["id"]])
        shop.post(f"/task/{oldest['id']}/complete", note=note)

    def visits():
        return dict(
            gateway.sql("SELECT id, visit FROM process_task WHERE instance_id = %s", instance.id)
        )

    instance.post("suspend")
    instance.post("resume")
    answer("first")
    answer("second")
    assert "no variable named done" in instance.read()["error"]
    as_in_the_first_release(gateway, instance)
    instance.post("correct", variables={"done": False}, reason="x")
    instance.post("retry")
    answer("third")
    variables = instance.wait_for()["variables"]
    assert len(visits()) == 3
    runs = [(each["item"], each["said"]["note"]) for each in variables.get("all", [])]
    assert runs == [("7", "first"), ("8", "second"), ("9", "third")] or "said" in variables


def test_a_correction_reaches_the_steps_tasks_and_timers_that_wait(gateway, shop, owner, service):
    service.respond = lambda asked: (200 if b"@" in asked.body else 422, b"")
    xml = diagram(
        "start -> split -> call -> join -> end; split -> ask -> join; split -> wait -> join",
        *(SPLIT, JOIN, timer("wait", "=order.wait")),
        step("call", "call", url=f"{service.url}/right", body="order.email"),
        human("ask", instructions="Ring {{ order.email }}", result="said"),
    )
    instance = publish(shop, xml).start(order={"email": "ann", "wait": "9 days"})
    instance.in_review("call")
    stale = instance.at("ask")
    page = f"~/instances/{instance.id}/correct"
    asked = owner.post(page, name="order.email", value="ann@example.com", reason="Typo")
    assert facts_in(asked)["Change"] == 'order.email from "ann" to "ann@example.com"'
    owner.confirm(asked)
    instance.task("call", status="completed")
    assert stale.refusal("complete")["code"] == "task_ended"
    assert instance.task("ask")["instructions"] == "Ring ann@example.com"

    for name, value, fault in (
        ("said", "1", "what a person answered"),
        ("order.wait", "soon", "is no time"),
        ("order.email.x", "1", "not a variable with parts"),
        ("order..x", "1", "must be that of a variable"),
        ("order", "{oops", "must be JSON"),
        ("order.wait", "9 days", "holds already"),
        ("sum", "1,500", 'sum to "1,500"'),
    ):
        assert fault in text_of(owner.post(page, name=name, value=value, reason="x"))
    operator = add_person(gateway, shop, "operator")
    assert operator.send(page, name="a", value="1", reason="x").status_code == 403
    instance.post("correct", variables={"order.wait": "1 ms"}, reason="Sooner")
    instance.at("ask").post("complete")
    instance.wait_for()


@pytest.mark.parametrize("first_status", [200, 422])
def test_an_answer_about_the_old_value_does_not_count_for_the_new(shop, service, first_status):
    first, second, is_corrected = 40 * "a", 40 * "b", Event()

    def respond(asked):
        if first.encode() not in asked.body:
            return 200, b'{"listed": true}'
        is_corrected.wait(20)
        return first_status, b'{"listed": false}'

    service.respond = respond
    check = step("check", "screen", address="address", url=service.url, result="found")
    instance = publish(shop, diagram("start -> check -> end", check)).start(address=first)
    eventually(lambda: service.requests)
    instance.post("correct", variables={"address": second}, reason="x")
    is_corrected.set()
    assert instance.wait_for()["variables"]["found"]["listed"] is True
    assert len({each.headers["idempotency-key"] for each in service.requests}) == 2


def test_a_called_instance_keeps_what_its_caller_goes_by(shop):
    child = publish(shop, diagram("start -> ask -> end"))
    call = element("callActivity", "call", plain={"calledElement": child.id}, result="got")
    reject = step("reject", "reject", id="got.payout_id", reason="x")
    called = publish(shop, diagram("start -> call -> reject", call, reject)).start().child()
    refusal = called.refusal("correct", variables={"payout_id": "pyt_1"}, reason="x")
    assert refusal["code"] == "variable_fixed"
    called.post("correct", variables={"other": 1}, reason="x")


def test_a_table_that_takes_all_variables_gets_the_corrected_one(shop):
    rate = step("rate", "decide", table="risk", result="risk")
    instance = publish(shop, diagram("start -> rate -> end", rate)).start(amount="a lot")
    instance.in_review("rate")
    instance.post("correct", variables={"amount": "5000"}, reason="x")
    assert instance.wait_for()["variables"]["risk"] == "high"


def test_a_step_in_review_is_retried_or_skipped_but_a_task_is_not(gateway, shop, owner, service):
    call = step("call", "call", url=f"{service.url}/wrong", result="reply")
    instance = publish(shop, diagram("start -> call -> ask -> end", call)).start()
    task = instance.in_review("call")
    owner.submit(f"~/instances/{instance.id}/retry")
    instance.task("call", lambda task: task["progress"]["attempts"] == 2)
    assert task["id"] in owner.get(f"~/instances/{instance.id}").text.partition("Skip a step")[2]
    owner.submit(f"~/instances/{instance.id}/skip", step=task["id"], reason="It is gone")
    assert instance.read()["variables"] == {"reply": None}
    assert instance.history()[1:] == [
        "call withdrawn",
        f"Retried by {owner.email}",
        f'"call" was skipped by {owner.email}: It is gone',
        "ask None",
    ]
    sql = "SELECT status FROM failure WHERE flow_id = %s"
    eventually(lambda: gateway.sql(sql, task["id"]) == [("recovered",)])
    assert instance.refusal("skip", step="ask", reason="x")["code"] == "step_needed"
    assert instance.refusal("retry")["code"] == "nothing_to_retry"
    instance.at("ask").post("reject", reason="No")
    assert "No (rejected)" in instance.post("retry")["error"]


def test_all_that_fit_are_moved_after_a_preview(gateway, shop, owner, service, monkeypatch):
    def version(path, other, message):
        arrows = f'start -> x -[way = "call"]-> call -> end; x -[way = "ask"]-> {other}; x -> tell'
        elements = (
            step("call", "call", url=service.url + path),
            gateway_of("exclusive", "x", "x_tell"),
        )
        return diagram(arrows, *elements, step("tell", "notify", message=message))

    process = publish(shop, version("/wrong", "ask", "{{ wya }}"))
    calls = [process.start(way="call") for _ in range(3)]
    asking, failed = process.start(way="ask"), process.start(way="tell")
    for each in calls:
        each.in_review("call")
    # The first as well, or it could end between its move and the second try.
    for each in calls[::2]:
        each.post("suspend")
    republish(process, version("/right", "renamed", "{{ way }}"))

    preview = shop.get(f"{process.path}/move")
    assert (preview["version"], preview["fitting"]) == (2, 3)
    assert preview["misfits"] == [
        {
            "what": 'It stands at "ask", which the new version lacks.',
            "count": 1,
            "instance_ids": [asking.id],
        }
    ]
    assert "3 instances fit version 2" in owner.read(f"~/processes/{process.id}/move")
    assert calls[0].read()["version"] == 1
    assert asking.refusal("move")["code"] == "does_not_fit"
    assert calls[0].post("move")["version"] == 2
    assert "on version 2 already" in calls[0].refusal("move")["detail"]

    async def move_in_small_batches(unit):
        job = moving.Moving(unit, shop.store_id, process.id, clock.now(), with_failed=True)
        return await job.move(Actor(shop.key_id, shop.key_id))

    monkeypatch.setattr(moving, "BATCH", 2)
    assert in_database(gateway.database_url, move_in_small_batches).fitting == 3
    assert calls[2].read()["status"] == "suspended"
    for each in calls[::2]:
        each.post("resume")
    for each in (*calls, failed):
        assert each.wait_for()["version"] == 2
        assert "Moved from version 1 to 2 by key" in notes(each)
    keys = [(each.headers["idempotency-key"], each.path) for each in service.requests]
    assert len(keys) == len(set(keys)) == 6 and len(dict(keys)) == 3
    for number in (1, 2):
        assert owner.read(f"~/processes/{process.id}", version=number)


def test_a_process_is_taken_over_from_a_publisher_who_has_left(gateway, shop, owner):
    leaver = add_person(gateway, shop)
    reject = step("reject", "reject", id='"pyt_0"', reason="x")
    xml = diagram(
        "start -> ask -> reject -> end; none -> end",
        reject,
        on_error("none", "reject", "not_found"),
    )
    process = Process(shop, shop.post("/process", xml=xml)["id"])
    leaver.submit(f"~/processes/{process.id}/publish")
    first, second, third = (process.start() for _ in range(3))
    assert first.refusal("take-over")["code"] == "nobody_has_left"
    leaver.submit(f"~/tasks/{third.at('ask').id}/take")

    ((account_id,),) = gateway.sql("SELECT id FROM account WHERE email = %s", leaver.email)
    member = f"~/settings/team/{account_id}"
    assert "Trial" in facts_in(owner.post(f"{member}/remove")).values()
    asked = owner.post(f"{member}/role", role="viewer", password=PASSWORD)
    assert "Trial" in facts_in(asked).values()
    assert third.task("ask")["assignee"] == leaver.email
    owner.confirm(asked, password=PASSWORD)
    assert third.task("ask")["assignee"] is None
    assert "3 unfinished instances act for" in owner.read(f"~/processes/{process.id}")
    for each in (first, second):
        each.at("ask").post("complete")
        assert "may no longer" in each.in_review("reject")["progress"]["note"]

    assert f"It acts for {leaver.email}" in owner.read(f"~/instances/{first.id}")
    owner.submit(f"~/instances/{first.id}/take-over")
    first.wait_for()
    assert notes(first) == [f"Taken over from {leaver.email} by {owner.email}"]
    assert process.post("take-over") == {"instances": 2}
    second.wait_for()
    assert [each["published_by"] for each in process.read()["versions"]] == [
        shop.key_id,
        leaver.email,
    ]
    assert "has left" not in owner.read(f"~/processes/{process.id}")


def test_only_a_published_change_makes_a_version_or_a_new_name(shop):
    xml = diagram("start -> tell", step("tell", "notify", message="{{ order_id }}"))
    process = publish(shop, xml)
    process.post("unpublish")
    again = process.post("publish")
    assert (again["version"], again["status"]) == (1, "published")
    assert "order_id, which nothing sets" in again["warnings"][0]["why"]
    assert process.post("draft", xml=xml.replace("Trial", "Renamed"))["name"] == "Trial"
    published = process.post("publish")
    assert (published["version"], published["name"]) == (2, "Renamed")


def test_a_new_team_does_not_replace_one_of_the_same_name(gateway, shop, owner):
    tick = {f"member:{shop.key_id}": "on"}
    owner.submit("~/process-setup/teams", name="risk", **tick)
    assert "a team named risk already" in text_of(owner.post("~/process-setup/teams", name="Risk"))
    sql = "SELECT id, member_ids FROM process_team WHERE store_id = %s"
    ((team_id, members),) = gateway.sql(sql, shop.store_id)
    assert members == [shop.key_id]
    owner.submit(f"~/process-setup/teams/{team_id}")
    assert gateway.sql(sql, shop.store_id) == [(team_id, [])]


def test_an_event_that_failed_the_start_condition_is_judged_anew(shop):
    def version(when):
        return diagram(
            "start -> end", element("startEvent", "start", events="payment.created", when=when)
        )

    process = publish(shop, version("amout > 10"))
    small, large = (process.instance_for(shop.post("/payment", amount=n)) for n in ("5", "50"))
    republish(process, version("amount > 10"))
    process.post("unpublish")
    assert process.post("move", with_failed=True)["fitting"] == 2
    assert [each.read()["status"] for each in (small, large)] == ["cancelled", "completed"]


def test_what_has_long_ended_is_forgotten(database_url):
    long_ago, recently = (clock.now() - timedelta(days=days) for days in (366, 364))
    xml = diagram("start -> tell -> end", step("tell", "notify", message="x"))

    async def fill(unit):
        store_id, who = await create_store(unit, NewStore("Old", False), long_ago), Actor("a", "a")
        await set_switch(unit, store_id, True, long_ago)
        process = await definitions.create_definition(unit, store_id, xml, long_ago)
        await definitions.publish(unit, store_id, process.id, who, None, long_ago)
        table = await catalog.create_decision(unit, store_id, None, None, risk_table(), long_ago)
        await catalog.publish(unit, store_id, table.id, "a", None, long_ago)
        ids = []
        for ended_at in (long_ago, recently, None):
            ids.append(await instances.start(unit, store_id, process.id, {}, who, long_ago))
            await evaluate(unit, store_id, "risk", {"amount": None}, long_ago, instance_id=ids[-1])
            sql = "SELECT id FROM process_task WHERE instance_id = %(id)s"
            shelf = Shelf(store_id, (await unit.column(str, sql, id=ids[-1]))[0], "a", None, 1)
            await shelf.put(unit, None, read_upload("a", b"a"), long_ago)
            if ended_at:
                await instances.cancel(unit, store_id, ids[-1], who, None, ended_at)
        await evaluate(unit, store_id, "risk", {"amount": None}, recently)
        return ids

    async def forget(settings):
        async with Database(database_url) as database:
            await retention.apply_retention(database, settings)

    old, recent, running = in_database(database_url, fill)
    with psycopg.connect(database_url, autocommit=True) as connection:

        def left(table, column="instance_id"):
            return {row[0] for row in connection.execute(f"SELECT {column} FROM {table}")}

        # As after an upgrade, and then as after `init`.
        in_a_loop(forget(RetentionSettings()))
        assert (
            left("process_instance", "id") == left("evaluation") - {None} == {old, recent, running}
        )
        in_a_loop(forget(RetentionSettings(**tomllib.loads(new_config(None, None))["retention"])))
        for table in ("process_visit", "process_task"):
            assert left(table) == left("process_instance", "id") == {recent, running}
        steps = left("process_task", "id")
        assert left("flow", "id") == left("work", "id") == left("flow_event", "flow_id") == steps
        assert left("evaluation") == {running, None}
        assert left("process_file", "task_id") == steps
        assert left("process_file_piece", "file_id") == left("process_file", "id")


def test_an_instance_is_kept_until_the_case_about_its_payment_is_closed(gateway, shop):
    process, long_ago = publish(shop, diagram("start -> end")), clock.now() - timedelta(days=400)
    about = {"reference_id": shop.post("/payment", amount="5")["reference_id"]}
    case = shop.post("/case", title="Disputed", reference_ids=[*about.values()])

    def kept():
        before = long_ago + timedelta(days=1)
        in_database(gateway.database_url, lambda unit: retention._forget_instances(unit, before))
        return len(process.instances())

    in_database(
        gateway.database_url,
        lambda unit: instances.start(
            unit, shop.store_id, process.id, about, Actor(shop.key_id, shop.key_id), long_ago
        ),
    )
    shop.post(f"/case/{case['id']}/resolve", resolution="Settled")
    assert kept() == 1
    shop.post(f"/case/{case['id']}/close")
    assert kept() == 0
