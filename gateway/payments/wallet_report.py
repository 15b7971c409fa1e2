"""A store's wallets, with how far the merchant's own software has to look to see every payment."""

from msgspec import Struct

from gateway.infra.database import Unit
from gateway.networks.catalog import Catalog
from gateway.stores.stores import Store

# Most wallets stop looking after this many unused addresses in a row.
USUAL_GAP_LIMIT = 20


class WalletObject(Struct):
    id: str
    livemode: bool
    networks: list[str]
    destination: str
    active: bool
    # None where gaps do no harm.
    gap_limit: int | None


async def describe_wallets(unit: Unit, store: Store, catalog: Catalog) -> list[WalletObject]:
    gapless = {network.scope for network in catalog.values() if network.needs_gapless_addresses}
    return [
        WalletObject(
            id=wallet.id,
            livemode=store.livemode,
            networks=sorted(wallet.confirmed_on),
            destination=wallet.destination,
            active=wallet.active,
            gap_limit=await gap_limit(unit, wallet.counter_id) if wallet.scope in gapless else None,
        )
        for wallet in sorted(store.wallets, key=lambda wallet: wallet.id, reverse=True)
    ]


async def gap_limit(unit: Unit, counter_id: str) -> int:
    """The longest stride from one paid address to the next, or to the last that was issued."""
    (stride,) = await unit.column(
        int,
        """
        WITH reached AS (
            SELECT address.index
            FROM wallet
            JOIN deposit_address AS address ON address.wallet_id = wallet.id
            JOIN transfer USING (payment_id, match_key)
            WHERE counter_id = %(id)s AND block_height IS NOT NULL
            UNION
            SELECT next_index - 1 FROM address_counter WHERE id = %(id)s
        )
        SELECT max(stride) FROM (
            SELECT index - lag(index, 1, -1::bigint) OVER (ORDER BY index) AS stride FROM reached
        ) AS strides
        """,
        id=counter_id,
    )
    return max(stride, 1)
