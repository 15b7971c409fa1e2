"""Encryption of the secrets that the database holds, under a key that it does not hold."""

import base64
import os
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from gateway.core.errors import Invalid, SetupError
from gateway.infra.database import Unit
from gateway.infra.settings import Settings

KEY_BYTES = 32
NONCE_BYTES = 12

# Every role has the secret key. The signing key guards the wallets, and only the worker needs it.
KeyName = Literal["secret", "signing"]
KEY_NAMES: tuple[KeyName, ...] = ("secret", "signing")


def key_file(settings: Settings, name: KeyName) -> Path:
    return settings.data_path / f"{name}.key"


def configured_key(settings: Settings, name: KeyName) -> str | None:
    return settings.secret_key if name == "secret" else settings.signing_key


def read_key(settings: Settings, name: KeyName) -> bytes:
    file = key_file(settings, name)
    try:
        text = configured_key(settings, name) or file.read_text("ascii", errors="replace")
    except OSError as error:
        raise SetupError(
            f"{name}_key is not set, and {file} cannot be read ({error.strerror}). "
            "`tillwatch init` creates it."
        ) from None
    try:
        key = bytes.fromhex(text.strip())
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise Invalid(f"{name}_key", f"must be {2 * KEY_BYTES} hexadecimal digits")
    return key


class Vault:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._cipher = AESGCM(key)

    @classmethod
    def open(cls, settings: Settings, name: KeyName = "secret") -> "Vault":
        return cls(read_key(settings, name))

    def derive(self, purpose: str) -> bytes:
        """Another key, which tells nothing of this one."""
        return HKDF(SHA256(), KEY_BYTES, None, purpose.encode()).derive(self._key)

    def seal(self, secret: bytes, owner: str) -> str:
        """`owner` ties the result to its row, so that it cannot be copied to another."""
        nonce = os.urandom(NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, secret, owner.encode())
        return base64.b64encode(nonce + sealed).decode()

    def unseal(self, sealed: str, owner: str) -> bytes:
        raw = base64.b64decode(sealed)
        return self._cipher.decrypt(raw[:NONCE_BYTES], raw[NONCE_BYTES:], owner.encode())

    async def check_against_database(self, unit: Unit) -> None:
        """A wrong key stops the start. It would otherwise show only as failing webhooks."""
        await unit.execute(
            "INSERT INTO installation (key_check) VALUES (%(check)s) ON CONFLICT DO NOTHING",
            check=self.seal(b"", "installation"),
        )
        (check,) = await unit.column(str, "SELECT key_check FROM installation")
        try:
            self.unseal(check, "installation")
        except InvalidTag:
            raise Invalid(
                "secret_key", "is not the key that this database was set up with"
            ) from None


def create_key_files(settings: Settings) -> None:
    for name in KEY_NAMES:
        if configured_key(settings, name) or key_file(settings, name).exists():
            continue
        settings.data_path.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = key_file(settings, name).with_suffix(".new")
        draft.touch(mode=0o600)
        with draft.open("w") as file:
            file.write(os.urandom(KEY_BYTES).hex() + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.rename(key_file(settings, name))
