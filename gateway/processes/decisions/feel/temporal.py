"""Dates, times and durations. A moment without a zone is in UTC."""

import calendar
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import TypeVar
from zoneinfo import ZoneInfo

from gateway.core.money import plain
from gateway.processes.decisions.feel.limits import FeelError

Day = TypeVar("Day", bound=date)

MICROSECOND = timedelta(microseconds=1)
MAX_MONTHS = 12 * 9999

_MONTHS = re.compile(r"(-?)P(?=\d)(?:(\d+)Y)?(?:(\d+)M)?")
_DAYS = re.compile(
    r"(-?)P(?=.)(?:(\d+)W)?(?:(\d+)D)?(?:T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"
)
_SECONDS_IN = (7 * 86400, 86400, 3600, 60, 1)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True, order=True)
class Months:
    """FEEL's years and months duration, which has no length in days."""

    count: int

    def __post_init__(self) -> None:
        if abs(self.count) > MAX_MONTHS:
            raise OverflowError

    def __neg__(self) -> "Months":
        return Months(-self.count)

    def __abs__(self) -> "Months":
        return Months(abs(self.count))


Temporal = date | time | timedelta | Months


def parse_temporal(text: str) -> Temporal:
    """A date, a time, a moment or a duration in ISO 8601, told apart by its form."""
    written, _, zone = text.strip().partition("@")
    written = written.upper()
    try:
        if months := _MONTHS.fullmatch(written):
            count = 12 * int(months[2] or 0) + int(months[3] or 0)
            return Months(-count if months[1] else count)
        if days := _DAYS.fullmatch(written):
            parts = zip(days.groups("0")[1:], _SECONDS_IN, strict=True)
            length = int(sum(Decimal(part) * unit for part, unit in parts) * 10**6) * MICROSECOND
            return -length if days[1] else length
        if _DATE.fullmatch(written):
            return date.fromisoformat(written)
        if _DATE.match(written):
            moment = datetime.fromisoformat(written)
            local = moment.replace(tzinfo=moment.tzinfo or (ZoneInfo(zone) if zone else UTC))
            # Fixed, as Python adds and subtracts within a named zone by the clock on the wall.
            return datetime.fromisoformat(local.isoformat())
        if written[2:3] == ":" and not zone:
            clock = time.fromisoformat(written)
            return clock.replace(tzinfo=clock.tzinfo or UTC)
    except (ValueError, ArithmeticError, LookupError, OSError):
        pass
    raise FeelError(
        f'"{text[:40]}" is not a date, time or duration such as '
        "2030-01-31, 2030-01-31T09:00:00Z, 09:00:00, P2DT12H or P1Y6M"
    )


def format_temporal(value: Temporal) -> str:
    if isinstance(value, Months):
        years, months = divmod(abs(value.count), 12)
        return f"{'-' * (value.count < 0)}P{_counted(Y=years, M=months) or '0M'}"
    if isinstance(value, timedelta):
        length = abs(value)
        hours, rest = divmod(length.seconds, 3600)
        seconds = rest % 60 + Decimal(length.microseconds).scaleb(-6)
        clock = _counted(H=hours, M=rest // 60, S=seconds)
        written = _counted(D=length.days) + (clock and f"T{clock}")
        return f"{'-' * (value.days < 0)}P{written or 'T0S'}"
    return re.sub(r"\+00:00$", "Z", value.isoformat())


def _counted(**counts: int | Decimal) -> str:
    return "".join(f"{plain(Decimal(count))}{unit}" for unit, count in counts.items() if count)


def add_months(day: Day, months: Months) -> Day:
    """The 31st becomes the last day of a shorter month."""
    year, month = divmod(day.year * 12 + day.month - 1 + months.count, 12)
    last = calendar.monthrange(year, month + 1)[1]
    return day.replace(year=year, month=month + 1, day=min(day.day, last))


def midnight(day: date) -> datetime:
    return day if isinstance(day, datetime) else datetime.combine(day, time(), UTC)
