"""What the gateway costs with nothing to do, and whether steady work makes it grow."""

import re
import time
from collections import Counter
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from statistics import median

import httpx
import psutil

from gateway.networks.evm.network import IDLE_POLL_SECONDS
from tests.benchmarks.harness.processes import serving
from tests.benchmarks.harness.stock import BLOCK_SECONDS, FEW, MANY, staged
from tests.support.commands import is_alive
from tests.support.dashboard import add_person
from tests.support.diagrams.bpmn import diagram
from tests.support.diagrams.processes import publish, switch_on
from tests.support.shop import pay
from tests.support.waiting import eventually

FRESH_MEGABYTES, USED_MEGABYTES = 200, 230
IDLE_SECONDS = 30
APART = "worker", "web", "watch dev-a"
SOAK_MINUTES = 20
PAYMENTS_A_SECOND = 5
# The first is under the default threshold for a sweep.
LEFT_IN_PLACE, SWEPT = "5", "500"
PROCESS = diagram("start -> end")
PAGES = "~", "~/payments", "~/deliveries", "~/follow-ups", "~/settings/wallets"


class Roles:
    """All of a gateway's processes, on a chain that mines by the clock."""

    def __init__(self, stage):
        started = [psutil.Process(each.pid) for each in stage.gateway.processes.values()]
        self._processes = [*started, *(child for each in started for child in each.children())]
        self._sql = stage.gateway.sql
        self.share_libraries = "serve" in stage.gateway.processes

    def megabytes(self):
        """PSS as it would be with no other program to share the libraries' files with."""
        assert all(map(is_alive, self._processes)), "a role has died"
        own, of_file = 0, Counter()
        for process in self._processes:
            summary = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            own += 1024 * int(re.search(r"Pss_Anon: +(\d+)", summary)[1])
            for mapped in process.memory_maps():
                of_file[mapped.path] = max(of_file[mapped.path], mapped.rss - mapped.anonymous)
        return (own + of_file.total()) / 1e6

    def shares_of_a_core(self):
        """Its own, and that of its PostgreSQL connections."""
        backends = self._sql("SELECT pid FROM pg_stat_activity WHERE datname = current_database()")
        groups = [each.pid for each in self._processes], [pid for (pid,) in backends]
        before = [cpu_seconds(pids) for pids in groups]
        time.sleep(IDLE_SECONDS)
        return [
            sum(now - first[pid] for pid, now in cpu_seconds(first).items()) / IDLE_SECONDS
            for first in before
        ]


def cpu_seconds(pids):
    found = {}
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found[pid] = sum(psutil.Process(pid).cpu_times()[:2])
    return found


class Customers:
    """Of each five payments, one is paid, and the others expire after a minute."""

    def __init__(self, stage, browser):
        self._stage, self._browser = stage, browser
        self._owner = add_person(stage.gateway, stage.shop)

    def until_swept(self):
        shop = self._stage.shop
        gas_wallet = eventually(lambda: shop.items("/balance")[0]["gas_wallet_address"])
        self._stage.chain.pay(gas_wallet, "ETH", Decimal(100))
        self.shop_for_a_second(SWEPT)
        eventually(lambda: any(each["state"] == "SUCCESS" for each in shop.items("/settlement")))

    def until_a_process_has_run(self):
        shop = switch_on(self._stage.gateway, self._stage.shop)
        publish(shop, PROCESS).start().wait_for()

    def shop_for_a_second(self, amount):
        shop, ends = self._stage.shop, time.monotonic() + 1
        for _ in range(PAYMENTS_A_SECOND):
            payment = shop.quoted(amount, expires_in_seconds=60)
            self._browser.get(payment["url"]).raise_for_status()
            shop.read(payment)
        pay(self._stage.chain, payment)
        self._owner.read(PAGES[int(ends) % len(PAGES)])
        time.sleep(max(ends - time.monotonic(), 0))
        return payment


@contextmanager
def open_for_business(folder, cluster, count, roles=("serve",)):
    with (
        staged(folder, cluster, count, roles, idle_poll_seconds=IDLE_POLL_SECONDS) as stage,
        serving("counting_receiver") as receiver,
        httpx.Client(trust_env=False) as browser,
    ):
        stage.shop.post("/webhook-endpoint", url=receiver)
        stage.chain.mine_every(BLOCK_SECONDS)
        yield stage, Roles(stage), Customers(stage, browser)


def report_memory(report, name, roles, most=USED_MEGABYTES):
    size = roles.megabytes()
    is_met = size < most if roles.share_libraries else None
    report.state(name, f"{size:.0f} MB", is_met, f"< {most}")


def report_memory_through_use(report, stage, roles, customers):
    report_memory(report, "Idle memory, freshly started", roles, FRESH_MEGABYTES)
    payments = [customers.shop_for_a_second(LEFT_IN_PLACE) for _ in PAGES]
    stage.shop.wait_for(payments[-1], "FILLED")
    report_memory(report, "  after payments, webhooks and pages", roles)
    customers.until_swept()
    report_memory(report, "  after a sweep", roles)
    customers.until_a_process_has_run()
    report_memory(report, "  after a process", roles)


def run(folder, cluster, report):
    for count, started in (FEW, ["serve"]), (MANY, ["serve"]), (FEW, APART):
        with open_for_business(folder, cluster, count, started) as (stage, roles, customers):
            report.heading(f"With {count:,} payments stored, as {', '.join(started)}")
            stage.gateway.settle(stage.chain)
            ours, database = roles.shares_of_a_core()
            report.state("Idle, as a share of a core", f"{ours:.1%}", ours < 0.02, "< 2%")
            report.state("  and PostgreSQL on its behalf", f"{database:.1%}")
            report_memory_through_use(report, stage, roles, customers)


def soak(folder, cluster, report):
    with open_for_business(folder, cluster, FEW) as (stage, roles, customers):
        customers.until_swept()
        sizes = []
        for minute in range(1, SOAK_MINUTES + 1):
            ends = time.monotonic() + 60
            while time.monotonic() < ends:
                payment = customers.shop_for_a_second(SWEPT)
            sizes.append(roles.megabytes())
            report.state(f"Memory after minute {minute}", f"{sizes[-1]:.1f} MB")
        stage.shop.wait_for(payment, "FILLED")
        # The first five minutes fill the caches.
        growth = median(sizes[-5:]) - median(sizes[5:10])
        name = "Growth from minutes 6-10 to the last five"
        report.state(name, f"{growth:.1f} MB", growth < 3, "< 3")
        report_memory(report, "Idle memory afterwards", roles)
