"""The `rotate-keys` command."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from gateway.clearing.sending.signers import check_signing_key
from gateway.core.errors import SetupError
from gateway.infra.db.cluster import database_url
from gateway.infra.host.settings import Settings
from gateway.infra.installation.secrets import KeyName, Vault, add_key, configured_key
from gateway.operations.keys.rotation import KEYS_LOCK, finish_rotation, unfinished
from gateway.roles.configuration import configure
from gateway.roles.runtime import Runtime, run_with


def run_rotate_keys(config: Path | None, names: Sequence[KeyName]) -> None:
    settings, catalog = configure(config, "rotate-keys")
    with database_url(settings) as url:
        run_with(settings, catalog, url, partial(_rotate, names))
    if "signing" in names:
        click.echo(
            "The gas and hot wallets get new addresses, and the worker moves their money there. "
            "Balances shows both."
        )
    click.echo(
        "\nNext:\n"
        "  1. Run tillwatch backup, and move the file away. No earlier backup has the new keys.\n"
        "  2. If other hosts were stopped meanwhile, give them the new keys before they start."
    )


async def _rotate(names: Sequence[KeyName], runtime: Runtime) -> None:
    settings, database = runtime.settings, runtime.database
    async with database.session() as session:
        await session.execute(f"SELECT pg_advisory_lock({KEYS_LOCK})")
        vaults = {name: _open(settings, name) for name in names}
        async with database.unit() as unit:
            if "signing" in vaults:
                await check_signing_key(unit, vaults["signing"])
            begun = await unfinished(unit, vaults)
        fresh = [name for name in names if name not in begun]
        _require_files(settings, fresh)
        for name in fresh:
            add_key(settings, name)
            vaults[name].reload()
        await finish_rotation(database, vaults)
    for name, vault in vaults.items():
        how = "Rotated" if name in fresh else "Finished the rotation of"
        click.echo(f"{how} the {name} key. The new one's fingerprint is {vault.fingerprint}.")


def _open(settings: Settings, name: KeyName) -> Vault:
    try:
        return Vault.open(settings, name)
    except SetupError:
        raise SetupError(
            f"The {name} key is not here. Run this where a worker runs, or use --secret."
        ) from None


def _require_files(settings: Settings, names: Sequence[KeyName]) -> None:
    if given := [name for name in names if configured_key(settings, name)]:
        where = " and ".join(f"{name}_key (TILLWATCH_{name.upper()}_KEY)" for name in given)
        raise SetupError(
            f"Nothing was changed, as this command cannot write to your settings. To {where}, "
            "add a comma and a new key from `openssl rand -hex 32`, after what is there. "
            "Do so wherever it is set, restart those roles, and run this again."
        )
