"""Two of every role, each replaced in turn while shops and payers keep them busy."""

import itertools
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import httpx

from gateway.demo.run import free_port
from tests.support.commands import another_web
from tests.support.gateway import Gateway, section_for
from tests.support.outside.servers import Receiver
from tests.support.probes import http, status_of
from tests.support.shop import Shop, pay
from tests.support.waiting import eventually

CLIENTS = 3


class Balancer:
    """Keeps its connections, and never sends a request a second time.

    It learns of a stop only from the process itself, by a probe or by a closed connection.
    """

    def __init__(self, api_key):
        self.known, self._stopping = [], set()
        self._turn, self._lock, self._under_way = itertools.count(), threading.Lock(), Counter()
        headers = {"Authorization": f"Bearer {api_key}"}
        self._http = httpx.Client(headers=headers, trust_env=False, verify=False, timeout=60)
        self.answered_by = Counter()

    def add(self, url):
        eventually(lambda: status_of(f"{url}/readyz") == 200)
        self.known.append(url)

    def probe(self, url):
        with suppress(httpx.TransportError):
            if http.get(f"{url}/readyz").json()["status"] == "stopping":
                self._stopping.add(url)
        time.sleep(0.1)

    def call(self, method, path, **options):
        with self._lock:
            ready = [url for url in self.known if url not in self._stopping]
            url = ready[next(self._turn) % len(ready)]
            self._under_way[url] += 1
        reply = self._http.request(method, url + path, **options)
        assert reply.is_success, reply.text
        if reply.headers.get("connection") == "close":
            self._stopping.add(url)
        with self._lock:
            self._under_way[url] -= 1
            self.answered_by[url] += 1
        return reply

    def is_done_with(self, url):
        with self._lock:
            return url in self._stopping and not self._under_way[url]


def slow_shop(_):
    """So that a worker always has deliveries under way when it is told to stop."""
    time.sleep(0.2)
    return 200, b"ok"


def test_a_rolling_restart_under_load_fails_no_request_and_repeats_no_webhook(
    tmp_path, database_url, chain
):
    # With so long a lease, work that a stopped process had not handed back would stay undone.
    # No limit on time is ever reached: the drain is ended once the balancer has moved on.
    networks = {"dev-a": section_for(chain)}
    gateway = Gateway(tmp_path, database_url, networks, lease_seconds=600, finish_seconds=300)
    gateway.settings["web"]["drain_seconds"] = 300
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
        return [web.url, web.process, *(gateway.processes[name] for name, _ in others)]

    def under_load(probe):
        eventually(lambda: any(each.done() and each.result() for each in load) or probe())

    def until_used(url):
        answers, payments = balancer.answered_by[url], len(paid)
        under_load(lambda: balancer.answered_by[url] > answers + CLIENTS and len(paid) > payments)

    def stop(url, web, *others):
        until_used(url)
        for process in (web, *others):
            process.terminate()
        under_load(lambda: balancer.is_done_with(url))
        assert status_of(f"{url}/api/v1/openapi.json") == 200
        web.send_signal(signal.SIGINT)
        assert [process.wait(60) for process in (web, *others)] == [0, 0, 0]

    with gateway, Receiver(respond=slow_shop) as receiver, ExitStack() as stack:
        shop = gateway.add_store()
        shop.subscribe(receiver, events=["payment.created", "payment.filled"])
        balancer = Balancer(shop.api_key)
        threads = stack.enter_context(ThreadPoolExecutor(CLIENTS + 3))
        stack.callback(done.set)
        balancer.add(gateway.url)
        first = [gateway.url, *map(gateway.processes.get, ("web", "worker", "watch dev-a"))]
        second = start_one_of_each()
        load = [threads.submit(repeat, partial(balancer.probe, url)) for url in balancer.known]
        load += [
            threads.submit(repeat, step) for step in [pay_the_next, *[shop_and_look] * CLIENTS]
        ]
        stop(*first)
        start_one_of_each()
        stop(*second)
        until_used(balancer.known[-1])
        done.set()
        for each in load:
            each.result()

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
