"""Remembers the answer to a request, in the same commit as the request's effect.

Nothing is looked up beforehand. A repeat collides with the first answer's row, which
undoes its effect, and a concurrent repeat waits on that row until the first has committed.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.core.errors import Conflict
from gateway.infra.db.unit import Unit, Write
from gateway.infra.installation.secrets import Vault

LIFETIME = timedelta(hours=24)

_REMEMBER = Write(
    "answers",
    """
    new_answer AS (
        INSERT INTO idempotent_answer
        SELECT * FROM json_populate_recordset(NULL::idempotent_answer, %(answers)s)
    )
    """,
    shareable=True,
)


class _Answer(Struct):
    store_id: str
    key: str
    fingerprint: str
    sealed_body: str
    expires_at: datetime


@dataclass(frozen=True)
class IdempotentRequest:
    vault: Vault
    store_id: str
    key: str
    fingerprint: str

    def remember(
        self, unit: Unit, body: bytes, now: datetime, lifetime: timedelta = LIFETIME
    ) -> None:
        # Some answers hold a secret.
        sealed = self.vault.seal(body, self.store_id)
        answer = _Answer(self.store_id, self.key, self.fingerprint, sealed, now + lifetime)
        unit.add(_REMEMBER, answer)

    async def first_answer(self, unit: Unit, now: datetime) -> bytes | None:
        where = {"store_id": self.store_id, "key": self.key}
        answer = await unit.row(
            _Answer,
            """
            SELECT {fields} FROM idempotent_answer
            WHERE store_id = %(store_id)s AND key = %(key)s
            """,
            **where,
        )
        if answer is None:
            return None
        if answer.expires_at <= now:
            await unit.execute(
                """
                DELETE FROM idempotent_answer
                WHERE store_id = %(store_id)s AND key = %(key)s AND expires_at <= %(now)s
                """,
                now=now,
                **where,
            )
            return None
        if answer.fingerprint != self.fingerprint:
            raise Conflict(
                "idempotency_key_reused", "Idempotency-Key: was already used for another request"
            )
        return self.vault.unseal(answer.sealed_body, self.store_id)


async def forget_expired_answers(unit: Unit, now: datetime) -> None:
    await unit.execute("DELETE FROM idempotent_answer WHERE expires_at <= %(now)s", now=now)
