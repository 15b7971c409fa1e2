"""Lets work under way finish when the process is asked to stop. Nothing depends on that:
what is cut off is done again, by another process, once its lease has run out."""

import asyncio
import time
from collections.abc import Callable

from gateway.infra.host.settings import Settings


class _Shutdown:
    # From then on, no new work is claimed, and the process says that it is not ready.
    has_begun = False
    finish_seconds = Settings().finish_seconds
    # Tasks that end by themselves once it has begun.
    awaited: set[asyncio.Task[None]]

    def __init__(self) -> None:
        self.awaited = set()

    def wait_for(self, task: asyncio.Task[None]) -> None:
        self.awaited.add(task)
        task.add_done_callback(self.awaited.discard)


SHUTDOWN = _Shutdown()


async def let_finish(is_busy: Callable[[], object]) -> None:
    deadline = time.monotonic() + SHUTDOWN.finish_seconds
    while is_busy() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
