"""The baseline for latency: hears of a new head, commits one row and posts a webhook."""

import asyncio
import sys

import aiohttp
import httpx
import psycopg
import uvloop
from httpx_aiohttp import AiohttpTransport

SUBSCRIBE = {"jsonrpc": "2.0", "id": 1, "method": "eth_subscribe", "params": ["newHeads"]}


async def main(port, node_url, database_url, receiver, body):
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(node_url) as node,
        await psycopg.AsyncConnection.connect(database_url, autocommit=True) as connection,
        httpx.AsyncClient(transport=AiohttpTransport()) as client,
    ):
        await connection.execute("CREATE TABLE bare_head (hash text PRIMARY KEY)")
        await node.send_json(SUBSCRIBE)
        await node.receive()
        # Only to show that it is ready.
        await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", int(port))
        async for message in node:
            head = message.json()["params"]["result"]
            await connection.execute("INSERT INTO bare_head VALUES (%s)", [head["hash"]])
            await client.post(receiver, content=body)


uvloop.run(main(*sys.argv[1:]))
