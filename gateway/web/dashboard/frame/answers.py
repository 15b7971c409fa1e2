"""What became of a form, kept for a resend and for the page that its redirect leads to.

Both go into the API's idempotency table, sealed once more under the browser's own cookie. The
gateway does not keep that, so no other sign-in and no copy of the database opens them.
"""

import hmac
import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from cryptography.exceptions import InvalidTag
from msgspec import Struct

from gateway.core.errors import Conflict
from gateway.infra.db.unit import Unit
from gateway.infra.installation.secrets import Vault
from gateway.infra.requests.idempotency import LIFETIME, IdempotentRequest
from gateway.web.dashboard.frame.visit import Confirmation, Secret

SECRET_LIFETIME = timedelta(minutes=10)

# In place of a store, so that an API caller's keys never meet these.
_OWNER = "dashboard"


class Answer(Struct):
    location: str
    # A new token for the cookie; empty to remove it.
    token: str | None = None


class Note(Struct, omit_defaults=True):
    """What the page after a redirect has to show."""

    # A form that is not carried out yet: where it goes, its one-time key and what it holds.
    action: str = ""
    key: str = ""
    form: dict[str, str] = {}
    fault: str | None = None
    status: int = 200
    confirmation: Confirmation | None = None
    secret: Secret | None = None


def new_key() -> str:
    return secrets.token_hex(16)


class Answers:
    def __init__(self, vault: Vault, token: str, unit: Unit, now: datetime) -> None:
        """`token` is the sign-in's, and empty on the pages that come before one."""
        self._vault = vault
        self._token = token
        self._unit = unit
        self._now = now

    def spend(self, key: str, content: object, answer: Answer) -> None:
        """It commits with the form's effect, and undoes that if the key was spent before."""
        self._put(f"key {key}", content, answer, LIFETIME)

    async def first(self, key: str, content: object) -> Answer | None:
        """Raises `Conflict` if the key was spent on other content."""
        found = await self._get(f"key {key}", content)
        return msgspec.json.decode(found, type=Answer) if found else None

    async def is_spent(self, key: str) -> bool:
        try:
            return await self.first(key, None) is not None
        except Conflict:
            return True

    def keep(self, note: Note, path: str) -> str:
        """Returns the name by which the page at `path`, and no other, finds it."""
        if not self._token:
            # A stranger must not fill the database, so theirs travels in the link.
            return self._vault.seal(msgspec.json.encode(note), path)
        name = new_key()
        self._put(f"note {name}", path, note, SECRET_LIFETIME if note.secret else LIFETIME)
        return name

    async def note(self, name: str, path: str) -> Note | None:
        with suppress(Conflict, InvalidTag, ValueError):
            if not self._token:
                return msgspec.json.decode(self._vault.unseal(name, path), type=Note)
            if found := await self._get(f"note {name}", path):
                return msgspec.json.decode(found, type=Note)
        return None

    def _put(self, name: str, content: object, value: Struct, lifetime: timedelta) -> None:
        sealed = Vault(self._derived("seal", name)).seal(msgspec.json.encode(value), _OWNER)
        self._request(name, content).remember(self._unit, sealed.encode(), self._now, lifetime)

    async def _get(self, name: str, content: object) -> bytes | None:
        sealed = await self._request(name, content).first_answer(self._unit, self._now)
        return sealed and Vault(self._derived("seal", name)).unseal(sealed.decode(), _OWNER)

    def _request(self, name: str, content: object) -> IdempotentRequest:
        row, fingerprint = self._derived("row", name), self._derived("content", name, content)
        return IdempotentRequest(self._vault, _OWNER, row.hex(), fingerprint.hex())

    def _derived(self, *parts: object) -> bytes:
        message = msgspec.json.encode(parts, order="sorted")
        return hmac.digest(self._token.encode(), message, "sha256")


def without(form: Mapping[str, str], names: frozenset[str]) -> dict[str, str]:
    return {name: value for name, value in form.items() if name not in names}
