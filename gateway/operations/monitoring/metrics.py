"""Prometheus metrics. All but the process's own are read from the database at each scrape, so
any one process speaks for the whole gateway, also for a role that is not running."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache

from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)

from gateway.chain.model import is_lagging
from gateway.chain.tips import load_fault, load_tip
from gateway.chain.usage import load_usage
from gateway.clearing.sweeps.report import gas_wallets
from gateway.core import clock
from gateway.core.clock import EPOCH
from gateway.infra.db.database import OUTAGE, Database
from gateway.infra.db.unit import Unit
from gateway.infra.events.outbox import DELIVERY, URGENT_ALERTS
from gateway.infra.host.settings import Settings
from gateway.infra.installation.health import storage_fault, worker_silence
from gateway.networks.catalog import Catalog
from gateway.operations.backups.taking import last_backup
from gateway.operations.monitoring.backlog import (
    Queue,
    failing_endpoints,
    oldest_unmailed_seconds,
    open_failures,
    open_follow_ups,
    payout_states,
    queues,
    unread_alerts,
)
from gateway.rates.book import latest_prices
from gateway.stores.stores import load_store, store_ids
from gateway.webhooks.overdue import overdue_deliveries

REQUEST_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10)

# Each one's labels, and its meaning.
GAUGES: Mapping[str, tuple[str, str]] = {
    "database_up": ("", "Whether the database answered this scrape."),
    "database_writable": ("", "Whether it can store payments: not read-only, and not full."),
    "worker_silent_seconds": ("", "Since any worker last showed that it is running."),
    "network_lagging": ("network", "Whether it is hidden from new checkouts for being behind."),
    "network_halted": ("network", "Whether it needs the operator."),
    "network_lag_seconds": ("network", "Since its watcher was last at a healthy node's head."),
    "network_height": ("network", "The last block that was read."),
    "network_calls_a_day": ("network", "Calls that its nodes answered in the last 24 hours."),
    "network_quota_exhausted": ("network", "Whether a provider refuses calls for its quota."),
    "work_unfinished": ("kind", "Work that is due, under way, or waiting for its next attempt."),
    "work_due": ("kind", "Work that is waiting for a worker."),
    "work_oldest_due_seconds": ("kind", "How long the oldest has been waiting for a worker."),
    "endpoints_failing": ("", "Webhook endpoints whose last attempt failed."),
    "deliveries_overdue": ("", "Deliveries that a shop has been refusing for too long."),
    "follow_ups_open": ("reason store", "Money that waits for a person's decision."),
    "alerts_unread": ("kind store urgent", "Alerts that nobody has marked as read."),
    "alerts_unmailed_seconds": ("", "How long the oldest alert has been waiting to be mailed."),
    "failures_open": ("", "Entries in Failure review."),
    "price_usable": ("symbol", "Whether its price is fresh enough for a quote."),
    "price_age_seconds": ("symbol", "Since its price was last confirmed."),
    "gas_balance": ("network store", "What the gas wallet holds by the books, in whole coins."),
    "gas_low": ("network store", "Whether a sweep is due that the gas wallet cannot pay for."),
    "payouts_frozen": ("network store", "Whether payouts are frozen."),
    "backup_timestamp_seconds": ("", "When the last backup was taken, or 0."),
}


def request_timer() -> Callable[[str, int, float], None]:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    histogram = Histogram(
        "tillwatch_request_seconds",
        "Until this process began its answer.",
        ["route", "status"],
        buckets=REQUEST_BUCKETS,
    )
    series = cache(histogram.labels)
    return lambda route, status, seconds: series(route, status).observe(seconds)


class _Readings:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._gauges: dict[str, Gauge] = {}

    def set(self, name: str, value: float, *labels: str) -> None:
        if name not in self._gauges:
            names, meaning = GAUGES[name]
            self._gauges[name] = Gauge(
                name, meaning, names.split(), namespace="tillwatch", registry=self.registry
            )
        gauge = self._gauges[name]
        (gauge.labels(*labels) if labels else gauge).set(value)


async def scrape(settings: Settings, catalog: Catalog, database: Database) -> bytes:
    readings, now = _Readings(), clock.now()
    try:
        async with database.unit() as unit:
            readings.set("database_writable", await storage_fault(unit) is None)
            readings.set("worker_silent_seconds", await worker_silence(unit))
            await _read_networks(readings, unit, catalog, now)
            await _read_backlog(readings, unit)
            await _read_what_needs_a_person(readings, unit, settings)
            await _read_prices(readings, unit, await needed_prices(unit, catalog), settings, now)
            await _read_wallets(readings, unit)
            backed_up_at = await last_backup(unit) or EPOCH
        readings.set("backup_timestamp_seconds", backed_up_at.timestamp())
        readings.set("database_up", True)
    except OUTAGE:
        readings.set("database_up", False)
    return generate_latest(REGISTRY) + generate_latest(readings.registry)


async def needed_prices(unit: Unit, catalog: Catalog) -> list[str]:
    currencies = {(await load_store(unit, each)).currency for each in await store_ids(unit)}
    return sorted({*catalog.asset_decimals, *currencies} - {"USD"})


async def _read_networks(readings: _Readings, unit: Unit, catalog: Catalog, now: datetime) -> None:
    for name, network in catalog.items():
        tip, fault = await load_tip(unit, name), await load_fault(unit, name)
        readings.set("network_lagging", is_lagging(network, tip, now), name)
        readings.set("network_halted", bool(fault and fault.halted), name)
        usage = await load_usage(unit, name, now)
        readings.set("network_calls_a_day", usage.calls_a_day, name)
        readings.set("network_quota_exhausted", usage.is_quota_exhausted, name)
        if tip:
            readings.set("network_height", tip.height, name)
        if tip and tip.synced_at:
            readings.set("network_lag_seconds", (now - tip.synced_at).total_seconds(), name)


async def _read_backlog(readings: _Readings, unit: Unit) -> None:
    for queue in [Queue(DELIVERY, 0, 0, 0), *await queues(unit)]:
        readings.set("work_unfinished", queue.unfinished, queue.kind)
        readings.set("work_due", queue.due, queue.kind)
        readings.set("work_oldest_due_seconds", queue.oldest_due_seconds, queue.kind)
    readings.set("endpoints_failing", await failing_endpoints(unit))
    readings.set("failures_open", await open_failures(unit))


async def _read_what_needs_a_person(readings: _Readings, unit: Unit, settings: Settings) -> None:
    overdue = await overdue_deliveries(unit, settings.webhooks)
    readings.set("deliveries_overdue", sum(each.count for each in overdue))
    for each in await open_follow_ups(unit):
        readings.set("follow_ups_open", each.count, each.kind, each.store_id)
    for each in await unread_alerts(unit):
        urgent = "yes" if each.kind in URGENT_ALERTS else "no"
        readings.set("alerts_unread", each.count, each.kind, each.store_id, urgent)
    if settings.smtp:
        readings.set("alerts_unmailed_seconds", await oldest_unmailed_seconds(unit))


async def _read_wallets(readings: _Readings, unit: Unit) -> None:
    for gas in await gas_wallets(unit):
        readings.set("gas_balance", float(gas.balance), gas.network, gas.store_id)
        readings.set("gas_low", gas.is_low, gas.network, gas.store_id)
    # Both the hot wallet and the merchant's own may have a state on one network.
    frozen = defaultdict[tuple[str, str], bool](bool)
    for state in await payout_states(unit):
        frozen[state.network, state.store_id] |= bool(state.frozen)
    for labels, is_frozen in frozen.items():
        readings.set("payouts_frozen", is_frozen, *labels)


async def _read_prices(
    readings: _Readings, unit: Unit, symbols: list[str], settings: Settings, now: datetime
) -> None:
    latest = await latest_prices(unit, symbols)
    for symbol in symbols:
        age = (now - (latest[symbol].checked_at if symbol in latest else EPOCH)).total_seconds()
        readings.set("price_usable", age <= settings.rates.max_age_seconds, symbol)
        if symbol in latest:
            readings.set("price_age_seconds", age, symbol)
