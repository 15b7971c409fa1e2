"""The `reset-password` command: the way back in, for whoever has the server."""

import secrets
from pathlib import Path

import click

from gateway.core import clock
from gateway.core.errors import Invalid
from gateway.infra.db.cluster import database_url
from gateway.roles.configuration import configure
from gateway.roles.runtime import Runtime, run_with
from gateway.stores import audit, two_step
from gateway.stores.accounts import find_account, hash_password, password_subject, set_password
from gateway.stores.guesses import forgive_guesses
from gateway.stores.sign_ins import end_other_sign_ins


def run_reset_password(config: Path | None, email: str, no_two_step: bool) -> None:
    password = secrets.token_urlsafe(15)

    async def reset(runtime: Runtime) -> None:
        async with runtime.database.unit() as unit:
            account = await find_account(unit, email)
            if account is None:
                raise Invalid("EMAIL", "nobody signs in with this address")
            await set_password(unit, account.id, hash_password(password))
            await end_other_sign_ins(unit, account.id)
            for subject in (password_subject(account.email), two_step.code_subject(account.id)):
                await forgive_guesses(unit, subject, None)
            action = "Reset the password"
            if no_two_step:
                await two_step.turn_off(unit, account.id)
                action += ", and turned off two-step sign-in"
            audit.record(unit, account.id, audit.COMMAND_LINE, action, clock.now())

    settings, catalog = configure(config, "reset-password")
    with database_url(settings) as url:
        run_with(settings, catalog, url, reset)
    click.echo(f"The new password is {password}")
