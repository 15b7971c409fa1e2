"""The periodic care of endpoints that are failing."""

from datetime import datetime, timedelta

from msgspec import Struct

from gateway.core.validation import without_login
from gateway.infra import work
from gateway.infra.alerts import raise_once
from gateway.infra.database import Database, Unit
from gateway.infra.events import DELIVERY
from gateway.infra.settings import WebhookSettings


class _Failing(Struct):
    id: str
    store_id: str
    livemode: bool
    url: str
    failing_since: datetime


def failing_condition(endpoint_id: str) -> str:
    return f"endpoint_failing:{endpoint_id}"


async def try_oldest_early(database: Database, settings: WebhookSettings) -> None:
    """Finds out whether a shop that was down is back, without waiting for the schedule."""
    async with database.unit() as unit:
        for state in await work.lanes_with_work(unit, DELIVERY):
            await work.Lane(DELIVERY, state.lane).hurry(unit, settings.early_retry_seconds, count=1)


async def report_failing_endpoints(unit: Unit, settings: WebhookSettings, now: datetime) -> None:
    """Days before a delivery runs out of retries, orders are already going unfulfilled."""
    for endpoint in await unit.rows(
        _Failing,
        """
        SELECT endpoint.id, store_id, livemode, url, failing_since
        FROM endpoint
        JOIN store ON store.id = store_id
        WHERE failing_since < %(since)s AND deleted_at IS NULL
          AND EXISTS (SELECT FROM work WHERE kind = %(kind)s AND lane = endpoint.id)
        """,
        since=now - timedelta(seconds=settings.alert_after_seconds),
        kind=DELIVERY,
    ):
        await raise_once(
            unit,
            failing_condition(endpoint.id),
            endpoint.store_id,
            endpoint.livemode,
            "endpoint_failing",
            f"Webhooks to {without_login(endpoint.url).partition('?')[0]} have been failing since "
            f"{endpoint.failing_since:%Y-%m-%d %H:%M} UTC.",
            now,
            endpoint_id=endpoint.id,
        )
