"""How soon money shows, on default settings and behind a free plan."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from random import Random
from statistics import median

from gateway.demo.dev_chain import TOKENS, call_data
from tests.benchmarks.stand_ins.base_chain import BASE, FINALITY_BLOCKS, running_base
from tests.benchmarks.webhooks import new_stopwatch, post_many
from tests.support.gateway import Gateway, new_database
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.faulty_node import FaultyNode
from tests.support.nodes.meter import ALCHEMY, DAY, INFURA, Meter
from tests.support.treasury import new_address
from tests.support.waiting import eventually

SAMPLES = 15
dice = Random(1)


@contextmanager
def live_store(folder, cluster, plan, networks):
    folder.mkdir()
    with ExitStack() as stack:
        meter = Meter(plan)
        bases = {
            f"base-{n}": stack.enter_context(running_base(meter, BASE["chain_id"] + n))
            for n in range(networks)
        }
        sections = {name: base.section for name, base in bases.items()}
        gateway = Gateway(folder, new_database(cluster), sections, lease_seconds=10)
        stack.enter_context(gateway)
        wallets = dict.fromkeys(bases, new_address())
        shop = gateway.add_store(wallets, livemode=True, fast_up_to_usd=Decimal(1000))
        yield gateway, shop, *bases.values()


def seconds_until(shop, payment, base, *conditions):
    """From the moment that the transfer has its block."""
    base.chain.receipt(base.pay(payment))
    began, seconds = time.monotonic(), []
    for is_met in conditions:
        while not is_met(shop.read(payment)):
            assert time.monotonic() - began < 300
            time.sleep(0.05 + (time.monotonic() - began) / 100)
        seconds.append(time.monotonic() - began)
    return seconds


def is_shown(payment):
    return payment["deposits"]


def state_spread(report, name, seconds, most):
    figure = f"{median(seconds):.1f}, {max(seconds):.1f} s"
    report.state(f"{name}: median, most", figure, max(seconds) <= most, f"<= {most}")


def time_expected_transfers(folder, cluster, report, plan):
    with live_store(folder / plan.name, cluster, plan, 1) as (_, shop, base):
        timings = []
        for number in range(SAMPLES):
            payment = shop.quoted("5", "base-0", ["USDC", "ETH"][number % 2])
            time.sleep(dice.uniform(2, 6))
            timings.append(seconds_until(shop, payment, base, is_shown, lambda now: now["paid"]))
    shown, paid = zip(*timings, strict=True)
    state_spread(report, f"{plan.name}: a transfer shows", shown, 3)
    state_spread(report, f"{plan.name}: it is paid", paid, 5)


def time_unexpected_transfers(folder, cluster, report):
    """Each is sent just after a poll, which is the worst moment."""
    with live_store(folder / "astray", cluster, ALCHEMY, 3) as (gateway, shop, _, other, third):
        astray, late = shop.quoted("5", "base-0"), shop.quoted("5", "base-0")
        shop.post(shop.path(late, "/cancel"))

        def time_one(payment, base, name):
            sql = "SELECT synced_at FROM tip WHERE network = %s"
            polled_at = gateway.sql(sql, name)
            while gateway.sql(sql, name) == polled_at:
                time.sleep(0.5)
            return seconds_until(shop, payment, base, is_shown)[0]

        with ThreadPoolExecutor() as threads:
            timings = threads.map(time_one, (astray, late), (other, third), ("base-1", "base-2"))
            for name, seconds in zip(("another network", "a closed payment"), timings, strict=True):
                report.state(
                    f"Money for {name} shows", f"{seconds:.0f} s", seconds <= 120, "<= 120"
                )


def a_day_later(chain):
    """The same chain with a day's worth added to its heights, as anvil would take long to mine."""
    node, skipped = FaultyNode(chain.url), round(DAY / BASE["block_seconds"])

    def moved(value, by):
        if isinstance(value, list):
            return [moved(each, by) for each in value]
        if isinstance(value, dict):
            heights = value.keys() & {"number", "blockNumber", "fromBlock", "toBlock"}
            return value | {key: moved(value[key], by) for key in heights}
        is_height = isinstance(value, str) and value.startswith("0x") and 2 < len(value) < 10
        return hex(int(value, 16) + by) if is_height else value

    def on_call(method, params, _):
        answer = node.ask(method, moved(params, -skipped))
        is_other_text = isinstance(answer, str) and method != "eth_blockNumber"
        return answer if is_other_text else moved(answer, skipped)

    node.on_call = on_call
    return node


def time_recovery(folder, cluster, report):
    with (
        live_store(folder / "outage", cluster, ALCHEMY, 1) as (gateway, shop, base),
        a_day_later(base.chain) as later,
    ):
        payments = [shop.quoted("5", "base-0", ["USDC", "ETH"][n % 2]) for n in range(100)]
        base.node.is_down = True
        for number, payment in enumerate(payments[:50]):
            base.pay(payment, by_contract=number % 4 == 1)
        base.chain.receipt(base.pay(payments[50]))
        for payment in payments:
            gateway.expire_now(payment)
        base.chain.rpc("anvil_mine", FINALITY_BLOCKS + 300, 0)
        base.chain.set_clock()
        base.node.upstream = later.url
        base.node.state_depth, base.node.block_depth = 128, FINALITY_BLOCKS + 100
        base.node.is_down, began = False, time.monotonic()
        expected = 51 * [("FILLED", [False])] + 49 * [("CANCELLED", [])]

        def is_right():
            found = [
                (each["status"], [deposit["late"] for deposit in each["deposits"]])
                for each in shop.items("/payment")
            ]
            return sorted(found, reverse=True) == expected

        eventually(is_right, lambda: gateway.log[-3000:])
        seconds = time.monotonic() - began
    name = "100 open payments are right after a day's outage"
    report.state(name, f"{seconds:.0f} s", seconds <= 60, "<= 60")


@contextmanager
def burst_store(folder, cluster, **changes):
    """Gives a function that times a block of 1,000 deposits, up to its last paid webhook."""
    folder.mkdir()
    with (
        running_chain("dev-a", 31337, "--gas-limit", "100000000") as chain,
        new_stopwatch() as watch,
    ):
        section = chain.config_section(confirmations=1, block_seconds=1)
        for key in ("source", "recent_days", "idle_poll_seconds"):
            del section[key]
        section |= {"sweep_threshold_usd": 10**11, **changes}
        batcher = chain.deploy("batcher")
        mint = call_data("mint(address,uint256)", batcher, 10**15)
        chain.send({"to": TOKENS["USDC"], "data": mint})
        chain.rpc("evm_setAutomine", False)
        with Gateway(folder, new_database(cluster), {"dev-a": section}) as gateway:
            shop = gateway.add_store()
            shop.post("/webhook-endpoint", url=watch.url)

            def milliseconds():
                order = json.dumps({"amount": "1", "network": "dev-a", "asset": "USDC"})
                auth = {"Authorization": f"Bearer {shop.api_key}"}
                replies, _ = post_many(f"{gateway.url}/api/v1/payment", order, 1000, auth)
                addresses = [reply.json()["quote"]["address"] for reply in replies]
                signature = "pay_tokens(address,address[],uint256)"
                data = call_data(signature, TOKENS["USDC"], addresses, 10**6)
                chain.send({"to": batcher, "data": data, "gas": 50_000_000})
                busy = "SELECT FROM money_change UNION ALL SELECT FROM work WHERE due_at < now()"
                eventually(lambda: not gateway.sql(busy))
                return 1000 * watch.seconds(chain, 1000)

            yield milliseconds


def run(folder, cluster, report):
    for plan in (ALCHEMY, INFURA):
        time_expected_transfers(folder, cluster, report, plan)
    for source in ("balances", "blocks"):
        with (
            burst_store(folder / f"{source}-1", cluster, source=source) as usual,
            burst_store(folder / f"{source}-2", cluster, source=source, traces=False) as untraced,
        ):
            name = f"1,000 deposits by {source}, against traces = false"
            report.compare(name, usual, untraced, rounds=3, unit=" ms", at_most=2)
    time_unexpected_transfers(folder, cluster, report)
    time_recovery(folder, cluster, report)
