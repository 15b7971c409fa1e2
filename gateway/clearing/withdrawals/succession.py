"""Has what the retired wallets hold, now or later, moved to their successors."""

from datetime import datetime, timedelta

from gateway.clearing.sending import signers
from gateway.clearing.sending.signers import Signer
from gateway.clearing.withdrawals.model import Order, is_leaving, open_withdrawal
from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.networks.treasury import Treasury

# For a balance that could not be moved, and has not changed.
RETRY_AFTER = timedelta(days=1)


async def empty_retired_wallets(database: Database, treasury: Treasury) -> None:
    network = treasury.network
    async with database.unit() as unit:
        retired = await signers.signers_on(unit, network, retired=True)
    if not retired:
        return
    table = await treasury.latest_balances([signer.address for signer in retired])
    for signer, row in zip(retired, table, strict=True):
        # In one commit, so that the coin's withdrawal knows of the tokens' and lets them go first.
        async with database.unit() as unit:
            for symbol, units in zip(network.assets, row, strict=True):
                order, now = (
                    Order(network=network.name, asset=symbol, seen_units=units),
                    clock.now(),
                )
                if units and not await _has_been_tried(unit, signer, order, now):
                    await open_withdrawal(unit, signer, order, now)


async def _has_been_tried(unit: Unit, signer: Signer, order: Order, now: datetime) -> bool:
    return await is_leaving(unit, signer.id, order.network, order.asset) or bool(
        await unit.execute(
            """
            SELECT FROM withdrawal AS asked LEFT JOIN sending ON sending.id = sending_id
            WHERE asked.store_id = %(store_id)s AND asked.signer_id = %(signer_id)s
              AND asked.network = %(network)s AND asked.asset = %(asset)s
              AND seen_units = %(units)s AND asked.created_at > %(since)s
              AND coalesce(arrived_units, 0) = 0
            """,
            store_id=signer.store_id,
            signer_id=signer.id,
            network=order.network,
            asset=order.asset,
            units=order.seen_units,
            since=now - RETRY_AFTER,
        )
    )
