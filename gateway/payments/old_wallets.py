"""Cancels the open payments that would pay a replaced wallet, which may be a thief's.

A payment cannot be cancelled while money may be on its way to it, and web processes issue the old
wallet's addresses until their caches lapse. So the wallet stays marked, and the worker goes on
looking, until none of its payments is open or the wallet is put back.
"""

import asyncio
from datetime import timedelta

from msgspec import Struct

from gateway.core import clock
from gateway.infra.db.cache import LIFETIME_SECONDS
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.payments.records.loading import open_payments_paying
from gateway.payments.service import Payments
from gateway.stores import audit, wallets

LOOK_AGAIN_AFTER = timedelta(seconds=5)

_WORKER = audit.Actor("The gateway")


class Tally(Struct):
    cancelled: int = 0
    still_open: int = 0


async def cancel_payments_of(
    unit: Unit, payments: Payments, wallet_id: str, actor: audit.Actor
) -> Tally:
    """Commits the unit half-way, with the mark."""
    first = await _look(unit, payments, wallet_id, actor)
    await wallets.cancel_payments_at(unit, wallet_id, clock.now() + LOOK_AGAIN_AFTER)
    await unit.commit()
    await asyncio.sleep(2 * LIFETIME_SECONDS)
    second = await _look(unit, payments, wallet_id, actor)
    if second.still_open:
        await wallets.cancel_payments_at(unit, wallet_id, clock.now() + LOOK_AGAIN_AFTER)
    return Tally(first.cancelled + second.cancelled, second.still_open)


async def look_again(database: Database, payments: Payments) -> None:
    """A unit for each wallet, as a payment may have addresses of two."""
    began = clock.now()
    while True:
        async with database.unit() as unit:
            due = await wallets.take_next_to_cancel(unit, began, began + LOOK_AGAIN_AFTER)
        if not due:
            return
        async with database.unit() as unit:
            if not (await _look(unit, payments, due[0], _WORKER)).still_open:
                await wallets.cancel_payments_at(unit, due[0], None)


async def _look(unit: Unit, payments: Payments, wallet_id: str, actor: audit.Actor) -> Tally:
    sql = "SELECT store_id FROM wallet WHERE id = %(id)s AND NOT active FOR NO KEY UPDATE"
    if not (still_replaced := await unit.column(str, sql, id=wallet_id)):
        return Tally()
    (store_id,) = still_replaced
    ids, now = await open_payments_paying(unit, store_id, wallet_id), clock.now()
    tally = Tally(*await payments.cancel_those_that_can_be(unit, set(ids), now))
    if tally.cancelled:
        action = f"Cancelled {tally.cancelled} open payments of a replaced wallet"
        audit.record(unit, store_id, actor, action, now)
    return tally
