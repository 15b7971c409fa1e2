"""The backup file: a zip of a manifest, a `pg_dump` archive, and the files that go with it.

Those files, the keys and the settings, are a zip of their own that is sealed to the recovery key.
"""

import io
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import IO

import msgspec
from msgspec import Struct

from gateway.core.errors import SetupError
from gateway.infra.db.schema_version import SCHEMA_REVISION
from gateway.infra.installation.secrets import INSTALLATION, KeyName, Vault
from gateway.operations.backups import dumps, recovery_key

MANIFEST, DUMP, SEALED_FILES = "manifest.json", "database.dump", "keys.zip.age"
CONFIG = "tillwatch.toml"


class SealedWallet(Struct):
    store_id: str
    purpose: str
    sealed_key: str


class Manifest(Struct):
    taken_at: datetime
    revision: str
    # Shows whether a secret key is this database's, before anything is changed.
    key_check: str
    # Its newest wallet, which shows the same of a signing key.
    signer: SealedWallet | None

    def goes_with(self, name: KeyName, vault: Vault) -> bool:
        if name == "secret":
            return vault.opens(self.key_check, INSTALLATION)
        wallet = self.signer
        return not wallet or vault.opens(wallet.sealed_key, f"{wallet.store_id} {wallet.purpose}")


def seal_files(files: Mapping[str, bytes], public_key: str) -> bytes:
    """In memory, so that no kill leaves them on a disk in clear."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as inner:
        for name, file in files.items():
            inner.writestr(name, file)
    return recovery_key.seal(content.getvalue(), public_key)


def write_archive(
    target: IO[bytes], url: str, manifest: Manifest, sealed_files: bytes | None
) -> None:
    with zipfile.ZipFile(target, "w") as archive:
        if sealed_files:
            archive.writestr(SEALED_FILES, sealed_files)
        with archive.open(DUMP, "w", force_zip64=True) as member, dumps.dump(url) as dump:
            shutil.copyfileobj(dump, member)
        # Last, so that what a failed dump leaves is never taken for a backup.
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))


class Archive:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.manifest = msgspec.json.decode(archive.read(MANIFEST), type=Manifest)
        self.is_sealed = SEALED_FILES in archive.namelist()
        # The first release put the keys and the settings beside the dump, in clear.
        self.files = _files_of(archive)

    def unseal(self, key: str) -> None:
        content = recovery_key.unseal(self._archive.read(SEALED_FILES), key)
        self.files, self.is_sealed = _files_of(zipfile.ZipFile(io.BytesIO(content))), False

    def load_into(self, url: str) -> None:
        with self._archive.open(DUMP) as dump:
            dumps.load(url, dump)

    def require_loadable(self, url: str) -> None:
        with self._archive.open(DUMP) as dump:
            dumps.require_readable(url, dump)


def _files_of(zipped: zipfile.ZipFile) -> dict[str, bytes]:
    return {
        name: zipped.read(name) for name in {*zipped.namelist()} - {MANIFEST, DUMP, SEALED_FILES}
    }


@contextmanager
def read_archive(source: IO[bytes]) -> Iterator[Archive]:
    """Every byte is checked first."""
    try:
        zipped = zipfile.ZipFile(source)
        if zipped.testzip():
            raise zipfile.BadZipFile
        zipped.getinfo(DUMP)
        archive = Archive(zipped)
    except (zipfile.BadZipFile, KeyError, EOFError, OSError, RuntimeError, ValueError):
        raise SetupError("This is not a Tillwatch backup, or it is damaged or cut short.") from None
    with zipped:
        if archive.manifest.revision > SCHEMA_REVISION:
            raise SetupError("This backup was made by a newer Tillwatch.")
        yield archive
