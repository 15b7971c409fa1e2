"""Answers the two probes: whether the process is alive, and whether it should be given work."""

import asyncio
import hashlib
import json
import time

from gateway.infra.database import OUTAGE, Database, Unit
from gateway.infra.shutdown import SHUTDOWN

LIVENESS, READINESS = PROBES = "/livez", "/readyz"
DATABASE_SECONDS = 2
GIVE_UP_SECONDS = 10
# Anyone may ask, so the database is asked only this often.
REMEMBER_SECONDS = 2


class Health:
    """A node or a price source that is down makes no process unready: another would do no
    better, and payments can still be read."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._check: asyncio.Task[str | None] | None = None
        self._checked_at = 0.0

    async def answer(self, path: str) -> tuple[int, bytes]:
        """A status and a JSON body."""
        if path == LIVENESS:
            status, body = 200, {"status": "alive"}
        elif SHUTDOWN.has_begun:
            status, body = 503, {"status": "stopping"}
        elif installation := await self._installation():
            status, body = 200, {"status": "ready", "installation": installation}
        else:
            status, body = 503, {"status": "no_database"}
        return status, json.dumps(body).encode()

    async def _installation(self) -> str | None:
        is_old = time.monotonic() - self._checked_at > REMEMBER_SECONDS
        if self._check is None or (is_old and self._check.done()):
            self._check, self._checked_at = asyncio.create_task(self._ask()), time.monotonic()
        # The check is left running: cancelling a statement waits for a server that hangs.
        done, _ = await asyncio.wait([self._check], timeout=DATABASE_SECONDS)
        return done.pop().result() if done else None

    async def _ask(self) -> str | None:
        # Outside the pool, or a busy process would drop out and pass its load to the rest.
        try:
            async with asyncio.timeout(GIVE_UP_SECONDS), self._database.session() as connection:
                return await installation_tag(Unit(connection))
        except (*OUTAGE, TimeoutError):
            return None


async def installation_tag(unit: Unit) -> str:
    """Tells this gateway from any other, its restored copies too, and gives nothing away."""
    sql = "SELECT concat(key_check, extract(epoch FROM restored_at)) FROM installation"
    (identity,) = await unit.column(str, sql)
    return hashlib.sha256(identity.encode()).hexdigest()[:12]
