"""Messages by API, on the real gateway."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.dashboard import add_person
from tests.support.diagrams.bpmn import (
    diagram,
    for_each,
    gateway_of,
    message_event,
    on_message,
    put,
    receive,
)
from tests.support.diagrams.processes import Instance, Process, process_shop, publish
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def shop(shared_gateway):
    return process_shop(shared_gateway)


def send(shop, name, key=None, **fields):
    return shop.post("/message", name=name, correlation_key=key, **fields)


def refusal(shop, **body):
    reply = shop.http.post("/message", json=body)
    return reply.status_code, reply.json()["code"]


def test_a_message_reaches_one_instance_and_only_its_own_variable(gateway, shop):
    process = publish(shop, diagram("start -> r -> end", receive("r", "Shipped", correlation="n")))
    first, second, other = (process.start(n=n, amount=5) for n in (7, "7", 8))
    page = add_person(gateway, shop).read(f"~/instances/{first.id}")
    assert "waits for the message shipped with the key 7" in page

    sent = send(shop, " SHIPPED", 7, variables={"amount": "9.10"})
    assert (sent["status"], sent["instance_id"], sent["element"]) == ("delivered", first.id, "r")
    assert first.read()["variables"] == {"n": "7", "amount": "5", "message": {"amount": "9.1"}}
    assert first.history()[-2].startswith('Message "shipped" from key_')
    statuses = [each.read()["status"] for each in (first, second, other)]
    assert statuses == ["completed", "running", "running"]
    assert "a message's key must be" in process.start(n=None).read()["error"]

    assert refusal(shop, name="shiped", correlation_key="7") == (400, "unknown_message")
    assert refusal(shop, name="shipped") == (400, "invalid_request")
    other.post("correct", variables={"n": 9}, reason="A typing mistake")
    assert [send(shop, "shipped", n)["status"] for n in (8, 9)] == ["waiting", "delivered"]


def test_early_messages_wait_in_order_unless_they_expire_or_their_key_is_revoked(gateway, shop):
    waits = receive("r", "part", for_each(sequential=True, count=2, collect="parts"))
    instance = publish(shop, diagram("start -> a -> r -> end", waits)).start()
    late = send(shop, "part", instance.id, variables={"n": 0}, expires_in_seconds=0)
    revoked, *kept = (send(shop, "part", instance.id, variables={"n": n}) for n in (0, 1, 2, 3))
    gateway.sql("UPDATE process_message SET sender_id = 'key_gone' WHERE id = %s", revoked["id"])
    instance.at("a").post("complete")
    assert [run["message"]["n"] for run in instance.wait_for()["variables"]["parts"]] == ["1", "2"]
    statuses = [shop.get(f"/message/{each['id']}")["status"] for each in (late, revoked, *kept)]
    assert statuses == ["expired", "forbidden", "delivered", "delivered", "waiting"]


def test_a_message_and_its_wait_meet_whichever_comes_first(gateway, shop):
    process = publish(shop, diagram("start -> r -> end", receive("r", "race", correlation="n")))
    with ThreadPoolExecutor(4) as pool:
        pairs = [
            (pool.submit(process.start, n=n), pool.submit(send, shop, "race", n)) for n in range(12)
        ]
    for started, sent in pairs:
        started.result().wait_for()
        assert shop.get(f"/message/{sent.result()['id']}")["instance_id"] == started.result().id


def test_a_message_that_comes_twice_starts_once(gateway, shop):
    xml = diagram("start -> a -> end", message_event("startEvent", "start", "ordered"))
    process = publish(shop, xml)
    owner = add_person(gateway, shop)
    assert 'Starts on the message "ordered"' in owner.read("~/processes")
    assert "The message ordered starts it" in owner.read(f"~/processes/{process.id}")
    body = {"message_id": "m-1", "variables": {"total": 3}}
    with ThreadPoolExecutor(4) as pool:
        sent = list(pool.map(lambda _: send(shop, "ordered", **body), range(4)))
    (instance,) = process.instances()
    assert {(each["id"], each["instance_id"]) for each in sent} == {(sent[0]["id"], instance.id)}
    assert instance.read()["started_by"] == sent[0]["sent_by"]
    assert refusal(shop, name="ordered", message_id="m-1") == (409, "message_id_reused")

    keyed = Instance(shop, send(shop, "ordered", "A-1")["instance_id"])
    assert keyed.read()["variables"] == {"correlation_key": "A-1"}
    assert refusal(shop, name="ordered", correlation_key="A-1") == (409, "already_started")
    keyed.post("cancel")
    assert send(shop, "ordered", "A-1")["status"] == "started"

    rival = Process(shop, shop.post("/process", xml=xml)["id"])
    assert "starts on that message already" in rival.refusal("publish")["detail"]
    process.post("unpublish")
    assert refusal(shop, name="ordered") == (400, "unknown_message")


def test_boundaries_take_messages_but_not_while_their_instance_is_suspended_or_failed(
    gateway, shop
):
    elements = (
        on_message("noted", "a", "note", interrupts=False, result="note"),
        on_message("stopped", "a", "stop"),
        gateway_of("parallel", "split"),
        put("sum", "total", "note.n + 1"),
    )
    arrows = "start -> a; noted -> sum -> end; stopped -> split -> end"
    instance = publish(shop, diagram(arrows, *elements)).start()
    instance.post("suspend")
    for n in (1, 2):
        assert send(shop, "note", instance.id, variables={"n": n})["status"] == "waiting"
    instance.post("resume")
    eventually(lambda: instance.read()["variables"].get("total") == "3")

    send(shop, "note", instance.id, variables={"n": "x"})
    assert instance.read()["status"] == "failed"
    assert send(shop, "stop", instance.id)["status"] == "waiting"
    instance.post("skip", step="sum", reason="It has no number")
    instance.wait_for()
    assert "a withdrawn" in instance.history()
    assert gateway.sql("SELECT FROM process_message_wait WHERE instance_id = %s", instance.id) == []
