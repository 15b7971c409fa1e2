"""The `recovery-key` command, and how other commands show that key or ask for it."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from gateway.cli.setup.questions import until_right
from gateway.core.errors import Invalid, SetupError
from gateway.infra.host.settings import Settings
from gateway.operations.backups import recovery_key
from gateway.operations.backups.recovery_key import LENGTH, characters_of, read_recovery_key
from gateway.roles.configuration import configure

T = TypeVar("T")


def run_recovery_key(config: Path | None, replace: bool) -> None:
    settings, _ = configure(config, "recovery-key", with_signing_key=False)
    if recovery_key.is_set_up(settings) and not replace:
        raise SetupError(
            "There is a recovery key already, and it cannot be shown again. Test your copy with "
            "--check, or make another with --replace. Earlier backups go on needing the old one."
        )
    make_recovery_key(settings)
    click.echo("\nThen run: tillwatch backup")


def run_check(config: Path | None, file: str | None) -> None:
    settings, _ = configure(config, "recovery-key", with_signing_key=False)
    public_key = recovery_key.read_public_key(settings)

    def check(key: str) -> None:
        if recovery_key.public_half(key) != public_key:
            raise Invalid(recovery_key.SUBJECT, "is not the one that backups are made for here")

    with_recovery_key(file, check, "Give the key with --recovery-key-file.")
    click.echo("That is the key. It opens the backups that are made here.")


def make_recovery_key(settings: Settings) -> None:
    # Shown first, as backups must never be sealed to a key that nobody has seen.
    key = recovery_key.new_recovery_key()
    click.echo(
        f"\n  Recovery key  {key}\n\n"
        "Keep it away from this machine and from the backups. It is not shown again, and the "
        "server does not keep it.\nOn another machine, a backup's keys and settings open only "
        "with it."
    )
    try:
        recovery_key.keep_public_half(settings, key)
        # Where a key is a setting, the data folder may well not last.
        needs_setting = bool(settings.recovery_public_key or settings.secret_key)
    except (SetupError, OSError):
        needs_setting = True
    if needs_setting:
        click.echo(
            "\nSet this wherever backups are taken. It is no secret.\n"
            f"  TILLWATCH_RECOVERY_PUBLIC_KEY={recovery_key.public_half(key)}"
        )


def with_recovery_key(file: str | None, use: Callable[[str], T], if_no_terminal: str) -> T:
    """From the file, or else asked for until `use` takes it."""
    if file:
        return use(read_recovery_key(_text_of(file)))
    if not (sys.stdin.isatty() or sys.stderr.isatty()):
        raise SetupError(if_no_terminal)
    return until_right(lambda: use(read_recovery_key(_typed())))


def _text_of(file: str) -> str:
    try:
        with click.open_file(file, encoding="utf-8-sig", errors="replace") as opened:
            return str(opened.read(10_000))
    except OSError as error:
        # The name is not repeated, as it may be the key itself.
        raise Invalid("--recovery-key-file", f"must name a file: {error.strerror}") from None


def _typed() -> str:
    """It may have been written down on several lines."""
    text, question = "", "Recovery key"
    while len(characters_of(text)) < LENGTH:
        line = click.prompt(question, "", hide_input=True, show_default=False, err=True)
        if not line.strip():
            break
        text += line
        question = f"The other {LENGTH - len(characters_of(text))} characters"
    return text
