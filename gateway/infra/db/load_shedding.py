"""Refuses what a web process has no time for, so that it can serve the rest."""

import asyncio

from psycopg_pool import TooManyRequests

# Few enough that a turn of the event loop stays short, however many are waiting.
MAX_REQUESTS_UNDER_WAY = 100
# Refusing at once would let clients that retry at once use up the process.
WAIT_FOR_TURN_SECONDS = 1
WAIT_FOR_CONNECTION_SECONDS = 3
WAIT_FOR_ANSWER_SECONDS = 10
MAX_CALLS_ADMITTED = 500
_LOOKS = 4


class Turns(asyncio.Semaphore):
    """At the database. A unit holds one from its start to its commit."""

    async def take(self) -> None:
        if not self.locked():
            await self.acquire()
            return
        try:
            async with asyncio.timeout(WAIT_FOR_TURN_SECONDS):
                await self.acquire()
        except TimeoutError:
            raise TooManyRequests(f"{MAX_REQUESTS_UNDER_WAY} requests are under way") from None


class Admission:
    """Keeps a crowd of calls outside the application, where waiting and refusing cost little.

    A call that is refused its turn has by then cost half as much as serving it would, and
    thousands of those would leave no time to serve any.
    """

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._admitted = 0

    async def enter(self) -> None:
        looks = 0
        # Slow uploads alone can fill it, and must not shut others out.
        while self._admitted >= MAX_CALLS_ADMITTED and self._turns.locked():
            if (looks := looks + 1) > _LOOKS:
                raise TooManyRequests(f"{MAX_CALLS_ADMITTED} API calls are under way")
            await asyncio.sleep(WAIT_FOR_TURN_SECONDS / _LOOKS)
        self._admitted += 1

    def leave(self) -> None:
        self._admitted -= 1
