"""Books a converter's releases. As for a payment, it works out what should stand, each time."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.clearing.settlements.books import restate_swaps, update_books, wake_settlements
from gateway.clearing.settlements.facts import lock_money
from gateway.clearing.settlements.lots import Lot, Share
from gateway.clearing.swaps.model import HERE, Conversion, Release
from gateway.clearing.swaps.sharing import locked_price, postings_of, share_out
from gateway.core.money import round_down
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events.alerts import raise_once
from gateway.ledger.model import Entry
from gateway.ledger.posting import last_entries, restate
from gateway.networks.catalog import Catalog
from gateway.stores.stores import Store

SHARE_PLACES = 36

_TO_SHARE = f"FROM lot WHERE {HERE} AND (is_open OR released_height >= %(first)s)"


class _Rate(Struct):
    payment_id: str
    rate: Decimal


async def booked_height(unit: Unit, conversion: Conversion) -> int:
    sql = f"SELECT coalesce(max(block_height), 0) FROM release WHERE {HERE} AND NOT is_undone"
    (height,) = await unit.column(int, sql, **conversion.place)
    return height


async def undo_above(unit: Unit, network: str, height: int, now: datetime) -> None:
    await unit.execute(
        """
        WITH undone AS (
            UPDATE release SET is_undone = true
            WHERE network = %(network)s AND block_height > %(height)s
            RETURNING wallet_id, network, asset, store_id
        )
        INSERT INTO conversion (wallet_id, network, asset, store_id, due_at, since)
        SELECT DISTINCT *, %(now)s::timestamptz, %(now)s::timestamptz FROM undone
        ON CONFLICT (wallet_id, network, asset) DO UPDATE SET due_at = excluded.due_at
        """,
        network=network,
        height=height,
        now=now,
    )


async def book_sweeps_up_to(
    unit: Unit, catalog: Catalog, conversion: Conversion, height: int, now: datetime
) -> None:
    """Or a release would first be booked as money from nowhere."""
    ids = await unit.column(
        str,
        f"""
        SELECT payment_id FROM holding WHERE store_id = %(store_id)s AND {HERE} AND EXISTS (
            SELECT FROM outflow
            WHERE (payment_id, network) = (holding.payment_id, holding.network)
              AND block_height <= %(height)s
        )
        """,
        **conversion.place,
        store_id=conversion.store_id,
        height=height,
    )
    if ids:
        await update_books(unit, catalog, ids, now)
        await wake_settlements(unit, ids)


async def book(
    unit: Unit,
    catalog: Catalog,
    store: Store,
    conversion: Conversion,
    new: Sequence[Release],
    now: datetime,
) -> None:
    place = conversion.place
    await unit.lock("conversion " + " ".join(place.values()))
    await _store(unit, new)
    # From the first block whose releases may now be shared out otherwise.
    (first,) = await unit.column(
        int,
        f"""
        SELECT least(
            (SELECT min(block_height) FROM lot WHERE {HERE} AND is_open),
            (SELECT min(block_height) FROM release WHERE {HERE} AND is_undone),
            %(new)s::bigint
        )
        """,
        **place,
        new=min((each.block_height for each in new), default=None),
    )
    sql = f"SELECT {{fields}} FROM release WHERE {HERE} AND block_height >= %(first)s ORDER BY id"
    if not (releases := await unit.rows(Release, sql, **place, first=first)):
        return
    lots = await _lots_to_share(unit, conversion, first)
    live = [each for each in releases if not each.is_undone]
    shared, rates = share_out(lots, live), await _locked_rates(unit, store, conversion, lots)
    postings = [
        posting
        for each in live
        for posting in postings_of(
            each, shared[each.id], locked_price(shared[each.id], rates, store.currency)
        )
    ]
    subjects = [subject for each in releases for subject in each.subjects]
    await restate(unit, await last_entries(unit, subjects), postings, now)
    entries = await last_entries(unit, subjects)
    for release in live:
        for lot, amount in shared[release.id]:
            lot.shares.append(_share_of(release, amount, entries.get(release.subject("paid"))))
    await _store_shares(unit, conversion, lots)
    released = {lot.payment_id for lot in lots if lot.shares}
    await restate_swaps(unit, catalog, released, now)
    await wake_settlements(unit, released)


async def _store(unit: Unit, new: Sequence[Release]) -> None:
    """One that a reorg took has its id again if it comes back at the same height."""
    if new:
        await unit.execute(
            """
            INSERT INTO release SELECT * FROM json_populate_recordset(NULL::release, %(new)s)
            ON CONFLICT (id) DO UPDATE
            SET (block_time, tx_hash, amount, fee, paid_in, paid, reason, is_undone) = (
                excluded.block_time, excluded.tx_hash, excluded.amount, excluded.fee,
                excluded.paid_in, excluded.paid, excluded.reason, false
            )
            WHERE release.is_undone
            """,
            new=as_json(new),
        )


async def _lots_to_share(unit: Unit, conversion: Conversion, first: int) -> list[Lot]:
    """Locked, and with only their shares from before that height."""
    ids = await unit.column(str, f"SELECT payment_id {_TO_SHARE}", **conversion.place, first=first)
    await lock_money(unit, ids)
    lots = await unit.rows(
        Lot,
        f"SELECT {{fields}} {_TO_SHARE} AND payment_id = ANY(%(ids)s)",
        **conversion.place,
        first=first,
        ids=ids,
    )
    for lot in lots:
        lot.shares = [each for each in lot.shares if each.block_height < first]
    return lots


async def _locked_rates(
    unit: Unit, store: Store, conversion: Conversion, lots: Sequence[Lot]
) -> dict[str, Decimal]:
    rows = await unit.rows(
        _Rate,
        """
        SELECT payment_id, sum(sign * amount * rate) / sum(sign * amount) AS rate
        FROM ledger_entry, LATERAL (SELECT 2 * mod(turn, 2) - 1 AS sign) AS turning
        WHERE payment_id = ANY(%(ids)s) AND network = %(network)s AND asset = %(asset)s
          AND kind IN ('deposit', 'receipt') AND currency = %(currency)s AND rate IS NOT NULL
        GROUP BY payment_id
        HAVING sum(sign * amount) > 0
        """,
        ids=[lot.payment_id for lot in lots],
        network=conversion.network,
        asset=conversion.asset,
        currency=store.currency,
    )
    return {row.payment_id: row.rate for row in rows}


def _share_of(release: Release, amount: Decimal, paid: Entry | None) -> Share:
    return Share(
        block_height=release.block_height,
        tx_hash=release.tx_hash,
        amount=amount,
        fee=round_down(release.fee * amount / release.amount, SHARE_PLACES),
        paid_in=release.paid_in,
        paid=round_down(release.paid * amount / release.amount, SHARE_PLACES),
        currency=paid.currency if paid else None,
        paid_rate=paid.rate if paid else None,
        reason=release.reason,
    )


async def _store_shares(unit: Unit, conversion: Conversion, lots: Sequence[Lot]) -> None:
    rows = [
        {
            "payment_id": lot.payment_id,
            "block_height": lot.block_height,
            "shares": lot.shares,
            "is_open": lot.left > 0,
            "released_height": lot.shares[-1].block_height if lot.shares else None,
        }
        for lot in lots
    ]
    await unit.execute(
        f"""
        WITH undone AS (DELETE FROM release WHERE {HERE} AND is_undone)
        UPDATE lot
        SET shares = new.shares, is_open = new.is_open, released_height = new.released_height
        FROM json_populate_recordset(NULL::lot, %(rows)s) AS new
        WHERE (lot.payment_id, lot.network, lot.asset, lot.block_height)
            = (new.payment_id, %(network)s, %(asset)s, new.block_height)
        """,
        **conversion.place,
        rows=as_json(rows),
    )


async def tell_of_fall_backs(
    unit: Unit, store: Store, releases: Sequence[Release], now: datetime
) -> None:
    """Once a day for an asset, however many sweeps a broken pool turns away."""
    for each in (each for each in releases if each.reason):
        await raise_once(
            unit,
            f"not_swapped:{each.wallet_id}:{each.network}:{each.asset}:{now.date()}",
            store.id,
            store.livemode,
            "not_swapped",
            f"{each.asset} went to your cold wallet unswapped. {each.reason}",
            now,
            link="/balances",
            network=each.network,
        )
