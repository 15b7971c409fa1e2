"""Who may act for a store, as of now. Whatever is done later in somebody's name asks here."""

from msgspec import Struct

from gateway.infra.db.unit import Unit


class Worker(Struct, frozen=True):
    """Someone who may, as of now, do what an operator may."""

    id: str
    name: str
    # "operator", "owner", or "key" for an API key with the scope full.
    role: str


async def workers_of(unit: Unit, store_id: str) -> dict[str, Worker]:
    found = await unit.rows(
        Worker,
        """
        SELECT id, email AS name, role
        FROM membership
        JOIN account ON account.id = account_id
        WHERE store_id = %(store_id)s AND role <> 'viewer'
        UNION ALL
        SELECT id, 'API key ' || name, 'key'
        FROM api_key
        WHERE store_id = %(store_id)s AND scope = 'full' AND revoked_at IS NULL
        ORDER BY role DESC, name
        """,
        store_id=store_id,
    )
    return {worker.id: worker for worker in found}
