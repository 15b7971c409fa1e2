"""The `export-addresses` command."""

from pathlib import Path
from typing import IO

from gateway.clearing.sweeps.address_list import address_list
from gateway.infra.db.cluster import database_url
from gateway.roles.configuration import configure
from gateway.roles.runtime import Runtime, run_with
from gateway.stores.stores import load_store, store_ids


def run_export(config: Path | None, target: IO[bytes], ahead: int) -> None:
    async def export(runtime: Runtime) -> None:
        async with runtime.database.unit() as unit:
            stores = [await load_store(unit, each) for each in await store_ids(unit)]
        async for lines in address_list(runtime.database, stores, ahead):
            target.write(lines)

    settings, catalog = configure(config, "export")
    with database_url(settings) as url:
        run_with(settings, catalog, url, export)
