"""The overview, with its first-run checklist."""

from datetime import date

from msgspec import Struct

from gateway.core.periods import SPANS
from gateway.ledger.reading import PAYMENT_LINES
from gateway.ledger.report import lines_in
from gateway.payments.records.totals import counts_in
from gateway.payments.reports.network_report import describe_networks
from gateway.payments.reports.wallet_report import USUAL_GAP_LIMIT, describe_wallets
from gateway.stores.calendar import DAY, last_of_month
from gateway.stores.fast_limits import FAST_RISK
from gateway.web.dashboard.frame.dates import Dates, read_dates
from gateway.web.dashboard.frame.visit import Pages, View, Visit
from gateway.web.dashboard.payments.charts import charts_of

pages = Pages()

PERIODS = 7, 30, 90


class _Progress(Struct):
    has_key: bool
    has_endpoint: bool
    has_payment: bool
    has_been_paid: bool
    failing_endpoints: int


@pages.get("", "viewer")
async def overview(visit: Visit) -> View:
    unit, store, services = visit.unit, visit.store, visit.services
    calendar = store.calendar
    today = calendar.day_of(visit.now)
    days = _days(visit, today)
    dates = Dates(calendar, days[0], days[-1])
    (takings,) = await lines_in(unit, store, [dates.period], PAYMENT_LINES, visit.now)
    daily = await lines_in(unit, store, [calendar.days(d, d) for d in days], ["sales"], visit.now)
    (progress,) = await unit.rows(
        _Progress,
        """
        SELECT count(*) > 0 AS has_endpoint,
               count(failing_since) AS failing_endpoints,
               EXISTS (
                   SELECT FROM api_key WHERE store_id = %(id)s AND revoked_at IS NULL
               ) AS has_key,
               EXISTS (SELECT FROM payment_total WHERE store_id = %(id)s) AS has_payment,
               EXISTS (
                   SELECT FROM payment_total
                   WHERE store_id = %(id)s AND span = %(longest)s AND paid > 0
               ) AS has_been_paid
        FROM endpoint
        WHERE store_id = %(id)s AND deleted_at IS NULL
        """,
        id=store.id,
        longest=SPANS[0],
    )
    wallets = await describe_wallets(unit, store, services.catalog)
    return View(
        "payments/overview.html",
        dates=dates,
        choices={
            **{f"{count} days": ("days", count) for count in PERIODS},
            "This month": ("month", f"{today:%Y-%m}"),
            "Last month": ("month", f"{today.replace(day=1) - DAY:%Y-%m}"),
        },
        chosen=("month", visit.query["month"]) if "month" in visit.query else ("days", len(days)),
        takings=takings,
        counts=await counts_in(unit, store.id, dates.period),
        charts=charts_of(days, daily),
        progress=progress,
        fast_risk=FAST_RISK,
        networks=await describe_networks(unit, store, services.payments.offers, visit.now),
        taken={name for wallet in wallets if wallet.active for name in wallet.networks},
        gap_warnings=[each for each in wallets if (each.gap_limit or 0) > USUAL_GAP_LIMIT],
        now=visit.now,
    )


def _days(visit: Visit, today: date) -> list[date]:
    if month := visit.query.get("month"):
        first = read_dates(visit.store.calendar, {"month": month}).first or today
        return [first + n * DAY for n in range(last_of_month(first).day)]
    count = next((each for each in PERIODS if str(each) == visit.query.get("days")), 30)
    return [today - n * DAY for n in reversed(range(count))]
