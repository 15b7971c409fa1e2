"""A gateway of its own, whose worker may be killed and its settings changed."""

import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import pytest

from tests.support.bpmn import diagram, element, for_each, gateway_of, on_error, step, timer
from tests.support.dmn import risk_table
from tests.support.gateway import Gateway, clean_environment, new_database, section_for
from tests.support.processes import publish, switch_on
from tests.support.servers import Receiver
from tests.support.shop import pay_and_confirm
from tests.support.vyper_code import ROOT


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, cluster, chain):
    folder, networks = tmp_path_factory.mktemp("gateway"), {chain.name: section_for(chain)}
    with Gateway(folder, new_database(cluster), networks) as running:
        yield running


@pytest.fixture(scope="module")
def shop(gateway):
    return switch_on(gateway, gateway.add_store())


def deaths_until_done(gateway):
    command = [
        sys.executable,
        "-m",
        "tests.support.dying_worker",
        gateway.config,
        gateway.database_url,
    ]
    options = {"cwd": ROOT, "env": clean_environment(), "start_new_session": True, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            printed, _ = process.communicate(timeout=240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0
    return Counter(line.split()[0] for line in printed.splitlines())


def test_an_instance_killed_at_each_step_finishes_with_each_effect_done_once(gateway, shop, chain):
    payment = shop.quoted("10")
    pay_and_confirm(chain, payment, "4")
    shop.wait_for(payment, "PARTIALLY_FILLED")
    table = shop.post("/decision", xml=risk_table(), key="risk")
    shop.post(f"/decision/{table['id']}/publish")
    gateway.kill("worker")

    with Receiver(respond=lambda asked: (200 if asked.path == "/up" else 404, b"")) as service:
        arrows = """
            start -> rate -> split -> call -> join -> accept -> end;
            split -> wait -> lost; caught -> tell -> join
        """
        process = publish(
            shop,
            diagram(
                arrows,
                element("startEvent", "start", events="follow_up.opened"),
                step("rate", "decide", table="risk", inputs="{amount: follow_up.amount}"),
                gateway_of("parallel", "split"),
                step("call", "call", url=f"{service.url}/up"),
                timer("wait", "1 ms"),
                step("lost", "call", url=f"{service.url}/gone"),
                on_error("caught", "lost", "404"),
                step("tell", "notify", for_each(count=2), message="Number {{ item }}"),
                gateway_of("parallel", "join"),
                step(
                    "accept", "resolve_follow_up", id="follow_up.id", resolution="accept", note="x"
                ),
            ),
        )
        shop.post(shop.path(payment, "/cancel"))
        deaths = deaths_until_done(gateway)

    # The start, a timer, and six steps, most of which take two commits.
    assert deaths["before"] >= 8 and deaths["after"] >= 8, deaths
    (instance,) = process.instances()
    assert instance.read()["status"] == "completed"
    once = "start rate split call wait caught tell tell join accept end"
    expected = [f"{name} done" for name in once.split()] + ["lost failed", "join joined"]
    assert sorted(instance.history()) == sorted(expected)
    events = shop.items("/event")
    notices = [each["message"] for each in events if each["event"].startswith("alert.")]
    assert sorted(notices) == ["Number 1", "Number 2"]
    assert shop.event_names(payment).count("payment.filled") == 1
    assert gateway.sql("SELECT count(*) FROM evaluation") == [(1,)]
    assert gateway.sql("SELECT FROM failure") == []
    # A call may come again, and then says so by its key.
    keys = {(each.path, each.headers["idempotency-key"]) for each in service.requests}
    assert len(service.requests) > len(keys) == 2


def test_a_call_is_under_the_webhooks_address_guard(gateway, shop):
    gateway.settings["webhooks"]["allow"] = []
    gateway.save_settings()
    gateway.kill(*gateway.processes.keys() & {"worker"})
    gateway.start("worker")
    with Receiver() as service:
        xml = diagram("start -> call", step("call", "call", url=service.url, attempts=1))
        task = publish(shop, xml).start().in_review("call")
    assert "is not a public address" in task["progress"]["note"]
    assert service.requests == []
