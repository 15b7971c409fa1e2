"""Tells of unmatched money, at a rate that does not grow with how much of it there is."""

from datetime import datetime, timedelta

from msgspec import Struct

from gateway.chain.addresses import UNMATCHED
from gateway.core.ids import id_floor
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import clear_others
from gateway.networks.catalog import Catalog
from gateway.networks.shared import SharedNetwork
from gateway.payments.follow_ups.unmatched import UNMATCHED_TRANSFERS
from gateway.payments.records.order_names import raise_once_for_order
from gateway.stores.stores import load_store

NEWS_FOR = timedelta(days=1)
# Anyone can report each transaction that an explorer shows.
MOST_REPORTS_A_DAY = 10
_PAGE = "/follow-ups/unmatched"
_AT_SHARED_ADDRESS = "unmatched_news:"


class _Finding(Struct):
    store_id: str
    network: str
    # Only at a shared address: the day on which it came, or the transaction that was reported.
    about: str | None
    reported_for: str | None


async def report_unmatched(unit: Unit, catalog: Catalog, now: datetime) -> None:
    """Once after a restore, once a day at a shared address, and once for what a payer reports."""
    findings = await unit.rows(
        _Finding,
        f"""
        SELECT DISTINCT store_id, network, NULL AS reported_for,
               CASE WHEN index IS NULL THEN first_seen_at::date::text END AS about
        -- The ids of a restore's addresses sort after all that begin with a time.
        FROM ({UNMATCHED_TRANSFERS} AND transfer.payment_id > %(first_id)s) AS unmatched
        WHERE decision = 'open'
        UNION ALL
        SELECT store_id, network, payment_id, tx_hash FROM (
            SELECT store_id, money.network, payment_id, tx_hash, row_number() OVER (
                       PARTITION BY store_id, created_at::date ORDER BY created_at
                   ) AS of_its_day
            FROM payer_report AS report, LATERAL (
                SELECT network FROM (
                    {UNMATCHED_TRANSFERS} AND tx_hash = report.tx_hash AND assigned_to IS NULL
                ) AS unmatched
                WHERE unmatched.store_id = report.store_id
                LIMIT 1
            ) AS money
            WHERE created_at >= date_trunc('day', %(since)s::timestamptz)
        ) AS reported
        WHERE of_its_day <= {MOST_REPORTS_A_DAY}
        """,
        first_id=id_floor(UNMATCHED[:-1], now - NEWS_FOR),
        since=now - NEWS_FOR,
    )
    standing = []
    for finding in findings:
        store, network = await load_store(unit, finding.store_id), catalog.get(finding.network)
        if network is None or network.livemode != store.livemode:
            continue
        condition, link, about = unmatched_condition(network.name), _PAGE, {"network": network.name}
        text = f"Money on {network.title} belongs to payments that the restored backup lacks."
        if finding.about:
            standing.append(f"{_AT_SHARED_ADDRESS}{store.id} {network.name} {finding.about}")
            condition, text = standing[-1], f"Money on {network.title} matches no payment."
        if finding.reported_for:
            link, about["payment_id"] = f"{_PAGE}?address={finding.about}", finding.reported_for
            text = f"Its payer says that money on {network.title} is theirs."
        message, kind = f"{text} It is listed under Follow-ups, as unmatched.", "unmatched_money"
        await raise_once_for_order(
            unit, condition, store.id, store.livemode, kind, message, now, link=link, **about
        )
    if any(isinstance(each, SharedNetwork) for each in catalog.values()):
        await clear_others(unit, _AT_SHARED_ADDRESS, standing)


def unmatched_condition(network: str) -> str:
    return f"unmatched_money:{network}"
