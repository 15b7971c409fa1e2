"""The `backup` command."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click
import psycopg

from gateway.core import clock
from gateway.core.errors import SetupError
from gateway.infra.db.cluster import database_url
from gateway.infra.db.database import first_line
from gateway.infra.host.private_files import new_private_file
from gateway.operations.backups.recovery_key import read_public_key
from gateway.operations.backups.taking import record_backup, take_backup, usual_name
from gateway.roles.configuration import configure

# The exit status when the data was written and the keys could not be.
KEYS_LEFT_OUT = 3


def run_backup(config: Path | None, name: str, with_keys: bool) -> None:
    if name.endswith("/") and not Path(name).is_dir():
        raise SetupError(f"There is no folder {name}")
    if name == "-" and sys.stdout.isatty():
        raise SetupError("A backup is not for a terminal. Send it to a file or a program.")
    settings, _ = configure(config, "backup")
    try:
        public_key, obstacle = read_public_key(settings) if with_keys else None, None
    except SetupError as error:
        public_key, obstacle = None, error

    try:
        with database_url(settings) as url:
            with _opened(name) as target:
                manifest = take_backup(target, url, settings, config, public_key)
            if obstacle:
                # Nor is it recorded, so the alert on the age of the last backup fires.
                text = "The data is saved, but the keys and the settings are NOT in this backup."
                click.echo(f"tillwatch: {text} {obstacle}", err=True)
                sys.exit(KEYS_LEFT_OUT)
            try:
                record_backup(url, manifest)
            except psycopg.Error as error:
                text = "The backup is complete, but the database could not take note of it."
                click.echo(f"{text} {first_line(error)}", err=True)
    except (OSError, psycopg.OperationalError) as error:
        raise SetupError(f"The backup has failed. {first_line(error)}") from None
    if with_keys:
        click.echo("Its keys and settings open with the recovery key. Keep it elsewhere.", err=True)


@contextmanager
def _opened(name: str) -> Iterator[IO[bytes]]:
    if name == "-":
        yield sys.stdout.buffer
        return
    path = Path(name, usual_name(clock.now())) if Path(name).is_dir() else Path(name)
    with new_private_file(path) as file:
        yield file
    click.echo(path)
