"""Judges a confirmed sweep by what has left each address, whatever its tokens answered."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.chain.balances import expected_balances, record_unlogged_outflows
from gateway.chain.model import Tip
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signing import Signing
from gateway.clearing.settlements.books import update_books, wake_settlements
from gateway.core import clock
from gateway.infra.database import Unit, as_json
from gateway.networks.catalog import Catalog
from gateway.networks.network import Asset, Network


class _Swept(Struct):
    payment_id: str
    asset: str
    match_key: str


async def judge_sweep(signing: Signing, catalog: Catalog, sweep: Sending, has_run: bool) -> None:
    network, database = catalog[sweep.network], signing.database
    if sweep.block_height is None:
        return  # A reorg has just taken it, and its flow is being set back.
    async with database.unit() as unit:
        payment_ids = await unit.column(
            str, "SELECT DISTINCT payment_id FROM holding WHERE sweep_id = %(id)s", id=sweep.id
        )
        await update_books(unit, catalog, payment_ids, clock.now())
        left = await _still_held(unit, network, sweep)
    stuck: list[_Swept] = []
    for symbol in {each.asset for each in left} & network.assets.keys() if has_run else ():
        asset, some = network.assets[symbol], [each for each in left if each.asset == symbol]
        if asset.contract:
            stuck += await _not_moved(signing, sweep, sweep.block_height, asset, some)
    async with database.unit() as unit:
        await update_books(unit, catalog, payment_ids, clock.now())
        await unit.execute(
            """
            UPDATE holding
            SET sweep_id = NULL, is_new = %(has_run)s, is_stuck = (payment_id, asset) IN (
                SELECT payment_id, asset FROM json_populate_recordset(NULL::holding, %(stuck)s)
            )
            WHERE sweep_id = %(id)s
            """,
            id=sweep.id,
            has_run=has_run,
            stuck=as_json(stuck),
        )
        await wake_settlements(unit, payment_ids)


async def _still_held(unit: Unit, network: Network, sweep: Sending) -> list[_Swept]:
    return await unit.rows(
        _Swept,
        """
        SELECT payment_id, asset, match_key FROM holding JOIN deposit_address USING (payment_id)
        WHERE sweep_id = %(id)s AND scope = %(scope)s
        """,
        id=sweep.id,
        scope=network.scope,
    )


async def _not_moved(
    signing: Signing, sweep: Sending, height: int, asset: Asset, held: Sequence[_Swept]
) -> list[_Swept]:
    """Those that had the token before the sweep's block, and of which none left in it."""
    nodes, keys = signing.nodes[sweep.network], [each.match_key for each in held]
    tip: Tip = await signing.current_tip(nodes)
    actual = dict(zip(keys, await nodes.balances(asset, keys, tip.hash), strict=True))
    async with signing.database.unit() as unit:
        # Some tokens take a fee that they do not log.
        moved = await record_unlogged_outflows(unit, nodes.network, tip, asset, height, actual)
        before = await expected_balances(unit, nodes.network, asset, keys, height - 1)
    return [each for each in held if each.match_key in before and each.match_key not in moved]
