"""The overview's figures, and its charts as shares of their full size. No I/O."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

from gateway.core.money import ZERO, round_down
from gateway.payments.records.totals import Total


@dataclass(frozen=True)
class Bar:
    label: str
    usd: Decimal
    percent: Decimal


@dataclass(frozen=True)
class Figures:
    usd: Decimal
    created: int
    quoted: int
    paid: int
    # The top of the daily chart's scale.
    ceiling: Decimal
    days: list[Bar]
    assets: list[Bar]

    def share(self, count: int) -> int:
        return round(100 * count / self.created) if self.created else 0


def figures_of(totals: Sequence[Total], first_day: date, days: int) -> Figures:
    by_day = {first_day + timedelta(days=n): ZERO for n in range(days)}
    by_asset: defaultdict[str, Decimal] = defaultdict(Decimal)
    for total in totals:
        if total.usd and total.day in by_day:
            by_day[total.day] += total.usd
            by_asset[total.asset] += total.usd
    usd, ceiling = sum(by_day.values(), ZERO), _round_figure_above(max(by_day.values()))
    largest_first = sorted(by_asset.items(), key=lambda pair: -pair[1])
    return Figures(
        usd=round_down(usd, 2),
        created=sum(total.created for total in totals),
        quoted=sum(total.quoted for total in totals),
        paid=sum(total.paid for total in totals),
        ceiling=ceiling,
        days=[_bar(f"{day.day} {day:%b}", value, ceiling) for day, value in by_day.items()],
        assets=[_bar(asset, value, usd) for asset, value in largest_first if value > 0],
    )


def _bar(label: str, usd: Decimal, whole: Decimal) -> Bar:
    return Bar(label, round_down(usd, 2), round_down(100 * usd / whole, 2))


def _round_figure_above(value: Decimal) -> Decimal:
    power = Decimal(10 ** max(value.adjusted(), 1))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value)
