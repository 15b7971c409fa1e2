"""What each address should hold by our records, to set against what the chain says it holds."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.chain.model import Block
from gateway.infra.database import Unit, as_json
from gateway.networks.network import Asset, Network


class _Expected(Struct):
    match_key: str
    units: int


async def record_outflows(unit: Unit, network: Network, blocks: Sequence[Block]) -> None:
    rows = [
        {
            "match_key": outflow.match_key,
            "asset_key": network.assets[outflow.asset].key,
            "height": block.header.height,
            "units": outflow.units,
        }
        for block in blocks
        for outflow in block.outflows
    ]
    if rows:
        await unit.execute(
            """
            INSERT INTO outflow (payment_id, network, asset_key, block_height, units)
            SELECT (
                       SELECT payment_id FROM deposit_address
                       WHERE scope = %(scope)s AND match_key = sent.match_key
                   ),
                   %(network)s, asset_key, height, sum(units)
            FROM json_to_recordset(%(rows)s) AS sent (
                match_key text, asset_key text, height bigint, units numeric
            )
            GROUP BY match_key, asset_key, height
            ON CONFLICT DO NOTHING
            """,
            network=network.name,
            scope=network.scope,
            rows=as_json(rows),
        )


async def expected_balances(
    unit: Unit, network: Network, asset: Asset, match_keys: Sequence[str], height: int
) -> dict[str, int]:
    """At the end of that block. Addresses that should be empty are left out."""
    rows = await unit.rows(
        _Expected,
        """
        SELECT match_key, moved.units
        FROM deposit_address AS address, LATERAL (
            SELECT sum(units) AS units
            FROM (
                (SELECT network, asset_key, block_height, units FROM transfer
                 WHERE payment_id = address.payment_id OFFSET 0)
                UNION ALL
                (SELECT network, asset_key, block_height, -units FROM outflow
                 WHERE payment_id = address.payment_id OFFSET 0)
            ) AS movement
            WHERE network = %(network)s AND asset_key = %(asset_key)s AND block_height <= %(height)s
        ) AS moved
        WHERE scope = %(scope)s AND moved.units <> 0
          AND match_key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
        """,
        network=network.name,
        scope=network.scope,
        asset_key=asset.key,
        keys=as_json(match_keys),
        height=height,
    )
    return {row.match_key: row.units for row in rows}
