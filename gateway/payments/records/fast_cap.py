"""How much of each store's cap on money that is paid and not final is left."""

from collections.abc import Iterable
from decimal import Decimal

from gateway.chain.changes import change_and_mark
from gateway.infra.db.unit import Unit
from gateway.payments.rules.model import Allowance
from gateway.stores.stores import Store


async def lock_allowances(unit: Unit, stores: Iterable[Store]) -> dict[str, Allowance]:
    """By store, for those that confirm fast. No other unit can use one up until this one ends."""
    allowances = {}
    for store in sorted(stores, key=lambda each: each.id):
        if store.fast_up_to_usd:
            await unit.lock(f"fast confirmation {store.id}")
            await unit.flush()
            room = store.fast_cap_in_force - await usd_at_risk(unit, store.id)
            allowances[store.id] = Allowance(store.fast_up_to_usd, room)
    return allowances


async def usd_at_risk(unit: Unit, store_id: str) -> Decimal:
    (total,) = await unit.column(
        Decimal,
        """
        SELECT coalesce(sum(at_risk_usd), 0) FROM payment
        WHERE store_id = %(store_id)s AND at_risk_usd > 0
        """,
        store_id=store_id,
    )
    return total


async def review_waiting_payments(unit: Unit, store_id: str) -> None:
    """A new limit or cap also holds for the money that is on its way."""
    await change_and_mark(
        unit,
        """
        changed AS (
            SELECT payment_id FROM payment JOIN deposit ON payment_id = payment.id
            WHERE store_id = %(store_id)s AND payment.status IN ('PENDING', 'PARTIALLY_FILLED')
              AND deposit.status IN ('seen', 'confirming')
        )
        """,
        store_id=store_id,
    )
