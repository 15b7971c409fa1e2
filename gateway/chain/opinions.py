"""Transfers that are held back until a second node has been asked for them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from gateway.chain.changes import change_and_mark
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.network import Network

HeldFrom = Literal["fast", "final"]
Opinion = Literal["agrees", "contradicts"]

_AS_ASKED = """
    network = %(network)s AND block_hash = %(block_hash)s AND held_from IS NOT NULL
    AND id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
"""


class Held(Struct):
    id: str
    match_key: str
    asset_key: str
    units: int
    inferred: bool
    authorization_id: str | None
    block_height: int
    block_hash: str
    block_time: datetime
    reported_by: str | None
    second_opinion: Opinion | None
    # The confirmation that it would have by now, by the first node's word.
    is_due: HeldFrom


async def due_for_opinion(unit: Unit, network: Network) -> list[Held]:
    return await unit.rows(
        Held,
        """
        SELECT id, match_key, asset_key, units, inferred, authorization_id, block_height,
               block_hash, block_time, reported_by, second_opinion,
               CASE WHEN block_height <= confirmed_height THEN 'final' ELSE 'fast' END AS is_due
        FROM transfer JOIN tip USING (network)
        WHERE network = %(network)s AND held_from IS NOT NULL AND (
            block_height <= confirmed_height
            OR (held_from = 'fast' AND height - block_height + 1 >= %(fast)s::int)
        )
        ORDER BY block_height
        """,
        network=network.name,
        fast=network.fast_confirmations,
    )


async def record_opinion(
    unit: Unit,
    network: str,
    held: Sequence[Held],
    opinion: Opinion | None,
    held_from: HeldFrom | None,
) -> None:
    """For transfers of one block."""
    await change_and_mark(
        unit,
        f"""
        changed AS (
            UPDATE transfer SET second_opinion = %(opinion)s, held_from = %(held_from)s
            WHERE {_AS_ASKED}
              AND (second_opinion, held_from) IS DISTINCT FROM (%(opinion)s, %(held_from)s)
            RETURNING payment_id
        )
        """,
        opinion=opinion,
        held_from=held_from,
        **_naming(network, held),
    )


async def strike_out(unit: Unit, network: str, held: Sequence[Held], now: datetime) -> None:
    """Their block stands, and no node finds them in it any more.

    Where their money seemed to have left since, by a balance alone, that is taken back too.
    Otherwise the empty address would look as if it had received as much again.
    """
    await change_and_mark(
        unit,
        f"""
        changed AS (
            UPDATE transfer
            SET lost_height = block_height, displaced_height = block_height,
                blockless_since = %(now)s, block_hash = NULL, block_height = NULL,
                block_time = NULL, held_from = NULL, second_opinion = NULL
            WHERE {_AS_ASKED}
            RETURNING payment_id, asset_key, lost_height
        ),
        never_left AS (
            DELETE FROM outflow USING changed
            WHERE (outflow.payment_id, outflow.asset_key) = (changed.payment_id, changed.asset_key)
              AND network = %(network)s AND tx_hash IS NULL AND block_height >= lost_height
        )
        """,
        now=now,
        **_naming(network, held),
    )


def _naming(network: str, held: Sequence[Held]) -> dict[str, str]:
    ids = as_json([transfer.id for transfer in held])
    return {"network": network, "block_hash": held[0].block_hash, "ids": ids}
