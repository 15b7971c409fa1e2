"""What each address should hold by our records, to set against what the chain says it holds."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import asdict

from gateway.chain.changes import change_and_mark
from gateway.chain.model import Block, Tip
from gateway.chain.tips import hold_cursor
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.network import Asset, Network


class Entry(Struct):
    """Money coming to an address, or with units below zero, leaving it."""

    match_key: str
    asset_key: str
    block_height: int
    units: int
    # Only a balance showed it, so it may stand for what happened in earlier blocks.
    inferred: bool


async def entries_of(
    unit: Unit, network: Network, match_keys: Collection[str], height: int
) -> list[Entry]:
    """Up to the end of that block."""
    return await unit.rows(
        Entry,
        """
        SELECT match_key, asset_key, block_height, units, inferred
        FROM deposit_address AS address, LATERAL (
            (SELECT network, asset_key, block_height, units, inferred FROM transfer
             WHERE payment_id = address.payment_id AND authorization_id IS NULL OFFSET 0)
            UNION ALL
            (SELECT network, asset_key, block_height, -units, tx_hash IS NULL FROM outflow
             WHERE payment_id = address.payment_id OFFSET 0)
        ) AS entry
        WHERE scope = %(scope)s AND network = %(network)s AND block_height <= %(height)s
          AND match_key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
        """,
        network=network.name,
        scope=network.scope,
        keys=as_json(list(match_keys)),
        height=height,
    )


async def record_outflows(unit: Unit, network: Network, blocks: Sequence[Block]) -> None:
    rows = [
        {
            **asdict(outflow),
            "asset_key": network.assets[outflow.asset].key,
            "height": block.header.height,
            "time": block.header.time,
        }
        for block in blocks
        for outflow in block.outflows
    ]
    if rows:
        await change_and_mark(
            unit,
            """
            changed AS (
                INSERT INTO outflow (
                    payment_id, network, asset_key, block_height, recipient, units, tx_hash,
                    block_time
                )
                SELECT (
                           SELECT payment_id FROM deposit_address
                           WHERE scope = %(scope)s AND match_key = sent.match_key
                       ),
                       %(network)s, asset_key, height, recipient, sum(units), min(tx_hash), time
                FROM json_to_recordset(%(rows)s) AS sent (
                    match_key text, asset_key text, height bigint, recipient text, units numeric,
                    tx_hash text, time timestamptz
                )
                -- One that only a balance showed stands for all that left up to its block.
                WHERE NOT EXISTS (
                    SELECT FROM deposit_address JOIN outflow USING (payment_id)
                    WHERE scope = %(scope)s AND match_key = sent.match_key
                      AND network = %(network)s AND asset_key = sent.asset_key
                      AND tx_hash IS NULL AND block_height >= sent.height
                    OFFSET 0
                )
                GROUP BY match_key, asset_key, height, recipient, time
                ON CONFLICT DO NOTHING
                RETURNING payment_id
            )
            """,
            network=network.name,
            scope=network.scope,
            rows=as_json(rows),
        )


async def expected_balances(
    unit: Unit, network: Network, asset: Asset, match_keys: Sequence[str], height: int
) -> dict[str, int]:
    """At the end of that block. Addresses that should be empty are left out."""
    totals = Counter[str]()
    for entry in await entries_of(unit, network, match_keys, height):
        if entry.asset_key == asset.key:
            totals[entry.match_key] += entry.units
    return {match_key: units for match_key, units in totals.items() if units}


async def record_unlogged_outflows(
    unit: Unit, network: Network, tip: Tip, asset: Asset, height: int, held: Mapping[str, int]
) -> list[str]:
    """Takes balances at the tip, and returns those of the addresses that sent some at that height.

    What such an address now lacks by our records has gone in the same transfer, without a log.
    """
    await hold_cursor(unit, tip)
    expected = await expected_balances(unit, network, asset, list(held), tip.height)
    lacking = {key: expected.get(key, 0) - units for key, units in held.items()}
    return await unit.column(
        str,
        """
        WITH sent AS (
            SELECT DISTINCT ON (match_key) payment_id, network, asset_key, block_height,
                   tx_hash, block_time, match_key, lacking.value::numeric AS lacking
            FROM json_each_text(%(lacking)s) AS lacking
            JOIN deposit_address ON scope = %(scope)s AND match_key = lacking.key
            JOIN outflow USING (payment_id)
            WHERE network = %(network)s AND asset_key = %(asset_key)s AND block_height = %(height)s
        ),
        unlogged AS (
            INSERT INTO outflow (
                payment_id, network, asset_key, block_height, recipient, units, tx_hash, block_time
            )
            SELECT payment_id, network, asset_key, block_height, 'unlogged', lacking, tx_hash,
                   block_time
            FROM sent
            WHERE lacking > 0
            ON CONFLICT DO NOTHING
        )
        SELECT match_key FROM sent
        """,
        network=network.name,
        scope=network.scope,
        asset_key=asset.key,
        height=height,
        lacking=as_json(lacking),
    )
