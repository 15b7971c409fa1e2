"""Judges a confirmed sweep by what has left each address, whatever its tokens answered."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.chain.balances import expected_balances, record_unlogged_outflows
from gateway.chain.model import Tip
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signing import Signing
from gateway.clearing.settlements.books import update_books, wake_settlements
from gateway.core import clock
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.catalog import Catalog
from gateway.networks.network import Asset, Network
from gateway.networks.treasury import Sweepable


class _Swept(Struct):
    payment_id: str
    asset: str
    match_key: str
    derivation: dict[str, str]


async def judge_sweep(
    signing: Signing, catalog: Catalog, sweep: Sending, fault: str | None
) -> None:
    """What failed for a reason that another sweep may not have goes again, in half the company."""
    network, database = catalog[sweep.network], signing.database
    treasury = signing.treasuries[sweep.network]
    if sweep.block_height is None:
        return  # A reorg has just taken it, and its flow is being set back.
    async with database.unit() as unit:
        payment_ids = await unit.column(
            str, "SELECT DISTINCT payment_id FROM holding WHERE sweep_id = %(id)s", id=sweep.id
        )
        await update_books(unit, catalog, payment_ids, clock.now())
        left = await _still_held(unit, network, sweep)
    stuck: list[_Swept] = []
    failed = left if fault == "chain_reverted" else []
    for symbol in {each.asset for each in left} & network.assets.keys() if not fault else ():
        asset, some = network.assets[symbol], [each for each in left if each.asset == symbol]
        if asset.contract:
            for each, units in await _not_moved(signing, sweep, sweep.block_height, asset, some):
                stayed = Sweepable(each.match_key, each.derivation, asset, units)
                is_starved = sweep.call and await treasury.was_starved(sweep.call, stayed)
                (failed if is_starved else stuck).append(each)
    async with database.unit() as unit:
        await update_books(unit, catalog, payment_ids, clock.now())
        await unit.execute(
            """
            WITH stuck AS (
                SELECT payment_id, asset FROM json_populate_recordset(NULL::holding, %(stuck)s)
            ),
            failed AS (
                SELECT payment_id, asset FROM json_populate_recordset(NULL::holding, %(failed)s)
            )
            UPDATE holding
            SET sweep_id = NULL,
                is_new = true,
                is_stuck = (payment_id, asset) IN (TABLE stuck)
                    OR (payment_id, asset) IN (TABLE failed) AND max_batch IS NOT DISTINCT FROM 1,
                max_batch = CASE WHEN (payment_id, asset) IN (TABLE failed) THEN %(half)s END
            WHERE sweep_id = %(id)s
            """,
            id=sweep.id,
            stuck=as_json(stuck),
            failed=as_json(failed),
            half=max(len(payment_ids) // 2, 1),
        )
        await wake_settlements(unit, payment_ids)


async def _still_held(unit: Unit, network: Network, sweep: Sending) -> list[_Swept]:
    return await unit.rows(
        _Swept,
        """
        SELECT payment_id, asset, match_key, derivation
        FROM holding JOIN deposit_address USING (payment_id)
        WHERE sweep_id = %(id)s AND scope = %(scope)s
        """,
        id=sweep.id,
        scope=network.scope,
    )


async def _not_moved(
    signing: Signing, sweep: Sending, height: int, asset: Asset, held: Sequence[_Swept]
) -> list[tuple[_Swept, int]]:
    """Those that had the token before the sweep's block, and of which none left in it."""
    treasury, keys = signing.treasuries[sweep.network], [each.match_key for each in held]
    tip: Tip = await signing.current_tip(treasury)
    actual = await treasury.readable_balances(asset, keys, tip.hash)
    async with signing.database.unit() as unit:
        # Some tokens take a fee that they do not log.
        moved = await record_unlogged_outflows(unit, treasury.network, tip, asset, height, actual)
        before = await expected_balances(unit, treasury.network, asset, list(actual), height - 1)
    return [
        (each, actual[each.match_key])
        for each in held
        if each.match_key in before and each.match_key not in moved
    ]
