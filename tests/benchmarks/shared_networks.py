"""Networks that pay the merchant's wallet directly, at their usual pace. Each takes ten minutes."""

import itertools
import json
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from statistics import median
from types import SimpleNamespace

from solders.pubkey import Pubkey

from gateway.demo.solana.genesis import GENESIS_HASH
from gateway.demo.solana.wallet import USDC
from gateway.demo.tron_node import PAYER, coin_transfer
from gateway.networks.catalog import PRESETS
from tests.benchmarks.webhooks import post_many
from tests.support.gateway import Gateway, new_database
from tests.support.nodes.lightning import Provider, the_channel
from tests.support.nodes.meter import DAY
from tests.support.nodes.solana import SolanaNode
from tests.support.nodes.tron import OTHER_CONTRACT, Tron
from tests.support.waiting import eventually

IDLE_SECONDS = 600
SECONDS_TO_PAY = 180
PAYMENTS_A_DAY = 100
TRANSFERS = 20
OPEN_PAYMENTS = 10_000

HELIUS_HISTORY = ("getSignaturesForAddress", "getTransaction", "getBlockTime")
# What an import leaves behind, once the families that were there before it are loaded.
IMPORT_COST = """
import gateway.networks.bitcoin.network, gateway.networks.evm.network, gateway.networks.shared
import tracemalloc
tracemalloc.start()
import {}
print(tracemalloc.get_traced_memory()[0])
"""


class TronGrid:
    """An entry of `NETWORKS`. Each instance has a node of its own, and counts its calls."""

    title, asset, module = "Tron", "USDT", "gateway.networks.tron.network"
    plan, daily_quota, block_seconds = "TronGrid", 100_000, 3

    def __init__(self):
        self.node = Tron()
        self.node.blocks_to_solidify = 19
        for age in range(75, -1, -3):
            self.node.behind_seconds = age
            self.add_block()
        self.chain, self.calls = self.node.chain, self.node.calls
        nodes = {"trongrid_url": self.node.url, "trongrid_key": "key"}
        self.section = PRESETS["tron-nile"] | {"chain": self.chain.name} | nodes

    def add_block(self):
        """No block of Tron's is empty, and one that is not costs a call for its receipts."""
        self.node.mine(coin_transfer(PAYER, OTHER_CONTRACT, 1))

    def cost(self):
        """So far, in the plan's units."""
        return self.calls.total()


class LightningAddress:
    title, asset, module = "Lightning", "BTC", "gateway.networks.lightning.network"
    plan, daily_quota, block_seconds = "Calls to the provider", None, 60

    def __init__(self):
        channel = the_channel()
        self.node = Provider(channel)
        self.calls, wallet = self.node.calls, self.node.new_address()
        self.chain = SimpleNamespace(name=channel.name, wallet=wallet, pay_quote=channel.pay_quote)
        self.section = PRESETS[channel.name] | {"allow": ["127.0.0.1"]}

    def add_block(self):
        pass

    def cost(self):
        return self.calls.total()


class Helius:
    title, asset, module = "Solana", "USDC", "gateway.networks.solana.network"
    # A million credits a month. Finality is two or three of these steps away, so 13 s on average.
    plan, daily_quota, block_seconds = "Helius", 1_000_000 / 31, 5.2

    def __init__(self):
        self.node = SolanaNode()
        self.chain, self.calls = self.node.chain, self.node.calls
        # Two tokens to watch, as on mainnet.
        svm, usdt = self.node.rpc.ledger.svm, Pubkey.new_unique()
        svm.set_account(usdt, svm.get_account(USDC))
        mints = {"USDC": USDC, "USDT": usdt}
        self.section = PRESETS["solana-devnet"] | {
            "genesis_hash": GENESIS_HASH,
            "rpc_url": self.node.url,
            "tokens": {symbol: {"mint": str(e), "decimals": 6} for symbol, e in mints.items()},
        }

    def add_block(self):
        self.chain.mine()

    def cost(self):
        return sum(
            count * (10 if method in HELIUS_HISTORY else 1) for method, count in self.calls.items()
        )


NETWORKS = [TronGrid, Helius, LightningAddress]


@contextmanager
def live_store(folder, cluster, network):
    folder.mkdir()
    name, stop = network.chain.name, threading.Event()

    def keep_mining():
        while not stop.wait(network.block_seconds):
            network.add_block()

    with network.node, ThreadPoolExecutor(1) as thread:
        thread.submit(keep_mining)
        try:
            sections = {name: network.section}
            with Gateway(folder, new_database(cluster), sections, lease_seconds=10) as gateway:
                yield gateway.add_store({name: network.chain.wallet})
        finally:
            stop.set()


def pay(network, payment):
    network.chain.pay_quote(payment["quote"], Decimal(payment["quote"]["amount"]))


def seconds_to_show(network, shop):
    payment = shop.quoted("25", network.chain.name, network.asset)
    time.sleep(random.uniform(2, 4))
    began = time.monotonic()
    pay(network, payment)
    while not shop.read(payment)["deposits"]:
        assert time.monotonic() - began < 60
        time.sleep(0.05)
    return time.monotonic() - began


def cost_of_a_payment(network, shop):
    """Also the cost of a second of waiting for it."""
    before = network.cost()
    payment = shop.quoted("25", network.chain.name, network.asset)
    time.sleep(30)
    under_way = network.cost()
    time.sleep(SECONDS_TO_PAY - 30)
    waiting = (network.cost() - under_way) / (SECONDS_TO_PAY - 30)
    pay(network, payment)
    time.sleep(network.section["block_seconds"])
    eventually(lambda: shop.read(payment)["status"] == "FILLED")
    time.sleep(30)
    return network.cost() - before, waiting


def measure(kind, folder, cluster, report):
    idle, busy = kind(), kind()
    with (
        live_store(folder / f"{kind.title}-idle", cluster, idle),
        live_store(folder / f"{kind.title}-busy", cluster, busy) as shop,
    ):
        time.sleep(10)
        calls, cost, began = idle.calls.total(), idle.cost(), time.monotonic()
        each, waiting = cost_of_a_payment(busy, shop)
        waits = [seconds_to_show(busy, shop) for _ in range(TRANSFERS)]
        time.sleep(max(began + IDLE_SECONDS - time.monotonic(), 0))
        days = (time.monotonic() - began) / DAY
        idle_calls, idle_cost = (idle.calls.total() - calls) / days, (idle.cost() - cost) / days

    report.heading(kind.title)
    report.state("A transfer shows after, the median", f"{median(waits):.1f} s")
    report.state(f"  the slowest of {TRANSFERS}", f"{max(waits):.1f} s", max(waits) <= 3, "<= 3")
    report.state(
        "An idle network, calls a day", f"{idle_calls:,.0f}", idle_calls <= 3000, "<= 3,000"
    )
    report.state(f"{kind.plan}: a payment that is sent after 3 minutes", f"{each:,.0f}")
    day, quota = idle_cost + PAYMENTS_A_DAY * each, kind.daily_quota
    name = f"{kind.plan}: a day of {PAYMENTS_A_DAY} payments"
    report.state(name, f"{day:,.0f}", quota and day <= quota, f"<= {quota or 0:,.0f}")
    report.state(f"{kind.plan}: a day with a checkout always open", f"{waiting * DAY:,.0f}")
    used = int(subprocess.check_output([sys.executable, "-c", IMPORT_COST.format(kind.module)]))
    report.state("Memory where it is not configured", f"{used / 1e6:.2f} MB", used < 2e5, "< 0.2")


def quoting(folder, cluster, report):
    """All of one price, so that the amounts under a cent are used up."""
    few, many = TronGrid(), TronGrid()
    order = {"amount": "25", "network": few.chain.name, "asset": few.asset}
    with (
        live_store(folder / "few", cluster, few) as quiet,
        live_store(folder / "many", cluster, many) as crowded,
    ):
        url, auth = (
            f"{crowded.http.base_url}payment",
            {"Authorization": f"Bearer {crowded.api_key}"},
        )
        asked = []
        for count in (1000, OPEN_PAYMENTS - 1000):
            replies, seconds = post_many(url, json.dumps(order), count, auth)
            asked += [Decimal(each.json()["quote"]["amount"]) for each in replies]
            dearest, is_each_alone = (max(asked) - 25) * 100, len(set(asked)) == len(asked)
            report.state(f"Quotes a second, up to {len(asked):,} open", f"{count / seconds:,.0f}")
            report.state("  the dearest tag", f"{dearest:.2f} cents", is_each_alone, "all differ,")
        prices = itertools.count(26)

        def microseconds(shop, amount):
            times = []
            for _ in range(20):
                began = time.perf_counter()
                shop.post("/payment", **order | {"amount": amount})
                times.append(time.perf_counter() - began)
            return 1e6 * median(times)

        report.compare(
            f"A quote with {OPEN_PAYMENTS:,} open at its price, against 10",
            lambda: microseconds(crowded, "25"),
            lambda: microseconds(quiet, str(next(prices))),
            rounds=9,
            unit=" us",
            at_most=2,
        )


def run(folder, cluster, report):
    for kind in NETWORKS:
        measure(kind, folder, cluster, report)
