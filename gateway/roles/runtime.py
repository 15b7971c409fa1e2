"""Gives a command its settings, database and vault, and stops it cleanly on a signal."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import uvloop

from gateway.core.errors import SetupError
from gateway.infra.db.cluster import database_url
from gateway.infra.db.connections import Connection
from gateway.infra.db.database import OUTAGE, Database, first_line
from gateway.infra.db.roles_login import confined
from gateway.infra.db.schema_version import check_schema
from gateway.infra.host.settings import Settings
from gateway.infra.host.shutdown import SHUTDOWN, let_finish
from gateway.infra.installation.secrets import Vault
from gateway.networks.catalog import Catalog
from gateway.operations.timekeeping import keep_time
from gateway.roles.config_follower import ConfigFollower
from gateway.roles.configuration import configure
from gateway.roles.signing_key_custody import leave_environments_key

log = logging.getLogger(__name__)

T = TypeVar("T")

OBJECTS_BETWEEN_COLLECTIONS = 10_000
STATEMENT_SECONDS = 120
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    catalog: Catalog
    database: Database
    vault: Vault


def run_with(
    settings: Settings, catalog: Catalog, url: str, work: Callable[[Runtime], Awaitable[T]]
) -> T:
    async def run() -> T:
        async with Database(url) as database:
            await database.run(vault.check_against_database)
            return await work(Runtime(settings, catalog, database, vault))

    try:
        check_schema(url)
        vault = Vault.open(settings)
        return uvloop.run(run())
    except OUTAGE as error:
        # A role that has started waits for the database. Before that, it is started again.
        raise SetupError(f"The database is not available: {first_line(error)}") from None


def run_role(
    config: Path | None,
    name: str,
    role: Callable[[Runtime], Awaitable[None]],
    monitoring_port: int | None = None,
    *,
    takes_requests: bool = False,
    follows_config: bool = True,
    signs: bool = False,
) -> None:
    """`monitoring.port` is for the role that takes requests, as all may share a host."""

    async def monitored_role(runtime: Runtime) -> None:
        async with AsyncExitStack() as stack:
            if port := settings.monitoring.port if takes_requests else monitoring_port:
                from gateway.operations.monitoring.listener import monitored

                await stack.enter_async_context(
                    monitored(settings, catalog, runtime.database, port)
                )
            stack.callback(asyncio.create_task(keep_time(runtime.database, name)).cancel)
            if config and follows_config:
                follower = ConfigFollower(config, settings, catalog)
                stack.callback(asyncio.create_task(follower.follow()).cancel)
            await role(runtime)

    async def until_signalled(runtime: Runtime) -> None:
        task, signalled = asyncio.create_task(monitored_role(runtime)), asyncio.Event()
        hurried, loop = asyncio.Event(), asyncio.get_running_loop()

        async def stop() -> None:
            await signalled.wait()
            SHUTDOWN.has_begun = True
            log.info("Stopping")
            if takes_requests:
                with suppress(TimeoutError):
                    async with asyncio.timeout(settings.web.drain_seconds):
                        await hurried.wait()
            await let_finish(lambda: SHUTDOWN.awaited)
            # A task group drops a cancellation that comes together with an error.
            while task.cancel():
                await asyncio.sleep(settings.finish_seconds + 1)

        _on_stop_signal(
            lambda: loop.call_soon_threadsafe(signalled.set),
            lambda: loop.call_soon_threadsafe(hurried.set),
        )
        stopper = asyncio.create_task(stop())
        with suppress(asyncio.CancelledError):
            await task
        stopper.cancel()

    if not signs:
        leave_environments_key()
    # Until the loop takes over, so that the private cluster is stopped on the way out.
    _on_stop_signal(sys.exit)
    settings, catalog = configure(config, name, with_signing_key=signs)
    SHUTDOWN.finish_seconds = settings.finish_seconds
    Connection.patience_seconds = STATEMENT_SECONDS
    # The collector is spared the libraries, and the objects of a batch that is under way.
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    with database_url(settings) as url:
        run_with(
            settings, catalog, url if settings.database_url else confined(url), until_signalled
        )


def _on_stop_signal(stop: Callable[[], object], hurry: Callable[[], object] = lambda: None) -> None:
    """Only the first one stops, as a second would cut the cleaning up short."""

    def handle(*_: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.signal(signal.SIGINT, lambda *_: hurry())
        stop()

    for number in _STOP_SIGNALS:
        signal.signal(number, handle)
