"""The worker's rounds of the payments that the chain or the clock has touched."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from msgspec import Struct

from gateway.chain.changes import drop_marks, take_changed_payments
from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.infra.db.transient_errors import will_pass
from gateway.infra.db.unit import Unit
from gateway.payments.records.loading import due_for_review
from gateway.payments.records.order_names import raise_once_for_order
from gateway.payments.service import Payments

log = logging.getLogger(__name__)

LEISURE = "leisure"
BATCH = 200
DUE_BATCH = 40
LONGEST_REST_SECONDS = 0.2
SET_ASIDE_FOR = timedelta(minutes=5)


class _Owner(Struct):
    store_id: str
    livemode: bool


async def review_changed(database: Database, payments: Payments) -> bool:
    """True if there may be more."""
    taken = await _review(
        database, payments, lambda unit: take_changed_payments(unit, BATCH, large=False)
    )
    return taken == BATCH


async def review_at_leisure(database: Database, payments: Payments) -> bool:
    """Deadlines, and payments with very many transfers. True if there may be more.

    These can wait a moment, and an ordinary payer cannot. So they have a loop of their own, which
    takes few at a time and rests for as long as it has worked.
    """
    started = time.monotonic()
    large = await _review(
        database, payments, lambda unit: take_changed_payments(unit, 1, large=True)
    )
    due = await _review(
        database, payments, lambda unit: due_for_review(unit, clock.now(), DUE_BATCH)
    )
    if has_more := large > 0 or due == DUE_BATCH:
        await asyncio.sleep(min(time.monotonic() - started, LONGEST_REST_SECONDS))
    return has_more


async def _review(
    database: Database, payments: Payments, take: Callable[[Unit], Awaitable[list[str]]]
) -> int:
    ids: list[str] = []
    try:
        async with database.unit() as unit:
            if ids := await take(unit):
                await payments.review(unit, set(ids), clock.now())
    except Exception as error:
        # One payment that cannot be judged must not hold up every other for good.
        if will_pass(error) or not ids:
            raise
        for payment_id in set(ids):
            await _review_alone(database, payments, payment_id)
    return len(ids)


async def _review_alone(database: Database, payments: Payments, payment_id: str) -> None:
    try:
        async with database.unit() as unit:
            await drop_marks(unit, payment_id)
            await payments.review(unit, {payment_id}, clock.now())
    except Exception as error:
        if will_pass(error):
            raise
        log.exception("Payment %s could not be updated", payment_id)
        async with database.unit() as unit:
            await _set_aside(unit, payment_id)


async def _set_aside(unit: Unit, payment_id: str) -> None:
    now = clock.now()
    await drop_marks(unit, payment_id)
    # Its marks may have been a reorg's, so nothing that says "paid" goes out until it is judged.
    for owner in await unit.rows(
        _Owner,
        """
        UPDATE payment
        SET review_at = %(later)s, version = version + 1,
            shipping = CASE shipping WHEN 'go' THEN 'hold' ELSE shipping END
        WHERE id = %(id)s
        RETURNING store_id, livemode
        """,
        id=payment_id,
        later=now + SET_ASIDE_FOR,
    ):
        message = f"Payment {payment_id} could not be updated. The worker's log says why."
        kind, store_id = "payment_stuck", owner.store_id
        condition = f"{kind}:{payment_id}"
        await raise_once_for_order(
            unit,
            condition,
            store_id,
            owner.livemode,
            kind,
            message,
            now,
            link=f"/payments/{payment_id}",
            payment_id=payment_id,
        )
