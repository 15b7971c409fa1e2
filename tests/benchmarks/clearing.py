"""Settlements, sweeps and the ledger."""

import time
from decimal import Decimal
from functools import partial
from statistics import median

import httpx

from tests.benchmarks.harness.stock import FEW, ORDER, SIZES, staged
from tests.benchmarks.webhooks import Till, new_stopwatch
from tests.support.commands import tillwatch
from tests.support.dashboard import PASSWORD, add_person
from tests.support.outside.provider import Provider
from tests.support.waiting import eventually

BURST = 1000
BATCH = 50

NO_CLEARING = """
    CREATE FUNCTION drop_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER unmarked BEFORE INSERT ON money_change FOR EACH ROW EXECUTE FUNCTION drop_row()
"""
ENTRIES = """
    INSERT INTO ledger_entry (
        id, subject, turn, store_id, kind, network, asset, amount, credit, debit, currency, rate,
        rate_source, fiat_value, fiat_change, occurred_at, created_at
    )
    SELECT 'led_' || lpad(to_hex((extract(epoch FROM now()) * 1e6)::bigint), 15, '0') || n, n, 1,
           %s, 'deposit', 'dev-a', 'USDC', 20,
           'deposits', 'cold_wallet', 'USD', 1, 'payment', 20, 20, now(), now()
    FROM generate_series(1, %s) AS n
"""


def count_in(stage, state):
    return stage.gateway.sql(
        "SELECT count(*) FROM flow WHERE kind = 'settlement' AND state = %s", state
    )[0][0]


def seconds_between(stage, first, last, count):
    """From the first of the newest settlements reaching one state to the last reaching another."""
    sql = """
        SELECT max(created_at) FILTER (WHERE state = %s) - min(created_at) FILTER (WHERE state = %s)
        FROM flow_event WHERE flow_id IN (SELECT id FROM settlement ORDER BY id DESC LIMIT %s)
    """
    return stage.gateway.sql(sql, last, first, count)[0][0].total_seconds()


def sweep_all(stage, total):
    """Mines only when the gateway has something waiting, and then enough to confirm it."""
    chain = stage.chain
    stage.shop.post("/sweep", network="dev-a")

    def is_settled():
        if int(chain.rpc("txpool_status")["pending"], 16):
            chain.mine(3)
        time.sleep(0.1)
        return count_in(stage, "SUCCESS") == total

    eventually(is_settled, lambda: stage.shop.items("/unswept"))


def measure_sweeps(stage, till, report):
    chain, shop = stage.chain, stage.shop
    till.rate(BATCH - 1)
    gas_wallet = shop.items("/balance")[0]["gas_wallet_address"]
    chain.pay(gas_wallet, "ETH", Decimal(100))
    chain.mine(3)
    stage.gateway.settle(chain)
    sweep_all(stage, BATCH)
    (tx_hash,) = {each["tx_hash"] for each in shop.items("/settlement")}
    gas = chain.receipt(tx_hash)["gasUsed"] / BATCH
    report.state(
        f"Gas for each address, in a sweep of {BATCH}", f"{gas:,.0f}", gas < 50_000, "< 50,000"
    )

    till.rate(BURST)
    sweep_all(stage, BATCH + BURST)
    rate = BURST / seconds_between(stage, "SETTLING", "SUCCESS", BURST)
    report.state(f"Settled, of {BURST:,}, from the first signature", f"{rate:,.0f}/s")


def measure_burst(folder, cluster, report):
    with (
        new_stopwatch() as stopwatch,
        staged(folder, cluster, FEW) as usual,
        staged(folder, cluster, FEW) as without,
    ):
        without.gateway.sql(NO_CLEARING)
        till, bare = Till(usual, stopwatch), Till(without, stopwatch)
        name = f"{BURST:,} paid webhooks, against no clearing"
        report.compare(name, partial(till.rate, BURST), partial(bare.rate, BURST), at_least=0.8)
        for count in BURST, 10 * BURST:
            till.rate(count)
            rate = count / seconds_between(usual, "ASSET_RECEIVED", "CLEARING", count)
            report.state(f"Booked, of {count:,} confirmed by one block", f"{rate:,.0f}/s")
        started = time.perf_counter()
        audit = tillwatch(usual.gateway.config.parent, "audit")
        report.state(
            f"tillwatch audit, {count_in(usual, 'CLEARING'):,} deposits",
            f"{time.perf_counter() - started:.1f} s"
            if "Bookings" in audit.stdout
            else audit.stderr,
        )
    with new_stopwatch() as stopwatch, staged(folder, cluster, FEW) as stage:
        measure_sweeps(stage, Till(stage, stopwatch), report)


def turn_everything_on(stage, provider, takes_all):
    """As its owner would. Returns once new addresses pay the converter or the provider."""
    gateway, owner = stage.gateway, add_person(stage.gateway, stage.shop)
    stage.chain.open_pool()
    limits = {"least_price": "1", "gas_per_payment": "0.25", "gas_per_day": "10"}
    owner.submit("~/settings/signatures", **limits)
    owner.submit("~/settings/swaps", stablecoin="USDC", band="1", wait="60", password=PASSWORD)
    form = {"url": provider.url, "secret": provider.secret, "address": provider.address}
    form |= {"coin:USDC@dev-a": "on", "use:codes": "on", "use:all": "on" if takes_all else ""}
    owner.submit("~/settings/provider", **form, password=PASSWORD)

    def has_taken_effect():
        reply = stage.shop.http.post("/payment", json=ORDER)
        sql = "SELECT derivation ->> 'cold_wallet' FROM deposit_address WHERE payment_id = %s"
        if not reply.is_success:
            return False
        ((paid_to,),) = gateway.sql(sql, reply.json()["reference_id"])
        return paid_to == provider.address if takes_all else paid_to != stage.chain.wallet

    eventually(has_taken_effect)


def rate_alone(stage, till):
    """Its polls of the provider are put off afterwards, or they would slow the other side."""
    rate = till.rate(BURST)
    put_off = """
        UPDATE work SET due_at = now() + interval '1 day'
        WHERE id IN (
            SELECT id FROM work WHERE kind = 'flow' AND lease IS NULL FOR UPDATE SKIP LOCKED
        )
    """
    soon = "SELECT FROM work WHERE kind = 'flow' AND due_at < now() + interval '1 hour'"

    def is_at_rest():
        stage.gateway.sql(put_off)
        return not stage.gateway.sql(soon)

    eventually(is_at_rest)
    return rate


def settling(folder, cluster, report):
    """What swaps, a provider and signatures cost the burst."""
    for name, takes_all in ("through a converter", False), ("through a provider", True):
        with (
            new_stopwatch() as stopwatch,
            staged(folder, cluster, FEW) as plain,
            staged(folder, cluster, FEW) as stage,
            Provider(stage.folder, stage.chain) as provider,
        ):
            turn_everything_on(stage, provider, takes_all)
            rates = [partial(rate_alone, each, Till(each, stopwatch)) for each in (stage, plain)]
            report.compare(f"{BURST:,} paid webhooks {name}, to plain", *rates, at_least=0.9)


def microseconds(client, url):
    def once():
        started = time.perf_counter()
        client.get(url).raise_for_status()
        return 1e6 * (time.perf_counter() - started)

    return median([once() for _ in range(40)])


def measure_ledger(folder, cluster, report):
    with staged(folder, cluster, FEW) as small, staged(folder, cluster, FEW) as large:
        for stage, count in zip((small, large), SIZES, strict=True):
            stage.gateway.sql(ENTRIES, stage.shop.store_id, count)
            stage.gateway.sql("ANALYZE")
        people = [add_person(stage.gateway, stage.shop) for stage in (large, small)]
        with httpx.Client(headers=large.shop.http.headers, trust_env=False) as client:
            for path in "/balance", "/ledger-entry":
                urls = [f"{stage.gateway.url}/api/v1{path}" for stage in (large, small)]
                times = [partial(microseconds, client, url) for url in urls]
                report.compare(
                    f"GET {path}, 1,000,000 entries to 1,000", *times, unit=" us", at_most=2
                )
        for path in "~/balances", "~/ledger":
            times = [partial(microseconds, each.http, each.path(path)) for each in people]
            report.compare(f"The page {path[2:]}, likewise", *times, unit=" us", at_most=2)
        started = time.perf_counter()
        with people[0].http.stream("GET", people[0].path("~/ledger.csv")) as reply:
            rows = sum(chunk.count(b"\n") for chunk in reply.iter_bytes())
        report.state(
            "The ledger's CSV, in rows", f"{rows / (time.perf_counter() - started):,.0f}/s"
        )


def run(folder, cluster, report):
    measure_burst(folder, cluster, report)
    measure_ledger(folder, cluster, report)
