"""The `backup` command."""

import sys
from pathlib import Path

import click

from gateway.cli.configuration import configure
from gateway.core import clock
from gateway.core.errors import SetupError
from gateway.infra.cluster import database_url
from gateway.infra.private_files import new_private_file
from gateway.operations.backups import record_backup, take_backup, usual_name


def run_backup(config: Path | None, name: str, with_keys: bool) -> None:
    target = Path(name)
    if name.endswith("/") and not target.is_dir():
        raise SetupError(f"There is no folder {name}")
    settings, _ = configure(config, "backup")
    with database_url(settings) as url:
        if name == "-":
            if sys.stdout.isatty():
                raise SetupError("A backup is not for a terminal. Send it to a file or a program.")
            try:
                manifest = take_backup(sys.stdout.buffer, url, settings, config, with_keys)
            except OSError as error:
                raise SetupError(f"The backup cannot be written: {error.strerror}") from None
        else:
            path = target / usual_name(clock.now()) if target.is_dir() else target
            with new_private_file(path) as file:
                manifest = take_backup(file, url, settings, config, with_keys)
            click.echo(path)
        record_backup(url, manifest)
    if with_keys:
        click.echo("It holds the keys and the settings. Keep it secret, and elsewhere.", err=True)
