"""The overview's charts, as shares of their full size. No I/O."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from gateway.core.money import ZERO, round_down
from gateway.ledger.report import Report


@dataclass(frozen=True)
class Bar:
    label: str
    value: Decimal
    percent: Decimal


@dataclass(frozen=True)
class Charts:
    # The top of the daily chart's scale.
    ceiling: Decimal
    days: list[Bar]
    assets: list[Bar]


def charts_of(days: Sequence[date], reports: Sequence[Report]) -> Charts:
    """Of each day's sales."""
    by_day = [report.total("sales") for report in reports]
    by_asset: defaultdict[str, Decimal] = defaultdict(Decimal)
    for report in reports:
        for asset, rows in report.by_asset.items():
            by_asset[asset] += rows["sales"].value
    ceiling = _round_figure_above(max(by_day))
    # A reversal can leave a day or an asset below zero.
    whole = sum([max(value, ZERO) for value in by_asset.values()], ZERO)
    largest_first = sorted(by_asset.items(), key=lambda pair: -pair[1])
    return Charts(
        ceiling=ceiling,
        days=[_bar(f"{d.day} {d:%b}", sold, ceiling) for d, sold in zip(days, by_day, strict=True)],
        assets=[_bar(asset, value, whole) for asset, value in largest_first if value],
    )


def _bar(label: str, value: Decimal, whole: Decimal) -> Bar:
    return Bar(label, value, round_down(100 * value / whole, 2) if value > 0 else ZERO)


def _round_figure_above(value: Decimal) -> Decimal:
    power = Decimal(10 ** max(value.adjusted(), 1))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value)
