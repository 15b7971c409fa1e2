"""Decides which readings make a price. `docs/reference/prices.md` gives the rules in a table."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Context, Decimal
from statistics import median

from msgspec import Struct

from gateway.rates.assets import DOLLAR_COINS
from gateway.rates.model import LatestPrice, Price, Reading

AGREEMENT = Decimal("0.02")
LONE_MOVE = Decimal("0.05")
AGREED_LASTS = timedelta(hours=24)
SOLE_MOVE_PER_HOUR = Decimal("0.1")
PEG_BAND = Decimal("0.01")
# A smaller move keeps the stored price, and so adds no row.
SMALLEST_MOVE = Decimal("0.001")

_STORED = Context(prec=6)


class Evidence(Struct, frozen=True):
    """What is known of a symbol besides its readings."""

    has_one_source: bool = False
    latest: LatestPrice | None = None
    # The last price that several sources gave, unless it is older than `AGREED_LASTS`.
    agreed: Decimal | None = None
    # A central bank's daily rate: fit to check a price, too old to be one.
    reference: Decimal | None = None


def decide(readings: Sequence[Reading], evidence: Evidence, now: datetime) -> Price | None:
    """The readings are all of one symbol."""
    trusted = _trusted(readings, evidence, now)
    if not trusted:
        return None
    symbol, usd = trusted[0].symbol, median(each.usd for each in trusted)
    if symbol in DOLLAR_COINS and abs(usd - 1) <= PEG_BAND:
        usd = Decimal(1)
    elif evidence.latest and _within(SMALLEST_MOVE, usd, evidence.latest.usd):
        usd = evidence.latest.usd
    else:
        usd = _STORED.plus(usd)
    return Price(symbol, usd, tuple(sorted(each.source for each in trusted)))


def _trusted(readings: Sequence[Reading], evidence: Evidence, now: datetime) -> Sequence[Reading]:
    if agreeing := _agreeing(readings):
        return agreeing
    if reference := evidence.reference:
        near = [each for each in readings if _within(AGREEMENT, each.usd, reference)]
        if len(near) == 1:
            return near
    # Of two that disagree, one that is wildly off must not take the other with it.
    plausible = [each for each in readings if _stands_alone(each.usd, evidence, now)]
    return plausible if len(plausible) == 1 and len(readings) <= 2 else ()


def _agreeing(readings: Sequence[Reading]) -> Sequence[Reading]:
    """The largest group of two or more, unless a separate group is as large."""
    ordered = sorted(readings, key=lambda each: each.usd)
    for size in range(len(ordered), 1, -1):
        runs = (ordered[start : start + size] for start in range(len(ordered) - size + 1))
        if groups := [run for run in runs if _within(AGREEMENT, run[0].usd, run[-1].usd)]:
            if set(groups[0]).isdisjoint(groups[-1]):
                return ()
            return min(groups, key=lambda group: group[-1].usd / group[0].usd)
    return ()


def _stands_alone(usd: Decimal, evidence: Evidence, now: datetime) -> bool:
    if not evidence.has_one_source:
        # Not measured from its own last price, or it could walk anywhere in small steps.
        return evidence.agreed is not None and _within(LONE_MOVE, usd, evidence.agreed)
    if evidence.latest is None:
        return evidence.reference is None
    # The limit widens with time, as no second source will ever confirm a real crash.
    hours = max((now - evidence.latest.checked_at) // timedelta(hours=1), 0)
    return _within(SOLE_MOVE_PER_HOUR * (1 + hours), usd, evidence.latest.usd)


def _within(fraction: Decimal, one: Decimal, other: Decimal) -> bool:
    return abs(one - other) <= fraction * min(one, other)
