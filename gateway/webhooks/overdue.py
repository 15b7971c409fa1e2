"""Deliveries that a shop keeps refusing, even if it takes others and so never counts as failing."""

from datetime import datetime

from msgspec import Struct

from gateway.infra.db.unit import Unit
from gateway.infra.events import alerts
from gateway.infra.events.orders import Order
from gateway.infra.events.outbox import DELIVERY, ORDER_EVENTS
from gateway.infra.host.settings import WebhookSettings
from gateway.payments.records.order_names import order_of
from gateway.stores.stores import load_store
from gateway.webhooks.sender import GATE
from gateway.webhooks.urls import masked

ORDER_PATIENCE_SECONDS = 120
KIND = "delivery_overdue"


class Overdue(Struct):
    """An endpoint's deliveries that are told of together: those about orders by the hour of
    their event, and the rest by the day."""

    condition: str
    endpoint_id: str
    store_id: str
    livemode: bool
    url: str
    is_about_orders: bool
    is_endpoint_down: bool
    count: int
    oldest_id: str


class _Oldest(Struct):
    event_type: str
    created_at: datetime
    payment_id: str | None


async def overdue_deliveries(unit: Unit, settings: WebhookSettings) -> list[Overdue]:
    return await unit.rows(
        Overdue,
        f"""
        SELECT concat_ws(':', '{KIND}', endpoint.id, is_about_orders, period) AS condition,
               endpoint.id AS endpoint_id, endpoint.store_id, store.livemode, endpoint.url,
               is_about_orders, count(*) AS count,
               (array_agg(delivery.id ORDER BY delivery.created_at, delivery.id))[1] AS oldest_id,
               (failing_since < greatest(
                   now() - %(patience)s * interval '1 second',
                   -- An outage that began with this delivery is told a moment later.
                   min(delivery.created_at) + interval '10 seconds'
               )) IS TRUE AS is_endpoint_down
        FROM work
        JOIN delivery ON delivery.id = work.id
        JOIN endpoint ON endpoint.id = delivery.endpoint_id
        JOIN store ON store.id = endpoint.store_id,
        LATERAL (SELECT event_type = ANY(%(order_events)s) AS is_about_orders) AS sort,
        date_trunc(
            CASE WHEN is_about_orders THEN 'hour' ELSE 'day' END, delivery.created_at
        ) AS period
        WHERE work.kind = '{DELIVERY}' AND work.failures > 0
          AND NOT delivery.brief AND NOT starts_with(event_type, 'alert.')
          AND delivery.created_at < now() - interval '1 second'
              * CASE WHEN is_about_orders THEN %(order_patience)s ELSE %(patience)s END
          AND {GATE} = 'go'
        GROUP BY endpoint.id, store.id, is_about_orders, period
        """,
        order_events=list(ORDER_EVENTS),
        patience=settings.alert_after_seconds,
        order_patience=min(settings.alert_after_seconds, ORDER_PATIENCE_SECONDS),
    )


async def report_overdue_deliveries(unit: Unit, settings: WebhookSettings, now: datetime) -> None:
    found = await overdue_deliveries(unit, settings)
    await alerts.clear_others(unit, f"{KIND}:", [each.condition for each in found])
    for each in found:
        is_news = await alerts.mark_standing(unit, [each.condition], each.store_id, now)
        # An outage has an alert of its own, which leaves only the orders to be named.
        if is_news and (each.is_about_orders or not each.is_endpoint_down):
            oldest = await _oldest(unit, each)
            order = await order_of(unit, each.store_id, oldest.payment_id)
            alerts.raise_alert(
                unit,
                each.store_id,
                each.livemode,
                KIND,
                await _message(unit, each, oldest, order),
                now,
                link=f"/deliveries/{each.oldest_id}",
                order=order,
                delivery_id=each.oldest_id,
                endpoint_id=each.endpoint_id,
            )


async def _oldest(unit: Unit, overdue: Overdue) -> _Oldest:
    sql = "SELECT {fields} FROM delivery WHERE id = %(id)s"
    (oldest,) = await unit.rows(_Oldest, sql, id=overdue.oldest_id)
    return oldest


async def _message(unit: Unit, overdue: Overdue, oldest: _Oldest, order: Order | None) -> str:
    url = masked(overdue.url)
    made = (await load_store(unit, overdue.store_id)).calendar.spelt(oldest.created_at)
    subject = f"{oldest.event_type} for {order}" if order else oldest.event_type
    more = f", nor {overdue.count - 1:,} more" if overdue.count > 1 else ""
    harm = " Until it does, check such orders by hand." if overdue.is_about_orders else ""
    return f"{url} has not accepted {subject}, of {made}{more}.{harm}"
