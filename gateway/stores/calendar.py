"""A store's days and months, and the currency that each is reported in. No I/O."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from msgspec import Struct

from gateway.core.errors import Invalid
from gateway.core.periods import Period

DAY = timedelta(days=1)


class Era(Struct, frozen=True):
    """The months that had closed when the time zone or the currency was changed."""

    # The first day of the month that was then open.
    until: date
    time_zone: str
    currency: str

    @property
    def end(self) -> datetime:
        return _midnight(self.until, self.time_zone)


@dataclass(frozen=True)
class Calendar:
    time_zone: str
    currency: str
    # Oldest first.
    eras: tuple[Era, ...] = ()

    def start_of(self, day: date) -> datetime:
        zone = next((era.time_zone for era in self.eras if day <= era.until), self.time_zone)
        # Two zones can be more than a day apart.
        return max([_midnight(day, zone), *[era.end for era in self.eras if era.until < day]])

    def days(self, first: date, last: date) -> Period:
        return Period(self.start_of(first), self.start_of(last + DAY))

    def local(self, moment: datetime) -> datetime:
        for era in self.eras:
            if moment < era.end:
                return moment.astimezone(ZoneInfo(era.time_zone))
        return moment.astimezone(ZoneInfo(self.time_zone))

    def local_ends(self, period: Period) -> tuple[datetime, datetime]:
        """Its end is in its own zone, though the next period may begin there in another."""
        zone = ZoneInfo(self.terms_of(period).time_zone)
        return self.local(period.start), period.end.astimezone(zone)

    def spelt(self, moment: datetime) -> str:
        """For a message, which may be read where nothing else names the zone."""
        return f"{self.local(moment):%Y-%m-%d %H:%M %Z}"

    def day_of(self, moment: datetime) -> date:
        begun = [era.until for era in self.eras if era.end <= moment]
        return max([self.local(moment).date(), *begun])

    def terms_of(self, period: Period) -> "Era | Calendar":
        """The time zone and the currency that were in force at its end."""
        return next((era for era in self.eras if period.end <= era.end), self)

    def eras_after_change(self, opened_at: datetime, now: datetime) -> tuple[Era, ...]:
        """Keeps the present terms for the months that a store of that age has closed."""
        until = self.day_of(now).replace(day=1)
        is_kept = any(era.until == until for era in self.eras)
        if is_kept or self.start_of(until) <= opened_at:
            return self.eras
        return (*self.eras, Era(until, self.time_zone, self.currency))


def _midnight(day: date, zone: str) -> datetime:
    """Where the clocks skip it, the moment at which they do. Where it comes twice, the first."""
    return datetime.combine(day, time(), ZoneInfo(zone)).astimezone(UTC)


def last_of_month(day: date) -> date:
    return (day.replace(day=1) + 31 * DAY).replace(day=1) - DAY


@cache
def time_zones() -> dict[str, str]:
    """By their names in lower case. `localtime` is whatever each machine says."""
    names = sorted(available_timezones() - {"localtime", "Factory"})
    return {name.lower(): name for name in names}


def read_time_zone(text: str) -> str:
    """A zone's name, or its city alone, in any case."""
    typed = "_".join(text.lower().split())
    if typed == "utc":
        return "UTC"
    zones = time_zones()
    cities = (name for key, name in zones.items() if key.endswith(f"/{typed}"))
    # Etc/GMT+2 is two hours behind, which nobody who types GMT+2 means.
    if found := zones.get(typed) or (None if typed.startswith("gmt") else next(cities, None)):
        return found
    raise Invalid("time zone", "must be a name such as Europe/Berlin or America/New_York")
