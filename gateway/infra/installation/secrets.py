"""Encryption of the secrets that the database holds, under keys that it does not hold.

A key's file, or the setting that stands in for it, lists every key that it has been, oldest first.
The earlier ones still open old backups and old wallets.
"""

import base64
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from gateway.core.errors import Invalid, SetupError
from gateway.infra.db.unit import Unit
from gateway.infra.host.private_files import new_private_file
from gateway.infra.host.settings import Settings

KEY_BYTES = 32
NONCE_BYTES = 12

# Every role has the secret key. The signing key guards the wallets, and only the worker needs it.
KeyName = Literal["secret", "signing"]
KEY_NAMES: tuple[KeyName, ...] = ("secret", "signing")

# The owner of `installation.key_check`, which shows which secret key is in force.
INSTALLATION = "installation"


def key_file(settings: Settings, name: KeyName) -> Path:
    return settings.data_path / f"{name}.key"


def configured_key(settings: Settings, name: KeyName) -> str | None:
    return settings.secret_key if name == "secret" else settings.signing_key


def read_keys(settings: Settings, name: KeyName) -> list[bytes]:
    file = key_file(settings, name)
    try:
        text = configured_key(settings, name) or _without_torn_end(file.read_bytes())
    except OSError as error:
        raise SetupError(
            f"{name}_key is not set, and {file} cannot be read ({error.strerror}). "
            "`tillwatch init` creates it."
        ) from None
    return parse_keys(text, name)


def parse_keys(text: str | bytes, name: KeyName) -> list[bytes]:
    if isinstance(text, bytes):
        text = text.decode("utf-8-sig", errors="replace")
    digits = re.sub(r"[\s,]", "", text)
    if not re.fullmatch(f"([0-9a-fA-F]{{{2 * KEY_BYTES}}})+", digits):
        raise Invalid(f"{name}_key", f"must be {2 * KEY_BYTES} hexadecimal digits")
    raw = bytes.fromhex(digits)
    return [raw[start : start + KEY_BYTES] for start in range(0, len(raw), KEY_BYTES)]


def as_lines(keys: list[bytes]) -> bytes:
    return "".join(f"{key.hex()}\n" for key in keys).encode()


def _without_torn_end(content: bytes) -> bytes:
    """A power cut or a full disk can leave the start of a key, which nothing has used."""
    whole, line_end, last = content.rpartition(b"\n")
    return whole + line_end if whole.strip() and len(last.strip(b"\0")) < 2 * KEY_BYTES else content


def create_key_files(settings: Settings) -> None:
    for name in KEY_NAMES:
        if not configured_key(settings, name) and not key_file(settings, name).exists():
            settings.data_path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with new_private_file(key_file(settings, name)) as file:
                file.write(as_lines([os.urandom(KEY_BYTES)]))


def add_key(settings: Settings, name: KeyName) -> None:
    """In place: a file that was replaced would slip out from under a mount that hides it."""
    path = key_file(settings, name)
    try:
        with path.open("r+b") as file:
            kept = _without_torn_end(file.read())
            file.seek(file.truncate(len(kept)))
            file.write(b"\n" * (not kept.endswith(b"\n")) + as_lines([os.urandom(KEY_BYTES)]))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}") from None


class Vault:
    """Opens what any of its keys has sealed, and seals with the newest.

    The secret key is the exception. Every host must hold a new one before any seals with it, so
    `check_against_database` picks the one that the database names.
    """

    def __init__(self, *keys: bytes, source: Callable[[], list[bytes]] | None = None) -> None:
        self._source = source or (lambda: list(keys))
        self._ciphers = {key: AESGCM(key) for key in keys}
        self._in_force: bytes | None = None

    @classmethod
    def open(cls, settings: Settings, name: KeyName = "secret") -> "Vault":
        source = partial(read_keys, settings, name)
        return cls(*source(), source=source)

    def reload(self) -> None:
        """Takes up keys that have been added since. It never forgets one."""
        self._ciphers |= {key: AESGCM(key) for key in self._source()}

    @property
    def generations(self) -> list["Vault"]:
        """A vault for each key alone, oldest first."""
        return [Vault(key) for key in self._ciphers]

    @property
    def newest(self) -> "Vault":
        return self.generations[-1]

    @property
    def fingerprint(self) -> str:
        """Names the key that it seals with, and is no secret."""
        return self.derive("fingerprint")[:4].hex()

    @property
    def _key(self) -> bytes:
        return self._in_force or next(reversed(self._ciphers))

    def derive(self, purpose: str) -> bytes:
        """Another key, which tells nothing of this one."""
        return HKDF(SHA256(), KEY_BYTES, None, purpose.encode()).derive(self._key)

    def seal(self, secret: bytes, owner: str) -> str:
        """`owner` ties the result to its row, so that it cannot be copied to another."""
        nonce = os.urandom(NONCE_BYTES)
        sealed = self._ciphers[self._key].encrypt(nonce, secret, owner.encode())
        return base64.b64encode(nonce + sealed).decode()

    def unseal(self, sealed: str, owner: str) -> bytes:
        raw = base64.b64decode(sealed)
        for cipher in reversed(self._ciphers.values()):
            with suppress(InvalidTag):
                return cipher.decrypt(raw[:NONCE_BYTES], raw[NONCE_BYTES:], owner.encode())
        raise InvalidTag

    def opens(self, sealed: str, owner: str) -> bool:
        try:
            self.unseal(sealed, owner)
        except InvalidTag:
            return False
        return True

    async def check_against_database(self, unit: Unit) -> None:
        """A wrong key stops the start. It would otherwise show only as failing webhooks."""
        await unit.execute(
            "INSERT INTO installation (key_check) VALUES (%(check)s) ON CONFLICT DO NOTHING",
            check=self.seal(b"", INSTALLATION),
        )
        (check,) = await unit.column(str, "SELECT key_check FROM installation")
        fitting = [key for key in self._ciphers if Vault(key).opens(check, INSTALLATION)]
        if not fitting:
            raise Invalid(
                "secret_key",
                "is not the key that this database was set up with. "
                "If it has been rotated, copy it from the host where that was done",
            )
        self._in_force = fitting[0]


Vaults = Mapping[KeyName, Vault]


def vaults_here(settings: Settings) -> Vaults:
    """A host need not have both keys."""
    return {
        name: Vault.open(settings, name)
        for name in KEY_NAMES
        if configured_key(settings, name) or key_file(settings, name).exists()
    }
