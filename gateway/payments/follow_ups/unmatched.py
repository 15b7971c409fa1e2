"""Money at addresses that belong to no payment, because a restore lost the payments."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from gateway.chain.addresses import UNMATCHED
from gateway.core.money import from_base_units, plain
from gateway.infra.db.database import Unit
from gateway.infra.events.alerts import mark_standing, raise_alert
from gateway.networks.catalog import Catalog
from gateway.networks.families import spellings_of
from gateway.payments.records.view import Amount
from gateway.stores.stores import Store, load_store

# Money that has no block, yet or any more, is left out.
UNMATCHED_TRANSFERS = f"""
    SELECT transfer.*, issued.address, issued.index, wallet.store_id, wallet.counter_id
    FROM transfer, LATERAL (
        SELECT address, index, wallet_id FROM deposit_address
        WHERE payment_id = transfer.payment_id OFFSET 0
    ) AS issued
    JOIN wallet ON wallet.id = issued.wallet_id
    WHERE transfer.payment_id BETWEEN '{UNMATCHED}' AND '{UNMATCHED}~' AND block_hash IS NOT NULL
"""


class UnmatchedDepositObject(Struct):
    id: str
    livemode: bool
    network: str
    asset: str
    amount: Amount
    address: str
    tx_hash: str | None
    block_height: int
    block_time: datetime
    status: Literal["confirming", "confirmed"]


class _Found(Struct):
    id: str
    network: str
    asset: str
    units: int
    decimals: int
    address: str
    tx_hash: str | None
    block_height: int
    block_time: datetime
    is_confirmed: bool


async def list_unmatched(
    unit: Unit, store: Store, catalog: Catalog, address: str | None, after: str | None, limit: int
) -> list[UnmatchedDepositObject]:
    """Newest first."""
    found = await unit.rows(
        _Found,
        f"""
        SELECT unmatched.*,
               block_height <= least(confirmed_height, height - maturity + 1)
                   AND held_from IS NULL AS is_confirmed
        FROM ({UNMATCHED_TRANSFERS} OFFSET 0) AS unmatched
        JOIN tip USING (network)
        WHERE store_id = %(store_id)s AND network <> ALL(%(others)s)
          AND (%(address)s::text[] IS NULL OR ARRAY[address, match_key] && %(address)s)
          AND (%(after)s::text IS NULL OR (sent_at, id) < (
              SELECT sent_at, id FROM transfer WHERE id = %(after)s
          ))
        ORDER BY sent_at DESC, id DESC
        LIMIT %(limit)s
        """,
        store_id=store.id,
        others=[each.name for each in catalog.values() if each.livemode != store.livemode],
        address=spellings_of(address.strip()) if address else None,
        after=after,
        limit=limit,
    )
    return [
        UnmatchedDepositObject(
            id=each.id,
            livemode=store.livemode,
            network=each.network,
            asset=each.asset,
            amount=plain(from_base_units(each.units, each.decimals)),
            address=each.address,
            tx_hash=each.tx_hash,
            block_height=each.block_height,
            block_time=each.block_time,
            status="confirmed" if each.is_confirmed else "confirming",
        )
        for each in found
    ]


class _Finding(Struct):
    store_id: str
    network: str


async def report_unmatched(unit: Unit, catalog: Catalog, now: datetime) -> None:
    """Once for each store and network after a restore: a catching up finds much at once."""
    for finding in await unit.rows(
        _Finding, f"SELECT DISTINCT store_id, network FROM ({UNMATCHED_TRANSFERS}) AS unmatched"
    ):
        store, network = await load_store(unit, finding.store_id), catalog.get(finding.network)
        if network is None or network.livemode != store.livemode:
            continue
        if await mark_standing(unit, [unmatched_condition(network.name)], store.id, now):
            message = (
                f"Money on {network.title} belongs to payments that the restored backup lacks. "
                "It is listed under Follow-ups, as unmatched."
            )
            kind = "unmatched_money"
            raise_alert(
                unit,
                store.id,
                store.livemode,
                kind,
                message,
                now,
                link="/follow-ups/unmatched",
                network=network.name,
            )


def unmatched_condition(network: str) -> str:
    return f"unmatched_money:{network}"
