"""A store's wallets, with how far the merchant's own software has to look to see every payment."""

from datetime import datetime, timedelta

from msgspec import Struct

from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_once
from gateway.networks.catalog import Catalog
from gateway.stores.address_numbers import note_measured_gap
from gateway.stores.stores import Store, load_store, store_ids

# Most wallets stop looking after this many unused addresses in a row.
USUAL_GAP_LIMIT = 20
# Money that comes later still can only shorten a stride, so the figure errs on the safe side.
SETTLES_AFTER = timedelta(hours=6)


class _Stride(Struct):
    # Where it ends. Only a paid address has a time.
    index: int
    issued_at: datetime | None
    length: int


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
    """The longest stride from one paid address to the next, or to the next to be issued."""
    *closed, last = await _strides(unit, counter_id)
    return max(last.length + 1, *[stride.length for stride in closed])


async def watch_gap_limits(unit: Unit, catalog: Catalog, now: datetime) -> None:
    """Alerts each time that a wallet's need doubles, and notes how far it has been measured."""
    for store_id in await store_ids(unit):
        store = await load_store(unit, store_id)
        for network in (each for each in catalog.values() if each.needs_gapless_addresses):
            if (wallet := store.wallet_for(network)) is None:
                continue
            strides = await _strides(unit, wallet.counter_id)
            await _note_measured(unit, wallet.counter_id, strides, now)
            if (needed := max(stride.length for stride in strides)) > USUAL_GAP_LIMIT:
                enough = USUAL_GAP_LIMIT << ((needed - 1) // USUAL_GAP_LIMIT).bit_length()
                message = (
                    f"Set the gap limit of your {network.title} wallet to {enough}. "
                    f"With less than {needed}, it may not show every payment."
                )
                condition = f"gap_limit:{wallet.id}:{enough}"
                await raise_once(
                    unit,
                    condition,
                    store_id,
                    store.livemode,
                    "gap_limit",
                    message,
                    now,
                    link="/settings/wallets",
                )


async def _strides(unit: Unit, counter_id: str) -> list[_Stride]:
    """The first stands for all that were measured before."""
    return await unit.rows(
        _Stride,
        """
        WITH counter AS (
            SELECT next_index, measured_to, measured_gap FROM address_counter WHERE id = %(id)s
        ),
        reached AS (
            SELECT measured_to AS index, NULL::timestamptz AS issued_at FROM counter
            UNION ALL
            SELECT index, issued_at
            FROM wallet, LATERAL (
                SELECT index, issued_at FROM deposit_address AS address
                WHERE wallet_id = wallet.id AND index > (SELECT measured_to FROM counter)
                  AND (
                      SELECT true FROM transfer
                      WHERE payment_id = address.payment_id AND match_key = address.match_key
                        AND block_height IS NOT NULL
                      LIMIT 1
                  )
            ) AS paid
            WHERE counter_id = %(id)s
            UNION ALL
            SELECT next_index - 1, NULL FROM counter
        )
        SELECT index, issued_at,
               coalesce(index - lag(index) OVER (ORDER BY index), measured_gap) AS length
        FROM reached, counter
        ORDER BY index
        """,
        id=counter_id,
    )


async def _note_measured(
    unit: Unit, counter_id: str, strides: list[_Stride], now: datetime
) -> None:
    old = [
        each.index for each in strides if each.issued_at and each.issued_at < now - SETTLES_AFTER
    ]
    if old:
        gap = max(each.length for each in strides if each.index <= old[-1])
        await note_measured_gap(unit, counter_id, old[-1], gap)
