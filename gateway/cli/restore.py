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

from gateway.cli.configuration import configure
from gateway.core import clock
from gateway.core.errors import Invalid, SetupError
from gateway.infra.cluster import database_url
from gateway.infra.database import Database, Unit
from gateway.infra.migrate import upgrade_schema
from gateway.infra.private_files import new_private_file
from gateway.infra.schema_version import (
    check_reachable,
    is_restore_loaded,
    require_restore_finished,
)
from gateway.infra.secrets import key_file
from gateway.infra.settings import Settings
from gateway.networks.catalog import Catalog
from gateway.operations import backups, restoring
from gateway.operations.archive import CONFIG, Archive, read_archive, write_archive
from gateway.operations.restoring import Resumed
from gateway.operations.skipping import MAX_SKIP, Skip
from gateway.payments.wallet_report import gap_limit

NEXT_STEPS = """
Next:
  1. Take a new backup. Restoring the old one again could issue addresses a second time.
  2. Start the gateway. The watchers go over the time since, and money that they find for
     payments the backup lacks is listed as unmatched.
  3. Once they have caught up, run: tillwatch doctor
     Payouts stay frozen until then, and longer if a hot wallet has sent any since the backup.
     On Bitcoin, an owner resumes them under Balances, after reading the wallet's history.
  4. Do again what was done since: keys revoked, people removed, wallets changed."""


def run_restore(config: Path | None, source: IO[bytes], replace: bool, skip: Sequence[str]) -> None:
    with ExitStack() as stack:
        if not source.seekable():
            pipe, source = source, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, source)
        archive = stack.enter_context(read_archive(source))
        if config and not config.exists():
            if (text := archive.file(CONFIG)) is None:
                raise SetupError(f"This backup holds no settings. Put your own at {config}.")
            config.parent.mkdir(parents=True, exist_ok=True)
            _write(config, text)
            click.echo(f"Wrote the backup's settings to {config}")
        settings, catalog = configure(config, "restore")
        counts = _counts_by_scope(skip, catalog)
        _require_key(settings, archive)
        _require_signing_key(settings, archive)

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
                _save_what_is_there(url, settings, config)
            restoring.begin_restore(connection)
            _install_keys(settings, archive)
            archive.load_into(url)
            connection.execute("ANALYZE")
        _resume(url, lambda unit: restoring.finish_restore(unit, catalog, counts, clock.now()))


def run_after_restore(config: Path | None, skip: Sequence[str]) -> None:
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
        if is_loaded:
            _resume(url, lambda unit: restoring.finish_restore(unit, catalog, counts, clock.now()))
        else:
            _resume(url, lambda unit: restoring.resume(unit, catalog, counts, {}, clock.now()))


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


def _require_key(settings: Settings, archive: Archive) -> None:
    """The key that will be in force afterwards has to open the backup."""
    path = key_file(settings, "secret")
    if not settings.secret_key and archive.file(path.name):
        return
    if not settings.secret_key and not path.exists():
        raise SetupError(f"This backup holds no keys. Put your own in {path.parent}.")
    backups.require_key_of(archive.manifest, settings)


def _require_signing_key(settings: Settings, archive: Archive) -> None:
    """Likewise, but a host with no worker needs none."""
    path = key_file(settings, "signing")
    if settings.signing_key or (path.exists() and not archive.file(path.name)):
        backups.require_signing_key_of(archive.manifest, settings)


def _save_what_is_there(url: str, settings: Settings, config: Path | None) -> None:
    settings.data_path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = settings.data_path / backups.usual_name(clock.now(), "replaced")
    files = backups.files_to_keep(settings, config)
    with new_private_file(path) as file:
        write_archive(file, url, backups.describe_database(url), files)
    click.echo(f"Saved what the database held as {path}")


def _install_keys(settings: Settings, archive: Archive) -> None:
    for name, setting in backups.configured_keys(settings).items():
        path, key = settings.data_path / name, archive.file(name)
        if setting or key is None or (path.exists() and path.read_bytes() == key):
            continue
        settings.data_path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists():
            aside = path.rename(f"{path}.replaced-{clock.now():%Y%m%dT%H%M%SZ}")
            click.echo(f"Moved another key aside, to {aside}")
        _write(path, key)


def _write(path: Path, content: bytes) -> None:
    with new_private_file(path) as file:
        file.write(content)


def _resume(url: str, work: Callable[[Unit], Awaitable[Resumed]]) -> None:
    async def run() -> list[str]:
        async with Database(url) as database, database.unit() as unit:
            resumed = await work(unit)
            return [
                f"The data is as it was at {resumed.as_of:%Y-%m-%d %H:%M:%S} UTC.",
                *[await _describe(unit, skip) for skip in resumed.skips],
            ]

    upgrade_schema(url)
    click.echo("\n".join([*uvloop.run(run()), NEXT_STEPS]))


async def _describe(unit: Unit, skip: Skip) -> str:
    wallet, network = skip.wallet, skip.network
    names = ", ".join(sorted(wallet.confirmed_on)) or wallet.scope
    line = (
        f"{skip.store.name}, {'its' if wallet.active else 'an old'} wallet on {names}: "
        f"skipped addresses {skip.first} to {skip.end - 1}"
    )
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
