"""When requests come faster than they can be served, the rest are turned away."""

import asyncio
from collections import Counter

import aiohttp
import psycopg
import uvloop

from gateway.infra.db.load_shedding import MAX_REQUESTS_UNDER_WAY

TOO_MANY = 40


def test_a_stalled_database_gets_503s_and_no_queue_and_loses_nothing(gateway, shop):
    url, auth = f"{gateway.url}/api/v1/payment", {"Authorization": f"Bearer {shop.api_key}"}

    async def create(session):
        async with session.post(url, json={"amount": "1"}) as reply:
            if reply.status == 503:
                assert reply.headers["Retry-After"] == "1"
                assert (await reply.json())["code"] == "unavailable"
            return reply.status

    async def flood(blocker):
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, headers=auth) as session:
            count = MAX_REQUESTS_UNDER_WAY + TOO_MANY
            requests = [asyncio.create_task(create(session)) for _ in range(count)]
            answers = asyncio.as_completed(requests)
            # These are answered while nothing at all can be served.
            assert [await next(answers) for _ in range(TOO_MANY)] == TOO_MANY * [503]
            blocker.rollback()
            return Counter(await asyncio.gather(*requests))

    log_before = len(gateway.log)
    with psycopg.connect(gateway.database_url) as blocker:
        blocker.execute("LOCK TABLE payment IN SHARE MODE")
        statuses = uvloop.run(flood(blocker))
    assert statuses.keys() == {201, 503}
    assert len(shop.items("/payment")) == statuses[201]
    # The first were refused for their number, without waiting for the database.
    assert f"{MAX_REQUESTS_UNDER_WAY} requests are under way" in gateway.log[log_before:]
    shop.create()
