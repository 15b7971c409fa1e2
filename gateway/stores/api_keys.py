"""API keys. Only their hashes are stored; they are random enough for a fast hash."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from gateway.core.ids import new_id
from gateway.infra.database import Unit
from gateway.stores.stores import Store, load_store


@dataclass(frozen=True)
class Caller:
    key_id: str
    store: Store


class _Key(Struct):
    id: str
    store_id: str


async def create_api_key(unit: Unit, store_id: str, livemode: bool, now: datetime) -> str:
    key = f"tw_{'live' if livemode else 'test'}_{secrets.token_hex(24)}"
    await unit.execute(
        """
        INSERT INTO api_key (id, store_id, digest, last_characters, created_at)
        VALUES (%(id)s, %(store_id)s, %(digest)s, %(last)s, %(now)s)
        """,
        id=new_id("key", now),
        store_id=store_id,
        digest=_digest(key),
        last=key[-4:],
        now=now,
    )
    return key


async def find_caller(unit: Unit, key: str) -> Caller | None:
    found = await unit.row(
        _Key,
        "SELECT id, store_id FROM api_key WHERE digest = %(digest)s AND revoked_at IS NULL",
        digest=_digest(key),
    )
    return None if found is None else Caller(found.id, await load_store(unit, found.store_id))


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
