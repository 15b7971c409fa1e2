"""API keys."""

import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from gateway.core.errors import Forbidden, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit
from gateway.stores.stores import Store, load_store
from gateway.stores.tokens import digest_of

Scope = Literal["payments", "read", "full", "btcpay"]

# All that a shop needs. A key stolen from one cannot redirect webhooks or accept short money.
_SHOP_RESOURCES = ("payment", "event", "network")


@dataclass(frozen=True)
class Caller:
    key_id: str
    scope: Scope
    store: Store
    name: str
    permissions: list[str]

    def require(self, method: str, resource: str) -> None:
        if (
            self.scope == "btcpay"
            or (self.scope == "read" and method != "GET")
            or (self.scope == "payments" and resource not in _SHOP_RESOURCES)
        ):
            raise Forbidden(f"Authorization: a key with the scope {self.scope} may not do this")


class ApiKey(Struct):
    id: str
    store_id: str
    name: str
    scope: Scope
    created_by: str
    last_characters: str
    created_at: datetime
    permissions: list[str]
    site: str | None


class NewKey(Struct):
    name: str
    scope: Scope
    created_by: str
    # All that a key with the scope btcpay may do, by BTCPay's names.
    permissions: list[str] = []
    site: str | None = None


async def create_api_key(
    unit: Unit, store_id: str, livemode: bool, new: NewKey, now: datetime
) -> str:
    key = f"tw_{'live' if livemode else 'test'}_{secrets.token_hex(24)}"
    await unit.execute(
        """
        INSERT INTO api_key (
            id, store_id, digest, name, scope, permissions, site, created_by, last_characters,
            created_at
        ) VALUES (
            %(id)s, %(store_id)s, %(digest)s, %(name)s, %(scope)s, %(permissions)s, %(site)s,
            %(created_by)s, %(last)s, %(now)s
        )
        """,
        id=new_id("key", now),
        store_id=store_id,
        digest=digest_of(key),
        **asdict(new),
        last=key[-4:],
        now=now,
    )
    return key


async def find_caller(unit: Unit, key: str) -> Caller | None:
    sql = "SELECT {fields} FROM api_key WHERE digest = %(digest)s AND revoked_at IS NULL"
    found = await unit.row(ApiKey, sql, digest=digest_of(key))
    if found is None:
        return None
    store = await load_store(unit, found.store_id)
    return Caller(found.id, found.scope, store, found.name, found.permissions)


async def working_keys(unit: Unit, store_id: str) -> list[ApiKey]:
    sql = """
        SELECT {fields} FROM api_key
        WHERE store_id = %(id)s AND revoked_at IS NULL
        ORDER BY id DESC
    """
    return await unit.rows(ApiKey, sql, id=store_id)


async def is_revoked(unit: Unit, key_id: str | None) -> bool:
    """Waits for a revocation that is under way, and holds off one that is not."""
    sql = "SELECT revoked_at IS NOT NULL FROM api_key WHERE id = %(id)s FOR SHARE"
    return any(await unit.column(bool, sql, id=key_id))


async def revoke_api_key(unit: Unit, store_id: str, key_id: str, now: datetime) -> ApiKey:
    for key in await unit.rows(
        ApiKey,
        """
        UPDATE api_key SET revoked_at = coalesce(revoked_at, %(now)s)
        WHERE id = %(id)s AND store_id = %(store_id)s
        RETURNING {fields}
        """,
        id=key_id,
        store_id=store_id,
        now=now,
    ):
        return key
    raise NotFound("API key")
