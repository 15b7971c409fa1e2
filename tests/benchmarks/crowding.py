"""Whether one party's load holds up another payment's paid webhook, or a create.

Both are timed for as long as the load lasts, on the load's own store and endpoint, and against the
same run just before it. CROWDING_SCALE=0.1 makes each load a tenth of its size.
"""

import json
import os
import socket
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from itertools import count
from statistics import median

import httpx

from gateway.demo.dev_chain import TOKENS, call_data
from tests.benchmarks.harness.stock import FEW, ORDER, staged
from tests.benchmarks.webhooks import PAUSE_SECONDS, new_stopwatch, post_many
from tests.support.dashboard import add_person
from tests.support.diagrams.bpmn import diagram, gateway_of
from tests.support.diagrams.processes import switch_on
from tests.support.waiting import eventually

SCALE = float(os.environ.get("CROWDING_SCALE", 1))
TRANSFERS, EXPIRIES, CONDITIONS, FORMS = (round(n * SCALE) for n in (2500, 20_000, 520, 500))
DRAFT_BYTES = round(376_000 * SCALE)
VIEWS = 10
CONFIRMATIONS = 3
BLOCKS = 15
CREATE_SPACING_SECONDS = 0.03
AT_MOST = 3


class Bystanders:
    """Payers of whom one pays in each block, so that each block confirms one payment."""

    def __init__(self, stage, stopwatch):
        self._stage, self._stopwatch, chain = stage, stopwatch, stage.chain
        self.batcher = chain.deploy("batcher")
        mint = call_data("mint(address,uint256)", self.batcher, 10**15)
        chain.send({"to": TOKENS["USDC"], "data": mint})
        chain.rpc("evm_setAutomine", False)
        self._headers = {"Authorization": f"Bearer {stage.shop.api_key}"}
        for _ in range(CONFIRMATIONS - 1):
            self._pay()
            chain.mine(1)

    def measure(self, goes_on):
        """The seconds of each paid webhook and of each create. `goes_on` takes the blocks mined."""
        webhooks, done = [], threading.Event()
        with ThreadPoolExecutor(1) as thread:
            creates = thread.submit(self._keep_creating, done)
            try:
                while goes_on(len(webhooks)):
                    self._pay()
                    webhooks.append(self._stopwatch.seconds(self._stage.chain, 1))
            finally:
                done.set()
        return webhooks, creates.result()

    def _pay(self):
        address = self._stage.shop.post("/payment", **ORDER)["quote"]["address"]
        data = call_data("transfer(address,uint256)", address, 19_990_000)
        self._stage.chain.send({"to": TOKENS["USDC"], "data": data, "gas": 100_000})

    def _keep_creating(self, done):
        seconds, url = [], f"{self._stage.gateway.url}/api/v1/payment"
        with httpx.Client(headers=self._headers, trust_env=False, timeout=60) as client:
            while not done.wait(CREATE_SPACING_SECONDS):
                started = time.perf_counter()
                client.post(url, json=ORDER).raise_for_status()
                seconds.append(time.perf_counter() - started)
        return seconds


def for_some_blocks(mined):
    return mined < BLOCKS


@contextmanager
def transfers(stage, bystanders):
    shop, payment = stage.shop, stage.shop.post("/payment", **ORDER)
    shop.post(shop.path(payment, "/cancel"))
    arguments = TOKENS["USDC"], payment["quote"]["address"], 10_000, TRANSFERS
    data = call_data("pay_often(address,address,uint256,uint256)", *arguments)
    stage.chain.send({"to": bystanders.batcher, "data": data, "gas": 200_000_000})
    # The first block's time, which is the slowest, includes the node's own work on them.
    # Until they are confirmed, and for as long again while they are booked and told of.
    yield lambda mined: mined < 2 * CONFIRMATIONS
    eventually(lambda: Decimal(shop.read(payment)["filled_amount"]) * 100 == TRANSFERS)
    print(f"Follow-ups: {len(shop.follow_ups(payment)):,}")


@contextmanager
def expiries(stage, _):
    gateway, auth = stage.gateway, {"Authorization": f"Bearer {stage.shop.api_key}"}
    order = json.dumps({**ORDER, "invoice_id": "crowd"})
    post_many(f"{gateway.url}/api/v1/payment", order, EXPIRIES, auth)
    crowd = "store_id = %s AND invoice_id = 'crowd' AND closed_at IS NULL"
    gateway.sql("DELETE FROM work WHERE kind = 'delivery' AND lease IS NULL")
    sql = f"UPDATE payment SET expires_at = now(), review_at = now() WHERE {crowd}"
    assert len(gateway.sql(f"{sql} RETURNING 1", stage.shop.store_id)) == EXPIRIES
    yield lambda _: gateway.sql(f"SELECT 1 FROM payment WHERE {crowd} LIMIT 1", stage.shop.store_id)


def large_draft():
    """Gateways in a row, each with ten ways to the end."""
    terms = DRAFT_BYTES // CONDITIONS // 24
    numbers, arrows = count(1000), []
    gateways = [f"g{index}" for index in range(max(CONDITIONS // 10, 1))]
    for index in range(CONDITIONS):
        condition = " or ".join(f"amount + 1 = {next(numbers):05}" for _ in range(terms))
        arrows.append(
            f"{gateways[index % len(gateways)]} -[{condition}]-> end{index // len(gateways)}"
        )
    arrows.append(" -> ".join(["start", *gateways, "end"]))
    defaults = zip(gateways, [*gateways[1:], "end"], strict=True)
    xml = diagram("; ".join(arrows), *(gateway_of("exclusive", a, f"{a}_{b}") for a, b in defaults))
    return xml.ljust(DRAFT_BYTES)


@contextmanager
def draft_views(stage, _):
    owner = add_person(stage.gateway, switch_on(stage.gateway, stage.shop))
    draft, done = stage.shop.post("/process", xml=large_draft())["id"], threading.Event()

    def view(_):
        owner.get(f"~/processes/{draft}").raise_for_status()

    def keep_viewing():
        while not done.is_set():
            deque(threads.map(view, range(VIEWS)))
            done.wait(PAUSE_SECONDS)

    with ThreadPoolExecutor(VIEWS + 1) as threads:
        viewing = threads.submit(keep_viewing)
        try:
            yield for_some_blocks
        finally:
            done.set()
            viewing.result()


@contextmanager
def slow_forms(stage, _):
    start = (
        b"POST /dashboard/sign-in HTTP/1.1\r\nHost: gateway\r\nContent-Length: 1000\r\n"
        b"Content-Type: application/x-www-form-urlencoded\r\n\r\ne"
    )
    with ExitStack() as stack:
        for _ in range(FORMS):
            address = "127.0.0.1", stage.gateway.settings["web"]["port"]
            stack.enter_context(socket.create_connection(address)).sendall(start)
        yield for_some_blocks


# Each with the path of the shop's endpoint. At /slow it takes 200 ms a webhook.
LOADS = (
    (f"{TRANSFERS:,} transfers to a cancelled payment, and a slow shop", transfers, "/slow"),
    (f"{EXPIRIES:,} payments expire at once, and a slow shop", expiries, "/slow"),
    (f"{EXPIRIES:,} payments expire at once, and a quick shop", expiries, "/"),
    (f"{VIEWS} views at once of a {DRAFT_BYTES // 1000} KB draft, over and over", draft_views, "/"),
    (f"{FORMS} sign-in forms that stop after a byte", slow_forms, "/"),
)


def compare(report, name, loaded, quiet):
    mine, theirs = 1e6 * median(loaded), 1e6 * median(quiet)
    report.compare(
        f"{name}, median of {len(loaded)}", lambda: mine, lambda: theirs, 1, " us", None, AT_MOST
    )
    report.compare("  The slowest", lambda: 1e6 * max(loaded), lambda: 1e6 * max(quiet), 1, " us")


def run(folder, cluster, report):
    for title, load, path in LOADS:
        report.heading(title)
        with new_stopwatch() as stopwatch, staged(folder, cluster, FEW) as stage:
            stage.shop.post("/webhook-endpoint", url=stopwatch.url + path)
            bystanders = Bystanders(stage, stopwatch)
            bystanders.measure(lambda mined: mined < CONFIRMATIONS)  # To warm up.
            quiet = bystanders.measure(for_some_blocks)
            with load(stage, bystanders) as goes_on:
                loaded = bystanders.measure(goes_on)
        for name, *seconds in zip(("A paid webhook", "A create"), loaded, quiet, strict=True):
            compare(report, name, *seconds)
