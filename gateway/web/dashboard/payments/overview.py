"""The overview, with its first-run checklist."""

from datetime import timedelta

from msgspec import Struct

from gateway.payments.records.totals import totals_since
from gateway.payments.reports.network_report import describe_networks
from gateway.payments.reports.wallet_report import USUAL_GAP_LIMIT, describe_wallets
from gateway.stores.fast_limits import FAST_RISK
from gateway.web.dashboard.frame.visit import Pages, View, Visit
from gateway.web.dashboard.payments.charts import figures_of

pages = Pages()

PERIODS = {"7": 7, "30": 30, "90": 90}


class _Progress(Struct):
    has_key: bool
    has_endpoint: bool
    has_payment: bool
    has_been_paid: bool
    failing_endpoints: int


@pages.get("", "viewer")
async def overview(visit: Visit) -> View:
    unit, store, services = visit.unit, visit.store, visit.services
    days = PERIODS.get(visit.query.get("days", ""), 30)
    first_day = visit.now.date() - timedelta(days=days - 1)
    (progress,) = await unit.rows(
        _Progress,
        """
        SELECT count(*) > 0 AS has_endpoint,
               count(failing_since) AS failing_endpoints,
               EXISTS (
                   SELECT FROM api_key WHERE store_id = %(id)s AND revoked_at IS NULL
               ) AS has_key,
               EXISTS (SELECT FROM daily_total WHERE store_id = %(id)s) AS has_payment,
               EXISTS (
                   SELECT FROM daily_total WHERE store_id = %(id)s AND paid > 0
               ) AS has_been_paid
        FROM endpoint
        WHERE store_id = %(id)s AND deleted_at IS NULL
        """,
        id=store.id,
    )
    wallets = await describe_wallets(unit, store, services.catalog)
    return View(
        "payments/overview.html",
        days=days,
        periods=PERIODS,
        figures=figures_of(await totals_since(unit, store.id, first_day), first_day, days),
        progress=progress,
        fast_risk=FAST_RISK,
        networks=await describe_networks(unit, store, services.payments.offers, visit.now),
        taken={name for wallet in wallets if wallet.active for name in wallet.networks},
        gap_warnings=[each for each in wallets if (each.gap_limit or 0) > USUAL_GAP_LIMIT],
        now=visit.now,
    )
