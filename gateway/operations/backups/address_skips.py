"""Moves address counters past all that a lost gateway may have issued, and watches those addresses.

A backup does not know how many were issued after it, but it can work out every one of them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from msgspec import Struct

from gateway.chain import addresses
from gateway.chain.addresses import UNMATCHED, IssuedAddress
from gateway.infra.db.unit import Unit
from gateway.networks.catalog import Catalog
from gateway.networks.network import Network, PerQuoteNetwork
from gateway.networks.shared import SharedNetwork
from gateway.payments.follow_ups.unmatched import UNMATCHED_TRANSFERS
from gateway.stores.stores import Store, Wallet, load_store, store_ids

# How many times busier than ever the gateway may have been since.
GROWTH = 4
MAX_SKIP = 1_000_000
# A web process holds numbers that it has not used yet, this near to one that is in use.
HELD_WITHIN = 1024
BATCH = 500


@dataclass(frozen=True)
class _Allowance:
    at_once: int
    per_day: int


# Skipping costs nothing, unless the merchant's wallet has to look across the gap.
_WITH_GAPS, _GAPLESS = _Allowance(10_000, 1000), _Allowance(500, 10)


class Skip(Struct):
    store: Store
    wallet: Wallet
    # None if the wallet's network is not in the settings, so its addresses cannot be worked out.
    network: Network | None
    first: int
    end: int


class _Counter(Struct):
    next_index: int
    busiest_day: int


class _Gap(Struct):
    first: int
    end: int


async def skip_ahead(
    unit: Unit,
    catalog: Catalog,
    lost_time: timedelta,
    counts: Mapping[str, int],
    reached: Mapping[str, int],
    now: datetime,
) -> list[Skip]:
    """`counts` overrides the estimate, by scope. `reached` is what is known of lost counters."""
    networks = {network.scope: network for network in catalog.values()}
    stores = [await load_store(unit, each) for each in await store_ids(unit)]
    owned = [(store, wallet) for store in stores for wallet in store.all_wallets]
    spans: dict[str, tuple[int, int]] = {}
    skips = []
    # Where two wallets have a key in common, the one in use gets its addresses.
    for store, wallet in sorted(owned, key=lambda pair: not pair[1].active):
        network, counter_id = networks.get(wallet.scope), wallet.counter_id
        is_gapless = network is None or network.needs_gapless_addresses
        if counter_id not in spans:
            counter = await _load_counter(unit, counter_id)
            count = counts.get(wallet.scope) or _estimate(counter, is_gapless, lost_time)
            end = max(counter.next_index, reached.get(counter_id, 0)) + count
            spans[counter_id] = counter.next_index, end
            await _move_counter(unit, counter_id, counter.next_index, end, now)
        skips.append(skip := Skip(store, wallet, network, *spans[counter_id]))
        if network and not isinstance(network, PerQuoteNetwork | SharedNetwork):
            held = [] if is_gapless else await _perhaps_held(unit, wallet.id, skip.first)
            spare = _derive(store, wallet, network, [*held, *range(skip.first, skip.end)], now)
            while batch := list(islice(spare, BATCH)):
                await addresses.register_unknown(unit, batch)
    return skips


def _estimate(counter: _Counter, is_gapless: bool, lost_time: timedelta) -> int:
    allowance = _GAPLESS if is_gapless else _WITH_GAPS
    per_day = max(GROWTH * counter.busiest_day, allowance.per_day)
    days = max(lost_time / timedelta(days=1), 0)
    # A day's worth can come in a minute.
    return min(max(allowance.at_once, per_day) + int(per_day * days), MAX_SKIP)


async def _load_counter(unit: Unit, counter_id: str) -> _Counter:
    (counter,) = await unit.rows(
        _Counter,
        """
        SELECT next_index, (
            SELECT coalesce(max(count), 0) FROM (
                SELECT count(*) FROM wallet
                JOIN deposit_address ON wallet_id = wallet.id
                WHERE counter_id = %(id)s AND NOT starts_with(payment_id, %(unmatched)s)
                GROUP BY issued_at::date
            ) AS by_day
        ) AS busiest_day
        FROM address_counter
        WHERE id = %(id)s
        """,
        id=counter_id,
        unmatched=UNMATCHED,
    )
    return counter


async def _move_counter(unit: Unit, counter_id: str, first: int, end: int, now: datetime) -> None:
    await unit.execute(
        """
        WITH moved AS (UPDATE address_counter SET next_index = %(end)s WHERE id = %(id)s)
        INSERT INTO address_skip (counter_id, first_index, end_index, made_at)
        VALUES (%(id)s, %(first)s, %(end)s, %(now)s)
        """,
        id=counter_id,
        first=first,
        end=end,
        now=now,
    )


async def _perhaps_held(unit: Unit, wallet_id: str, next_index: int) -> list[int]:
    """Unused numbers below the counter. A long gap's middle is a `--start-index`."""
    gaps = await unit.rows(
        _Gap,
        """
        SELECT * FROM (
            SELECT lag(index, 1, -1::bigint) OVER (ORDER BY index) + 1 AS first, index AS end
            FROM (
                SELECT index FROM deposit_address WHERE wallet_id = %(wallet_id)s
                UNION ALL
                SELECT %(next_index)s
            ) AS used
        ) AS gap
        WHERE first < gap.end
        """,
        wallet_id=wallet_id,
        next_index=next_index,
    )
    ranges = [range(gap.first, gap.end) for gap in gaps]
    return [n for each in ranges for n in {*each[:HELD_WITHIN], *each[-HELD_WITHIN:]}]


def _derive(
    store: Store, wallet: Wallet, network: Network, indexes: list[int], now: datetime
) -> Iterator[IssuedAddress]:
    secret = bytes.fromhex(store.address_secret)
    for index in indexes:
        derived = network.derive(wallet.destination, secret, index)
        yield IssuedAddress(
            network.scope,
            derived.match_key,
            derived.address,
            f"{UNMATCHED}{wallet.id}_{index}",
            wallet.id,
            index,
            derived.derivation,
            now,
        )


async def networks_skipped_too_little(unit: Unit) -> list[str]:
    """Money in the last quarter of the latest skip suggests that more lies beyond it."""
    return await unit.column(
        str,
        f"""
        SELECT DISTINCT network FROM ({UNMATCHED_TRANSFERS}) AS unmatched, LATERAL (
            SELECT first_index, end_index FROM address_skip
            WHERE counter_id = unmatched.counter_id
            ORDER BY end_index DESC
            LIMIT 1
        ) AS latest
        WHERE index >= end_index - (end_index - first_index) / 4
        """,
    )
