"""A lock that many may read under, or one may write under."""

import asyncio
from contextlib import asynccontextmanager


class Turns:
    def __init__(self):
        self._writer = asyncio.Lock()
        self._readers = 0
        self._no_readers = asyncio.Event()
        self._no_readers.set()

    @asynccontextmanager
    async def writing(self):
        async with self._writer:
            await self._no_readers.wait()
            yield

    @asynccontextmanager
    async def reading(self):
        async with self._writer:
            self._readers += 1
            self._no_readers.clear()
        try:
            yield
        finally:
            self._readers -= 1
            if not self._readers:
                self._no_readers.set()
