"""Lets callers that arrive together share one piece of work."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# A bunch that is stuck, as on a lock, holds up the next one for no longer than this.
MAX_WAIT_SECONDS = 0.05


class Batcher(Generic[T, R]):
    """A bunch gathers while the one before it is handled, so a lone caller does not wait."""

    def __init__(self, handle: Callable[[Sequence[T]], Awaitable[R]]) -> None:
        self._handle = handle
        self._gathered: list[T] = []
        self._latest: asyncio.Task[R] | None = None

    async def join(self, item: T) -> R:
        """All of a bunch get the same result, or the same error."""
        if self._latest is None or not self._gathered:
            self._latest = asyncio.create_task(self._handle_after(self._latest))
        self._gathered.append(item)
        return await asyncio.shield(self._latest)

    async def _handle_after(self, previous: asyncio.Task[R] | None) -> R:
        if previous and not previous.done():
            await asyncio.wait([previous], timeout=MAX_WAIT_SECONDS)
        items, self._gathered = self._gathered, []
        return await self._handle(items)
