"""A short memory for rows that every request needs and that seldom change."""

import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from gateway.infra.db.unit import Unit

T = TypeVar("T")

LIFETIME_SECONDS = 1


class BriefCache(Generic[T]):
    """A change takes up to a second to show. Misses are not kept, so strangers cannot fill it."""

    def __init__(self, load: Callable[[Unit, str], Awaitable[T | None]]) -> None:
        self._load = load
        self._entries: dict[str, T] = {}
        self._expires = 0.0

    async def get(self, unit: Unit, key: str) -> T | None:
        if time.monotonic() > self._expires:
            self._entries = {}
            self._expires = time.monotonic() + LIFETIME_SECONDS
        entries = self._entries
        value = entries.get(key)
        if value is None and (value := await self._load(unit, key)) is not None:
            entries[key] = value
        return value
