"""Requests a second, under wrk, with every role running."""

import json
import re
import subprocess
from functools import partial
from pathlib import Path

import httpx

from tests.benchmarks.processes import serving
from tests.support.anvil import running_chain
from tests.support.gateway import Gateway, new_database, section_for
from tests.support.shop import pay

CONNECTIONS = 32
SECONDS = 3
ORDER = {"amount": "19.99", "network": "dev-a", "asset": "USDC"}


def load(folder, api_key, url, paths, body=None, keyed=False):
    (folder / "paths").write_text("\n".join(paths))
    command = [
        *("wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "--timeout", "10s"),
        *("-s", Path(__file__).with_name("load.lua"), url, "--"),
        *("POST" if body else "GET", json.dumps(body), api_key, folder / "paths"),
        *(["keyed"] if keyed else []),
    ]
    output = subprocess.check_output(command, text=True)
    assert "Non-2xx" not in output and "Socket errors" not in output, output
    return float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1])


def run(folder, cluster, report):
    database_url = new_database(cluster)
    with (
        running_chain("dev-a", 31337) as chain,
        Gateway(folder, database_url, {"dev-a": section_for(chain, poll_seconds=1)}) as gateway,
        serving("bare_app", database_url) as bare_url,
        httpx.Client(trust_env=False) as client,
    ):
        shop = gateway.add_store()
        ours = partial(load, folder, shop.api_key, gateway.url)
        bare = partial(load, folder, shop.api_key, bare_url)
        bare_insert = partial(bare, ["/"], ORDER)
        bare_read = partial(
            bare, [f"/{client.post(bare_url, json=ORDER).json()['id']}" for _ in range(200)]
        )

        create = partial(ours, ["/api/v1/payment"])
        report.compare(
            "Create a payment with a quote", partial(create, ORDER), bare_insert, at_least=1 / 3
        )
        keyed = partial(create, {**ORDER, "customer_id": "{n}"}, keyed=True)
        report.compare("  with a customer and an idempotency key", keyed, bare_insert, rounds=3)
        large = partial(create, {**ORDER, "metadata": {f"key{n}": 100 * "x" for n in range(500)}})
        report.compare("  with 56 KB of metadata", large, bare_insert, rounds=1)

        payments = [shop.quoted() for _ in range(200)]
        for payment in payments[::2]:
            pay(chain, payment, "10")
        gateway.settle(chain)
        read = partial(ours, [f"/api/v1{shop.path(payment)}" for payment in payments])
        report.compare("Read a payment (half have a deposit)", read, bare_read, at_least=1 / 3)
        for name in ("payment", "event"):
            listing = partial(ours, [f"/api/v1/{name}"])
            report.compare(f"List 100 {name}s", listing, bare_read, rounds=1)
