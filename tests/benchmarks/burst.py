"""From the block that confirms many payments to the last paid webhook."""

import asyncio
import json
import time
from functools import partial

import httpx
import uvloop
from httpx_aiohttp import AiohttpTransport

from gateway.demo.dev_chain import TOKENS, call_data
from tests.benchmarks.api import CONNECTIONS, ORDER
from tests.benchmarks.processes import serving
from tests.support.anvil import running_chain
from tests.support.gateway import Gateway, new_database, section_for
from tests.support.waiting import eventually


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


def run(folder, cluster, report):
    with (
        running_chain("dev-a", 31337, "--gas-limit", str(10**9)) as chain,
        Gateway(
            folder, new_database(cluster), {"dev-a": section_for(chain, poll_seconds=1)}
        ) as gateway,
        serving("counting_receiver") as receiver,
    ):
        shop = gateway.add_store()
        shop.post("/webhook-endpoint", url=receiver)
        batcher = chain.deploy("batcher")
        chain.send(
            {"to": TOKENS["USDC"], "data": call_data("mint(address,uint256)", batcher, 10**15)}
        )
        paid_so_far = 0
        sample = None

        def ours(count):
            nonlocal paid_so_far, sample
            auth = {"Authorization": f"Bearer {shop.api_key}"}
            replies, _ = post_many(f"{gateway.url}/api/v1/payment", json.dumps(ORDER), count, auth)
            addresses = [reply.json()["quote"]["address"] for reply in replies]
            chain.rpc("evm_setAutomine", False)
            for first in range(0, count, 1000):
                arguments = TOKENS["USDC"], addresses[first : first + 1000], 19_990_000
                data = call_data("pay_tokens(address,address[],uint256)", *arguments)
                chain.send({"to": batcher, "data": data, "gas": 50_000_000})
            chain.mine(2)
            gateway.settle(chain)
            eventually(lambda: not gateway.sql("SELECT FROM work LIMIT 1"))

            paid_so_far += count
            with httpx.Client(trust_env=False, timeout=120) as client:
                started = time.time()
                chain.mine()
                finished = float(client.get(f"{receiver}/{paid_so_far}").text)
            eventually(lambda: not gateway.sql("SELECT FROM work LIMIT 1"))
            sample = json.dumps(shop.events(replies[0].json())[-1])
            return count / (finished - started)

        def baseline(count):
            return count / post_many(receiver, sample, count)[1]

        for count, rounds, target in ((1000, 7, 1 / 3), (10_000, 1, None)):
            name = f"Paid webhooks, {count:,} confirmed by one block"
            report.compare(
                name, partial(ours, count), partial(baseline, count), rounds, at_least=target
            )
