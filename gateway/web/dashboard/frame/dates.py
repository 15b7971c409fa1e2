"""The period that a page or an export is asked for, in the store's calendar."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from gateway.core.clock import EPOCH
from gateway.core.errors import Invalid
from gateway.core.periods import FAR_FUTURE, Period
from gateway.stores.calendar import DAY, Calendar, last_of_month

# A booking or a price that is dated just before midnight may be stored just after it.
CLOSING_TAKES = timedelta(minutes=5)


@dataclass(frozen=True)
class Dates:
    """A day is included whole. A time is the very start, or the very end."""

    calendar: Calendar
    first: date | datetime | None = None
    last: date | datetime | None = None
    # Why what was typed is no period. The dates then have nothing in them.
    fault: str | None = None

    @classmethod
    def month_of(cls, calendar: Calendar, day: date) -> "Dates":
        return cls(calendar, day.replace(day=1), last_of_month(day))

    @property
    def period(self) -> Period:
        if self.fault:
            return Period(EPOCH, EPOCH)
        return Period(self._edge(self.first, 0) or EPOCH, self._edge(self.last, 1) or FAR_FUTURE)

    def _edge(self, given: date | datetime | None, days_on: int) -> datetime | None:
        if given is None or isinstance(given, datetime):
            return given and given.astimezone(UTC)
        return self.calendar.start_of(given + days_on * DAY)

    @property
    def are_given(self) -> bool:
        return bool(self.first or self.last)

    @property
    def query(self) -> dict[str, str]:
        ends = {"from": self.first, "to": self.last}
        return {name: end.isoformat() for name, end in ends.items() if end}

    @property
    def is_month(self) -> bool:
        return self.first is not None and self == self.month_of(self.calendar, self.first)

    @property
    def label(self) -> str:
        if self.is_month:
            return f"{self.first:%B %Y}"
        first, last = [end and _spelt(end) for end in (self.first, self.last)]
        if first and last:
            return f"{first} to {last}" if first != last else f"{first}"
        return f"Since {first}" if first else f"Until {last}" if last else "All time"

    def file_name(self, subject: str, now: datetime) -> str:
        if self.is_month:
            return f"{subject}-{self.first:%Y-%m}.csv"
        last = self.last or self.calendar.day_of(now)
        ends = [re.sub("[^0-9T-]", "", end.isoformat()[:19]) for end in (self.first, last) if end]
        return f"{subject}-{'-to-'.join(ends) if self.first else f'to-{ends[0]}'}.csv"

    @property
    def earlier(self) -> "Dates":
        """All that came before."""
        first = self.first or EPOCH
        return Dates(self.calendar, None, first if isinstance(first, datetime) else first - DAY)

    @property
    def to_the_end(self) -> "Dates":
        return Dates(self.calendar, None, self.last)

    def is_closed(self, now: datetime) -> bool:
        return self.period.end + CLOSING_TAKES <= now


def _spelt(end: date | datetime) -> str:
    return f"{end.day} {end:%b %Y}" + (f", {end:%H:%M:%S}" if isinstance(end, datetime) else "")


def read_dates(calendar: Calendar, query: Mapping[str, str]) -> Dates:
    """`from` and `to`, of which either may be left out, or else `month`."""
    first, last = [read_day(calendar, name, query.get(name)) for name in ("from", "to")]
    if "month" in query and not first and not last:
        if not re.fullmatch(r"(19[89]|[2-8][0-9]{2})[0-9]-(0[1-9]|1[0-2])", query["month"]):
            raise Invalid("month", "must look like 2030-01")
        return Dates.month_of(calendar, date.fromisoformat(f"{query['month']}-01"))
    dates = Dates(calendar, first, last)
    is_day_before = type(first) is type(last) is date and first > last
    if is_day_before or dates.period.start > dates.period.end:
        raise Invalid("from", "is after the last day")
    return dates


def typed_dates(calendar: Calendar, query: Mapping[str, str]) -> Dates:
    """For a page, which shows a fault beside what was typed."""
    try:
        return read_dates(calendar, query)
    except Invalid as refusal:
        return Dates(calendar, fault=refusal.detail)


def read_day(calendar: Calendar, field: str, text: str | None) -> date | datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise Invalid(field, "must be a date such as 2030-01-31") from None
    if not 1980 <= moment.year < FAR_FUTURE.year - 1:
        raise Invalid(field, "is too far back" if moment.year < 1980 else "is too far ahead")
    if len(text) <= len("2030-01-31"):
        return moment.date()
    zone = ZoneInfo(calendar.time_zone)
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
