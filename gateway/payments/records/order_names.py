"""Looks up the order that an alert, a task or a follow-up is about."""

from collections.abc import Iterable
from datetime import datetime

from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events.alerts import mark_standing, raise_alert
from gateway.infra.events.orders import Order


async def orders_of(
    unit: Unit, store_id: str, payment_ids: Iterable[str | None]
) -> dict[str, Order]:
    """An id that is not of the store's payments is left out, as a process may give any text."""
    if not (ids := list(filter(None, payment_ids))):
        return {}
    found = await unit.rows(
        Order,
        """
        SELECT {fields} FROM json_array_elements_text(%(ids)s) AS wanted, LATERAL (
            SELECT id, invoice_id, store_id, currency,
                   CASE WHEN decimals > 4 THEN trim_scale(amount) ELSE amount END::text AS amount
            FROM payment WHERE id = wanted OFFSET 0
        ) AS found
        WHERE store_id = %(store_id)s
        """,
        store_id=store_id,
        ids=as_json(ids),
    )
    return {each.id: each for each in found}


async def order_of(unit: Unit, store_id: str, payment_id: str | None) -> Order | None:
    return (await orders_of(unit, store_id, [payment_id])).get(payment_id or "")


async def raise_once_for_order(
    unit: Unit,
    condition: str,
    store_id: str,
    livemode: bool,
    kind: str,
    message: str,
    now: datetime,
    *,
    link: str,
    payment_id: str | None = None,
    **about: str,
) -> None:
    """Like `raise_once`. The order is looked up only if there is something to say."""
    if await mark_standing(unit, [condition], store_id, now):
        order = await order_of(unit, store_id, payment_id)
        about |= {"payment_id": payment_id} if payment_id else {}
        raise_alert(unit, store_id, livemode, kind, message, now, link=link, order=order, **about)
