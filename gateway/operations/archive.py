"""The backup file: a zip of a manifest, a `pg_dump` archive, and the files that go with it."""

import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import IO

import msgspec
from msgspec import Struct

from gateway.clearing.sending.signers import Signer
from gateway.core.errors import SetupError
from gateway.infra.schema_version import SCHEMA_REVISION
from gateway.operations import dumps

MANIFEST, DUMP, CONFIG = "manifest.json", "database.dump", "tillwatch.toml"


class Manifest(Struct):
    taken_at: datetime
    revision: str
    # Shows whether a secret key is this database's, before anything is changed.
    key_check: str
    # Any one of its wallets, which shows the same of a signing key.
    signer: Signer | None


def write_archive(
    target: IO[bytes], url: str, manifest: Manifest, files: Mapping[str, bytes]
) -> None:
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        with archive.open(DUMP, "w", force_zip64=True) as member, dumps.dump(url) as dump:
            shutil.copyfileobj(dump, member)
        # Last, so that what a failed dump leaves is never taken for a backup.
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))


class Archive:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.manifest = msgspec.json.decode(archive.read(MANIFEST), type=Manifest)

    def file(self, name: str) -> bytes | None:
        return self._archive.read(name) if name in self._archive.namelist() else None

    def load_into(self, url: str) -> None:
        with self._archive.open(DUMP) as dump:
            dumps.load(url, dump)

    def require_loadable(self, url: str) -> None:
        with self._archive.open(DUMP) as dump:
            dumps.require_readable(url, dump)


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
