"""The `restore` and `after-restore` commands."""

import re
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import click
import psycopg
import uvloop

from gateway.cli.upkeep.restored_keys import KeyOptions, RestoredKeys
from gateway.core import clock
from gateway.core.errors import Invalid, SetupError
from gateway.infra.db.cluster import database_url
from gateway.infra.db.database import Database
from gateway.infra.db.migrate import upgrade_schema
from gateway.infra.db.schema_version import (
    check_reachable,
    is_restore_loaded,
    require_restore_finished,
)
from gateway.infra.db.unit import Unit
from gateway.infra.host.private_files import new_private_file
from gateway.infra.host.settings import Settings
from gateway.infra.installation.secrets import create_key_files, vaults_here
from gateway.networks.catalog import Catalog
from gateway.networks.network import PerQuoteNetwork
from gateway.networks.shared import SharedNetwork
from gateway.operations.backups import recovery_key, restoring, taking
from gateway.operations.backups.address_skips import MAX_SKIP, Skip
from gateway.operations.backups.archive import read_archive
from gateway.operations.backups.lost_keys import give_up_what_is_lost
from gateway.operations.backups.restoring import Resumed
from gateway.operations.keys import rotation
from gateway.payments.reports.wallet_report import gap_limit
from gateway.roles.configuration import configure

NEXT_STEPS = """
Next:
  1. Take a new backup. Restoring the old one again could issue addresses a second time.
  2. Start the gateway. The watchers go over the time since, and money that they find for
     payments the backup lacks is listed as unmatched.
  3. Once they have caught up, run: tillwatch doctor
     Payouts stay frozen until then, and longer if a hot wallet has sent any since the backup.
     Where your own wallet pays them, an owner reads its history and resumes them under Balances.
  4. Do again what was done since: keys revoked, people removed, wallets changed."""


def run_restore(
    config: Path | None, source: IO[bytes], replace: bool, skip: Sequence[str], options: KeyOptions
) -> None:
    with ExitStack() as stack:
        if not source.seekable():
            pipe, source = source, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, source)
        archive = stack.enter_context(read_archive(source))
        keys = RestoredKeys(archive, options)
        if config:
            keys.provide_config(config)
        settings, catalog = configure(config, "restore")
        counts = _counts_by_scope(skip, catalog)
        keys.choose(settings)

        url = stack.enter_context(database_url(settings))
        check_reachable(url)
        archive.require_loadable(url)
        with psycopg.connect(url, autocommit=True) as connection:
            restoring.require_stopped(connection)
            if restoring.holds_a_gateway(connection):
                if not replace:
                    raise SetupError(
                        "The database holds a gateway already. Nothing was changed. "
                        "Use an empty one, or --replace, which first saves what is there."
                    )
                _save_what_is_there(url, settings)
            restoring.begin_restore(connection)
            keys.install(settings)
            archive.load_into(url)
            connection.execute("ANALYZE")
        _resume(
            url,
            settings,
            options.new_keys,
            lambda unit: restoring.finish_restore(unit, catalog, counts, clock.now()),
        )


def run_after_restore(config: Path | None, skip: Sequence[str], new_keys: bool) -> None:
    settings, catalog = configure(config, "restore")
    counts = _counts_by_scope(skip, catalog)
    with database_url(settings) as url:
        check_reachable(url)
        with psycopg.connect(url, autocommit=True) as connection:
            restoring.require_stopped(connection)
            # As when the backup's schema was refused, and has been mended since.
            is_loaded = is_restore_loaded(connection)
            if not is_loaded:
                require_restore_finished(connection)
                if not restoring.holds_a_gateway(connection):
                    raise SetupError("This database holds no gateway.")

        async def resume(unit: Unit) -> Resumed:
            if is_loaded:
                return await restoring.finish_restore(unit, catalog, counts, clock.now())
            return await restoring.resume(unit, catalog, counts, {}, clock.now())

        _resume(url, settings, new_keys, resume)


def _counts_by_scope(options: Sequence[str], catalog: Catalog) -> dict[str, int]:
    counts = {}
    # A count for one network wins over one for all, in whichever order they were given.
    for option in sorted(options, key=lambda each: "=" in each):
        name, _, count = option.rpartition("=")
        if not re.fullmatch("[0-9]{1,9}", count.strip()) or not 0 < int(count) <= MAX_SKIP:
            raise Invalid("--skip", f"must be COUNT or NETWORK=COUNT, with 1 to {MAX_SKIP}")
        for network in [catalog.named(name)] if name else catalog.values():
            counts[network.scope] = int(count)
    return counts


def _save_what_is_there(url: str, settings: Settings) -> None:
    """Its keys stay in the data folder."""
    settings.data_path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = settings.data_path / taking.usual_name(clock.now(), "replaced")
    with new_private_file(path) as file:
        taking.take_backup(file, url, settings, None, None)
    click.echo(f"Saved what the database held as {path}")


def _resume(
    url: str, settings: Settings, new_keys: bool, work: Callable[[Unit], Awaitable[Resumed]]
) -> None:
    async def run() -> list[str]:
        async with Database(url) as database:
            async with database.unit() as unit:
                losses = await give_up_what_is_lost(unit, vaults, clock.now()) if new_keys else []
                resumed = await work(unit)
                lines = [
                    f"The data is as it was at {resumed.as_of:%Y-%m-%d %H:%M:%S} UTC.",
                    *[await _describe(unit, skip) for skip in resumed.skips],
                ]
            for name in await rotation.catch_up(database, vaults):
                lines.append(f"It is from before the {name} key was rotated. That is done again.")
        return lines + losses

    upgrade_schema(url)
    if new_keys:
        create_key_files(settings)
    vaults = vaults_here(settings)
    click.echo("\n".join(uvloop.run(run())))
    if not recovery_key.is_set_up(settings):
        click.echo(f"\n{recovery_key.NONE_IS_SET_UP}, and backups need one. {recovery_key.REMEDY}")
    click.echo(NEXT_STEPS)


async def _describe(unit: Unit, skip: Skip) -> str:
    wallet, network = skip.wallet, skip.network
    names = ", ".join(sorted(wallet.confirmed_on)) or wallet.scope
    kind = "wallet" if wallet.role == "cold" else wallet.role
    whose = f"{skip.store.name}, {'its' if wallet.active else 'an old'} {kind} on {names}"
    if isinstance(network, PerQuoteNetwork):
        if network.finds_lost(wallet.destination):
            return f"{whose}: the watcher will ask it for what it issued after the backup."
        return (
            f"{whose}: what it issued after the backup CANNOT be found. "
            "Compare the wallet's history since then with your orders."
        )
    if isinstance(network, SharedNetwork):
        return f"{whose}: for a week, it asks for amounts of a kind kept back for a restore."
    line = f"{whose}: skipped addresses {skip.first} to {skip.end - 1}"
    if network is None:
        return (
            f"{line}. They are NOT watched, as their network is not in the settings. "
            "If it is in use, add it and run: tillwatch after-restore"
        )
    if network.needs_gapless_addresses and wallet.active:
        # The next address to be issued lengthens the last stride by one.
        needed = await gap_limit(unit, wallet.counter_id)
        return f"{line}. Set the gap limit of your own wallet to {needed} or more."
    return f"{line}."
