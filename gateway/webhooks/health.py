"""The care of endpoints that are failing, or say that they are gone."""

from datetime import datetime, timedelta

from msgspec import Struct

from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.infra.events import endpoint_rows
from gateway.infra.events.alerts import raise_alert, raise_once
from gateway.infra.events.outbox import DELIVERY, URGENT_LANE
from gateway.infra.host.settings import WebhookSettings
from gateway.infra.work import work_queue
from gateway.stores.stores import load_store
from gateway.webhooks.urls import masked


class _Failing(Struct):
    id: str
    store_id: str
    livemode: bool
    url: str
    failing_since: datetime

    @property
    def shown_url(self) -> str:
        return masked(self.url)


def failing_condition(endpoint_id: str) -> str:
    return f"endpoint_failing:{endpoint_id}"


async def hurry_endpoint(unit: Unit, endpoint_id: str, spacing_seconds: float) -> None:
    """All that waits for it goes out."""
    for lane in (endpoint_id + URGENT_LANE, endpoint_id):
        await work_queue.Lane(DELIVERY, lane).hurry(unit, spacing_seconds)


async def try_oldest_early(database: Database, settings: WebhookSettings) -> None:
    """Finds out whether a shop that was down is back, without waiting for the schedule."""
    async with database.unit() as unit:
        for state in await work_queue.lanes_with_work(unit, DELIVERY):
            await work_queue.Lane(DELIVERY, state.lane).hurry(
                unit, settings.early_retry_seconds, count=1
            )


async def report_failing_endpoints(unit: Unit, settings: WebhookSettings, now: datetime) -> None:
    """Days before a delivery runs out of retries, orders are already going unfulfilled."""
    for endpoint in await unit.rows(
        _Failing,
        """
        SELECT endpoint.id, store_id, livemode, url, failing_since
        FROM endpoint
        JOIN store ON store.id = store_id
        WHERE failing_since < %(since)s AND deleted_at IS NULL AND disabled_at IS NULL
          AND EXISTS (
              SELECT FROM work
              WHERE kind = %(kind)s AND lane IN (endpoint.id, endpoint.id || %(urgent)s)
          )
        """,
        since=now - timedelta(seconds=settings.alert_after_seconds),
        kind=DELIVERY,
        urgent=URGENT_LANE,
    ):
        await raise_once(
            unit,
            failing_condition(endpoint.id),
            endpoint.store_id,
            endpoint.livemode,
            "endpoint_failing",
            f"Webhooks to {endpoint.shown_url} have been failing since "
            f"{await _since(unit, endpoint)}.",
            now,
            link=f"/deliveries?endpoint={endpoint.id}",
            endpoint_id=endpoint.id,
        )


async def track_gone(
    unit: Unit, settings: WebhookSettings, endpoint_id: str, is_gone: bool, now: datetime
) -> None:
    """One 410 is retried like any failure: a bad deployment must not stop a shop's orders."""
    await endpoint_rows.note_gone(unit, endpoint_id, is_gone)
    if is_gone:
        await _disable_if_long_gone(unit, settings, endpoint_id, now)


async def _disable_if_long_gone(
    unit: Unit, settings: WebhookSettings, endpoint_id: str, now: datetime
) -> None:
    for endpoint in await unit.rows_after(
        endpoint_rows.DISABLE_IF_LONG_GONE,
        _Failing,
        """
        SELECT changed.id, store_id, livemode, url, gone_since AS failing_since
        FROM changed JOIN store ON store.id = store_id
        """,
        id=endpoint_id,
        seconds=settings.disable_after_seconds,
    ):
        raise_alert(
            unit,
            endpoint.store_id,
            endpoint.livemode,
            "endpoint_disabled",
            f"Webhooks to {endpoint.shown_url} are turned off, as it has answered 410 Gone since "
            f"{await _since(unit, endpoint)}. Its events are kept, and are sent when "
            "you turn it on again under Webhooks.",
            now,
            link="/webhooks",
            endpoint_id=endpoint.id,
        )


async def _since(unit: Unit, endpoint: _Failing) -> str:
    return (await load_store(unit, endpoint.store_id)).calendar.spelt(endpoint.failing_since)
