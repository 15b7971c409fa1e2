"""Two of every role, each replaced in turn while shops and payers keep them busy."""

import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx

from gateway.demo.run import free_port
from tests.support.commands import another_web
from tests.support.gateway import Gateway, section_for
from tests.support.probes import status_of
from tests.support.servers import Receiver
from tests.support.shop import Shop, pay
from tests.support.waiting import eventually

CLIENTS = 3


class Balancer:
    """Goes by /readyz, keeps its connections, and never sends a request a second time."""

    def __init__(self, api_key):
        self.known, self.ready = [], []
        self._turn = itertools.count()
        headers = {"Authorization": f"Bearer {api_key}"}
        self._http = httpx.Client(headers=headers, trust_env=False, verify=False, timeout=60)
        self.answered_by = Counter()

    def probe(self):
        self.ready = [url for url in self.known if status_of(f"{url}/readyz") == 200]
        time.sleep(0.1)

    def add(self, url):
        self.known = [*self.known, url]
        eventually(lambda: url in self.ready)

    def call(self, method, path, **options):
        ready = self.ready
        url = ready[next(self._turn) % len(ready)]
        reply = self._http.request(method, url + path, **options)
        assert reply.is_success, reply.text
        self.answered_by[url] += 1
        return reply


def slow_shop(_):
    """So that a worker always has deliveries under way when it is told to stop."""
    time.sleep(0.2)
    return 200, b"ok"


def test_a_rolling_restart_under_load_fails_no_request_and_repeats_no_webhook(
    tmp_path, database_url, chain
):
    # With so long a lease, work that a stopped process had not handed back would stay undone.
    gateway = Gateway(tmp_path, database_url, {"dev-a": section_for(chain)}, lease_seconds=600)
    gateway.settings["web"]["drain_seconds"] = 2
    gateway.save_settings()
    created, paid, done = [], [], threading.Event()

    def shop_and_look():
        order = {"amount": "5", "network": "dev-a", "asset": "USDC"}
        payment = balancer.call("POST", "/api/v1/payment", json=order).json()
        created.append(payment)
        balancer.call("GET", f"/api/v1/payment/reference/{payment['reference_id']}")
        balancer.call("GET", f"/pay/{payment['reference_id']}")
        time.sleep(0.1)

    def pay_the_next():
        payment = eventually(lambda: created[len(paid) :])[0]
        pay(chain, payment)
        paid.append(payment)
        time.sleep(0.5)

    def repeat(step):
        while not done.is_set():
            step()

    def start(role):
        port = free_port()
        gateway.start(name := f"{role} --monitoring-port {port}")
        return name, f"http://127.0.0.1:{port}/readyz"

    def start_one_of_each():
        others = [start("worker"), start("watch dev-a")]
        web = stack.enter_context(another_web(gateway.config))
        stack.callback(web.process.kill)
        balancer.add(web.url)
        eventually(lambda: all(status_of(url) == 200 for _, url in others), lambda: gateway.log)
        return [web.process, *(gateway.processes[name] for name, _ in others)]

    def stop(processes):
        for process in processes:
            process.terminate()
        assert [process.wait() for process in processes] == [0] * len(processes)

    with gateway, Receiver(respond=slow_shop) as receiver, ExitStack() as stack:
        shop = gateway.add_store()
        shop.subscribe(receiver, events=["payment.created", "payment.filled"])
        balancer = Balancer(shop.api_key)
        threads = stack.enter_context(ThreadPoolExecutor(CLIENTS + 2))
        stack.callback(done.set)
        load = [threads.submit(repeat, balancer.probe)]
        balancer.add(gateway.url)
        old = [list(gateway.processes.values()), start_one_of_each()]
        load += [
            threads.submit(repeat, step) for step in [pay_the_next, *[shop_and_look] * CLIENTS]
        ]
        for processes in old:
            start_one_of_each()
            stop(processes)
        done.set()
        for each in load:
            each.result()

        assert set(balancer.answered_by) == set(balancer.known)
        chain.mine(2)
        Shop(balancer.known[-1], shop.api_key).wait_for(paid[-1], "FILLED")
        eventually(lambda: not gateway.sql("SELECT true FROM work WHERE kind = 'delivery'"))
        heard = Counter((each["event"], each["reference_id"]) for each in receiver.events())
        assert heard == Counter(
            [("payment.created", each["reference_id"]) for each in created]
            + [("payment.filled", each["reference_id"]) for each in paid]
        )
        assert len({each["quote"]["address"] for each in created}) == len(created)
        assert "Traceback" not in gateway.log
        print(f"{balancer.answered_by.total()} requests, {len(paid)} payments paid")
