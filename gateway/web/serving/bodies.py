"""Puts an end to the wait for a request's body, and lets its sender hear an early answer."""

import asyncio
from contextlib import suppress
from typing import Any

from litestar.exceptions import HTTPException

PATIENCE_SECONDS = 20
# An upload on a slow line earns more time as it goes.
SLOWEST_BYTES_PER_SECOND = 20_000
DISCARD_SECONDS = 5
DISCARD_BYTES = 128 * 2**20


class Body:
    __slots__ = ("_deadline", "_receive", "_send", "_unread", "size")

    def __init__(self, receive: Any, send: Any) -> None:
        self._receive = receive
        self._send = send
        self._unread = True
        self.size = 0
        self._deadline: float | None = None

    async def receive(self) -> Any:
        if not self._unread:
            return await self._receive()
        self._deadline = self._deadline or asyncio.get_running_loop().time() + PATIENCE_SECONDS
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._receive()
        except TimeoutError:
            self._unread = False
            raise HTTPException(status_code=408, detail="body: did not arrive in time") from None
        self._unread = message.get("more_body", False)
        if message["type"] == "http.disconnect":
            # Litestar would make a 500 of it, and so let anyone fill the log with tracebacks.
            raise HTTPException(status_code=400, detail="body: its sender hung up")
        self.size += (size := len(message.get("body", b"")))
        self._deadline += size / SLOWEST_BYTES_PER_SECOND
        return message

    async def send(self, message: Any) -> None:
        if self._unread:
            self._unread = False
            await self._discard_the_rest()
        await self._send(message)

    async def _discard_the_rest(self) -> None:
        """Many clients read nothing until they have sent all, and would see only a broken pipe."""
        left = DISCARD_BYTES
        with suppress(TimeoutError):
            async with asyncio.timeout(DISCARD_SECONDS):
                while left > 0 and (message := await self._receive()).get("more_body"):
                    left -= len(message["body"])
