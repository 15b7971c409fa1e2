"""Setting a store's wallets, and what the watchers find out about them."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.core.errors import Invalid
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events.alerts import raise_alert, raise_once
from gateway.networks.network import Network
from gateway.stores import audit
from gateway.stores.stores import Store, Wallet, load_store

# A contract wallet may be deployed on a network at any time.
RECHECK_AFTER = timedelta(minutes=10)
# A counter never goes back, so a slip of the finger must not put it out of any wallet's reach.
MAX_START_INDEX = 1_000_000


class WalletChoice(Struct):
    # All of one scope.
    networks: list[Network]
    destination: str
    start_index: int = 0


def require_own_kind(store: Store, network: Network) -> None:
    if network.livemode != store.livemode:
        kinds = ("test", "live")
        raise Invalid(
            "network",
            f"{network.name} is a {kinds[network.livemode]} network, "
            f"and this is a {kinds[store.livemode]} store",
        )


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
    require_own_kind(store, network)
    if any(each.destination == destination for each in store.outlets):
        raise Invalid("wallet", "is the address of the store's converter or settlement provider")
    where = {"store_id": store.id, "scope": network.scope}
    await unit.execute(
        """
        UPDATE wallet SET active = false
        WHERE store_id = %(store_id)s AND scope = %(scope)s AND (
            role = 'cold'
            OR cold_wallet_id IN (SELECT id FROM wallet WHERE destination <> %(destination)s)
        )
        """,
        destination=destination,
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
            INSERT INTO wallet (id, store_id, scope, destination, watched_as, counter_id, active)
            VALUES (
                %(id)s, %(store_id)s, %(scope)s, %(destination)s, %(watched_as)s, %(counter_id)s,
                true
            )
            ON CONFLICT (store_id, scope, destination) DO UPDATE
            SET active = true, cancel_payments_at = NULL
            RETURNING id
        )
        INSERT INTO wallet_confirmation (wallet_id, network, confirmed_at)
        SELECT id, %(network)s, %(now)s FROM chosen
        ON CONFLICT DO NOTHING
        """,
        id=new_id("wal", now),
        destination=destination,
        watched_as=network.match_key_of(destination),
        counter_id=counter_id_of(store, network, destination),
        start_index=start_index,
        network=network.name,
        now=now,
        **where,
    )


async def change_wallet(
    unit: Unit, store: Store, choice: WalletChoice, actor: audit.Actor, now: datetime
) -> Wallet | None:
    """Where money goes is what a thief would change, so it is never changed in silence.

    Gives the wallet that it replaces, which another change may have set since `store` was read.
    """
    await unit.lock(f"wallets {store.id}")
    store = await load_store(unit, store.id)
    for network in choice.networks:
        await confirm_wallet(unit, store, network, choice.destination, now, choice.start_index)
    skipped = f", skipping to address {choice.start_index}" if choice.start_index else ""
    names = ", ".join(network.title for network in choice.networks)
    audit.record(
        unit, store.id, actor, f"Set the wallet for {names} to {choice.destination}{skipped}", now
    )
    message = (
        f"{actor.name} set the wallet for {names}. It shows as "
        f"{choice.networks[0].addresses_to_check(choice.destination)[0]}. Check that it is yours."
    )
    raise_alert(
        unit, store.id, store.livemode, "wallet_changed", message, now, link="/settings/wallets"
    )
    return store.replaced_by(choice.networks[0], choice.destination)


async def report_failing(
    unit: Unit, store_id: str, network: Network, wallet_id: str, cause: str, now: datetime
) -> None:
    """For a wallet that the gateway has to ask, once a day at most."""
    await raise_once(
        unit,
        f"wallet_failing:{wallet_id}:{now.date()}",
        store_id,
        network.livemode,
        "wallet_failing",
        f"Your wallet on {network.title} could not be used: {cause}.",
        now,
        link="/settings/wallets",
        network=network.name,
    )


async def keep_only(unit: Unit, store: Store, choice: WalletChoice) -> None:
    """Withdraws the wallet's confirmations for all other networks."""
    await unit.execute(
        """
        DELETE FROM wallet_confirmation USING wallet
        WHERE wallet.id = wallet_id AND store_id = %(store_id)s AND scope = %(scope)s AND active
          AND role = 'cold' AND network <> ALL(%(networks)s)
        """,
        store_id=store.id,
        scope=choice.networks[0].scope,
        networks=[network.name for network in choice.networks],
    )


async def stores_sharing(unit: Unit, store: Store, choice: WalletChoice) -> list[str]:
    """Those that take their addresses from the same key."""
    sql = "SELECT store_id FROM wallet WHERE counter_id = %(id)s"
    return await unit.column(
        str, sql, id=counter_id_of(store, choice.networks[0], choice.destination)
    )


def counter_id_of(store: Store, network: Network, destination: str) -> str:
    return (
        f"{network.scope} {network.counter_key(destination, bytes.fromhex(store.address_secret))}"
    )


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
        WHERE scope = %(scope)s AND livemode = %(livemode)s AND role <> 'converter' AND NOT EXISTS (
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


async def cancel_payments_at(unit: Unit, wallet_id: str, moment: datetime | None) -> None:
    """When the worker next looks for open payments that would pay this replaced wallet."""
    sql = "UPDATE wallet SET cancel_payments_at = %(moment)s WHERE id = %(id)s"
    await unit.execute(sql, id=wallet_id, moment=moment)


async def take_next_to_cancel(unit: Unit, now: datetime, later: datetime) -> list[str]:
    """It falls due again `later`, so that a wallet whose look fails holds up no other."""
    return await unit.column(
        str,
        """
        UPDATE wallet SET cancel_payments_at = %(later)s
        WHERE id = (
            SELECT id FROM wallet WHERE cancel_payments_at <= %(now)s
            ORDER BY cancel_payments_at
            LIMIT 1
            FOR NO KEY UPDATE SKIP LOCKED
        )
        RETURNING id
        """,
        now=now,
        later=later,
    )
