"""The paths that a checkout and a payroll take, and the memory after use, in a few minutes."""

import asyncio
import time
from decimal import Decimal
from functools import partial
from statistics import median
from uuid import uuid4

import aiohttp
import uvloop

from gateway.demo.dev_chain import TOKENS
from tests.benchmarks import idle
from tests.benchmarks.api import baselines, half_paid
from tests.benchmarks.harness.load import load
from tests.benchmarks.harness.stock import FEW, ORDER, Stage, staged
from tests.support.gateway import Gateway, new_database, section_for
from tests.support.nodes.regtest import running_regtest
from tests.support.treasury import LITECOIN, Treasury, new_address
from tests.support.waiting import eventually

ROUNDS = 3
PAYOUTS = 200
PAYOUTS_A_SECOND = 270
CHOICE = {"network": "dev-a", "asset": "USDC"}


def on_each_once(stage, order, action, body):
    """Requests a second, each for another payment, as a repeat would be cheaper."""
    ours = partial(load, stage.folder, stage.shop.api_key, stage.gateway.url)
    batch = str(uuid4())
    ours(["/api/v1/payment"], {**order, "invoice_id": batch})
    waiting = stage.gateway.sql("SELECT id FROM payment WHERE invoice_id = %s", batch)
    paths = [f"/api/v1/payment/reference/{id}/{action}" for (id,) in waiting]
    rate = ours(paths, body, seconds=1)
    assert 1.2 * rate < len(paths), "some were asked for twice"
    return rate


def measure_payments(stage, report):
    ours = partial(load, stage.folder, stage.shop.api_key, stage.gateway.url)
    with baselines(stage) as (bare_insert, bare_read):
        half_paid(stage)
        listed = partial(ours, ["/api/v1/payment"])
        name = "List 100 payments (half have a deposit)"
        report.compare(name, listed, bare_read, ROUNDS, at_least=0.15)
        quote = partial(on_each_once, stage, {"amount": "19.99"}, "quote", CHOICE)
        report.compare("Quote a payment that exists", quote, bare_insert, ROUNDS, at_least=0.4)
        cancel = partial(on_each_once, stage, ORDER, "cancel", {})
        report.compare("Cancel a quoted payment", cancel, bare_insert, ROUNDS, at_least=0.4)
        newest = stage.gateway.sql("SELECT id FROM payment ORDER BY id DESC LIMIT 5000")
        pages = partial(ours, [f"/api/v1/payment?after={id}" for (id,) in newest[::100]])
        report.compare("List 100 that it has not listed lately", pages, bare_read, rounds=1)


def measure_litecoin(folder, cluster, report):
    folder = folder / "litecoin-quotes"
    folder.mkdir()
    with (
        running_regtest(folder) as chain,
        Gateway(
            folder, new_database(cluster), {LITECOIN: section_for(chain, poll_seconds=1)}
        ) as gateway,
    ):
        stage = Stage(folder, chain, gateway, gateway.add_store(), {})
        order = {**ORDER, "network": LITECOIN, "asset": "LTC"}
        ours = partial(load, folder, stage.shop.api_key, gateway.url, ["/api/v1/payment"], order)
        with baselines(stage) as (bare_insert, _):
            name = "Create a payment with a Litecoin quote"
            report.compare(name, ours, bare_insert, ROUNDS, at_least=0.35)
        gaps = "SELECT max(index) + 1 - count(*) FROM deposit_address"
        assert gateway.sql(gaps) == [(0,)]


async def ask_at_once(stage, order):
    """Seconds until all are accepted, each on a connection of its own."""

    async def ask(session):
        headers = {"Authorization": f"Bearer {stage.shop.api_key}", "Idempotency-Key": str(uuid4())}
        url = f"{stage.gateway.url}/api/v1/payout"
        while True:
            async with session.post(url, json=order, headers=headers) as reply:
                text = await reply.text()
            if reply.status != 503:
                assert reply.status == 201, text
                return

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        started = time.perf_counter()
        await asyncio.gather(*[ask(session) for _ in range(PAYOUTS)])
        return time.perf_counter() - started


def measure_payouts(folder, cluster, report):
    with staged(folder, cluster, FEW, funds_check_seconds=1) as stage:
        treasury = Treasury(stage.gateway, stage.chain, None, None, TOKENS)
        unpaid = "SELECT FROM flow WHERE kind = 'payout' AND state <> 'SUCCESS' LIMIT 1"
        orders, asked, confirmed = {}, [], []
        for _ in range(ROUNDS):
            shop = treasury.add_store(hot={"ETH": "100", "USDC": "10000"})
            orders[shop] = {**CHOICE, "amount": "1", "address": treasury.know(shop, new_address())}
            treasury.until_state(shop, shop.post("/payout", **orders[shop]), "SUCCESS")
        stage.chain.mine_every(1)
        for shop, order in orders.items():
            started = time.perf_counter()
            asked.append(PAYOUTS / uvloop.run(ask_at_once(stage._replace(shop=shop), order)))
            eventually(lambda: not stage.gateway.sql(unpaid))
            confirmed.append(time.perf_counter() - started)
            assert treasury.held_by(order["address"], "USDC") == Decimal(PAYOUTS + 1)
        name, rate = f"{PAYOUTS} payouts asked for at once", median(asked)
        report.state(name, f"{rate:,.0f}/s", rate >= PAYOUTS_A_SECOND, f">= {PAYOUTS_A_SECOND}")
        report.state("  until all are confirmed, at a block a second", f"{median(confirmed):.1f} s")


def run(folder, cluster, report):
    with staged(folder, cluster, FEW) as stage:
        measure_payments(stage, report)
    measure_litecoin(folder, cluster, report)
    measure_payouts(folder, cluster, report)
    with idle.open_for_business(folder, cluster, FEW) as (stage, roles, customers):
        stage.gateway.settle(stage.chain)
        idle.report_memory_through_use(report, stage, roles, customers)
