"""From the block that confirms payments to their paid webhooks."""

import asyncio
import json
import time
from contextlib import contextmanager
from functools import partial
from statistics import median

import httpx
import uvloop
from httpx_aiohttp import AiohttpTransport

from gateway.demo.dev_chain import TOKENS, call_data
from tests.benchmarks.harness.backlog import add_backlog
from tests.benchmarks.harness.load import CONNECTIONS
from tests.benchmarks.harness.processes import serving
from tests.benchmarks.harness.stock import ORDER, SIZES, staged
from tests.support.nodes.anvil import running_chain
from tests.support.waiting import eventually

BACKLOG = 100_000
# Long enough for every loop to have gone back to sleep.
PAUSE_SECONDS = 0.1


def post_many(url, body, count, headers=()):
    """With bare httpx on its aiohttp transport. Gives the replies and the seconds taken."""

    async def post():
        async with httpx.AsyncClient(transport=AiohttpTransport(), headers=dict(headers)) as client:
            numbers, replies = iter(range(count)), []

            async def one_at_a_time():
                for _ in numbers:
                    replies.append(await client.post(url, content=body))

            started = time.perf_counter()
            await asyncio.gather(*[one_at_a_time() for _ in range(CONNECTIONS)])
            return replies, time.perf_counter() - started

    return uvloop.run(post())


class Stopwatch:
    """Runs from the request to mine a block until the receiver has so many more paid webhooks."""

    def __init__(self, url, client):
        self.url, self._client, self._paid = url, client, 0

    def seconds(self, chain, count):
        self._paid += count
        time.sleep(PAUSE_SECONDS)
        mine = {"jsonrpc": "2.0", "id": 1, "method": "evm_mine", "params": []}
        request = self._client.build_request("POST", chain.url, json=mine)
        started = time.time()
        self._client.send(request)
        return float(self._client.get(f"{self.url}/{self._paid}").text) - started


@contextmanager
def new_stopwatch():
    with serving("counting_receiver") as url, httpx.Client(trust_env=False, timeout=120) as client:
        yield Stopwatch(url, client)


class Till:
    """A store whose payers pay in bulk."""

    def __init__(self, stage, stopwatch):
        self._stage, self._stopwatch, chain = stage, stopwatch, stage.chain
        self._endpoint = stage.shop.post("/webhook-endpoint", url=stopwatch.url)["id"]
        self._batcher = chain.deploy("batcher")
        mint = call_data("mint(address,uint256)", self._batcher, 10**15)
        chain.send({"to": TOKENS["USDC"], "data": mint})
        chain.rpc("evm_setAutomine", False)
        self.rate(1)
        self.paid_body = json.dumps(self._paid_event(), separators=(",", ":"))

    def rate(self, count):
        """Paid webhooks a second, when one block confirms `count` payments."""
        self._pay(count)
        self._mine_quietly(2)
        seconds = self._stopwatch.seconds(self._stage.chain, count)
        self._wait_until_quiet()
        return count / seconds

    def microseconds(self, count=9):
        """The median for one payment, each confirmed by a block of its own."""
        return median([1e6 / self.rate(1) for _ in range(count)])

    def _pay(self, count):
        chain, gateway, shop = self._stage.chain, self._stage.gateway, self._stage.shop
        auth = {"Authorization": f"Bearer {shop.api_key}"}
        replies, _ = post_many(f"{gateway.url}/api/v1/payment", json.dumps(ORDER), count, auth)
        self._last = replies[-1].json()
        addresses = [reply.json()["quote"]["address"] for reply in replies]
        for first in range(0, count, 1000):
            arguments = TOKENS["USDC"], addresses[first : first + 1000], 19_990_000
            data = call_data("pay_tokens(address,address[],uint256)", *arguments)
            chain.send({"to": self._batcher, "data": data, "gas": 50_000_000})

    def _mine_quietly(self, blocks):
        chain, sql = self._stage.chain, self._stage.gateway.sql
        chain.mine(blocks)
        height = chain.height
        eventually(lambda: sql("SELECT FROM tip WHERE settled_height = %s - 2", height))
        self._wait_until_quiet()

    def _wait_until_quiet(self):
        """Clearing too must have finished, or it would slow the baseline that runs next."""
        busy = """
            SELECT FROM chain_change
            UNION ALL SELECT FROM money_change
            UNION ALL SELECT FROM work WHERE kind = 'flow' AND (due_at < now() OR lease IS NOT NULL)
            UNION ALL SELECT FROM work WHERE kind = 'delivery' AND starts_with(lane, %s)
            LIMIT 1
        """
        eventually(lambda: not self._stage.gateway.sql(busy, self._endpoint))

    def _paid_event(self):
        events = self._stage.shop.events(self._last)
        return next(event for event in events if event["event"] == "payment.filled")


def compare_latency(report, till, database_url):
    with (
        running_chain("dev-b", 31338, tokens=False) as chain,
        new_stopwatch() as stopwatch,
        serving("bare_relay", chain.url, database_url, stopwatch.url, till.paid_body),
    ):
        report.compare(
            "From the confirming block to the paid webhook",
            till.microseconds,
            lambda: median([1e6 * stopwatch.seconds(chain, 1) for _ in range(9)]),
            rounds=3,
            unit=" us",
            at_most=10,
        )


def compare_bursts(report, till):
    with serving("counting_receiver") as receiver:

        def baseline(count):
            return count / post_many(receiver, till.paid_body, count)[1]

        for count, rounds in (1000, 5), (10_000, 3):
            name = f"Paid webhooks, {count:,} confirmed by one block"
            rates = partial(till.rate, count), partial(baseline, count)
            report.compare(name, *rates, rounds, at_least=0.45)


def run(folder, cluster, report):
    for count in SIZES:
        with (
            new_stopwatch() as stopwatch,
            staged(folder, cluster, count) as usual,
            staged(folder, cluster, count) as burdened,
        ):
            report.heading(f"With {count:,} payments stored")
            till, other = Till(usual, stopwatch), Till(burdened, stopwatch)
            compare_latency(report, till, usual.gateway.database_url)
            add_backlog(burdened, f"{stopwatch.url}/hang", BACKLOG)
            name = f"1,000 while another endpoint hangs on {BACKLOG:,}"
            report.compare(name, partial(other.rate, 1000), partial(till.rate, 1000), at_least=0.8)
            burdened.gateway.kill(*burdened.gateway.roles)
            compare_bursts(report, till)
