"""The pool of connections, which begins and commits each `Unit`.

Setting up a unit's statement costs PostgreSQL more than its rows do, so units that hold no lock,
and that end at the same time, share one statement and one commit. The busiest reads are shared too.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg_pool import PoolTimeout, TooManyRequests

from gateway.infra.db import load_shedding
from gateway.infra.db.batching import Batcher
from gateway.infra.db.connections import OPTIONS, Connection
from gateway.infra.db.load_shedding import Turns
from gateway.infra.db.pool import Pool
from gateway.infra.db.unit import Load, LostRace, Unit

T = TypeVar("T")
WAKE_CHANNEL = "tillwatch"
WAKE_SPACING_SECONDS = 0.02
RACE_ATTEMPTS = 10


class Database:
    def __init__(self, url: str, max_connections: int = 8) -> None:
        self.url = url
        self._pool = Pool(
            url,
            min_size=1,
            max_size=max_connections,
            connection_class=Connection,
            kwargs=OPTIONS,
            configure=Connection.set_up,
            timeout=10,
            max_waiting=2000,
            # Giving up soon lets the next request try at once, instead of backing off for minutes.
            reconnect_timeout=2,
            open=False,
        )
        self._turns = Turns(sys.maxsize)
        self._connects_on_demand = False
        self._shared_commits = Batcher(self._try_together)
        self._shared_reads: dict[Load[Any], Batcher[str, Mapping[str, Any] | None]] = {}
        self._wakes: set[str] = set()
        self._waker: asyncio.Task[None] | None = None

    async def __aenter__(self) -> "Database":
        await self._pool.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._waker:
            await self._waker
        await self._pool.close()

    def shed_load(self) -> Turns:
        """For a process with callers, who are better told to try again than kept waiting."""
        self._turns = Turns(load_shedding.MAX_REQUESTS_UNDER_WAY)
        self._pool.timeout = load_shedding.WAIT_FOR_CONNECTION_SECONDS
        # Many requests have only shared statements, and so need no connection of their own.
        self._connects_on_demand = True
        Connection.patience_seconds = load_shedding.WAIT_FOR_ANSWER_SECONDS
        return self._turns

    @asynccontextmanager
    async def unit(self) -> AsyncIterator[Unit]:
        turns = self._turns
        await turns.take()
        try:
            async with self._new_unit() as unit:
                if not self._connects_on_demand:
                    await unit.connect()
                yield unit
                if not unit.can_share_commit:
                    await unit.commit()
                    self._wake(unit.wakes)
                    return
            if not await self._shared_commits.join(unit):
                await self._commit([unit], unit.if_discarded)
        finally:
            turns.release()

    async def run(self, work: Callable[[Unit], Awaitable[T]]) -> T:
        """Runs `work` in a unit, and again from the start if it loses a race."""
        for races_lost in range(RACE_ATTEMPTS - 1):
            with suppress(LostRace):
                async with self.unit() as unit:
                    unit.can_afford_race = not races_lost
                    return await work(unit)
        async with self.unit() as unit:
            return await work(unit)

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Connection]:
        """A connection outside the pool, for LISTEN and for locks that outlast a unit."""
        async with await Connection.connect(self.url, **OPTIONS) as connection:
            yield connection

    async def read_clock(self) -> None:
        async with self._pool.connection() as connection:
            await connection.read_clock()

    @asynccontextmanager
    async def _new_unit(self) -> AsyncIterator[Unit]:
        unit = Unit(None, self._pool, self._join_read)
        try:
            yield unit
        except Exception as error:
            if unit.is_cut_off:
                # The server went away, and took the idle connections with it.
                await self._pool.drain()
            else:
                await unit.discard()
            if is_lost_race(error):
                raise LostRace(str(error)) from error
            raise
        finally:
            await unit.end()

    def _join_read(self, load: Load[T], key: str) -> Awaitable[Mapping[str, T] | None]:
        if load not in self._shared_reads:
            self._shared_reads[load] = Batcher(partial(self._read_together, load))
        return self._shared_reads[load].join(key)

    async def _read_together(self, load: Load[T], keys: Sequence[str]) -> Mapping[str, T] | None:
        """None if it failed, perhaps for one key or one row. Each then reads alone."""
        try:
            async with self._new_unit() as unit:
                return await load(unit, list(set(keys)))
        except OUTAGE:
            raise
        except Exception:
            return None

    async def _commit(self, units: Sequence[Unit], if_discarded: list[Callable[[], None]]) -> None:
        async with self._new_unit() as shared:
            # First, as the lack of a connection is no refusal, after which each would try alone.
            await shared.connect()
            shared.if_discarded = if_discarded
            for unit in units:
                shared.take_on(unit)
            await shared.commit()
        self._wake(shared.wakes)

    async def _try_together(self, units: Sequence[Unit]) -> bool:
        """False if it was refused, perhaps for the fault of one. Each then tries alone."""
        refused = asyncio.Event()
        try:
            await self._commit(units, [refused.set])
        except Exception:
            if not refused.is_set():
                raise
        return not refused.is_set()

    def _wake(self, topics: set[str]) -> None:
        # Sent after the commit and in bunches: a NOTIFY inside each transaction would make
        # all commits queue for one lock. It is only a hint, as every listener also polls.
        self._wakes |= topics
        if topics and (self._waker is None or self._waker.done()):
            self._waker = asyncio.create_task(self._send_wakes())

    async def _send_wakes(self) -> None:
        while self._wakes:
            topics, self._wakes = self._wakes, set()
            with suppress(*OUTAGE):
                async with self._new_unit() as unit:
                    await unit.execute(
                        "SELECT pg_notify(%(channel)s, %(topics)s)",
                        channel=WAKE_CHANNEL,
                        topics=" ".join(topics),
                    )
            await asyncio.sleep(WAKE_SPACING_SECONDS)


# The database is down or overloaded, which passes.
OUTAGE = (
    psycopg.OperationalError,
    errors.IdleInTransactionSessionTimeout,
    errors.ReadOnlySqlTransaction,
    PoolTimeout,
    TooManyRequests,
)


def is_lost_race(error: Exception) -> bool:
    if isinstance(error, errors.NotNullViolation):
        # An update under a version check writes NULL where the version or the counter has moved.
        return error.diag.column_name in ("version", "next_index")
    return isinstance(error, errors.UniqueViolation | errors.DeadlockDetected)


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
