"""Outlets: what a deposit address may pay in place of a cold wallet.

An outlet is a wallet with another role. It has address numbers of its own, so sweeps, restores and
the recovery list treat it as they do a cold wallet.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from gateway.core.errors import Invalid
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.network import Network
from gateway.stores.stores import Role, Store
from gateway.stores.wallets import counter_id_of, require_own_kind


async def set_outlet(
    unit: Unit,
    store: Store,
    networks: Sequence[Network],
    role: Role,
    address: str,
    now: datetime,
    terms: Mapping[str, Any] | None = None,
    cold_wallet_id: str | None = None,
) -> str:
    """Confirms it for just those networks, and gives its id.

    One that can only pay a cold wallet names that, and counts wherever that wallet does.
    """
    for network in networks:
        require_own_kind(store, network)
        if not network.is_swept:
            raise Invalid("network", f"payers on {network.title} can only pay your own wallet")
    first, confirmed = networks[0], [] if cold_wallet_id else [each.name for each in networks]
    found = await unit.column(
        str,
        """
        WITH counter AS (
            INSERT INTO address_counter (id, next_index) VALUES (%(counter_id)s, 0)
            ON CONFLICT DO NOTHING
        ),
        chosen AS (
            INSERT INTO wallet AS old (
                id, store_id, scope, destination, watched_as, counter_id, active, role, terms,
                cold_wallet_id
            )
            VALUES (
                %(id)s, %(store_id)s, %(scope)s, %(address)s, %(watched_as)s, %(counter_id)s, true,
                %(role)s, %(terms)s, %(cold_wallet_id)s
            )
            ON CONFLICT (store_id, scope, destination) DO UPDATE
            SET active = true, terms = excluded.terms
            WHERE old.role = excluded.role
            RETURNING id
        ),
        withdrawn AS (
            DELETE FROM wallet_confirmation
            WHERE wallet_id = (TABLE chosen) AND network <> ALL(%(networks)s::text[])
        ),
        confirmed AS (
            INSERT INTO wallet_confirmation (wallet_id, network, confirmed_at)
            SELECT id, unnest(%(networks)s::text[]), %(now)s FROM chosen
            ON CONFLICT DO NOTHING
        )
        TABLE chosen
        """,
        id=new_id("wal", now),
        store_id=store.id,
        scope=first.scope,
        address=address,
        watched_as=first.match_key_of(address),
        counter_id=counter_id_of(store, first, address),
        role=role,
        terms=as_json(terms or {}),
        cold_wallet_id=cold_wallet_id,
        networks=confirmed,
        now=now,
    )
    if not found:
        raise Invalid("address", "is one that the store already has for another purpose")
    return found[0]


async def retire_outlet(unit: Unit, wallet_id: str) -> None:
    """Addresses that were issued for it go on paying it."""
    sql = "UPDATE wallet SET active = false WHERE id = %(id)s AND role <> 'cold'"
    await unit.execute(sql, id=wallet_id)
