"""Hands out each wallet's address numbers, none of them twice."""

import asyncio
from collections import defaultdict, deque
from contextlib import suppress

from gateway.infra.db.unit import Unit, Write

# So a search for addresses from a backup has to look at least this far past a used one.
RESERVED_AT_ONCE = 64
WAIT_FOR_LOCKERS_SECONDS = 1

# Unless the numbers are the counter's very next ones, NULL fails the statement as a lost race.
_CLAIM = Write(
    "claims",
    """
    claimed AS (
        SELECT counter_id, min(number) AS first, max(number) AS last,
               max(number) - min(number) + 1 = count(DISTINCT number) AS is_unbroken
        FROM json_to_recordset(%(claims)s) AS claim (counter_id text, number bigint)
        GROUP BY counter_id
    ),
    -- The lock waits for the claims before these, which the update alone would not see.
    judged AS MATERIALIZED (
        SELECT id, CASE WHEN next_index = first AND is_unbroken THEN last + 1 END AS next_index
        FROM address_counter JOIN claimed ON counter_id = id
        ORDER BY id
        FOR NO KEY UPDATE OF address_counter
    ),
    moved_counter AS (
        UPDATE address_counter SET next_index = judged.next_index
        FROM judged WHERE address_counter.id = judged.id
        RETURNING judged.id
    )
    """,
    shareable=True,
    locks_in="moved_counter",
)


class _Lockers:
    """The units of this process that hold one counter's lock, or wait for it."""

    def __init__(self) -> None:
        self.count = 0
        self._are_gone = asyncio.Event()

    def add(self, unit: Unit) -> None:
        self.count += 1
        self._are_gone.clear()
        unit.at_end.append(self._remove)

    def _remove(self) -> None:
        self.count -= 1
        if not self.count:
            self._are_gone.set()

    async def wait(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_FOR_LOCKERS_SECONDS):
                await self._are_gone.wait()


class AddressNumbers:
    def __init__(self) -> None:
        self._reserved: defaultdict[str, deque[int]] = defaultdict(deque)
        self._reserving: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._likely_next: dict[str, int] = {}
        self._lockers: defaultdict[str, _Lockers] = defaultdict(_Lockers)

    async def take(self, unit: Unit, counter_id: str, gapless: bool) -> int:
        """Where gaps do no harm, a process reserves a run, which spares most requests a write."""
        if gapless and unit.may_go_without_locks:
            return await self._claim(unit, counter_id)
        if gapless:
            self._lockers[counter_id].add(unit)
            self._likely_next.pop(counter_id, None)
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

    async def _claim(self, unit: Unit, counter_id: str) -> int:
        """Only a guess, until the unit's commit takes the number or loses the race."""
        # They would spoil the guess, and its unit would then lock and spoil the next, for ever.
        if (lockers := self._lockers[counter_id]).count:
            async with unit.disconnected():
                await lockers.wait()
        if counter_id not in self._likely_next:
            sql = "SELECT next_index FROM address_counter WHERE id = %(id)s"
            (stored,) = await unit.column(int, sql, id=counter_id)
            self._likely_next.setdefault(counter_id, stored)
        number = self._likely_next[counter_id]
        self._likely_next[counter_id] += 1

        def guess_anew() -> None:
            self._likely_next.pop(counter_id, None)

        unit.if_discarded.append(guess_anew)
        unit.add(_CLAIM, {"counter_id": counter_id, "number": number})
        return number

    async def _reserve(self, unit: Unit, counter_id: str) -> int:
        reserved = self._reserved[counter_id]
        # Before the lock, as those that wait for it may hold all the others.
        await unit.connect()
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
