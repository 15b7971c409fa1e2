"""Gives a command its settings, database and vault, and stops it cleanly on a signal."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import uvloop

from gateway.cli.configuration import configure
from gateway.infra.cluster import database_url
from gateway.infra.database import Database
from gateway.infra.schema_version import check_schema
from gateway.infra.secrets import Vault
from gateway.infra.settings import Settings
from gateway.networks.catalog import Catalog

T = TypeVar("T")

SECONDS_TO_STOP = 6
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
    check_schema(url)
    vault = Vault.open(settings)

    async def run() -> T:
        async with Database(url) as database:
            await database.run(vault.check_against_database)
            return await work(Runtime(settings, catalog, database, vault))

    return uvloop.run(run())


def run_role(config: Path | None, name: str, role: Callable[[Runtime], Awaitable[None]]) -> None:
    async def until_signalled(runtime: Runtime) -> None:
        task, loop = asyncio.ensure_future(role(runtime)), asyncio.get_running_loop()

        def stop() -> None:
            task.cancel()
            # A task group drops a cancellation that comes together with an error.
            loop.call_later(SECONDS_TO_STOP, stop)

        _on_stop_signal(lambda: loop.call_soon_threadsafe(stop))
        with suppress(asyncio.CancelledError):
            await task

    # Until the loop takes over, so that the private cluster is stopped on the way out.
    _on_stop_signal(sys.exit)
    settings, catalog = configure(config, name)
    with database_url(settings) as url:
        run_with(settings, catalog, url, until_signalled)


def _on_stop_signal(stop: Callable[[], object]) -> None:
    """Only the first one counts, as a second would cut the cleaning up short."""

    def handle(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        stop()

    for number in _STOP_SIGNALS:
        signal.signal(number, handle)
