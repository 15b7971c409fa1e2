"""Writes what is known of transfers. Each write marks the payments that it bears on."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.chain.model import Block, Header, Sighting, Tip
from gateway.infra.database import Unit, as_json
from gateway.networks.network import Network

# By then a transfer with no block is orphaned whatever the node says, so we stop asking.
ASK_ABOUT_FOR = timedelta(hours=96)

_MARK = "INSERT INTO chain_change (payment_id) SELECT DISTINCT payment_id FROM changed"


class Loose(Struct):
    """A transfer that has no block, or is about to lose it."""

    tx_hash: str | None
    spends: tuple[str, ...]


class _Row(Struct):
    id: str
    match_key: str
    asset: str
    decimals: int
    units: int
    tx_hash: str
    spends: tuple[str, ...]
    maturity: int
    block_hash: str
    block_height: int
    block_time: datetime


async def loose_transfers(unit: Unit, network: str, above: int, now: datetime) -> list[Loose]:
    return await unit.rows(
        Loose,
        """
        SELECT tx_hash, spends FROM transfer
        WHERE network = %(network)s AND block_height > %(above)s
        UNION ALL
        SELECT tx_hash, spends FROM transfer
        WHERE network = %(network)s AND block_height IS NULL AND blockless_since > %(since)s
          AND coalesce(displaced_height > %(above)s, true)
        """,
        network=network,
        above=above,
        since=now - ASK_ABOUT_FOR,
    )


def _rows(network: Network, header: Header, sightings: Sequence[Sighting]) -> Iterator[_Row]:
    # The id leaves out the block and the position in it, which a reorg changes.
    twins: Counter[str] = Counter()
    for seen in sightings:
        what = f"{network.name} {seen.tx_hash} {seen.match_key} {seen.asset} {seen.units}"
        twins[what] += 1
        yield _Row(
            "dep_" + hashlib.sha256(f"{what} {twins[what]}".encode()).hexdigest()[:32],
            seen.match_key,
            seen.asset,
            network.assets[seen.asset].decimals,
            seen.units,
            seen.tx_hash,
            seen.spends,
            seen.maturity,
            header.hash,
            header.height,
            header.time,
        )


async def record_mined(
    unit: Unit, network: Network, blocks: Sequence[Block], absent_at: datetime | None, now: datetime
) -> int:
    rows = [row for block in blocks for row in _rows(network, block.header, block.sightings)]
    if not rows:
        return 0
    return await unit.execute(
        f"""
        WITH changed AS (
            INSERT INTO transfer AS old (
                id, network, payment_id, match_key, asset, decimals, units, tx_hash, spends,
                maturity, first_seen_at, absent_at, sent_at, block_hash, block_height, block_time
            )
            SELECT id, %(network)s, (
                       SELECT payment_id FROM deposit_address
                       WHERE scope = %(scope)s AND match_key = seen.match_key
                   ),
                   match_key, asset, decimals, units, tx_hash, spends,
                   maturity, %(now)s, %(absent_at)s, least(%(now)s, block_time),
                   block_hash, block_height, block_time
            FROM json_populate_recordset(NULL::transfer, %(rows)s) AS seen
            ON CONFLICT (id) DO UPDATE
            SET sent_at = least(old.sent_at, excluded.sent_at),
                block_hash = excluded.block_hash,
                block_height = excluded.block_height,
                block_time = excluded.block_time,
                blockless_since = NULL,
                lost_height = NULL,
                displaced_height = NULL,
                unknown_since = NULL
            RETURNING payment_id
        )
        {_MARK}
        """,
        network=network.name,
        scope=network.scope,
        rows=as_json(rows),
        absent_at=absent_at,
        now=now,
    )


async def unmine_after(unit: Unit, network: str, height: int, now: datetime) -> int:
    return await unit.execute(
        f"""
        WITH unmined AS (
            UPDATE transfer
            SET lost_height = block_height, blockless_since = %(now)s,
                block_hash = NULL, block_height = NULL, block_time = NULL
            WHERE network = %(network)s AND block_height > %(height)s
            RETURNING payment_id
        ),
        freed AS (
            UPDATE transfer SET displaced_height = NULL
            WHERE network = %(network)s AND block_height IS NULL AND displaced_height > %(height)s
            RETURNING payment_id
        ),
        changed AS (TABLE unmined UNION TABLE freed)
        {_MARK}
        """,
        network=network,
        height=height,
        now=now,
    )


async def record_displaced(unit: Unit, network: str, blocks: Sequence[Block]) -> int:
    """Runs after the blocks' own transfers are stored, so those with no block have lost out."""
    spent = [
        {"spend": spend, "height": block.header.height} for block in blocks for spend in block.spent
    ]
    if not spent:
        return 0
    return await unit.execute(
        f"""
        WITH first_loss AS (
            SELECT id, min(height) AS height
            FROM transfer
            CROSS JOIN unnest(spends) AS spend
            JOIN json_to_recordset(%(spent)s) AS spent (spend text, height bigint) USING (spend)
            WHERE network = %(network)s AND block_height IS NULL AND displaced_height IS NULL
            GROUP BY id
        ),
        changed AS (
            UPDATE transfer SET displaced_height = first_loss.height
            FROM first_loss
            WHERE transfer.id = first_loss.id
            RETURNING payment_id
        )
        {_MARK}
        """,
        network=network,
        spent=as_json(spent),
    )


async def record_known(unit: Unit, network: str, known: Mapping[str, bool], now: datetime) -> int:
    return await unit.execute(
        f"""
        WITH changed AS (
            UPDATE transfer
            SET unknown_since = CASE WHEN unknown_since IS NULL THEN %(now)s END
            FROM json_each_text(%(known)s) AS known
            WHERE network = %(network)s AND block_height IS NULL AND tx_hash = known.key
              AND known.value::bool = (unknown_since IS NOT NULL)
            RETURNING payment_id
        )
        {_MARK}
        """,
        network=network,
        known=as_json(known),
        now=now,
    )


async def mark_decided(unit: Unit, old: Tip, new: Tip, anchor_height: int) -> int:
    """Marks the payments with a transfer whose fate turns on a height that was just passed."""
    return await unit.execute(
        f"""
        WITH changed AS (
            SELECT payment_id FROM transfer
            WHERE network = %(network)s AND block_height BETWEEN %(first)s AND %(last)s
            UNION ALL
            SELECT payment_id FROM transfer
            WHERE network = %(network)s AND block_height IS NULL AND (
                displaced_height BETWEEN %(first)s AND %(last)s
                OR lost_height + 1 BETWEEN %(first)s AND %(last)s
            )
            UNION ALL
            SELECT payment_id FROM transfer
            WHERE network = %(network)s AND maturity > 0
              AND block_height + maturity - 1 BETWEEN %(anchor)s AND %(height)s
        )
        {_MARK}
        """,
        network=new.network,
        first=old.confirmed_height + 1,
        last=new.confirmed_height,
        anchor=anchor_height,
        height=new.height,
    )
