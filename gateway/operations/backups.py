"""Takes a backup."""

from datetime import datetime
from pathlib import Path
from typing import IO

import psycopg
from cryptography.exceptions import InvalidTag
from psycopg import errors

from gateway.clearing.sending.signers import Signer, key_of
from gateway.core.errors import Invalid, SetupError
from gateway.infra.database import Unit
from gateway.infra.schema_version import check_reachable, require_restore_finished
from gateway.infra.secrets import KEY_NAMES, Vault, configured_key, key_file
from gateway.infra.settings import Settings
from gateway.operations.archive import CONFIG, Manifest, write_archive


def configured_keys(settings: Settings) -> dict[str, str | None]:
    """Each key file of the data directory, and the setting's value if that stands in for it."""
    return {key_file(settings, name).name: configured_key(settings, name) for name in KEY_NAMES}


def files_to_keep(settings: Settings, config: Path | None) -> dict[str, bytes]:
    files = {CONFIG: config.read_bytes()} if config else {}
    for name, value in configured_keys(settings).items():
        if value or (settings.data_path / name).exists():
            files[name] = value.encode() if value else (settings.data_path / name).read_bytes()
    return files


def describe_database(url: str) -> Manifest:
    """Of any revision, as a backup is wanted most just before an upgrade."""
    check_reachable(url)
    with psycopg.connect(url) as connection:
        require_restore_finished(connection)
        try:
            sql = "SELECT now(), version_num, key_check FROM alembic_version, installation"
            found = connection.execute(sql).fetchone()
            signer = connection.execute(
                """
                SELECT signer.id, store_id, livemode, purpose, address, sealed_key
                FROM signer JOIN store ON store.id = store_id
                WHERE sealed_key IS NOT NULL
                """
            ).fetchone()
        except errors.UndefinedTable:
            found = None
    if found is None:
        raise SetupError("This database holds no gateway, so there is nothing to back up.")
    taken_at, revision, key_check = found
    return Manifest(taken_at, revision, key_check, Signer(*signer) if signer else None)


def require_key_of(manifest: Manifest, settings: Settings) -> None:
    try:
        Vault.open(settings).unseal(manifest.key_check, "installation")
    except InvalidTag:
        raise Invalid("secret_key", "is not the key that goes with this data") from None


def require_signing_key_of(manifest: Manifest, settings: Settings) -> None:
    vault = Vault.open(settings, "signing")
    try:
        if manifest.signer:
            key_of(manifest.signer, vault)
    except InvalidTag:
        raise Invalid("signing_key", "is not the key that goes with this data") from None


def take_backup(
    target: IO[bytes], url: str, settings: Settings, config: Path | None, with_keys: bool
) -> Manifest:
    manifest = describe_database(url)
    if with_keys:
        require_key_of(manifest, settings)
        try:
            require_signing_key_of(manifest, settings)
        except SetupError:
            raise SetupError(
                "The signing key is not here. Back up where a worker runs, or use --no-keys."
            ) from None
    write_archive(target, url, manifest, files_to_keep(settings, config) if with_keys else {})
    target.flush()
    return manifest


def record_backup(url: str, manifest: Manifest) -> None:
    with psycopg.connect(url) as connection:
        connection.execute("INSERT INTO backup VALUES (%s)", [manifest.taken_at])


async def last_backup(unit: Unit) -> datetime | None:
    return (await unit.column(datetime, "SELECT max(taken_at) FROM backup"))[0]


def usual_name(now: datetime, beginning: str = "tillwatch") -> str:
    return f"{beginning}-{now:%Y%m%dT%H%M%SZ}.zip"
