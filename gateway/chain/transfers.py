"""Stores transfers, each once however often and by whatever way it is seen."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from gateway.chain.changes import change_and_mark
from gateway.chain.model import Block, Sighting, Tip
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.network import Network

# A transaction with a thousand inputs and a thousand outputs must not cost their product. So a
# longer list of spends or senders is kept with only one of its transfers to each address.
MAX_REPEATED_SPENDS = 4


class Row(Struct):
    id: str
    match_key: str
    asset: str
    asset_key: str
    decimals: int
    units: int
    tx_hash: str | None
    inferred: bool
    spends: tuple[str, ...]
    maturity: int
    sent_at: datetime
    sender: str | None = None
    other_senders: tuple[str, ...] = ()
    block_hash: str | None = None
    block_height: int | None = None
    block_time: datetime | None = None
    reported_by: str | None = None
    authorization_id: str | None = None

    def place_in(self, block: Block) -> "Row":
        header, self.reported_by = block.header, block.reported_by
        self.block_hash, self.block_height, self.block_time = (
            header.hash,
            header.height,
            header.time,
        )
        return self


def transfer_id(*what: object) -> str:
    return "dep_" + hashlib.sha256(" ".join(map(str, what)).encode()).hexdigest()[:32]


def rows_for(network: Network, sightings: Iterable[Sighting], sent_at: datetime) -> Iterator[Row]:
    # The id leaves out the block and the position in it, which a reorg changes.
    twins: Counter[tuple[object, ...]] = Counter()
    with_spends: set[tuple[str, str]] = set()
    for seen in sightings:
        is_repeat = (seen.tx_hash, seen.match_key) in with_spends
        with_spends.add((seen.tx_hash, seen.match_key))
        asset = network.assets[seen.asset]
        # An authorization is the same money, whoever's transaction carries it.
        cause = seen.authorization_id or seen.tx_hash
        what = network.chain_key, cause, seen.match_key, asset.key, seen.units
        twins[what] += 1
        is_brief = is_repeat and len(seen.spends) > MAX_REPEATED_SPENDS
        yield Row(
            id=transfer_id(*what, twins[what]),
            match_key=seen.claimed_as or seen.match_key,
            asset=asset.symbol,
            asset_key=asset.key,
            decimals=asset.decimals,
            units=seen.units,
            tx_hash=seen.tx_hash,
            inferred=False,
            spends=() if is_brief else seen.spends,
            maturity=seen.maturity,
            sent_at=min(sent_at, seen.possibly_since or sent_at),
            sender=seen.sender,
            other_senders=() if is_brief else seen.other_senders,
            authorization_id=seen.authorization_id,
        )


def mined_rows(network: Network, block: Block) -> list[Row]:
    rows = rows_for(network, block.sightings, block.header.time)
    return [row.place_in(block) for row in rows]


async def record_mined(
    unit: Unit, network: Network, blocks: Sequence[Block], absent_at: datetime | None, now: datetime
) -> None:
    rows = [row for block in blocks for row in mined_rows(network, block)]
    await store(unit, network, rows, absent_at, now)


async def record_unmined(
    unit: Unit,
    network: Network,
    sightings: Mapping[datetime, Sequence[Sighting]],
    absent_at: datetime | None,
    now: datetime,
) -> None:
    """The sightings come grouped by when they reached the mempool."""
    rows = [row for at, seen in sightings.items() for row in rows_for(network, seen, at)]
    await store(unit, network, rows, absent_at, now)


async def store(
    unit: Unit, network: Network, rows: Sequence[Row], absent_at: datetime | None, seen_at: datetime
) -> None:
    """A row that is known already changes only by getting a block."""
    if not rows:
        return
    if authorized := [row for row in rows if row.authorization_id]:
        await _note_carriers(unit, authorized)
    await change_and_mark(
        unit,
        """
        changed AS (
            INSERT INTO transfer AS old (
                id, network, payment_id, match_key, asset, asset_key, decimals, units, tx_hash,
                inferred, spends, maturity, first_seen_at, absent_at, sent_at,
                block_hash, block_height, block_time, blockless_since, reported_by, held_from,
                sender, other_senders, authorization_id
            )
            SELECT id, %(network)s, (
                       SELECT payment_id FROM deposit_address
                       WHERE scope = %(scope)s AND match_key = seen.match_key
                   ),
                   match_key, asset, asset_key, decimals, units, tx_hash,
                   inferred, spends, maturity, %(seen_at)s, %(absent_at)s,
                   least(%(seen_at)s, sent_at),
                   block_hash, block_height, block_time,
                   CASE WHEN block_hash IS NULL THEN %(seen_at)s END,
                   reported_by,
                   CASE WHEN block_hash IS NOT NULL AND %(is_held)s THEN 'fast' END,
                   sender, other_senders, authorization_id
            FROM json_populate_recordset(NULL::transfer, %(rows)s) AS seen
            ON CONFLICT (id) DO UPDATE
            SET sent_at = least(old.sent_at, excluded.sent_at),
                block_hash = excluded.block_hash,
                block_height = excluded.block_height,
                block_time = excluded.block_time,
                blockless_since = NULL,
                lost_height = NULL,
                displaced_height = NULL,
                unknown_since = NULL,
                reported_by = excluded.reported_by,
                held_from = excluded.held_from,
                second_opinion = NULL
            WHERE excluded.block_hash IS NOT NULL
              AND excluded.block_hash IS DISTINCT FROM old.block_hash
            RETURNING payment_id
        )
        """,
        network=network.name,
        scope=network.scope,
        rows=as_json(rows),
        absent_at=absent_at,
        seen_at=seen_at,
        is_held=network.node_count > 1,
    )


async def _note_carriers(unit: Unit, authorized: Sequence[Row]) -> None:
    """One that has no block is now in this transaction, even if it had been given up."""
    await unit.execute(
        """
        UPDATE transfer
        SET tx_hash = seen.tx_hash, displaced_height = NULL, lost_height = NULL,
            unknown_since = NULL
        FROM json_populate_recordset(NULL::transfer, %(rows)s) AS seen
        WHERE transfer.id = seen.id AND transfer.block_hash IS NULL
        """,
        rows=as_json(authorized),
    )


async def mark_confirmed(
    unit: Unit, network: Network, old: Tip, new: Tip, anchor_height: int
) -> None:
    """Marks the payments with money in or out that has just become deep enough, or mature.

    For a store that confirms fast, the network's few blocks are deep enough too.
    """
    await change_and_mark(
        unit,
        """
        changed AS (
            SELECT payment_id FROM transfer
            WHERE network = %(network)s AND block_height BETWEEN %(first)s AND %(last)s
            UNION ALL
            SELECT payment_id FROM outflow
            WHERE network = %(network)s AND block_height BETWEEN %(first)s AND %(last)s
            UNION ALL
            SELECT payment_id FROM transfer
            WHERE network = %(network)s AND maturity > 0
              AND block_height + maturity - 1 BETWEEN %(anchor)s AND %(height)s
            UNION ALL
            SELECT payment_id FROM transfer
            WHERE network = %(network)s
              AND block_height > greatest(%(anchor)s::bigint - %(fast)s::integer + 1, %(last)s)
              AND block_height <= %(height)s::bigint - %(fast)s::integer + 1
              AND (
                  SELECT fast_up_to_usd > 0 FROM deposit_address AS address
                  JOIN wallet ON wallet.id = wallet_id
                  JOIN store ON store.id = wallet.store_id
                  WHERE address.payment_id = transfer.payment_id
                  LIMIT 1
              )
        )
        """,
        network=new.network,
        first=old.confirmed_height + 1,
        last=new.confirmed_height,
        anchor=anchor_height,
        height=new.height,
        fast=network.fast_confirmations,
    )


async def assign(unit: Unit, transfer_id: str, payment_id: str) -> bool:
    """False if it has been assigned before."""
    sql = "UPDATE transfer SET assigned_to = %(to)s WHERE id = %(id)s AND assigned_to IS NULL"
    return bool(await unit.execute(sql, id=transfer_id, to=payment_id))
