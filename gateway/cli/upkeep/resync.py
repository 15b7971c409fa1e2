"""The `resync` command."""

from pathlib import Path

import click

from gateway.chain.tips import load_tip, request_restart
from gateway.core.errors import Invalid, SetupError
from gateway.infra.db.cluster import database_url
from gateway.roles.configuration import configure
from gateway.roles.runtime import Runtime, run_with


def run_resync(config: Path | None, network_name: str, height: int) -> None:
    settings, catalog = configure(config, "resync")
    network = catalog.named(network_name)
    name = network.name

    async def request(runtime: Runtime) -> None:
        async with runtime.database.unit() as unit:
            tip = await load_tip(unit, name)
            if tip is None:
                raise SetupError(f"{name} has not been followed yet.")
            if network.has_blocks and height > tip.height:
                raise Invalid(
                    "HEIGHT", f"{name} is read up to {tip.height}; no block may be skipped"
                )
            await request_restart(unit, name, height)

    with database_url(settings) as url:
        run_with(settings, catalog, url, request)
    start = f"about block {height}" if network.has_blocks else "when its wallets were set"
    click.echo(f"The watcher of {name} will read it again from {start}.")
