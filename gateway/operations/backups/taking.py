"""Takes a backup."""

from datetime import datetime
from pathlib import Path
from typing import IO, Any

import psycopg
from psycopg import errors

from gateway.core.errors import Invalid, SetupError
from gateway.infra.db.schema_version import check_reachable, require_restore_finished
from gateway.infra.db.unit import Unit
from gateway.infra.host.settings import Settings
from gateway.infra.installation.secrets import (
    KEY_NAMES,
    KeyName,
    Vault,
    as_lines,
    key_file,
    read_keys,
)
from gateway.operations.backups.archive import (
    CONFIG,
    Manifest,
    SealedWallet,
    seal_files,
    write_archive,
)
from gateway.operations.keys.rotation import KEYS_LOCK


def take_backup(
    target: IO[bytes], url: str, settings: Settings, config: Path | None, public_key: str | None
) -> Manifest:
    """Without the public half of a recovery key, it holds the data alone."""
    check_reachable(url)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"SELECT pg_advisory_lock_shared({KEYS_LOCK})")
        manifest, sealed_files = _describe_database(connection), None
        if public_key:
            sealed_files = seal_files(_files_to_keep(manifest, settings, config), public_key)
        write_archive(target, url, manifest, sealed_files)
    target.flush()
    return manifest


def _describe_database(connection: psycopg.Connection[Any]) -> Manifest:
    """Of any revision, as a backup is wanted most just before an upgrade."""
    require_restore_finished(connection)
    try:
        sql = "SELECT now(), version_num, key_check FROM alembic_version, installation"
        found = connection.execute(sql).fetchone()
        wallet = connection.execute(
            """
            SELECT store_id, purpose, sealed_key FROM signer
            WHERE sealed_key IS NOT NULL ORDER BY id DESC LIMIT 1
            """
        ).fetchone()
    except errors.UndefinedTable:
        found = None
    if found is None:
        raise SetupError("This database holds no gateway, so there is nothing to back up.")
    taken_at, revision, key_check = found
    return Manifest(taken_at, revision, key_check, SealedWallet(*wallet) if wallet else None)


def _files_to_keep(manifest: Manifest, settings: Settings, config: Path | None) -> dict[str, bytes]:
    files = {CONFIG: config.read_bytes()} if config else {}
    for name in KEY_NAMES:
        try:
            keys = read_keys(settings, name)
        except SetupError:
            raise SetupError(
                f"The {name} key is not here. Back up where a worker runs, or use --no-keys."
            ) from None
        if not manifest.goes_with(name, Vault(*keys)):
            raise wrong_key(name)
        files[key_file(settings, name).name] = as_lines(keys)
    return files


def wrong_key(name: KeyName) -> Invalid:
    return Invalid(f"{name}_key", "is not the key that goes with this data")


def record_backup(url: str, manifest: Manifest) -> None:
    with psycopg.connect(url) as connection:
        connection.execute("INSERT INTO backup (taken_at) VALUES (%s)", [manifest.taken_at])


async def last_backup(unit: Unit) -> datetime | None:
    return (await unit.column(datetime, "SELECT max(taken_at) FROM backup"))[0]


def usual_name(now: datetime, beginning: str = "tillwatch") -> str:
    return f"{beginning}-{now:%Y%m%dT%H%M%SZ}.zip"
