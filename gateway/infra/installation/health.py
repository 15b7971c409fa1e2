"""Answers the two probes: whether the process is alive, and whether payments can be taken."""

import asyncio
import hashlib
import json
import time
from typing import Literal

from psycopg import errors

from gateway.infra.db.database import OUTAGE, Database
from gateway.infra.db.unit import Unit
from gateway.infra.host.shutdown import SHUTDOWN

LIVENESS, READINESS = PROBES = "/livez", "/readyz"
DATABASE_SECONDS = 2
GIVE_UP_SECONDS = 10
# Anyone may ask, so the database is asked only this often.
REMEMBER_SECONDS = 2
PULSE_SECONDS = 5
# Long enough for a worker to be restarted unnoticed.
WORKER_GONE_SECONDS = 60

StorageFault = Literal["read_only", "disk_full"]
_NO_DATABASE = {"status": "no_database"}


class Health:
    """A node or a price source that is down makes no process unready: it stops only the networks
    that need it, and those are hidden from checkouts."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._check: asyncio.Task[dict[str, str]] | None = None
        self._started_at = self._checked_at = time.monotonic()

    async def answer(self, path: str) -> tuple[int, bytes]:
        """A status and a JSON body."""
        if path == LIVENESS:
            body = {"status": "alive"}
        elif SHUTDOWN.has_begun:
            body = {"status": "stopping"}
        else:
            body = await self._readiness()
        return 200 if body["status"] in ("alive", "ready") else 503, json.dumps(body).encode()

    async def _readiness(self) -> dict[str, str]:
        is_old = time.monotonic() - self._checked_at > REMEMBER_SECONDS
        if self._check is None or (is_old and self._check.done()):
            self._check, self._checked_at = asyncio.create_task(self._ask()), time.monotonic()
        # The check is left running: cancelling a statement waits for a server that hangs.
        done, _ = await asyncio.wait([self._check], timeout=DATABASE_SECONDS)
        return done.pop().result() if done else _NO_DATABASE

    async def _ask(self) -> dict[str, str]:
        # Outside the pool, or a busy process would drop out and pass its load to the rest.
        try:
            async with asyncio.timeout(GIVE_UP_SECONDS), self._database.session() as connection:
                unit = Unit(connection)
                status = await storage_fault(unit) or await self._worker_fault(unit) or "ready"
                return {"status": status, "installation": await installation_tag(unit)}
        except (*OUTAGE, TimeoutError):
            return _NO_DATABASE

    async def _worker_fault(self, unit: Unit) -> str | None:
        # Roles start in any order, so a silence counts only since this process began.
        silence = min(await worker_silence(unit), time.monotonic() - self._started_at)
        return "no_worker" if silence > WORKER_GONE_SECONDS else None


async def storage_fault(unit: Unit) -> StorageFault | None:
    """Why a database that answers could not store a payment.

    A small write proves nothing, as it fits into a page that is already on the disk. So this has
    the server spill a few hundred kilobytes to a temporary file, which leaves nothing behind.
    """
    if await unit.execute("SELECT WHERE current_setting('transaction_read_only')::bool"):
        return "read_only"
    try:
        await unit.execute("SET LOCAL work_mem = '64kB'")
        await unit.execute("SELECT count(*) FROM unnest(array_fill(repeat('x', 1000), '{256}'))")
    except errors.DiskFull:
        return "disk_full"
    except errors.ConfigurationLimitExceeded:
        pass  # The operator's temp_file_limit says nothing of the disk.
    finally:
        await unit.discard()
    return None


async def note_pulse(unit: Unit) -> None:
    await unit.execute("UPDATE installation SET worker_seen_at = now()")


async def worker_silence(unit: Unit) -> float:
    """The seconds since any worker's last pulse, or since 1970 if none has ever run."""
    sql = """
        SELECT extract(epoch FROM now() - coalesce(worker_seen_at, 'epoch'))::float8
        FROM installation
    """
    return (await unit.column(float, sql))[0]


async def installation_tag(unit: Unit) -> str:
    """Tells this gateway from any other, its restored copies too, and gives nothing away."""
    sql = "SELECT concat(key_check, extract(epoch FROM restored_at)) FROM installation"
    (identity,) = await unit.column(str, sql)
    return hashlib.sha256(identity.encode()).hexdigest()[:12]
