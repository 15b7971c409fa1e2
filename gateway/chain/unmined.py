"""Transfers that have no block: how they lose it, and what is learnt of them afterwards."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from gateway.chain.changes import change_and_mark
from gateway.chain.model import Block, Tip
from gateway.chain.transfers import MAX_REPEATED_SPENDS
from gateway.infra.db.unit import Unit, as_json

# By then it is orphaned whatever the node says, so we stop asking.
ASK_ABOUT_FOR = timedelta(hours=96)


class Unmined(Struct):
    id: str
    match_key: str
    tx_hash: str | None
    spends: tuple[str, ...]
    is_displaced: bool
    authorization_id: str | None = None


async def loose_transfers(unit: Unit, network: str, above: int, now: datetime) -> list[Unmined]:
    """Those whose fate is open, were the chain cut back to the height `above`."""
    return await unit.rows(
        Unmined,
        """
        SELECT id, match_key, CASE WHEN NOT inferred THEN tx_hash END AS tx_hash, spends,
               false AS is_displaced, authorization_id
        FROM transfer
        WHERE network = %(network)s AND block_height > %(above)s
        UNION ALL
        SELECT id, match_key, tx_hash, spends, displaced_height IS NOT NULL, authorization_id
        FROM transfer
        WHERE network = %(network)s AND block_height IS NULL AND blockless_since > %(since)s
          AND coalesce(
              displaced_height > (
                  SELECT least(settled_height, %(above)s) FROM tip WHERE network = %(network)s
              ),
              true
          )
        """,
        network=network,
        above=above,
        since=now - ASK_ABOUT_FOR,
    )


def link_to_inferred(block: Block, loose: Sequence[Unmined]) -> Block:
    """A loose transfer that only a balance showed may be any that now comes to its address.

    Sharing a spend makes the two rivals, so that the new one keeps the old one's id and time.
    """
    inferred = [each for each in loose if each.tx_hash is None]
    if not inferred:
        return block
    sightings = [
        replace(
            seen,
            spends=(
                *seen.spends,
                *(each.id for each in inferred if each.match_key == seen.match_key),
            ),
        )
        if seen.authorization_id is None
        else seen
        for seen in block.sightings
    ]
    return replace(block, sightings=sightings)


async def unmine_after(unit: Unit, network: str, height: int, now: datetime) -> None:
    await change_and_mark(
        unit,
        """
        unmined AS (
            UPDATE transfer
            SET lost_height = block_height, blockless_since = %(now)s,
                block_hash = NULL, block_height = NULL, block_time = NULL,
                held_from = NULL, second_opinion = NULL,
                tx_hash = CASE WHEN NOT inferred THEN tx_hash END
            WHERE network = %(network)s AND block_height > %(height)s
            RETURNING payment_id
        ),
        freed AS (
            UPDATE transfer SET displaced_height = NULL
            WHERE network = %(network)s AND block_height IS NULL AND displaced_height > %(height)s
            RETURNING payment_id
        ),
        changed AS (TABLE unmined UNION TABLE freed)
        """,
        network=network,
        height=height,
        now=now,
    )


async def record_displaced(unit: Unit, network: str, blocks: Sequence[Block]) -> None:
    """Runs after the blocks' own transfers are stored, so those with no block have lost out."""
    spent = [
        {"spend": spend, "height": block.header.height} for block in blocks for spend in block.spent
    ]
    if not spent:
        return
    await change_and_mark(
        unit,
        """
        first_loss AS (
            SELECT id, tx_hash, cardinality(spends) > %(repeated)s AS holds_for_all,
                   min(height) AS height
            FROM transfer
            CROSS JOIN unnest(spends) AS spend
            JOIN json_to_recordset(%(spent)s) AS spent (spend text, height bigint) USING (spend)
            WHERE network = %(network)s AND block_height IS NULL AND displaced_height IS NULL
            GROUP BY id
        ),
        changed AS (
            UPDATE transfer SET displaced_height = first_loss.height
            FROM first_loss
            WHERE network = %(network)s AND block_height IS NULL AND displaced_height IS NULL
              AND transfer.tx_hash = first_loss.tx_hash
              AND (transfer.id = first_loss.id OR holds_for_all)
            RETURNING payment_id
        )
        """,
        network=network,
        spent=as_json(spent),
        repeated=MAX_REPEATED_SPENDS,
    )


async def record_known(unit: Unit, network: str, known: Mapping[str, bool], now: datetime) -> None:
    """`known` says, by transfer id, whether the node has its transaction."""
    await change_and_mark(
        unit,
        """
        changed AS (
            UPDATE transfer
            SET unknown_since = CASE WHEN unknown_since IS NULL THEN %(now)s END
            FROM json_each_text(%(known)s) AS known
            WHERE network = %(network)s AND block_height IS NULL AND id = known.key
              AND known.value::bool = (unknown_since IS NOT NULL)
            RETURNING payment_id
        )
        """,
        network=network,
        known=as_json(known),
        now=now,
    )


async def mark_settled(unit: Unit, tip: Tip) -> None:
    """Marks those whose fate turns on a height between the tip's settled and confirmed ones."""
    await change_and_mark(
        unit,
        """
        changed AS (
            SELECT payment_id FROM transfer
            WHERE network = %(network)s AND block_height IS NULL AND (
                displaced_height BETWEEN %(first)s AND %(last)s
                OR lost_height + 1 BETWEEN %(first)s AND %(last)s
            )
        )
        """,
        network=tip.network,
        first=tip.settled_height + 1,
        last=tip.confirmed_height,
    )
