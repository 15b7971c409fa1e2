"""Finds the settings and the keys for a restore: on this machine first, and else in the backup."""

from dataclasses import dataclass
from pathlib import Path

import click

from gateway.cli.setup.new_config import new_config
from gateway.cli.setup.recovery_key import with_recovery_key
from gateway.core import clock
from gateway.core.errors import Invalid, SetupError
from gateway.infra.host.private_files import new_private_file
from gateway.infra.host.settings import Settings
from gateway.infra.installation.secrets import (
    KEY_NAMES,
    KeyName,
    Vault,
    configured_key,
    key_file,
    parse_keys,
    read_keys,
)
from gateway.operations.backups import recovery_key
from gateway.operations.backups.archive import CONFIG, Archive
from gateway.operations.backups.taking import wrong_key

IF_LOST = "--new-keys restores the data without them, and lists what has to be set up again."


@dataclass(frozen=True)
class KeyOptions:
    recovery_key_file: str | None
    new_keys: bool


class RestoredKeys:
    def __init__(self, archive: Archive, options: KeyOptions) -> None:
        self._archive = archive
        self._options = options
        self._recovery_key: str | None = None
        self._to_install: dict[Path, bytes] = {}
        if options.recovery_key_file:
            self._unseal()

    def provide_config(self, config: Path) -> None:
        if config.exists():
            return
        if not self._options.new_keys:
            self._unseal()
        if text := self._archive.files.get(CONFIG):
            _write(config, text)
            click.echo(f"Wrote the backup's settings to {config}")
        elif self._options.new_keys:
            _write(config, new_config(None, None).encode())
            click.echo(
                f"Wrote new settings to {config}. Before you start the gateway, set public_url "
                "there, add each network with tillwatch network add, and run after-restore."
            )
        else:
            raise SetupError(f"This backup holds no settings. Put your own at {config}. {IF_LOST}")

    def choose(self, settings: Settings) -> None:
        """Refuses unless the keys that will be in force open the backup. It changes nothing."""
        for name in KEY_NAMES:
            here, path = _keys_here(settings, name), key_file(settings, name)
            fits = bool(here) and self._archive.manifest.goes_with(name, Vault(*here))
            # A host with no worker needs no signing key.
            is_needed = not (fits or self._options.new_keys or (name == "signing" and not here))
            if configured_key(settings, name):
                if is_needed:
                    raise wrong_key(name)
                continue
            if is_needed:
                self._unseal()
            kept = self._archive.files.get(path.name)
            # This machine's file may have all of the backup's keys, and those of later rotations.
            if kept and not {*parse_keys(kept, name)} <= {*here}:
                self._to_install[path] = kept
            elif is_needed:
                raise SetupError(
                    f"This backup holds no keys. Put its {path.name} in {path.parent}. {IF_LOST}"
                )
            elif not (here or self._options.new_keys):
                click.echo("The signing key is not here, and a worker needs it.")

    def install(self, settings: Settings) -> None:
        for path, content in self._to_install.items():
            if path.exists():
                aside = path.rename(f"{path}.replaced-{clock.now():%Y%m%dT%H%M%SZ}")
                click.echo(f"Moved another key aside, to {aside}")
            _write(path, content)
        if self._recovery_key and not recovery_key.is_set_up(settings):
            recovery_key.keep_public_half(settings, self._recovery_key)

    def _unseal(self) -> None:
        def use(key: str) -> None:
            self._archive.unseal(key)
            self._recovery_key = key

        if self._archive.is_sealed:
            need = "This machine lacks the backup's keys or settings, which the recovery key opens."
            if not self._options.recovery_key_file:
                click.echo(f"{need}\nIf it is lost, {IF_LOST}", err=True)
            refusal = "Nothing was restored. Use a terminal, or --recovery-key-file."
            with_recovery_key(self._options.recovery_key_file, use, refusal)


def _keys_here(settings: Settings, name: KeyName) -> list[bytes]:
    try:
        return read_keys(settings, name)
    except (SetupError, Invalid):
        if configured_key(settings, name):
            raise
        return []


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with new_private_file(path) as file:
        file.write(content)
