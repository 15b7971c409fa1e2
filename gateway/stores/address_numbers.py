"""Hands out each wallet's address numbers, none of them twice."""

import asyncio
from collections import defaultdict, deque

from gateway.infra.database import Unit

# So a search for addresses from a backup has to look at least this far past a used one.
RESERVED_AT_ONCE = 64


class AddressNumbers:
    def __init__(self) -> None:
        self._reserved: defaultdict[str, deque[int]] = defaultdict(deque)
        self._reserving: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def take(self, unit: Unit, counter_id: str, gapless: bool) -> int:
        """Where gaps do no harm, a process reserves a run, which spares most requests a write."""
        if gapless:
            return await _advance(unit, counter_id, 1)
        reserved = self._reserved[counter_id]
        if reserved:
            number = reserved.popleft()
        elif unit.in_transaction:
            # A reservation made here could be undone after its numbers were used.
            return await _advance(unit, counter_id, 1)
        else:
            number = await self._reserve(unit, counter_id)
        unit.if_discarded.append(lambda: reserved.appendleft(number))
        return number

    async def _reserve(self, unit: Unit, counter_id: str) -> int:
        reserved = self._reserved[counter_id]
        # Those that run out together are served by the first one's write.
        async with self._reserving[counter_id]:
            if not reserved:
                with unit.apart():
                    first = await _advance(unit, counter_id, RESERVED_AT_ONCE)
                reserved.extend(range(first, first + RESERVED_AT_ONCE))
            return reserved.popleft()


async def _advance(unit: Unit, counter_id: str, count: int) -> int:
    (first,) = await unit.column(
        int,
        """
        UPDATE address_counter SET next_index = next_index + %(count)s
        WHERE id = %(id)s
        RETURNING next_index - %(count)s
        """,
        id=counter_id,
        count=count,
    )
    return first


async def note_measured_gap(unit: Unit, counter_id: str, index: int, gap: int) -> None:
    """The longest run of unpaid addresses up to `index`, which then need not be read again."""
    await unit.execute(
        """
        UPDATE address_counter SET measured_to = %(index)s, measured_gap = %(gap)s
        WHERE id = %(id)s AND measured_to < %(index)s
        """,
        id=counter_id,
        index=index,
        gap=gap,
    )
