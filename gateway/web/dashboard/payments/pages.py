"""Finding, reading, creating and cancelling payments."""

from msgspec import Struct

from gateway.chain import checks
from gateway.clearing import timeline
from gateway.clearing.payouts.repeats import repeated_by
from gateway.clearing.providers.view import standing_of
from gateway.core.errors import NotFound
from gateway.core.money import unmistakable
from gateway.core.periods import Period
from gateway.core.validation import convert
from gateway.infra.events.feed import read_payment_feed
from gateway.ledger.reading import PAYMENT_LINES
from gateway.ledger.report import lines_in
from gateway.payments import listing
from gateway.payments.follow_ups.likely_payments import reports_of
from gateway.payments.follow_ups.refunds import load_refundable
from gateway.payments.follow_ups.service import load_records
from gateway.payments.orders import Order
from gateway.payments.providers.terms import pays_codes
from gateway.payments.records.order_names import orders_of
from gateway.payments.records.view import PaymentObject
from gateway.payments.rules.model import Status
from gateway.payments.rules.simulation import Outcome
from gateway.processes.instances.task_views import TaskObject, list_tasks
from gateway.processes.instances.view import InstanceSummary, list_instances
from gateway.web.common.downloads import Download
from gateway.web.dashboard.frame.dates import Dates, read_dates, typed_dates
from gateway.web.dashboard.frame.visit import (
    PAGE_SIZE,
    Confirmation,
    Pages,
    Redirect,
    View,
    Visit,
)
from gateway.web.dashboard.payments.export import csv_of_payments
from gateway.web.dashboard.payments.takings import takings_of
from gateway.web.dashboard.payments.timeline import timeline_of
from gateway.webhooks.deliveries import list_deliveries

pages = Pages()

MAX_EVENTS_SHOWN = 500
MAX_INSTANCES_SHOWN = 10
_ORDER_FIELDS = ("currency", "description", "invoice_id", "customer_email")


class _Simulation(Struct):
    outcome: Outcome


@pages.get("/payments", "viewer")
async def payment_list(visit: Visit) -> View:
    unit, store, after = visit.unit, visit.store, visit.query.get("after")
    dates = typed_dates(store.calendar, visit.query)
    wanted = _filter(visit, dates)
    found = await visit.services.payment_list.page(unit, store.id, wanted, after, PAGE_SIZE + 1)
    ids, period = [each.reference_id for each in found], wanted.counts_in or Period()
    in_all = None
    if wanted.counts_in and not wanted.search and not wanted.status:
        (in_all,) = await lines_in(unit, store, [period], PAYMENT_LINES, visit.now)
    exact = []
    # A short order number is a part of many others, and of most addresses.
    if wanted.search and len(found) > 1:
        whole = listing.PaymentFilter(invoice_id=wanted.search.removeprefix("#"))
        exact = await visit.services.payment_list.page(unit, store.id, whole, None, 1)
    return View(
        "payments/payments.html",
        statuses=list(Status),
        dates=dates,
        exact=exact,
        takings=await takings_of(unit, store, ids, period, visit.now),
        in_all=in_all,
        pays_codes=pays_codes(store),
        **visit.paged(found, lambda payment: payment.reference_id),
    ).refusing(dates.fault)


@pages.get("/payments.csv", "viewer")
async def export_payments(visit: Visit) -> Download:
    dates = read_dates(visit.store.calendar, visit.query)
    visit.audit("Exported payments")
    chunks = csv_of_payments(visit.services, visit.store, _filter(visit, dates), visit.now)
    return Download(dates.file_name("payments", visit.now), chunks)


@pages.get("/payments/new", "operator")
async def payment_form(visit: Visit) -> View:
    return View("payments/new_payment.html")


@pages.post("/payments/new", "operator", payment_form)
async def create_payment(visit: Visit) -> Redirect:
    fields = {name: visit.form[name] for name in _ORDER_FIELDS if name in visit.form}
    amount = visit.number("amount", fields.get("currency", visit.store.currency))
    order = convert({**fields, "amount": amount}, Order)
    payment = await visit.services.payments.create(visit.unit, visit.store, order, visit.now)
    visit.audit(f"Created payment {payment.reference_id} of {payment.amount} {payment.currency}")
    return Redirect(f"/payments/{payment.reference_id}", "created")


@pages.get("/payments/{id}", "viewer")
async def payment_page(visit: Visit) -> View:
    unit, store_id, payment = visit.unit, visit.store.id, await _payment(visit)
    events = await read_payment_feed(unit, store_id, visit.id, None, MAX_EVENTS_SHOWN)
    deliveries = await list_deliveries(
        unit, store_id, None, MAX_EVENTS_SHOWN, reference_id=visit.id
    )
    money = await load_refundable(unit, store_id, visit.id)
    states = await timeline.timeline_of(unit, money.payment)
    moved_to = (await load_records(unit, visit.id)).moved
    orders = await orders_of(unit, store_id, moved_to.values())
    moved = {deposit_id: orders[payment_id] for deposit_id, payment_id in moved_to.items()}
    check_id = visit.query.get("check")
    instances, tasks = await _process_work(visit)
    return View(
        "payments/payment.html",
        tx_check=check_id and await checks.find_check(unit, store_id, check_id),
        has_webhooks_to_go=any(each.status in ("pending", "held") for each in deliveries),
        is_refundable=not money.payment.awaits_fast_money
        and not (money.payment.is_promised_to_payee and not money.excess)
        and any(amount > 0 for amount in money.left.values()),
        refunds=money.holds,
        repeated=await repeated_by(unit, [each.id for each in money.holds]) if money.holds else {},
        reports=await reports_of(unit, visit.id),
        payment=payment,
        provider=await standing_of(unit, visit.store, money.payment),
        metadata=bytes(payment.metadata).decode(),
        timeline=timeline_of(events, deliveries, states, visit.services.catalog, moved),
        moved=moved,
        instances=instances,
        tasks=tasks,
        is_cut_short=len(events) == MAX_EVENTS_SHOWN,
        follow_ups=await listing.follow_ups(
            unit, store_id, None, PAGE_SIZE, reference_id=visit.id, status="open"
        ),
        networks=visit.services.payments.offers.networks_of(visit.store),
    )


@pages.post("/payments/{id}/cancel", "operator", payment_page)
async def cancel_payment(visit: Visit) -> Redirect:
    payment = await _payment(visit)
    await visit.services.payments.cancel(visit.unit, visit.store.id, visit.id, visit.now)
    facts = {
        "Amount": f"{unmistakable(payment.amount)} {payment.currency}",
        "Order": payment.invoice_id or payment.description or payment.reference_id,
        "Paid so far": f"{unmistakable(payment.filled_amount)} {payment.currency}",
    }
    consequence = (
        "It cannot be opened again. Money that has come, or still comes, opens a follow-up."
    )
    visit.confirm(Confirmation("Cancel this payment?", facts, consequence, "Cancel the payment"))
    visit.audit(f"Cancelled payment {visit.id}")
    return Redirect(f"/payments/{visit.id}", "cancelled")


@pages.post("/payments/{id}/simulate", "operator", payment_page)
async def simulate_payment(visit: Visit) -> Redirect:
    await _payment(visit)
    outcome = convert(visit.form, _Simulation).outcome
    await visit.services.payments.simulate(visit.unit, visit.store, visit.id, outcome, visit.now)
    visit.audit(f"Simulated payment {visit.id} as {outcome}")
    return Redirect(f"/payments/{visit.id}", "simulated")


@pages.post("/payments/{id}/check", "operator", payment_page)
async def check_transaction(visit: Visit) -> Redirect:
    await _payment(visit)
    network = visit.services.catalog.named(visit.required("network"))
    tx_hash = network.read_tx_hash(visit.required("tx_hash"))
    check = await checks.request_check(
        visit.unit, visit.store.id, network.name, tx_hash, visit.id, visit.now
    )
    visit.audit(f"Had transaction {tx_hash} checked")
    return Redirect(f"/payments/{visit.id}?check={check.id}")


async def _payment(visit: Visit) -> PaymentObject:
    for payment in await visit.services.payments.show(visit.unit, visit.store.id, [visit.id]):
        return payment
    raise NotFound("payment")


async def _process_work(visit: Visit) -> tuple[list[InstanceSummary], list[TaskObject]]:
    """The payment's instances, and their tasks that wait for a person."""
    if not visit.store.has_processes:
        return [], []
    unit, store_id, tasks = visit.unit, visit.store.id, []
    instances = await list_instances(
        unit, store_id, None, MAX_INSTANCES_SHOWN, reference_id=visit.id
    )
    for instance in (each for each in instances if not each.ended_at):
        tasks += await list_tasks(
            unit, store_id, None, PAGE_SIZE, status="open", kind="human", instance_id=instance.id
        )
    return instances, tasks


def _filter(visit: Visit, dates: Dates) -> listing.PaymentFilter:
    status = visit.query.get("status")
    wanted = listing.PaymentFilter(
        # To a merchant, an order that was overpaid is paid.
        only_paid=status == Status.FILLED,
        status=status,
        search=visit.query.get("q"),
    )
    if visit.query.get("by") == "created":
        wanted.created_from, wanted.created_before = dates.period
    elif dates.are_given or dates.fault:
        wanted.counts_in = dates.period
    return wanted
