"""Requests a second, under wrk, with every role running."""

from contextlib import contextmanager
from functools import partial

import httpx

from gateway.web.serving.open_files import make_room_for_streams
from tests.benchmarks.harness.load import CONNECTIONS, load, run_wrk
from tests.benchmarks.harness.processes import serving
from tests.benchmarks.harness.stock import ORDER, at_each_size
from tests.support.shop import pay

CROWD = 5000


@contextmanager
def baselines(stage):
    """Two functions, which time the bare handler that inserts a row and the one that reads one."""
    with (
        serving("bare_app", stage.gateway.database_url) as url,
        httpx.Client(trust_env=False) as client,
    ):
        rows = [f"/{client.post(url, json=ORDER).json()['id']}" for _ in range(200)]
        bare = partial(load, stage.folder, stage.shop.api_key, url)
        yield partial(bare, ["/"], ORDER), partial(bare, rows)


def half_paid(stage, count=200):
    payments = [stage.shop.quoted() for _ in range(count)]
    for payment in payments[::2]:
        pay(stage.chain, payment, "10")
    stage.gateway.settle(stage.chain)
    return payments


@at_each_size
def run(stage, report):
    target = stage.folder, stage.shop.api_key, stage.gateway.url
    ours = partial(load, *target)
    with baselines(stage) as (bare_insert, bare_read):
        # Reads come first, while the store still has the size that it is said to.
        read = partial(ours, [f"/api/v1{stage.shop.path(each)}" for each in half_paid(stage)])
        report.compare("Read a payment (half have a deposit)", read, bare_read, at_least=0.6)
        for name, path in ("100 payments", "payment"), ("100 events", "event"):
            report.compare(f"List {name}", partial(ours, [f"/api/v1/{path}"]), bare_read, rounds=1)

        create = partial(ours, ["/api/v1/payment"])
        plain = partial(create, ORDER)
        report.compare("Create a payment with a quote", plain, bare_insert, at_least=0.5)
        keyed = partial(create, {**ORDER, "customer_id": "{n}"}, keyed=True)
        name = "  with a customer and an idempotency key"
        report.compare(name, keyed, bare_insert, rounds=3, at_least=0.3)
        large = partial(create, {**ORDER, "metadata": {f"key{n}": 100 * "x" for n in range(500)}})
        report.compare("  with 56 KB of metadata", large, bare_insert, rounds=1)

    assert make_room_for_streams(CROWD) == CROWD
    usual = plain()
    crowded = run_wrk(*target, ["/api/v1/payment"], ORDER, connections=CROWD, seconds=8)
    assert crowded.served and not crowded.failed, crowded
    name = f"Create on {CROWD:,} connections, against {CONNECTIONS}"
    report.compare(name, lambda: crowded.served, lambda: usual, rounds=1)
    report.state("  turned away, and retried at once", f"{crowded.turned_away:,.0f}/s")
    slowest = crowded.slowest_seconds
    report.state("  the slowest answer", f"{slowest:.1f} s", slowest < 3, "< 3")
