"""What was read from the files last seen. Reading a large one takes a good part of a second."""

import hashlib
from collections.abc import Callable
from typing import Generic, TypeVar

from gateway.infra.db.heavy_work import read_aside
from gateway.infra.db.unit import Unit

T = TypeVar("T")


def fingerprint_of(xml: str) -> str:
    return hashlib.sha256(xml.encode()).hexdigest()


class KeptModels(Generic[T]):
    def __init__(self, read: Callable[[str], T], most: int) -> None:
        self._read = read
        self._most = most
        # By fingerprint, the last used last.
        self._kept: dict[str, T] = {}

    def find(self, fingerprint: str) -> T | None:
        found = self._kept.pop(fingerprint, None)
        return None if found is None else self._kept.setdefault(fingerprint, found)

    async def read(self, unit: Unit, xml: str) -> T:
        """Whoever will need it under a lock reads it before, to hold no connection meanwhile."""
        fingerprint = fingerprint_of(xml)
        if (model := self.find(fingerprint)) is None:
            # Another request may have read it while this one waited for its turn.
            model = await read_aside(unit, lambda: self._kept.get(fingerprint) or self._read(xml))
            self._kept[fingerprint] = model
            if len(self._kept) > self._most:
                del self._kept[next(iter(self._kept))]
        return model
