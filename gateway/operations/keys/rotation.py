"""Puts the newest secret key or signing key in force.

1. The new key is added to those before it, and every running process takes it up.
2. One commit puts it in force.
3. What the earlier keys guard is moved over, and the rotation is recorded as finished.

No key is ever dropped, so the gateway works between any two steps, and a rotation that was cut
short is finished by running it again.
"""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime

from gateway.core import clock
from gateway.core.errors import SetupError
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.infra.installation.key_holders import KeyHolder, announce_keys, key_holders
from gateway.infra.installation.secrets import INSTALLATION, KeyName, Vault, Vaults
from gateway.operations.keys.resealing import reseal
from gateway.stores import audit
from gateway.stores.stores import store_ids

# A rotation holds it alone. Backups share it, so that their keys and their data belong together.
KEYS_LOCK = "hashtextextended('keys', 0)"
TAKE_UP_SECONDS = 10

# Something that was sealed with the key in force before any rotation now under way.
_EARLIER_SEALS: dict[KeyName, str] = {
    "secret": f"SELECT ARRAY[key_check, '{INSTALLATION}'] FROM installation",
    "signing": """
        SELECT ARRAY[sealed_key, store_id || ' ' || purpose] FROM signer
        WHERE sealed_key IS NOT NULL ORDER BY id LIMIT 1
    """,
}


async def _is_unfinished(unit: Unit, name: KeyName, vault: Vault) -> bool:
    newest = vault.newest
    for is_finished in await unit.column(
        bool,
        """
        SELECT finished_at IS NOT NULL FROM key_rotation
        WHERE name = %(name)s AND fingerprint = %(fingerprint)s
        """,
        name=name,
        fingerprint=newest.fingerprint,
    ):
        return not is_finished
    earlier = await unit.column(list[str], _EARLIER_SEALS[name])
    return len(vault.generations) > 1 and all(
        vault.opens(*each) and not newest.opens(*each) for each in earlier
    )


async def unfinished(unit: Unit, vaults: Vaults) -> list[KeyName]:
    """Those whose newest key has yet to take over."""
    return [name for name, vault in vaults.items() if await _is_unfinished(unit, name, vault)]


async def catch_up(database: Database, vaults: Vaults) -> list[KeyName]:
    """Restored data would bring back the keys of its time, which may have been stolen since."""
    if names := await database.run(lambda unit: unfinished(unit, vaults)):
        await finish_rotation(database, {name: vaults[name] for name in names})
    return names


async def last_rotation(unit: Unit) -> datetime | None:
    return (await unit.column(datetime, "SELECT max(begun_at) FROM key_rotation"))[0]


async def finish_rotation(database: Database, vaults: Vaults) -> None:
    newest = {name: vault.newest.fingerprint for name, vault in vaults.items()}
    secret, signing = newest.get("secret"), newest.get("signing")

    def holds_them(holder: KeyHolder) -> bool:
        has_signing = signing is None or holder.newest_signing in ("", signing)
        return has_signing and secret in (None, holder.newest_secret)

    await _wait_for_all(database, holds_them)
    await database.run(lambda unit: _put_in_force(unit, vaults))
    if secret:
        await _wait_for_all(database, lambda holder: holder.secret_in_force == secret)
        await reseal(database, vaults["secret"])
    await database.run(lambda unit: _record_as_finished(unit, vaults))


async def _wait_for_all(database: Database, is_ready: Callable[[KeyHolder], bool]) -> None:
    deadline = time.monotonic() + TAKE_UP_SECONDS
    await database.run(announce_keys)
    while behind := [each.place for each in await database.run(key_holders) if not is_ready(each)]:
        if time.monotonic() > deadline:
            raise SetupError(
                f"These do not have the new keys yet: {', '.join(sorted(set(behind)))}. "
                "Copy the key files there, or change their settings and restart them. "
                "Then run this again. The gateway goes on working meanwhile."
            )
        await asyncio.sleep(0.05)


async def _put_in_force(unit: Unit, vaults: Vaults) -> None:
    for name, vault in vaults.items():
        await unit.execute(
            """
            INSERT INTO key_rotation (name, fingerprint, begun_at)
            VALUES (%(name)s, %(fingerprint)s, now())
            ON CONFLICT DO NOTHING
            """,
            name=name,
            fingerprint=vault.newest.fingerprint,
        )
    if secret := vaults.get("secret"):
        check = secret.newest.seal(b"", INSTALLATION)
        await unit.execute("UPDATE installation SET key_check = %(check)s", check=check)
    await announce_keys(unit)


async def _record_as_finished(unit: Unit, vaults: Vaults) -> None:
    for name in vaults:
        await unit.execute(
            """
            UPDATE key_rotation SET finished_at = now()
            WHERE name = %(name)s AND finished_at IS NULL
            """,
            name=name,
        )
        for store_id in await store_ids(unit):
            audit.record(unit, store_id, audit.COMMAND_LINE, f"Rotated the {name} key", clock.now())
