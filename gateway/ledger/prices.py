"""The prices that a report uses.

A past one is the last before a full hour, which is the one that outlasts the thinning of old
prices. So a period that is over is valued the same for ever.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.money import ZERO, smallest_unit
from gateway.infra.db.unit import Unit
from gateway.ledger.model import Entry
from gateway.rates.book import ONE, cross_rate, sourced_prices_at


async def prices_in(
    unit: Unit, currency: str, wanted: Collection[tuple[str, datetime]], now: datetime
) -> dict[tuple[str, datetime], Decimal]:
    """By symbol and time. What has never had a price is left out."""
    asked = {moment: now if moment > now else _before_the_hour(moment) for _, moment in wanted}
    keys = {(each, asked[moment]) for symbol, moment in wanted for each in (symbol, currency)}
    found = await sourced_prices_at(unit, keys) if keys else {}
    usd = {key: price for key, (price, _) in found.items()}
    usd |= {("USD", moment): ONE for moment in asked.values()}
    return {
        (symbol, moment): cross_rate(usd[symbol, asked[moment]], usd[currency, asked[moment]])
        for symbol, moment in wanted
        if (symbol, asked[moment]) in usd and (currency, asked[moment]) in usd
    }


def _before_the_hour(moment: datetime) -> datetime:
    hour = moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
    return hour - timedelta.resolution


@dataclass(frozen=True)
class Exchange:
    """Values what was booked while the store had another currency, at the rate of its day."""

    currency: str
    # By the other currency and the day, in UTC.
    rates: dict[tuple[str, date], Decimal]

    def rate_for(self, entry: Entry) -> Decimal:
        if entry.currency == self.currency:
            return ONE
        return self.rates.get((entry.currency, entry.created_at.date()), ZERO)

    def fiat_value(self, entry: Entry) -> Decimal | None:
        if entry.fiat_value is None or entry.currency == self.currency:
            return entry.fiat_value
        return (entry.fiat_value * self.rate_for(entry)).normalize()

    def fiat_change(self, entry: Entry) -> Decimal:
        """Rounded as PostgreSQL does it, which adds these up for the report."""
        cent = smallest_unit(FIAT_DECIMALS[self.currency])
        return (entry.fiat_change * self.rate_for(entry)).quantize(cent, ROUND_HALF_UP) + 0


async def exchange_on(
    unit: Unit, currency: str, days: Iterable[tuple[str, date]], now: datetime
) -> Exchange:
    wanted = {(other, datetime.combine(day, time(), UTC)) for other, day in days}
    found = await prices_in(unit, currency, wanted, now)
    return Exchange(currency, {(other, at.date()): rate for (other, at), rate in found.items()})


async def exchange_for(
    unit: Unit, currency: str, entries: Iterable[Entry], now: datetime
) -> Exchange:
    days = [(e.currency, e.created_at.date()) for e in entries if e.currency != currency]
    return await exchange_on(unit, currency, days, now)
