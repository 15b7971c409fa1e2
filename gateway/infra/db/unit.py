"""One piece of work on the database.

A request or a job is one `Unit`, which is all or nothing. Round trips are the cost, so it opens its
transaction only at the first statement that writes or locks, and needs none if all of its writes
are gathered, as those go in one statement. Rows travel as JSON in both directions: msgspec turns
them into typed structs much faster than a row factory would.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec
import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from gateway.core.errors import Refusal
from gateway.infra.db.connections import Connection
from gateway.infra.db.pool import Pool

T = TypeVar("T")
Cursor = psycopg.AsyncCursor[Any]
Check = Callable[["Unit", list[T]], Awaitable[None]]
Load = Callable[["Unit", Sequence[str]], Awaitable[Mapping[str, T]]]
Reader = Callable[[Load[Any], str], Awaitable[Mapping[str, Any] | None]]

_QUERY = re.compile(r"[\s(]*(SELECT|WITH)\b", re.IGNORECASE)
_WRITE_OR_LOCK = re.compile(r"\b(INSERT|UPDATE|DELETE|MERGE|SHARE)\b|_xact_lock", re.IGNORECASE)

_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, eq=False)
class Write:
    """One or more CTEs, without the WITH, that take their rows as JSON from `%(name)s`."""

    name: str
    sql: str
    # It does with a row the same whatever rows come with it, or else fails.
    shareable: bool = False
    # Its CTE that locks rows and returns them. That runs before the statement's other writes, as
    # the lock would in a transaction. The other way round, the two could deadlock.
    locks_in: str | None = None


class LostRace(Exception):
    """Another process got there first. Running the unit again will see its work."""


class Unit:
    """One all-or-nothing piece of work. Services add to it; `Database` commits it."""

    def __init__(
        self, connection: Connection | None, pool: Pool | None = None, reader: Reader | None = None
    ) -> None:
        self._pool = pool
        self._reader = reader
        self._held = connection
        self._is_apart = False
        self._writes: dict[Write, list[object]] = {}
        self._checks: dict[Check[Any], list[object]] = {}
        self.wakes: set[str] = set()
        # It is run again if it loses a race, and has lost none so far.
        self.can_afford_race = False
        # Called only if it is certain that nothing was committed.
        self.if_discarded: list[Callable[[], None]] = []
        # Called once the work so far is committed, and never if it is undone.
        self.if_committed: list[Callable[[], None]] = []
        # Called however it ends, when it holds no lock any more.
        self.at_end: list[Callable[[], None]] = []

    async def connect(self) -> Connection:
        """A statement does this by itself. The unit then keeps the connection."""
        if self._held is None:
            if self._pool is None:
                raise RuntimeError("the unit has ended")
            self._held = await self._pool.getconn()
        return self._held

    @property
    def is_cut_off(self) -> bool:
        return self._held is not None and self._held.broken

    @property
    def _status(self) -> int:
        return self._held.pgconn.transaction_status if self._held else TransactionStatus.IDLE

    @property
    def in_transaction(self) -> bool:
        return self._status != TransactionStatus.IDLE

    @property
    def may_go_without_locks(self) -> bool:
        """It may leave it to its writes to find out that what it has read is out of date."""
        return self.can_afford_race and not self.in_transaction

    async def _begin(self) -> None:
        if not self.in_transaction and not self._is_apart:
            await self._run("BEGIN")

    async def _send(self, sql: str, params: Mapping[str, object]) -> Cursor:
        if not _only_reads(sql):
            await self._begin()
        return await self._run(sql, params)

    async def _run(self, sql: str, params: Mapping[str, object] | None = None) -> Cursor:
        return await (self._held or await self.connect()).execute(sql, params)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Each statement of the block commits by itself, and stands even if the unit fails."""
        if self.in_transaction:
            raise RuntimeError("the unit has written or locked already")
        self._is_apart = True
        try:
            yield
        finally:
            self._is_apart = False

    async def lock(self, name: str) -> None:
        """Holds a named lock until the unit ends."""
        await self.execute("SELECT pg_advisory_xact_lock(hashtextextended(%(name)s, 0))", name=name)

    async def execute(self, sql: str, /, **params: object) -> int:
        return (await self._send(sql, params)).rowcount

    async def rows(self, shape: type[T], sql: str, /, **params: object) -> list[T]:
        """`{fields}` in a statement stands for the columns that are named as those of `shape`."""
        return await self.rows_after("", shape, sql, **params)

    async def rows_after(self, cte: str, shape: type[T], sql: str, /, **params: object) -> list[T]:
        """`sql` may read from `cte`, which may write: PostgreSQL does not let those nest."""
        key: Any = shape
        cursor = await self._send(_as_json(cte, key, sql), params)
        (document,) = await cursor.fetchone() or (None,)
        return _decoder(shape).decode(document) if document else []

    async def row(self, shape: type[T], sql: str, /, **params: object) -> T | None:
        rows = await self.rows(shape, sql, **params)
        return rows[0] if rows else None

    async def column(self, shape: type[T], sql: str, /, **params: object) -> list[T]:
        cursor = await self._send(sql, params)
        return [row[0] for row in await cursor.fetchall()]

    async def read_shared(self, load: Load[T], key: str) -> T | None:
        """Units that ask together share one call of `load`, which begins after all have asked."""
        found: Mapping[str, T] | None = None
        if self._reader and not self.in_transaction:
            # Or those that wait could leave no connection for the read.
            await self.release()
            found = await self._reader(load, key)
        if found is None:
            found = await load(self, [key])
        return found.get(key)

    def add(self, write: Write, *rows: object) -> None:
        """The rows are written at the end, and the unit's own reads do not see them."""
        if rows:
            self._writes.setdefault(write, []).extend(rows)

    def check_at_commit(self, check: Check[T], item: T) -> None:
        """`check` runs before the gathered writes and in their transaction, once for all the units
        that share it. So they can take one turn at a lock. A refusal is a lost race."""
        self._checks.setdefault(check, []).append(item)

    @property
    def can_share_commit(self) -> bool:
        shareable = all(write.shareable for write in self._writes)
        return bool(self._writes) and shareable and not self.in_transaction

    def take_on(self, other: "Unit") -> None:
        for write, rows in other._writes.items():
            self.add(write, *rows)
        for check, items in other._checks.items():
            self._checks.setdefault(check, []).extend(items)
        self.wakes |= other.wakes
        self.if_committed += other.if_committed

    async def flush(self) -> None:
        """Writes what was added so far. One statement's writes happen in no set order."""
        if self._writes or self._checks:
            await self._begin()
            await self._send_gathered()

    async def _send_gathered(self) -> None:
        while self._checks:
            # In one order, as each may lock.
            check = min(self._checks, key=lambda each: each.__module__)
            try:
                await check(self, self._checks.pop(check))
            except Refusal as refusal:
                raise LostRace(refusal.detail) from None
        if self._writes:
            writes, self._writes = self._writes, {}
            params = {write.name: as_json(rows) for write, rows in writes.items()}
            await self._run(_combined(tuple(writes)), params)

    @asynccontextmanager
    async def savepoint(self) -> AsyncIterator[None]:
        """If the block fails, only its own work is undone."""
        await self._begin()
        await self.flush()
        earlier = len(self.if_committed)
        async with (await self.connect()).transaction():
            try:
                yield
                await self.flush()
            except BaseException:
                self._writes, self._checks = {}, {}
                del self.if_committed[earlier:]
                raise

    @asynccontextmanager
    async def disconnected(self) -> AsyncIterator[None]:
        """Lends the connection to others for the block, unless the unit has written or locked."""
        if self._pool and not self.in_transaction:
            await self.release()
        yield

    async def release(self) -> None:
        connection, self._held = self._held, None
        if connection and self._pool:
            await self._pool.putconn(connection)

    async def end(self) -> None:
        try:
            await self.release()
        finally:
            self._pool = None
            while self.at_end:
                self.at_end.pop()()

    async def commit(self) -> None:
        await self._send_gathered()
        if self._status == TransactionStatus.INERROR:
            # PostgreSQL would answer COMMIT with a rollback, and no error.
            raise errors.InFailedSqlTransaction("a statement of this unit has failed")
        if self.in_transaction:
            await self._run("COMMIT")
        self.if_discarded = []
        while self.if_committed:
            self.if_committed.pop(0)()

    async def discard(self) -> None:
        self._writes, self._checks, self.if_committed = {}, {}, []
        if self.in_transaction:
            await self._run("ROLLBACK")
        while self.if_discarded:
            self.if_discarded.pop()()


def as_json(value: object) -> str:
    return _encode(value).decode()


@lru_cache(maxsize=1024)
def _only_reads(sql: str) -> bool:
    return bool(_QUERY.match(sql)) and not _WRITE_OR_LOCK.search(sql)


@lru_cache(maxsize=512)
def _as_json(cte: str, shape: Any, sql: str) -> str:
    sql = f"WITH {cte}{cte and ','} found AS ({sql}) SELECT json_agg(found)::text FROM found"
    return sql.replace("{fields}", ", ".join(f'"{name}"' for name in shape.__struct_fields__))


@cache
def _combined(writes: Sequence[Write]) -> str:
    first = sorted(f"(SELECT count(*) FROM {each.locks_in})" for each in writes if each.locks_in)
    sql = f"WITH {','.join(write.sql for write in writes)} SELECT {','.join(first)}"
    # Without its indentation, as psycopg parses a statement of over 4,096 bytes anew each time.
    return "\n".join(map(str.strip, sql.splitlines()))


@cache
def _cached_decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[shape])


def _decoder(shape: type[T]) -> msgspec.json.Decoder[list[T]]:
    key: Any = shape
    return _cached_decoder(key)
