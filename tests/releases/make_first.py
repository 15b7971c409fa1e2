"""Made the files in `first/`, once, with the code of the first release. They are never made again.

    old=$(mktemp -d) && git archive 679158b | tar -x -C "$old"
    PYTHONPATH="$old" python tests/releases/make_first.py tests/releases/first

So what it imports is that commit's. Every key and password in those files was made for them.
"""

import gzip
import json
import lzma
import re
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import httpx
import tomlkit

from gateway.clearing.payouts.hot_wallet import Limits, store_limits
from gateway.core import clock
from gateway.demo.dev_chain import TOKENS
from gateway.demo.run import free_port
from gateway.demo.setup import FIXED_RATES
from gateway.infra.db.cluster import PrivateCluster
from gateway.infra.db.schema_version import SCHEMA_REVISION
from gateway.stores.stores import store_ids
from tests.support.commands import in_background, tillwatch
from tests.support.gateway import in_database
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.regtest import new_wallet, running_regtest
from tests.support.outside.servers import Receiver
from tests.support.shop import Shop, pay
from tests.support.treasury import new_address
from tests.support.waiting import eventually

LITECOIN = "litecoin-regtest"
EMAIL, PASSWORD = "owner@example.com", "correct horse battery"
GENESIS_TIME = 1_700_000_000
# Open payments stay open for as long as the API allows.
A_MONTH = {"expires_in_seconds": 30 * 86_400}


def run(folder, *arguments):
    result = tillwatch(folder, *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def write_settings(config, port, chain, litecoin):
    """Into the commented file that `init` wrote."""
    settings = tomlkit.parse(config.read_text())
    settings["web"]["port"] = port
    settings["webhooks"]["allow"] = ["127.0.0.0/8"]
    settings["rates"].update(sources=[], fixed=FIXED_RATES)
    quick = {"poll_seconds": 0.2}
    sweeping = {"sweep_threshold_usd": 500, "funds_check_seconds": 0.5}
    settings["networks"] = {
        chain.name: chain.config_section(3, 0.2) | quick | sweeping,
        LITECOIN: litecoin.config_section(3, 1) | quick,
    }
    config.write_text(tomlkit.dumps(settings))


async def allow_payouts(unit):
    (store_id,) = await store_ids(unit)
    await store_limits(unit, store_id, Limits(Decimal(10_000), Decimal(500)), clock.now())


def trade(shop, chain, litecoin, receiver):
    def mining_until(probe, on=chain):
        return eventually(lambda: probe() or on.mine() or time.sleep(0.2))

    def settlements(payment):
        found = shop.items("/settlement", reference_id=payment["reference_id"])
        return [each["state"] for each in found]

    def paid(amount, asset, part=None, status="FILLED", on=chain):
        payment = shop.quoted(amount, on.name, asset, invoice_id=f"order {amount}", **A_MONTH)
        pay(on, payment, part)
        on.mine(3)
        return shop.wait_for(payment, status)

    shop.subscribe(receiver)
    gas_wallet = eventually(lambda: shop.items("/balance")[0]["gas_wallet_address"])
    chain.pay(gas_wallet, "ETH", Decimal(1))
    payments = {"swept_token": paid("1000", "USDC"), "swept_coin": paid("2000", "ETH")}
    for payment in payments.values():
        mining_until(lambda payment=payment: settlements(payment) == ["SUCCESS"])
    hot_wallet = eventually(lambda: shop.items("/balance")[0]["hot_wallet_address"])
    chain.pay(hot_wallet, "ETH", Decimal(1))
    mining_until(lambda: "1" in [each["hot_wallet"] for each in shop.items("/balance")])
    refunded = payments["swept_coin"]["reference_id"]
    refund = shop.post("/refund", reference_id=refunded, amount="0.1", address=new_address())
    mining_until(lambda: shop.get(f"/refund/{refund['id']}")["state"] == "SUCCESS")
    payments |= {
        "unswept_token": paid("30", "USDT"),
        "unswept_coin": paid("40", "ETH"),
        "part_paid": paid("100", "USDC", part="60", status="PARTIALLY_FILLED"),
        "open": shop.quoted("600", asset="ETH", customer_id="ada", metadata={"é": 1}, **A_MONTH),
        "unquoted": shop.create("8", currency="EUR", **A_MONTH),
        "cancelled": shop.post(shop.path(shop.quoted("7"), "/cancel")),
        "litecoin_paid": paid("50", "LTC", on=litecoin),
        "litecoin_open": shop.quoted("25", LITECOIN, "LTC", **A_MONTH),
        "confirming": shop.quoted("20", **A_MONTH),
    }
    mining_until(lambda: settlements(payments["litecoin_paid"]) == ["SUCCESS"], litecoin)
    chain.mine(3)
    # The shop is down for the last deposit's event, so its delivery waits.
    eventually(lambda: not shop.items("/delivery", status="pending"))
    receiver.respond = lambda _: (503, b"down")
    pay(chain, payments["confirming"])
    shop.wait_for_deposits(payments["confirming"], "confirming")
    late = shop.post(shop.path(shop.create("9"), "/cancel"))
    shop.wait_for_delivery(late, "payment.cancelled", attempts=3)
    payments["undelivered"] = late
    return {name: shop.read(payment) for name, payment in payments.items()}


def is_offering(shop):
    try:
        return all(n["offered"] and n["assets"][0]["usd_rate"] for n in shop.items("/network"))
    except httpx.TransportError:
        return False


def make(folder, target):
    with ExitStack() as stack:
        chain = stack.enter_context(running_chain("dev-a", 31337, "--timestamp", str(GENESIS_TIME)))
        litecoin = stack.enter_context(running_regtest(folder))
        receiver = stack.enter_context(Receiver())
        database_url = stack.enter_context(PrivateCluster(folder / "tillwatch-data").in_use())
        port, cold_wallet, descriptor = free_port(), new_address(), new_wallet()
        url = f"http://127.0.0.1:{port}"
        owner = ("--store-name", "Tea House", "--email", EMAIL, "--password", PASSWORD)
        printed = run(folder, "init", "--test", "--public-url", url, *owner)
        shop = Shop(url, re.search(r"API key +(\S+)", printed)[1])
        write_settings(folder / "tillwatch.toml", port, chain, litecoin)
        run(folder, "wallet", chain.name, cold_wallet)
        first = re.search(r"is (rltc\w+)", tillwatch(folder, "wallet", LITECOIN, descriptor).stderr)
        run(folder, "wallet", LITECOIN, descriptor, "--first-address", first[1])

        in_database(database_url, allow_payouts)

        with in_background(folder, "serve"):
            eventually(lambda: is_offering(shop))
            payments = trade(shop, chain, litecoin, receiver)
            facts = {
                "api_key": shop.api_key,
                "email": EMAIL,
                "password": PASSWORD,
                "cold_wallet": cold_wallet,
                "descriptor": descriptor,
                "tokens": TOKENS,
                "genesis_time": GENESIS_TIME,
                "webhook": {"id": receiver.endpoint_id, "secret": receiver.secret},
                "payments": payments,
                "balances": shop.items("/balance"),
                "ledger": shop.items("/ledger-entry"),
                "refunds": shop.items("/refund"),
                "events": shop.items("/event"),
            }
        run(folder, "audit")
        run(folder, "backup", "backup.zip")
        shutil.copyfile(folder / "backup.zip", target / "backup.zip")
        (target / "addresses.csv").write_text(run(folder, "export-addresses", "--ahead", "5"))
        (target / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
        blocks = [litecoin.rpc("getblockhash", n) for n in range(1, litecoin.height + 1)]
        chains = {
            chain.name: json.loads(
                gzip.decompress(bytes.fromhex(chain.rpc("anvil_dumpState")[2:]))
            ),
            LITECOIN: [litecoin.rpc("getblock", each, 0) for each in blocks],
        }
        (target / "chains.json.xz").write_bytes(lzma.compress(json.dumps(chains).encode()))


if __name__ == "__main__":
    assert SCHEMA_REVISION == "0001", "Run it as its first lines say."
    with tempfile.TemporaryDirectory() as temporary:
        make(Path(temporary), Path(sys.argv[1]).absolute())
