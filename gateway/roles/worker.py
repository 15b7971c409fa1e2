"""The `worker` role. The scheduler only wakes things up; all that is due is in the database."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, timedelta

from apscheduler.job import Job
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from gateway.chain.changes import REVIEW
from gateway.chain.poll_requests import forget_past_expectations
from gateway.chain.tagged_amounts import free_old_amounts
from gateway.chain.usage import keep_recording_calls
from gateway.clearing.providers.inquiring import Inquiring
from gateway.clearing.providers.machine import ProviderSettling
from gateway.core import clock
from gateway.flows.runner import Engine
from gateway.infra.db.database import OUTAGE
from gateway.infra.db.unit import LostRace
from gateway.infra.events.outbox import DELIVERY
from gateway.infra.installation.health import PULSE_SECONDS, note_pulse
from gateway.infra.installation.key_holders import follow_keys
from gateway.infra.net.address_policy import AddressPolicy
from gateway.infra.net.outbound import HttpClient
from gateway.infra.requests.idempotency import forget_expired_answers
from gateway.infra.requests.rate_limits import forget_renewed_allowances
from gateway.infra.work.runner import WorkRunner
from gateway.infra.work.wakeups import Wakeups
from gateway.networks.network import Network
from gateway.operations.retention import apply_retention
from gateway.payments import old_wallets
from gateway.payments.follow_ups.unmatched_alerts import report_unmatched
from gateway.payments.records.order_names import order_of
from gateway.payments.records.totals import add_up_changes
from gateway.payments.reports.network_alerts import report_network
from gateway.payments.reports.price_alerts import report_missing_prices
from gateway.payments.reports.wallet_report import watch_gap_limits
from gateway.payments.review import LEISURE, review_at_leisure, review_changed
from gateway.payments.search.indexing import keep_indexing
from gateway.payments.service import Payments
from gateway.processes.steps.machine import ProcessSteps
from gateway.processes.triggers import due
from gateway.processes.triggers.stragglers import look_for_stragglers
from gateway.rates.market import Market
from gateway.rates.plan import make_plan
from gateway.roles.clearing import Clearing, treasurer_topic
from gateway.roles.runtime import Runtime
from gateway.stores.guesses import forget_old_guesses
from gateway.stores.sign_ins import forget_expired_sign_ins
from gateway.webhooks.health import report_failing_endpoints, try_oldest_early
from gateway.webhooks.overdue import report_overdue_deliveries
from gateway.webhooks.sender import Sender

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
NETWORK_CHECK_SECONDS = 3
TOTALS_SECONDS = 2
KEYS_SECONDS = 2
OLD_WALLETS_SECONDS = 3
TIDY_SECONDS = 60


async def work(runtime: Runtime) -> None:
    settings, database = runtime.settings, runtime.database
    payments = Payments(settings, runtime.catalog)
    # For the URLs that the operator wrote: price sources and nodes.
    own_client = HttpClient()
    wakeups = Wakeups(database)
    clearing = Clearing(runtime, own_client)
    await clearing.check_key()
    # The catalog can grow, so nothing is waited for from here until `take_up` listens to it.
    market = Market(make_plan(settings.rates, runtime.catalog.asset_decimals), own_client)
    followed_since = dict.fromkeys(runtime.catalog, clock.now())

    async def refresh_rates() -> None:
        # Taken first, so that a worker which stalls cannot store old prices as the newest.
        read_at = clock.now()
        readings = await market.read(read_at)
        clearing.prices.note(readings)
        max_age = timedelta(seconds=settings.rates.max_age_seconds)
        async with database.unit() as unit:
            await market.record(unit, readings, read_at, max_age)
            await report_missing_prices(unit, runtime.catalog, clock.now(), max_age)

    async def report_networks() -> None:
        for network in runtime.catalog.values():
            async with database.unit() as unit:
                await report_network(unit, network, followed_since[network.name], clock.now())
        async with database.unit() as unit:
            await report_unmatched(unit, runtime.catalog, clock.now())

    async def retry_early() -> None:
        await try_oldest_early(database, settings.webhooks)
        async with database.unit() as unit:
            await report_failing_endpoints(unit, settings.webhooks, clock.now())
            await report_overdue_deliveries(unit, settings.webhooks, clock.now())

    async def tidy() -> None:
        # A unit for each, or requests would wait for one's rows while the next is at work.
        for forget in (
            forget_renewed_allowances,
            forget_expired_answers,
            forget_expired_sign_ins,
            forget_old_guesses,
            forget_past_expectations,
            free_old_amounts,
        ):
            async with database.unit() as unit:
                await forget(unit, clock.now())
        async with database.unit() as unit:
            await watch_gap_limits(unit, runtime.catalog, clock.now())

    scheduler = AsyncIOScheduler(timezone=UTC)
    _every(scheduler, POLL_SECONDS, wakeups.poll)
    _every(scheduler, PULSE_SECONDS, lambda: database.run(note_pulse))
    refreshing = _every(scheduler, settings.rates.refresh_seconds, refresh_rates)
    _every(scheduler, settings.webhooks.early_retry_seconds, retry_early)
    _every(scheduler, NETWORK_CHECK_SECONDS, report_networks)
    _every(scheduler, TOTALS_SECONDS, lambda: database.run(add_up_changes))
    _every(scheduler, KEYS_SECONDS, clearing.make_keys)
    _every(scheduler, OLD_WALLETS_SECONDS, lambda: old_wallets.look_again(database, payments))
    _every(scheduler, TIDY_SECONDS, tidy)
    _every(scheduler, TIDY_SECONDS, lambda: look_for_stragglers(database))
    _every(scheduler, TIDY_SECONDS, lambda: apply_retention(database, settings.retention))

    policy = AddressPolicy(settings.webhooks.allow, "webhooks.allow")
    # If any of these fails, the whole role stops and is started afresh.
    async with own_client, HttpClient(policy) as client, asyncio.TaskGroup() as tasks:
        sender = Sender(settings.webhooks, runtime.vault, client, runtime.catalog)
        deliveries = WorkRunner(database, tasks, sender, settings.lease_seconds)
        tasks.create_task(follow_keys(database, "worker", runtime.vault, clearing.vault))
        tasks.create_task(keep_recording_calls(database, runtime.catalog))
        tasks.create_task(keep_indexing(database))
        tasks.create_task(wakeups.serve(REVIEW, lambda: review_changed(database, payments)))
        tasks.create_task(wakeups.serve(LEISURE, lambda: review_at_leisure(database, payments)))
        tasks.create_task(wakeups.serve(DELIVERY, deliveries.start_due_lanes))
        process_steps = ProcessSteps(
            settings, database, runtime.vault, client, payments, clearing.payouts
        )
        providers = (
            ProviderSettling(database, runtime.vault, client, payments),
            Inquiring(database, runtime.vault, client),
        )
        engine = Engine(database, [*clearing.machines, *providers, process_steps], order_of)
        steps = WorkRunner(database, tasks, engine, settings.lease_seconds)
        tasks.create_task(wakeups.serve(engine.kind, steps.start_due_lanes))
        tasks.create_task(wakeups.serve(due.TOPIC, lambda: due.run_what_is_due(database)))
        for topic, loop in clearing.loops.items():
            tasks.create_task(wakeups.serve(topic, loop))

        def take_up(network: Network) -> None:
            nonlocal market
            followed_since[network.name] = clock.now()
            topic = treasurer_topic(network)
            tasks.create_task(wakeups.serve(topic, clearing.loops[topic]))
            market = Market(make_plan(settings.rates, runtime.catalog.asset_decimals), own_client)
            refreshing.modify(next_run_time=clock.machine_now())

        runtime.catalog.on_added(take_up)
        if settings.smtp:
            from gateway.payments.receipt_mail import ReceiptMailer
            from gateway.stores.alert_mail import AlertMailer

            mailer = AlertMailer(settings.smtp, settings.dashboard_url)
            mail = WorkRunner(database, tasks, mailer, settings.lease_seconds)
            tasks.create_task(wakeups.serve(mailer.kind, mail.start_due_lanes))
            receipts = ReceiptMailer(settings.smtp, database, payments.presenter)
            receipt_mail = WorkRunner(database, tasks, receipts, settings.lease_seconds)
            tasks.create_task(wakeups.serve(receipts.kind, receipt_mail.start_due_lanes))
            _every(scheduler, settings.smtp.gather_seconds, lambda: database.run(mailer.gather))
        scheduler.start()
        log.info("Working")
        try:
            await wakeups.listen()
        finally:
            scheduler.shutdown(wait=False)


def _every(scheduler: AsyncIOScheduler, seconds: float, job: Callable[[], Awaitable[None]]) -> Job:
    async def run() -> None:
        # An outage is reported by the loops, and the next run makes up for this one.
        with suppress(*OUTAGE, LostRace, asyncio.CancelledError):
            await job()

    return scheduler.add_job(
        run, "interval", seconds=seconds, next_run_time=clock.machine_now(), misfire_grace_time=None
    )
