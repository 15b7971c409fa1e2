"""Processes that move money, on a gateway of their own, whose worker may be killed."""

import os
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from decimal import Decimal

import pyotp
import pytest

from gateway.core.clock import now
from gateway.demo.dev_chain import call_data
from gateway.processes.instances.switch import set_switch
from gateway.stores.store_settings import set_screening
from gateway.stores.stores import ScreeningPolicy
from tests.support.dashboard import PASSWORD, add_person, facts_in, secret_in, text_of
from tests.support.diagrams.bpmn import (
    call,
    diagram,
    element,
    for_each,
    form,
    gateway_of,
    human,
    on_error,
    step,
    timer,
)
from tests.support.diagrams.processes import Instance, publish, switch_on
from tests.support.gateway import clean_environment, in_database
from tests.support.outside.servers import Receiver
from tests.support.treasury import new_address, running_treasury
from tests.support.vyper_code import ROOT
from tests.support.waiting import eventually

FLOOD = 2500
ORDER = {"network": '"dev-a"', "asset": '"USDC"', "amount": "amount", "address": "address"}


@pytest.fixture(scope="module")
def treasury(tmp_path_factory, cluster):
    with running_treasury(tmp_path_factory.mktemp("treasury"), cluster) as running:
        yield running


@pytest.fixture(scope="module")
def shop(treasury):
    """It pays out 10,000 USD a day, and over 500 USD only with a second person."""
    return switch_on(treasury.gateway, treasury.add_store(hot={"ETH": "1", "USDC": "50000"}))


@pytest.fixture(scope="module")
def people(treasury, shop):
    """Each has recovery codes, of which several can be used within 30 seconds."""
    everyone = [add_person(treasury.gateway, shop, role) for role in ("owner", *["operator"] * 2)]
    for person in everyone:
        secret = re.search(r'name="secret" value="(\w+)"', person.get("/account/two-step").text)[1]
        fields = {"secret": secret, "code": pyotp.TOTP(secret).now(), "password": PASSWORD}
        person.codes = secret_in(person.submit("/account/two-step", **fields)).split()
    return everyone


@pytest.fixture
def published(shop):
    """Publishes for the length of one test."""
    processes = []
    yield lambda *xml, **fields: processes.append(publish(shop, *xml, **fields)) or processes[-1]
    for process in processes:
        process.post("unpublish")


def sign(person, task, **fields):
    fields = {"decision": "approve", "code": person.codes[-1], **fields}
    if fields["code"] in person.codes:
        person.codes.pop()
    return person.agree(f"~/tasks/{task.id}/complete", **fields)


def short_payment(treasury, shop):
    payment = treasury.pay(shop, "10", paid="4")
    treasury.mining_until(lambda: shop.read(payment)["status"] == "PARTIALLY_FILLED")
    return payment


def payouts_to(shop, address):
    return [each for each in shop.items("/payout") if each["address"] == address]


def deaths_until_done(gateway, process):
    arguments = gateway.config, gateway.database_url, process.id
    command = [sys.executable, "-m", "tests.support.crashes.dying_worker", *arguments]
    options = {"cwd": ROOT, "env": clean_environment(), "start_new_session": True, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as killer:
        try:
            printed, _ = killer.communicate(timeout=240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(killer.pid, signal.SIGKILL)
    assert killer.returncode == 0
    return Counter(line.split()[0] for line in printed.splitlines())


def test_an_instance_killed_at_each_step_finishes_with_each_effect_done_once(
    treasury, shop, published
):
    gateway, payee = treasury.gateway, treasury.know(shop, new_address())
    payment = short_payment(treasury, shop)
    shop.post("/process", template="late_or_short_payment")
    service = Receiver(respond=lambda asked: (200 if asked.path == "/up" else 404, b""))
    arrows = """
        start -> rate -> split -> call -> join -> accept -> pay -> end;
        split -> wait -> lost; caught -> tell -> join
    """
    elements = (
        element("startEvent", "start", events="follow_up.opened"),
        step("rate", "decide", table="late_or_short", inputs="follow_up"),
        gateway_of("parallel", "split"),
        step("call", "call", url=f"{service.url}/up"),
        timer("wait", "1 ms"),
        step("lost", "call", url=f"{service.url}/gone"),
        on_error("caught", "lost", "404"),
        step("tell", "notify", for_each(count=2), message="Number {{ item }}"),
        gateway_of("parallel", "join"),
        step("accept", "resolve_follow_up", id="follow_up.id", resolution="accept", note="x"),
        step(
            "pay",
            "create_payout",
            **ORDER | {"amount": "follow_up.amount", "address": f'"{payee}"'},
        ),
    )
    process = published(diagram(arrows, *elements))
    with service, gateway.killed("worker"):
        shop.post(shop.path(payment, "/cancel"))
        deaths = deaths_until_done(gateway, process)

    # The start, a timer, and seven steps, most of which take two commits.
    assert deaths["before"] >= 9 and deaths["after"] >= 9, deaths
    (instance,) = process.instances()
    once = "start rate split call wait caught tell tell join accept pay end"
    expected = [f"{name} done" for name in once.split()] + ["lost failed", "join joined"]
    assert sorted(instance.history()) == sorted(expected)
    notices = [e for e in treasury.events(shop, "alert.process") if e["instance_id"] == instance.id]
    told = [f"Payment {payment['reference_id']} (10.00 USD): Number {number}" for number in (1, 2)]
    assert sorted(each["message"] for each in notices) == told
    assert shop.event_names(payment).count("payment.filled") == 1
    assert len(gateway.sql("SELECT FROM evaluation WHERE instance_id = %s", instance.id)) == 1
    # A call may come again, and then says so by its key.
    keys = {(each.path, each.headers["idempotency-key"]) for each in service.requests}
    assert len(service.requests) > len(keys) == 2
    (payout,) = payouts_to(shop, payee)
    treasury.until_state(shop, payout, "SUCCESS")
    assert treasury.held_by(payee, "USDC") == 4


def test_no_diagram_gets_round_the_daily_limit(treasury, shop, published):
    payee = new_address()
    pay = step("pay", "create_payout", for_each(count=4), **ORDER)
    instance = published(diagram("start -> pay -> end", pay)).start(amount=3000, address=payee)
    assert "left of the daily limit" in instance.in_review("pay")["progress"]["note"]
    eventually(lambda: len(instance.tasks(status="completed")) == 3)
    instance.post("cancel")
    assert [each["state"] for each in payouts_to(shop, payee)] == ["AWAITING_APPROVAL"] * 3
    for each in payouts_to(shop, payee):
        shop.post(f"/payout/{each['id']}/cancel")


@pytest.mark.parametrize("signs", [None, "other"])
def test_no_diagram_approves_what_nobody_signed_for(shop, people, published, signs):
    order = {"network": "dev-a", "asset": "USDC", "address": new_address()}
    large, other = (shop.post("/payout", amount=amount, **order) for amount in ("900", "800"))
    task = human("a", decisions="approve", result="review", **({"signs": signs} if signs else {}))
    process = published(diagram("start -> a -> ok", task, step("ok", "approve", id="large")))
    instance = process.start(large=large["id"], other=other["id"])
    assert sign(people[1], instance.at("a")).status_code == 303
    assert "Nobody has signed" in instance.in_review("ok")["progress"]["note"]
    for each in (large, other):
        assert shop.post(f"/payout/{each['id']}/cancel")["failure_code"] == "rejected"


def test_nobody_who_had_a_part_in_a_payout_is_its_second_person(shop, people):
    publisher, filler, starter = people
    xml = diagram(
        "start -> fill -> pay -> check -> ok -> end",
        human("fill", form({"name": "to"}), result="filled"),
        step("pay", "create_payout", result="payout", **ORDER | {"address": "filled.to"}),
        human("check", signs="payout.id"),
        step("ok", "approve", id="payout.id"),
    )
    page = f"~/processes/{shop.post('/process', xml=xml)['id']}"
    publisher.submit(f"{page}/publish")
    started = starter.submit(f"{page}/start", variables='{"amount": 600}')
    instance = Instance(shop, re.search(r"ins_\w+", started.headers["location"])[0])
    filler.submit(f"~/tasks/{instance.at('fill').id}/complete", **{"answer:to": new_address()})
    task = instance.at("check")
    for person in people:
        assert "had a part in asking" in text_of(sign(person, task))
    payout_id = task.read()["signs"]
    directly = filler.post(f"~/payouts/{payout_id}/approve", code=filler.codes.pop())
    assert "did not ask for it" in text_of(directly)

    shop.post(f"/payout/{payout_id}/cancel")
    instance.wait_for("cancelled")
    assert task.read()["status"] == "withdrawn"


def test_a_called_process_has_no_more_authority_than_its_caller(treasury, shop, people):
    owner, helper, second = people
    paying = publish(shop, diagram("start -> pay -> end", step("pay", "create_payout", **ORDER)))
    calling = publish(shop, diagram("start -> check -> c -> end", call("c", paying.id)))

    def called_by(starter, address):
        variables = f'{{"amount": 600, "address": "{address}"}}'
        starter.submit(f"~/processes/{calling.id}/start", variables=variables)
        return calling.instances()[0]

    instance = called_by(owner, address := new_address())
    helper.submit(f"~/tasks/{instance.at('check').id}/complete")
    instance.wait_for()
    (payout,) = payouts_to(shop, address)
    ((requesters,),) = treasury.gateway.sql(
        "SELECT requesters FROM payout WHERE id = %s", payout["id"]
    )
    assert {owner.email, helper.email} <= set(requesters) and second.email not in requesters

    leaver = add_person(treasury.gateway, shop, "operator")
    instance = called_by(leaver, address := new_address())
    sql = "DELETE FROM membership USING account WHERE account_id = account.id AND email = %s"
    treasury.gateway.sql(sql, leaver.email)
    instance.at("check").post("complete")
    assert leaver.email in instance.child().in_review("pay")["progress"]["note"]
    assert payouts_to(shop, address) == []


def test_the_payout_template_screens_and_then_asks_a_second_person(
    treasury, shop, people, published
):
    process, approver = published(template="payout_approval"), people[2]
    listed = shop.post("/listed-address", address=new_address(), reason="Stolen")["address"]

    def ask(address):
        known = {each.id for each in process.instances()}
        payout = shop.post("/payout", network="dev-a", asset="USDC", amount="501", address=address)
        (new,) = eventually(lambda: [each for each in process.instances() if each.id not in known])
        return payout, new

    payout, _ = ask(listed)
    assert "listed: Stolen" in treasury.until_state(shop, payout, "FAILED")["detail"]

    payout, instance = ask(new_address())
    instance.at("review").post("complete", decision="reject", note="Who is this?")
    assert "said no. Who is this?" in treasury.until_state(shop, payout, "FAILED")["detail"]

    payout, instance = ask(new_address())
    task = instance.at("review")
    assert f"A payout of 501 USDC {payout['address']}" in approver.read(f"~/tasks/{task.id}")
    assert task.refusal("complete", decision="approve")["code"] == "forbidden"
    assert sign(approver, task, code="000000").status_code == 401
    assert sign(approver, task, code="", decision="APPROVE").status_code == 403
    assert sign(approver, task).status_code == 303
    assert treasury.until_state(shop, payout, "SUCCESS")["approved_by"] == approver.email
    assert treasury.held_by(payout["address"], "USDC") == 501
    assert instance.wait_for() and instance.history()[-1] == "sent done"


def test_the_late_or_short_template_accepts_refunds_or_gives_way(treasury, shop, people, published):
    process = published(template="late_or_short_payment")
    payments = [treasury.pay(shop, "10", paid="4") for _ in range(5)]
    treasury.mining_until(lambda: shop.read(payments[-1])["status"] == "PARTIALLY_FILLED")
    for payment in payments:
        shop.post(shop.path(payment, "/cancel"))
    accepted, refunded, overtaken, missed, spent = map(process.instance_for, payments)

    accepted.at("operator_decides").post("complete", decision="accept")
    accepted.wait_for()
    assert shop.read(payments[0])["status"] == "FILLED"

    refunded.at("operator_decides").post("complete", decision="refund")
    refund = shop.get(f"/refund/{refunded.task('send')['about']}")
    assert (refund["state"], Decimal(refund["amount"])) == ("AWAITING_ADDRESS", 4)
    assert refunded.read()["variables"]["refund"]["claim_url"] is None
    # Nobody can sign for it before it has an address.
    early = published(diagram("start -> a", human("a", signs="id"))).start(id=refund["id"])
    assert "does not wait for approval" in text_of(sign(people[1], early.at("a")))

    shop.post(f"/refund/{refund['id']}/cancel", note="Paid in cash")
    refunded.wait_for("completed")

    # Money that is being refunded cannot be accepted, and a decision that fails comes back.
    task = spent.at("operator_decides")
    shop.post("/refund", reference_id=payments[4]["reference_id"])
    assert task.refusal("complete", decision="accept")["code"] == "nothing_to_accept"
    task.post("complete", decision="refund")
    assert "is being refunded already" in spent.task("operator_decides")["instructions"]

    shop.post(f"/follow-up/{overtaken.task('operator_decides')['about']}/close", note="By hand")
    overtaken.wait_for("cancelled")
    assert overtaken.tasks(status="open") == []

    # Also where it is closed while processes are off, and read no events.
    gateway, about = treasury.gateway, missed.task("operator_decides")["about"]
    in_database(gateway.database_url, lambda unit: set_switch(unit, shop.store_id, False, now()))
    shop.post(f"/follow-up/{about}/close", note="By hand")
    in_database(gateway.database_url, lambda unit: set_switch(unit, shop.store_id, True, now()))
    switch_on(gateway, shop)
    missed.wait_for("cancelled")


def test_the_late_or_short_template_goes_by_what_is_missing(treasury, shop, people, published):
    process = published(template="late_or_short_payment")
    far, near = treasury.pay(shop, "50000", paid="10"), treasury.pay(shop, "600", paid="580")
    treasury.mining_until(lambda: shop.read(near)["status"] == "PARTIALLY_FILLED")
    for payment in (far, near):
        shop.post(shop.path(payment, "/cancel"))
    small = process.instance_for(near).task("operator_decides")
    assert small["instructions"].startswith("580 USD arrived short. 20 USD is missing.")
    page = f"~/tasks/{process.instance_for(far).task('owner_decides')['id']}"
    assert "49,990.00 USD is missing" in people[0].read(page)
    asked = people[0].post(f"{page}/complete", decision="accept")
    assert facts_in(asked)["Missing"] == "49,990.00 USD"
    assert shop.read(far)["status"] == "CANCELLED"


def test_a_flood_is_one_task_and_a_decision_covers_only_what_it_said(treasury, shop, published):
    process, payment = published(template="late_or_short_payment"), shop.quoted("100")
    address, chain = payment["quote"]["address"], treasury.chain
    shop.post(shop.path(payment, "/cancel"))
    batcher = chain.deploy("batcher")
    treasury.give(batcher, "USDC", "25")
    arguments = treasury.tokens["USDC"], FLOOD * [address], 10**4
    data = call_data("pay_tokens(address,address[],uint256)", *arguments)
    chain.send({"to": batcher, "data": data, "gas": 29_000_000})
    (follow_up,) = treasury.mining_until(lambda: shop.follow_ups(payment))
    assert follow_up == ("late", Decimal(FLOOD) / 100)
    first = process.instance_for(payment)
    assert len(shop.events(payment)) <= 5

    treasury.give(address, "USDC", "700")
    treasury.mining_until(lambda: shop.follow_ups(payment) == [("late", follow_up[1] + 700)])
    assert len(process.instances(reference_id=payment["reference_id"])) == 1
    alerts = treasury.events(shop, "alert.decision_needed")
    assert [each["payment_id"] for each in alerts].count(payment["reference_id"]) == 2
    first.at("operator_decides").post("complete", decision="close")
    first.wait_for()
    assert sorted(shop.follow_ups(payment)) == [follow_up, ("late", 700)]
    eventually(lambda: len(process.instances(reference_id=payment["reference_id"])) == 2)


def test_the_deposit_template_holds_the_order_and_the_sweep(treasury):
    hot = {"ETH": "1", "USDC": "500"}
    gateway, shop = treasury.gateway, switch_on(treasury.gateway, treasury.add_store(hot=hot))
    treasury.run(lambda unit: set_screening(unit, shop.store_id, ScreeningPolicy("everything")))
    process = publish(shop, template="suspicious_deposit")
    small, split = (
        treasury.pay(shop, "999"),
        treasury.pay(shop, "3500", paid="3000", invoice_id="7"),
    )
    address = split["quote"]["address"]
    treasury.mining_until(lambda: shop.read(small)["paid"] and shop.read(split)["screening"])
    first = process.instance_for(split)
    assert shop.read(split)["deposits"][0]["sender"] in first.task("review")["instructions"]
    owner, task = add_person(gateway, shop), first.task("review")["id"]
    assert task in owner.get(f"~/payments/{split['reference_id']}").text
    for page in ("~/tasks", f"~/tasks/{task}", "~/instances", f"~/instances/{first.id}"):
        assert "Order 7 · 3,500.00 USD" in owner.read(page)
    assert "The payout" not in owner.read(f"~/tasks/{task}")

    # The second deposit is still held when the first is cleared, and one sweep would take both.
    treasury.give(address, "USDC", "500")
    treasury.mining_until(lambda: len(shop.read(split)["deposits"]) == 2)
    first.at("review").post("complete", decision="clear")
    assert first.wait_for() and first.history()[-1] == "cleared done"
    (second,) = treasury.mining_until(lambda: process.instances(status="running"))
    second.at("review").post("complete", decision="refuse", note="A mixer")
    assert shop.wait_for(split, "CANCELLED")["screening"]["note"].endswith("refused it. A mixer")
    treasury.until_booked(shop, "USDC", cold_wallet=999, unswept=3500)
    treasury.until_settled(shop, treasury.pay(shop, "100"))
    assert treasury.held_by(address, "USDC") == 3500
    assert "waits for screening" in owner.read("~/balances")

    (refused,) = shop.items("/follow-up", reason="refused")
    back = {"reference_id": split["reference_id"], "follow_up_id": refused["id"]}
    refund = shop.post("/refund", **back, address=(payer := new_address()))
    accepting = shop.http.post(f"/follow-up/{refused['id']}/accept", json={"note": "After all"})
    assert accepting.json()["code"] in ("money_refunded", "already_resolved")
    treasury.until_state(shop, refund, "SUCCESS")
    assert treasury.held_by(payer, "USDC") == 500
    treasury.until_settled(shop, treasury.pay(shop, "100"))
    treasury.mining_until(lambda: treasury.held_by(address, "USDC") == 0)

    # A verdict from elsewhere ends the task, also one given while processes are off.
    held = shop.post(shop.path(shop.create("5000"), "/simulate"), outcome="paid")
    (overtaken := process.instance_for(held)).task("review")
    treasury.run(lambda unit: set_switch(unit, shop.store_id, False, now()))
    shop.post(f"/screening/{held['screening']['id']}/clear", note="By hand")
    treasury.run(lambda unit: set_switch(unit, shop.store_id, True, now()))
    switch_on(gateway, shop)
    assert overtaken.wait_for() and overtaken.history()[-1] == "review_needless done"
    assert treasury.audit().returncode == 0


def test_a_call_is_under_the_webhooks_address_guard(treasury, shop, published):
    gateway = treasury.gateway
    with gateway.killed("worker"):
        gateway.settings["webhooks"]["allow"] = []
        gateway.save_settings()
    with Receiver() as service:
        xml = diagram("start -> call", step("call", "call", url=service.url, attempts=1))
        task = published(xml).start().in_review("call")
    assert "is not a public address" in task["progress"]["note"]
    assert service.requests == []


def test_a_refund_of_a_payment_that_was_paid_fast_waits_until_it_is_final(treasury):
    gateway, chain = treasury.gateway, treasury.chain
    hot = {"ETH": "1", "USDC": "50"}
    shop = switch_on(gateway, treasury.add_store(hot=hot, fast_up_to_usd=Decimal(50)))
    elements = (
        element("startEvent", "start", events="payment.filled"),
        step("refund", "create_refund", payment="reference_id"),
    )
    process = publish(shop, diagram("start -> refund -> end", *elements))
    payment = treasury.pay(shop, "50")
    instance = process.instance_for(payment)
    task = instance.task("refund", lambda task: task["progress"]["note"])
    assert task["progress"]["failure_id"] is None

    raw = chain.drop(payment["tx_hash"])
    shop.wait_until(payment, lambda now: not now["paid"])
    in_reorg = shop.http.post("/refund", json={"reference_id": payment["reference_id"]})
    assert in_reorg.json()["code"] == "not_final"

    chain.send_raw(raw)
    treasury.mining_until(lambda: shop.read(payment)["final"])
    gateway.sql("UPDATE work SET due_at = now() WHERE id = %s AND lease IS NULL", task["id"])
    instance.wait_for("completed")
    assert [each["amount"] for each in shop.items("/refund")] == ["50"]


def test_whoever_mends_or_takes_over_an_instance_cannot_approve_its_payout(
    treasury, shop, people, published
):
    (owner, operator, _), payee = people, treasury.know(shop, new_address())
    leaver = add_person(treasury.gateway, shop, "operator")
    process = published(diagram("start -> pay -> end", step("pay", "create_payout", **ORDER)))
    leaver.submit(f"~/processes/{process.id}/start", variables='{"amount": 600}')
    (instance,) = process.instances(status="failed")
    page = f"~/instances/{instance.id}"
    owner.submit(f"{page}/correct", name="address", value=payee, reason="It was left out")
    sql = "DELETE FROM membership USING account WHERE id = account_id AND email = %s"
    treasury.gateway.sql(sql, leaver.email)
    owner.submit(f"{page}/retry")
    instance.in_review("pay")
    instance.post("take-over")
    instance.wait_for()
    (payout,) = payouts_to(shop, payee)
    path = f"/payout/{payout['id']}"
    eventually(lambda: shop.get(path)["state"] == "AWAITING_APPROVAL")
    approve = f"~/payouts/{payout['id']}/approve"
    assert "did not ask for it" in text_of(owner.agree(approve, code=owner.codes.pop()))
    operator.submit(approve, code=operator.codes.pop())
    treasury.mining_until(lambda: shop.get(path)["state"] == "SUCCESS")
