"""The store, the owner and the API key that a new gateway begins with."""

from gateway.core import clock
from gateway.infra.db.unit import Unit
from gateway.stores.accounts import create_account, find_account
from gateway.stores.api_keys import NewKey, create_api_key
from gateway.stores.stores import NewStore, create_store
from gateway.stores.team import add_member


async def create_first_store(
    unit: Unit, store: NewStore, email: str, password_hash: str
) -> tuple[str, str]:
    """Returns the store's id and its API key. An owner who has an account keeps their password."""
    now = clock.now()
    store_id = await create_store(unit, store, now)
    known = await find_account(unit, email)
    owner_id = known.id if known else await create_account(unit, email, password_hash, now)
    await add_member(unit, store_id, owner_id, "owner")
    return store_id, await create_api_key(
        unit, store_id, store.livemode, NewKey("First key", "full", email), now
    )
