"""Gives a command its settings, database and vault, and stops it cleanly on a signal."""

import asyncio
import signal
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
        task = asyncio.ensure_future(role(runtime))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    # Until the loop takes over, so that the private cluster is stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings, catalog = configure(config, name)
    with suppress(KeyboardInterrupt), database_url(settings) as url:
        run_with(settings, catalog, url, until_signalled)
