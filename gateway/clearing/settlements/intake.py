"""Takes up the payments whose money has changed, once the shops have been told."""

import logging

from gateway.chain.addresses import page_about
from gateway.chain.changes import put_back_money_change, take_money_changes
from gateway.clearing.settlements.books import update_books, wake_settlements
from gateway.core import clock
from gateway.flows.flows import FLOW
from gateway.infra.db.database import Database
from gateway.infra.db.transient_errors import will_pass
from gateway.infra.db.unit import Unit
from gateway.infra.events.outbox import DELIVERY
from gateway.infra.work.work_queue import lanes_with_work
from gateway.networks.catalog import Catalog
from gateway.payments.records.order_names import raise_once_for_order
from gateway.stores.stores import load_store

log = logging.getLogger(__name__)

TOPIC = "intake"
BATCH = 200
# The longest that clearing stands back for payments and webhooks.
MAX_TRAIL_SECONDS = 10
SET_ASIDE_SECONDS = 300


async def take_in(database: Database, catalog: Catalog) -> bool:
    """True if there may be more."""
    async with database.unit() as unit:
        if not await unit.execute("SELECT FROM money_change WHERE marked_at <= now() LIMIT 1"):
            return False
        trail = MAX_TRAIL_SECONDS if await _others_are_busy(unit) else 0
        if ids := await take_money_changes(unit, trail, BATCH):
            await _take_in(unit, catalog, set(ids))
        unit.wakes.add(FLOW)
    return len(ids) == BATCH


async def _others_are_busy(unit: Unit) -> bool:
    if await unit.execute("SELECT FROM chain_change LIMIT 1"):
        return True
    return any(lane.due for lane in await lanes_with_work(unit, DELIVERY))


async def _take_in(unit: Unit, catalog: Catalog, ids: set[str]) -> None:
    try:
        async with unit.savepoint():
            positions = await update_books(unit, catalog, ids, clock.now())
            # A provider's flow may wait for money that a reorg took before it had a settlement.
            waiting = [
                key
                for key, each in positions.items()
                if each.money.settlements or (each.money.handover and each.money.handover.state)
            ]
            await wake_settlements(unit, waiting)
    except Exception as error:
        if will_pass(error):
            raise
        # One payment that cannot be booked must not hold up every other for good.
        if len(ids) > 1:
            for payment_id in ids:
                await _take_in(unit, catalog, {payment_id})
        else:
            log.exception("The money of %s could not be booked", *ids)
            await _set_aside(unit, ids.pop())


async def _set_aside(unit: Unit, payment_id: str) -> None:
    await put_back_money_change(unit, payment_id, SET_ASIDE_SECONDS)
    sql = """
        SELECT store_id FROM deposit_address JOIN wallet ON id = wallet_id
        WHERE payment_id = %(id)s LIMIT 1
    """
    for store_id in await unit.column(str, sql, id=payment_id):
        message = f"The money of {payment_id} could not be booked. The worker's log says why."
        livemode, kind = (await load_store(unit, store_id)).livemode, "payment_stuck"
        condition, now = f"unbooked:{payment_id}", clock.now()
        await raise_once_for_order(
            unit,
            condition,
            store_id,
            livemode,
            kind,
            message,
            now,
            link=page_about(payment_id),
            payment_id=payment_id,
        )
