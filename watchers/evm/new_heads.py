"""Wakes the watcher when a node announces a block. It is only a hint, as polling goes on."""

import asyncio
import logging
from typing import NoReturn

import aiohttp

log = logging.getLogger(__name__)

MAX_RECONNECT_SECONDS = 60
_SUBSCRIBE = {"jsonrpc": "2.0", "id": 1, "method": "eth_subscribe", "params": ["newHeads"]}


async def wake_on_new_heads(url: str, wake: asyncio.Event) -> NoReturn:
    pause = 1
    async with aiohttp.ClientSession() as session:
        while True:
            try:
                async with session.ws_connect(url, heartbeat=30) as socket:
                    await socket.send_json(_SUBSCRIBE)
                    async for _ in socket:
                        pause = 1
                        wake.set()
            except (aiohttp.ClientError, OSError) as error:
                # The error's text may hold the URL, and the URL a key.
                log.warning("ws_url is not working (%s); polling goes on", type(error).__name__)
            await asyncio.sleep(pause)
            pause = min(pause * 2, MAX_RECONNECT_SECONDS)
