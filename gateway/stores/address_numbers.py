"""Hands out each wallet's address numbers, none of them twice."""

from collections import defaultdict, deque

from gateway.infra.database import Unit

# So a search for addresses from a backup has to look at least this far past a used one.
RESERVED_AT_ONCE = 64


class AddressNumbers:
    def __init__(self) -> None:
        self._reserved: defaultdict[str, deque[int]] = defaultdict(deque)
        self._reserving: set[str] = set()

    async def take(self, unit: Unit, wallet_id: str, gapless: bool) -> int:
        """Where gaps do no harm, a process reserves a run, which spares most requests a write."""
        reserved = self._reserved[wallet_id]
        if reserved:
            return reserved.popleft()
        if gapless:
            await unit.begin()
        # A reservation made in a transaction could be undone after its numbers were used.
        if unit.in_transaction or wallet_id in self._reserving:
            return await _advance(unit, wallet_id, 1)
        self._reserving.add(wallet_id)
        try:
            first = await _advance(unit, wallet_id, RESERVED_AT_ONCE)
        finally:
            self._reserving.discard(wallet_id)
        reserved.extend(range(first + 1, first + RESERVED_AT_ONCE))
        return first


async def _advance(unit: Unit, wallet_id: str, count: int) -> int:
    (first,) = await unit.column(
        int,
        """
        UPDATE wallet SET next_index = next_index + %(count)s
        WHERE id = %(id)s
        RETURNING next_index - %(count)s
        """,
        id=wallet_id,
        count=count,
    )
    return first
