"""One watcher leads each network. The others wait, and take over when it dies or freezes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

from gateway.infra.db.database import OUTAGE, Database, first_line

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5


async def lead(
    database: Database, network: str, lease_seconds: float, work: Callable[[], Awaitable[None]]
) -> NoReturn:
    """The lock only saves calls to the node. The check on the cursor is what keeps two safe."""
    while True:
        try:
            await _lead_while_connected(database, network, lease_seconds, work)
        except* OUTAGE as errors:
            cause: BaseException = errors
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            log.warning("The database is not available: %s", first_line(cause))
        await asyncio.sleep(RETRY_SECONDS)


async def _lead_while_connected(
    database: Database, network: str, lease_seconds: float, work: Callable[[], Awaitable[None]]
) -> None:
    async with database.session() as session:
        # The server ends a session that goes quiet, which frees a frozen leader's lock.
        await session.execute(
            "SELECT set_config('idle_session_timeout', %s, false)",
            [f"{max(lease_seconds, 2 * RETRY_SECONDS)}s"],
        )
        while True:
            won = await session.execute(
                "SELECT WHERE pg_try_advisory_lock(hashtextextended(%s, 0))", [f"watch {network}"]
            )
            if won.rowcount:
                break
            await asyncio.sleep(RETRY_SECONDS)

        async def keep_session_alive() -> NoReturn:
            while True:
                await asyncio.sleep(lease_seconds / 4)
                await session.execute("SELECT")

        log.info("Watching %s", network)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(keep_session_alive())
            await work()
