"""The freeze, after a restore, of payouts that the merchant's own wallet makes.

The chain cannot tell such a payout from the wallet's other spending, so an owner has to.
"""

from datetime import datetime

from msgspec import Struct

from gateway.chain.tips import load_tip
from gateway.clearing.payouts.checks import is_for_own_wallet
from gateway.clearing.payouts.hot_wallet import make_known
from gateway.core.errors import Conflict
from gateway.infra.db.unit import Unit
from gateway.networks.network import Network
from gateway.stores import audit
from gateway.stores.stores import Store


class WalletFreeze(Struct):
    # What the wallet has paid since then, the database does not know.
    known_until: datetime
    frozen_at: datetime
    network: str


async def freeze(
    unit: Unit, store: Store, network: Network, known_until: datetime, now: datetime
) -> None:
    await unit.execute(
        """
        INSERT INTO wallet_freeze (store_id, network, known_until, frozen_at)
        VALUES (%(id)s, %(network)s, %(known_until)s, %(now)s)
        ON CONFLICT (store_id, network) DO UPDATE SET frozen_at = excluded.frozen_at
        """,
        id=store.id,
        network=network.name,
        known_until=known_until,
        now=now,
    )


async def freezes_of(unit: Unit, store_id: str) -> dict[str, WalletFreeze]:
    sql = "SELECT {fields} FROM wallet_freeze WHERE store_id = %(id)s"
    return {each.network: each for each in await unit.rows(WalletFreeze, sql, id=store_id)}


async def resume(
    unit: Unit, store: Store, network: Network, actor: audit.Actor, now: datetime
) -> None:
    await unit.lock(f"wallet freeze {store.id}")
    if (frozen := (await freezes_of(unit, store.id)).get(network.name)) is None:
        raise Conflict("not_frozen", "Payouts there are not waiting for an owner.")
    tip = await load_tip(unit, network.name)
    if tip is None or not tip.synced_after(frozen.frozen_at):
        raise Conflict(
            "payouts_frozen", f"Wait until the watcher of {network.title} has caught up."
        )
    await unit.execute(
        "DELETE FROM wallet_freeze WHERE store_id = %(id)s AND network = %(network)s",
        id=store.id,
        network=network.name,
    )
    make_known(unit, store, actor, f"resumed payouts on {network.title}", now)


async def may_have_paid(unit: Unit, store: Store, network: Network) -> bool:
    """Where there is a hot wallet, only in a store that is known to go without it."""
    sql = """
        SELECT FROM payout WHERE store_id = %(id)s AND network = %(network)s AND is_from_own_wallet
        LIMIT 1
    """
    return await is_for_own_wallet(unit, store, network, None) or bool(
        await unit.execute(sql, id=store.id, network=network.name)
    )
