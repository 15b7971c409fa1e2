"""Tells each store when it cannot quote for want of a price."""

from datetime import datetime, timedelta

from gateway.core.currencies import FIAT_DECIMALS
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import OVERVIEW, clear, mark_standing, raise_alert
from gateway.networks.catalog import Catalog
from gateway.payments.records.offers import Offers
from gateway.rates.book import latest_prices
from gateway.stores.stores import load_store, store_ids


async def report_missing_prices(
    unit: Unit, catalog: Catalog, now: datetime, max_age: timedelta
) -> None:
    latest = await latest_prices(unit, [*catalog.asset_decimals, *FIAT_DECIMALS])
    priced = {"USD", *(key for key, price in latest.items() if now - price.checked_at <= max_age)}
    await clear(unit, *map(_condition, priced))

    offers = Offers(catalog, max_age)
    for store_id in await store_ids(unit):
        store = await load_store(unit, store_id)
        networks = offers.networks_of(store)
        assets = {asset for network in networks for asset in network.assets if store.accepts(asset)}
        missing = sorted({*assets, store.currency} - priced) if assets else []
        # A condition for each symbol, or one that never has a price would hide every outage.
        if missing and await mark_standing(unit, list(map(_condition, missing)), store_id, now):
            message = (
                f"There is no trustworthy price for {', '.join(missing)}. "
                "New quotes that need one are refused; those already given still hold."
            )
            symbols = ",".join(missing)
            raise_alert(
                unit,
                store_id,
                store.livemode,
                "no_rate",
                message,
                now,
                link=OVERVIEW,
                symbols=symbols,
            )


def _condition(symbol: str) -> str:
    return f"no_rate:{symbol}"
