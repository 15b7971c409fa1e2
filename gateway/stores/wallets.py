"""Setting a store's wallets, and what the watchers find out about them."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.core.errors import Invalid
from gateway.core.ids import new_id
from gateway.infra.database import Unit, as_json
from gateway.networks.network import Network
from gateway.stores.stores import Store

# A contract wallet may be deployed on a network at any time.
RECHECK_AFTER = timedelta(minutes=10)


async def confirm_wallet(
    unit: Unit,
    store: Store,
    network: Network,
    destination: str,
    now: datetime,
    start_index: int = 0,
) -> None:
    """Makes it the wallet for new addresses of the network's scope, and offers the network.

    Addresses that were issued for an earlier wallet go on paying that one. `destination` comes
    from `Network.read_wallet`. `start_index` can move its counter forward, and never back.
    """
    if network.livemode != store.livemode:
        kinds = ("test", "live")
        raise Invalid(
            "network",
            f"{network.name} is a {kinds[network.livemode]} network, "
            f"and this is a {kinds[store.livemode]} store",
        )
    where = {"store_id": store.id, "scope": network.scope}
    await unit.begin()
    await unit.execute(
        "UPDATE wallet SET active = false WHERE store_id = %(store_id)s AND scope = %(scope)s",
        **where,
    )
    await unit.execute(
        """
        WITH counter AS (
            INSERT INTO address_counter AS old (id, next_index)
            VALUES (%(counter_id)s, %(start_index)s)
            ON CONFLICT (id) DO UPDATE SET next_index = greatest(old.next_index, %(start_index)s)
        ),
        chosen AS (
            INSERT INTO wallet (id, store_id, scope, destination, counter_id, active)
            VALUES (%(id)s, %(store_id)s, %(scope)s, %(destination)s, %(counter_id)s, true)
            ON CONFLICT (store_id, counter_id) DO UPDATE SET active = true
            RETURNING id
        )
        INSERT INTO wallet_confirmation (wallet_id, network, confirmed_at)
        SELECT id, %(network)s, %(now)s FROM chosen
        ON CONFLICT DO NOTHING
        """,
        id=new_id("wal", now),
        destination=destination,
        counter_id=f"{network.scope} {first_address(store, network, destination)}",
        start_index=start_index,
        network=network.name,
        now=now,
        **where,
    )


def first_address(store: Store, network: Network, destination: str) -> str:
    return network.derive(destination, bytes.fromhex(store.address_secret), 0).address


class WalletToCheck(Struct):
    id: str
    destination: str


async def wallets_to_check(unit: Unit, network: Network, now: datetime) -> list[WalletToCheck]:
    return await unit.rows(
        WalletToCheck,
        """
        SELECT wallet.id, destination
        FROM wallet
        JOIN store ON store.id = wallet.store_id
        WHERE scope = %(scope)s AND livemode = %(livemode)s AND NOT EXISTS (
            SELECT FROM wallet_check
            WHERE wallet_id = wallet.id AND network = %(network)s
              AND (is_contract OR checked_at > %(since)s)
        )
        """,
        scope=network.scope,
        livemode=network.livemode,
        network=network.name,
        since=now - RECHECK_AFTER,
    )


async def record_checks(
    unit: Unit, network: Network, is_contract: Mapping[str, bool], now: datetime
) -> None:
    await unit.execute(
        """
        INSERT INTO wallet_check (wallet_id, network, is_contract, checked_at)
        SELECT key, %(network)s, value::bool, %(now)s FROM json_each_text(%(checks)s)
        ON CONFLICT (wallet_id, network) DO UPDATE
        SET is_contract = excluded.is_contract, checked_at = excluded.checked_at
        """,
        network=network.name,
        checks=as_json(is_contract),
        now=now,
    )
