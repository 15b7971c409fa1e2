"""How running processes take up a new key, and how a rotation knows that all of them have.

Each keeps a connection that listens for the news, and whose name says which keys it has. The name
goes when the process does, so a dead one is never waited for.
"""

import asyncio
import logging
import socket
from typing import NoReturn

from msgspec import Struct

from gateway.core.errors import Invalid, SetupError
from gateway.infra.db.database import OUTAGE, Database
from gateway.infra.db.unit import Unit
from gateway.infra.installation.secrets import Vault

log = logging.getLogger(__name__)

CHANNEL = "tillwatch_keys"
RECONNECT_SECONDS = 1


class KeyHolder(Struct):
    """Keys are named by their fingerprints."""

    newest_secret: str
    secret_in_force: str
    # Empty for a role that has no signing key.
    newest_signing: str
    place: str


async def follow_keys(
    database: Database, role: str, secret: Vault, signing: Vault | None = None
) -> NoReturn:
    async def take_up(unit: Unit) -> None:
        try:
            for vault in filter(None, (secret, signing)):
                vault.reload()
            await secret.check_against_database(unit)
        except (SetupError, Invalid) as error:
            log.error("Going on with the keys as they were: %s", error)
        keys = [secret.newest.fingerprint, secret.fingerprint, signing and signing.fingerprint]
        name = f"keys/{'/'.join(each or '' for each in keys)}/{role} on {socket.gethostname()}"
        # PostgreSQL keeps 63 bytes of it.
        await unit.execute("SELECT set_config('application_name', %(name)s, false)", name=name[:63])

    while True:
        try:
            async with database.session() as connection:
                await connection.execute(f"LISTEN {CHANNEL}")
                while True:
                    with (unit := Unit(connection)).apart():
                        await take_up(unit)
                    async for _ in connection.notifies(stop_after=1):
                        pass
        except OUTAGE:
            await asyncio.sleep(RECONNECT_SECONDS)


async def announce_keys(unit: Unit) -> None:
    await unit.execute(f"NOTIFY {CHANNEL}")


async def key_holders(unit: Unit) -> list[KeyHolder]:
    names = await unit.column(
        str,
        """
        SELECT application_name FROM pg_stat_activity
        WHERE datname = current_database() AND application_name LIKE 'keys/%%/%%/%%/%%'
        """,
    )
    return [KeyHolder(*name.split("/", 4)[1:]) for name in names]
