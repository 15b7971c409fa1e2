"""The `wallet` command."""

from pathlib import Path

import click

from gateway.cli.configuration import configure
from gateway.cli.runtime import Runtime, run_with
from gateway.core import clock
from gateway.core.errors import SetupError
from gateway.infra.cluster import database_url
from gateway.stores.stores import load_store, store_ids
from gateway.stores.wallets import confirm_wallet


def run_wallet(config: Path | None, network_name: str, text: str) -> None:
    settings, catalog = configure(config, "wallet")
    network = catalog.named(network_name)

    async def confirm(runtime: Runtime) -> None:
        async with runtime.database.unit() as unit:
            ids = await store_ids(unit)
            if not ids:
                raise SetupError("There is no store yet. Create one with: tillwatch init")
            before = await load_store(unit, ids[0])
            destination = await confirm_wallet(unit, before, network, text, clock.now())
            after = (await load_store(unit, before.id)).wallet_for(network)
        click.echo(f"{before.name} takes payments on {network.name}, paid to {destination}.")
        old = before.wallet_for(network)
        if old and after and (lapsed := sorted(old.confirmed_on - after.confirmed_on)):
            click.echo(f"This replaces its wallet on {', '.join(lapsed)} too: confirm it there.")

    with database_url(settings) as url:
        run_with(settings, catalog, url, confirm)
