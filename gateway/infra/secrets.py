"""Encryption of the secrets that the database holds, under a key that it does not hold."""

import base64
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.core.errors import Invalid, SetupError
from gateway.infra.database import Unit
from gateway.infra.settings import Settings

KEY_FILE = "secret.key"
KEY_BYTES = 32
NONCE_BYTES = 12


class Vault:
    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    @classmethod
    def open(cls, settings: Settings) -> "Vault":
        key_file = settings.data_path / KEY_FILE
        try:
            text = settings.secret_key or key_file.read_text("ascii", errors="replace")
        except OSError as error:
            raise SetupError(
                f"secret_key is not set, and {key_file} cannot be read ({error.strerror}). "
                "`tillwatch init` creates it."
            ) from None
        try:
            key = bytes.fromhex(text.strip())
        except ValueError:
            key = b""
        if len(key) != KEY_BYTES:
            raise Invalid("secret_key", f"must be {2 * KEY_BYTES} hexadecimal digits")
        return cls(key)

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


def create_key_file(settings: Settings) -> None:
    key_file = settings.data_path / KEY_FILE
    if settings.secret_key or key_file.exists():
        return
    settings.data_path.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = key_file.with_suffix(".new")
    draft.touch(mode=0o600)
    with draft.open("w") as file:
        file.write(os.urandom(KEY_BYTES).hex() + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.rename(key_file)
