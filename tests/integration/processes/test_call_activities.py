"""One process calling another, on the real gateway."""

import asyncio
from datetime import timedelta
from functools import partial

import pytest

from gateway.core import clock
from gateway.core.errors import Conflict
from gateway.flows.flows import FLOW
from gateway.infra.db.database import Database
from gateway.infra.work.wakeups import Wakeups
from gateway.operations import retention
from gateway.processes.diagrams import definitions
from gateway.processes.engine import sizes
from gateway.processes.instances import family, joins
from gateway.processes.instances import service as instances
from gateway.processes.instances.switch import set_switch
from gateway.processes.mending.service import Mending
from gateway.processes.setup.authority import Actor
from gateway.processes.triggers import calls, messages
from gateway.stores.stores import NewStore, create_store
from tests.support.dashboard import add_person
from tests.support.diagrams.bpmn import (
    call,
    diagram,
    element,
    error_end,
    for_each,
    gateway_of,
    on_error,
    put,
    receive,
    step,
)
from tests.support.diagrams.processes import Process, process_shop, publish
from tests.support.gateway import in_a_loop, in_database
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def shop(shared_gateway):
    return process_shop(shared_gateway)


def calling(shop, callee, *more, arrows="start -> c -> end", **settings):
    return publish(shop, diagram(arrows, call("c", callee.id, **settings), *more))


def test_variables_go_in_and_come_out_and_the_pages_link_both_ways(gateway, shop):
    doubling = diagram("start -> twice -> end", put("twice", "n", "n * 2"))
    publish(shop, doubling.replace('id="p"', 'id="doubling"'))
    runs = for_each(items="[1, 2]", collect="runs")
    xml = diagram("start -> c -> end", call("c", "doubling", runs, inputs="{n: item}", result="r"))
    parent = publish(shop, xml).start(secret="x")
    variables = parent.wait_for()["variables"]
    assert sorted(run["r"]["n"] for run in variables["runs"]) == ["2", "4"]
    child, viewer = parent.child(), add_person(gateway, shop, "viewer")
    assert child.read()["variables"].keys() == {"n"}
    assert child.id in viewer.get(f"~/instances/{parent.id}").text
    assert parent.id in viewer.get(f"~/instances/{child.id}").text
    (problem,) = shop.post("/process", xml=xml.replace("doubling", "none"))["problems"]
    assert "no process named none" in problem["why"]


@pytest.mark.parametrize(
    ("faulty", "name"),
    [
        (error_end("a", "declined"), "declined"),
        (put("a", "n", "missing + 1"), "process_failed"),
        (step("a", "reject", id='"po_none"', reason="x", attempts=1), "not_found"),
    ],
    ids=lambda value: "" if value.startswith("<") else value,
)
def test_a_failure_goes_up_to_the_nearest_boundary_with_no_alert(gateway, shop, faulty, name):
    middle = calling(shop, publish(shop, diagram("start -> a", faulty)))
    top = calling(shop, middle, on_error("e", "c", name), arrows="start -> c; e -> end").start()
    assert top.wait_for()["variables"]["error"]["name"] == name
    below = top.child(), top.child().child()
    assert [each.read()["status"] for each in below] == ["failed", "failed"]
    assert {each.get("instance_id") for each in shop.items("/event")}.isdisjoint(
        each.id for each in below
    )
    assert below[0].refusal("retry")["code"] == "not_mendable"


def test_a_caller_waits_for_its_child_to_be_mended_and_the_child_for_its_caller(gateway, shop):
    callee = publish(shop, diagram("start -> sum -> a -> end", put("sum", "m", "n + 1")))
    more = gateway_of("parallel", "split"), put("bad", "x", "missing")
    arrows = "start -> split -> c -> end; split -> b -> bad -> end"
    parent = calling(shop, callee, *more, arrows=arrows, result="r").start(n="one")
    child = parent.child()
    assert [each.read()["status"] for each in (parent, child)] == ["running", "failed"]
    child.post("correct", variables={"n": 1}, reason="It is a number")
    child.post("retry")

    parent.at("b").post("complete")
    assert [each.read()["status"] for each in (parent, child)] == ["failed", "suspended"]
    parent.post("skip", step="bad", reason="Not needed")
    child.at("a").post("complete")
    assert parent.wait_for()["variables"]["r"]["m"] == "2"
    assert len(callee.instances()) == 1


def test_suspending_and_cancelling_go_down_and_cancelling_goes_up(gateway, shop):
    process = calling(shop, calling(shop, publish(shop, diagram("start -> a"))))
    top, other = process.start(), process.start()
    lowest = top.child().child()
    for action, status in ("suspend", "suspended"), ("resume", "running"), ("cancel", "cancelled"):
        top.post(action)
        assert [each.read()["status"] for each in (top.child(), lowest)] == [status, status]
    assert [task["status"] for task in lowest.tasks()] == ["withdrawn"]
    other.child().child().post("cancel")
    other.wait_for("cancelled")
    assert gateway.sql("SELECT FROM process_call_activity WHERE instance_id = %s", other.id) == []


def test_a_call_that_is_refused_can_be_caught_or_retried(gateway, shop):
    endless = publish(shop, diagram("start -> c; e -> end", call("c", "p"), on_error("e", "c")))
    endless.start().wait_for()
    deepest, *others = endless.instances()
    assert (deepest.read()["variables"]["error"]["name"], len(others)) == (
        "too_deep",
        calls.MAX_DEPTH,
    )

    draft = Process(shop, shop.post("/process", xml=diagram("start -> end"))["id"])
    instance = calling(shop, draft).start()
    assert "not_published" in instance.wait_for("failed")["error"]
    draft.post("publish")
    instance.post("retry")
    instance.wait_for()

    refunding = publish(shop, diagram("start -> a", step("a", "create_refund", payment='"x"')))
    start = element("startEvent", "start", events="refund.failed")
    instance = calling(shop, refunding, start).start()
    assert "never stop" in eventually(lambda: instance.read()["error"])


def test_calls_are_limited_and_a_family_is_forgotten_only_when_all_of_it_is_old(
    database_url, monkeypatch
):
    monkeypatch.setattr(calls, "MAX_CALLED", 2)
    monkeypatch.setattr(messages, "MAX_KEPT", 1)
    long_ago, who = clock.now() - timedelta(days=400), Actor("a", "a")

    async def run(unit):
        store_id = await create_store(unit, NewStore("Old", False), long_ago)
        await set_switch(unit, store_id, True, long_ago)

        async def published(*parts):
            made = await definitions.create_definition(unit, store_id, diagram(*parts), long_ago)
            return (await definitions.publish(unit, store_id, made.id, who, None, long_ago)).id

        async def send(key):
            sending = messages.Sending("go", key, {}, None, timedelta(days=1))
            await messages.send(unit, store_id, sending, who, long_ago)

        async def left(before):
            for forget in (retention._forget_instances, retention._forget_messages):
                await forget(unit, before)
            tables = "instance", "message", "call_activity", "message_wait"
            return [await unit.execute(f"SELECT FROM process_{each}") for each in tables]

        thrice = call("c", await published("start -> end"), for_each(count=3))
        parts = thrice, on_error("e", "c", "too_many_calls"), receive("r", "go")
        top = await published("start -> c; e -> r", *parts)
        root = await instances.start(unit, store_id, top, {}, who, long_ago)
        while await calls.run_calls(unit, long_ago):
            pass
        await send("nobody")
        with pytest.raises(Conflict, match="wait for an instance already"):
            async with unit.savepoint():
                await send("nobody")
        assert await left(long_ago) == [3, 1, 0, 1]
        assert await left(clock.now()) == [3, 0, 0, 1]
        await send(root)
        assert await left(long_ago) == [3, 1, 0, 0]
        assert await left(clock.now()) == [0, 0, 0, 0]

    in_database(database_url, run)


SOMEONE = Actor("a", "a")


async def begun(unit, *diagrams, **variables):
    """In a new store, an instance of the last. Each may call the one before it, as `earlier`."""
    now, earlier = clock.now(), ""
    store_id = await create_store(unit, NewStore("New", False), now)
    await set_switch(unit, store_id, True, now)
    for xml in diagrams:
        xml = xml.replace("earlier", earlier)
        earlier = (await definitions.create_definition(unit, store_id, xml, now)).id
        await definitions.publish(unit, store_id, earlier, SOMEONE, None, now)
    return store_id, await instances.start(unit, store_id, earlier, variables, SOMEONE, now)


def test_all_under_one_instance_store_only_so_much(database_url, monkeypatch):
    monkeypatch.setattr(sizes, "MAX_MIB", 1)
    stored = """
        SELECT (SELECT sum(length(variables)) FROM process_instance)
             + (SELECT coalesce(sum(length(inputs)), 0) FROM process_call_activity)
    """

    async def run(unit):
        xml = diagram("start -> c", call("c", "p", for_each(count=3)))
        store_id, _ = await begun(unit, xml, text=100_000 * "x")
        for _ in range(4):
            await calls.run_calls(unit, clock.now())
        assert (await unit.column(int, stored))[0] < 2**20

        failed = "SELECT id FROM process_instance WHERE error LIKE '%%more than 1 MiB%%'"
        first, *_ = await unit.column(str, failed)
        await Mending(unit, store_id, first, SOMEONE, clock.now()).retry()
        assert first in await unit.column(str, failed)
        monkeypatch.setattr(sizes, "MAX_MIB", 2)
        await Mending(unit, store_id, first, SOMEONE, clock.now()).retry()
        assert first not in await unit.column(str, failed)

    in_database(database_url, run)


def test_a_call_wakes_the_loops_of_its_own_worker_with_no_notify(database_url):
    callee = diagram("start -> a", step("a", "notify", message="x"))

    async def run():
        async with Database(database_url) as database, asyncio.TaskGroup() as tasks:
            store_id, root = await database.run(
                lambda unit: begun(unit, callee, diagram("start -> c", call("c", "earlier")))
            )
            wakeups, woken = Wakeups(database), []

            async def note(topic):
                woken.append(topic)

            async def woken_by(work):
                await asyncio.sleep(0)
                woken.clear()
                await database.run(work)
                await asyncio.sleep(0)
                return woken

            async def end_child(unit):
                (child,) = await family.children_at(unit, root)
                await instances.cancel(unit, store_id, child, SOMEONE, None, clock.now())

            loops = [
                tasks.create_task(wakeups.serve(topic, partial(note, topic)))
                for topic in (FLOW, joins.TOPIC)
            ]
            assert await woken_by(lambda unit: calls.run_calls(unit, clock.now())) == [FLOW]
            assert await woken_by(end_child) == [joins.TOPIC]
            for loop in loops:
                loop.cancel()

    in_a_loop(run())
