"""What a day costs on a provider's free plan. It runs in real time, for about 50 minutes."""

import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from statistics import mean

from tests.benchmarks.stand_ins.base_chain import BASE, add_old_addresses, running_base
from tests.support.commands import tillwatch
from tests.support.gateway import Gateway, new_database
from tests.support.nodes.meter import ALCHEMY, DAY, INFURA, Meter
from tests.support.nodes.metered_node import MeteredNode
from tests.support.treasury import new_address
from tests.support.waiting import eventually

NETWORKS = 6
PAYMENTS_A_DAY = 100
SECONDS_TO_PAY = 180
# Each has a gateway to itself, so that no two share the polls that they cause.
PAYMENTS = [("USDC", False), ("ETH", False), ("ETH", True)]
LONGEST_SECONDS = 3 * BASE["finality_seconds"]


@contextmanager
def lone_watcher(folder, cluster, base, addresses, **changes):
    """On a meter of its own that never refuses, so that it shows all that it would ask."""
    folder.mkdir()
    database_url, meter = new_database(cluster), Meter(ALCHEMY.scaled(1000))
    add_old_addresses(database_url, addresses)
    with MeteredNode(base.chain.url, meter, finalized_depth=base.node.finalized_depth) as node:
        section = {**base.section, "rpc_url": node.url, **changes}
        gateway = Gateway(folder, database_url, {"base": section})
        gateway.start("watch base")
        try:
            eventually(lambda: gateway.sql("SELECT FROM tip WHERE synced_at IS NOT NULL"))
            yield gateway, meter
        finally:
            gateway.kill("watch base")


def units_a_day_for_every_block(folder, cluster, base):
    """Anvil's blocks are empty. Base's are not, and each costs a query for logs as well."""
    with lone_watcher(folder / "blocks", cluster, base, 0, source="blocks") as (_, meter):
        before, began = meter.cost(), time.monotonic()
        time.sleep(60)
        measured = (meter.cost() - before) / (time.monotonic() - began) * DAY
    return measured + ALCHEMY.price("eth_getLogs") * DAY / BASE["block_seconds"]


def addresses_gone_through(gateway):
    sql = "SELECT count(*) FROM deposit_address, tip WHERE match_key <= reconciled_key"
    return gateway.sql(sql)[0][0]


@contextmanager
def live_store(folder, cluster, base, meter):
    folder.mkdir()
    database_url = new_database(cluster)
    add_old_addresses(database_url, 10_000)
    with MeteredNode(base.chain.url, meter, finalized_depth=base.node.finalized_depth) as node:
        networks = {"base": {**base.section, "rpc_url": node.url}}
        with Gateway(folder, database_url, networks, lease_seconds=10) as gateway:
            shop = gateway.add_store({"base": new_address()}, livemode=True)
            shop.node, shop.folder = node, folder
            shop.gas_wallet = eventually(lambda: shop.items("/balance")[0]["gas_wallet_address"])
            yield shop


def is_swept(shop):
    return [each["state"] for each in shop.items("/settlement")] == ["SUCCESS"]


def run(folder, cluster, report):
    meter, folder = Meter(ALCHEMY), folder / "plan"
    folder.mkdir()
    with running_base(meter) as base, ExitStack() as stack:
        idle, *busy = shops = [
            stack.enter_context(live_store(folder / str(number), cluster, base, meter))
            for number in range(1 + len(PAYMENTS))
        ]
        for shop in busy:
            base.chain.pay(shop.gas_wallet, "ETH", Decimal(1))
        many, _ = stack.enter_context(lone_watcher(folder / "many", cluster, base, 100_000))

        before, began = {shop: shop.node.calls.copy() for shop in shops}, time.monotonic()
        payments = [
            (shop.quoted("50", "base", asset), by_contract)
            for shop, (asset, by_contract) in zip(busy, PAYMENTS, strict=True)
        ]
        every_block = units_a_day_for_every_block(folder, cluster, base)
        time.sleep(began + SECONDS_TO_PAY - time.monotonic())
        for payment, by_contract in payments:
            base.pay(payment, by_contract)
        while not all(map(is_swept, busy)):
            assert time.monotonic() - began < LONGEST_SECONDS
            time.sleep(10)
        time.sleep(60)
        seconds = time.monotonic() - began
        calls = {shop: shop.node.calls - before[shop] for shop in shops}
        round_hours = 100_000 / addresses_gone_through(many) * seconds / 3600
        failed_audits = sum(tillwatch(shop.folder, "audit").returncode for shop in busy)

    report.state("Measured for", f"{seconds / 60:.0f} min")
    report.state("Audits that failed afterwards", str(failed_audits), not failed_audits, "0")
    report.state("Calls that Alchemy's meter refused", str(dict(meter.refusals)))
    idle_units = ALCHEMY.cost(calls[idle]) / seconds * DAY
    report.state("An idle network, units a day", f"{idle_units:,.0f}", idle_units <= 1e5, "<= 1e5")
    report.state("  reading every block costs, times that", f"{every_block / idle_units:,.0f}")
    for plan in (ALCHEMY, INFURA):
        idling = plan.cost(calls[idle])
        each = mean(plan.cost(calls[name]) - idling for name in busy)
        day = NETWORKS * idling / seconds * DAY + PAYMENTS_A_DAY * each
        report.state(f"{plan.name}: an idle network, a day", f"{idling / seconds * DAY:,.0f}")
        report.state(f"{plan.name}: a payment with its sweep", f"{each:,.0f}")
        name = f"{plan.name}: {NETWORKS} networks and {PAYMENTS_A_DAY} payments, a day"
        report.state(name, f"{day:,.0f}", day <= plan.daily_quota, f"<= {plan.daily_quota:,.0f}")
    report.state(
        "A round of 100,000 old addresses", f"{round_hours:.1f} h", round_hours < 24, "< 24"
    )
    print("Idle:", dict(calls[idle]))
    print(
        "Beyond that, for all payments:",
        dict(sum((calls[n] - calls[idle] for n in busy), Counter())),
    )
