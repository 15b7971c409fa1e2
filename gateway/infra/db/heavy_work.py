"""Runs what takes the processor for long, away from the event loop and without a connection."""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gateway.core.errors import Unavailable
from gateway.infra.db.unit import Unit

T = TypeVar("T")

# Each is a request under way, and a flood must leave most of those to payments.
MAX_WAITING = 20
# The event loop waits this long for the interpreter after each of its system calls.
SWITCH_SECONDS = 0.00005


class Aside:
    """One thread, so its jobs take turns and together use one core at most."""

    def __init__(self, when_busy: str) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._may_wait = asyncio.Semaphore(MAX_WAITING)
        self._when_busy = when_busy

    def require_room(self) -> None:
        if self._may_wait.locked():
            raise Unavailable("busy", f"{self._when_busy} Try again in a moment.", 1)

    async def run(self, unit: Unit, work: Callable[[], T]) -> T:
        """Call it before any write or lock, which would keep the unit's connection."""
        self.require_room()
        async with self._may_wait, unit.disconnected():
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _giving_way(work: Callable[[], T]) -> T:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_SECONDS)
    try:
        return work()
    finally:
        sys.setswitchinterval(usual)


_READING = Aside("Too many files are being read.")


async def read_aside(unit: Unit, read: Callable[[], T]) -> T:
    """For users' diagrams, tables, pictures and wallet exports."""
    return await _READING.run(unit, lambda: _giving_way(read))
