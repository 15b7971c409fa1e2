from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pytest

from gateway.core.errors import Invalid
from gateway.stores.calendar import DAY, Calendar, read_time_zone
from gateway.web.dashboard.frame.dates import read_dates


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("zone", "day", "start", "hours"),
    [
        ("Europe/Berlin", "2026-03-29", "2026-03-28 23:00", 23),
        ("Europe/Berlin", "2026-10-25", "2026-10-24 22:00", 25),
        ("Asia/Kolkata", "2026-01-01", "2025-12-31 18:30", 24),
        ("Asia/Kathmandu", "2026-01-01", "2025-12-31 18:15", 24),
        ("Australia/Lord_Howe", "2026-10-04", "2026-10-03 13:30", 23.5),
        # Its midnight is skipped, and then comes twice.
        ("America/Havana", "2025-03-09", "2025-03-09 05:00", 23),
        ("America/Havana", "2025-11-02", "2025-11-02 04:00", 25),
    ],
)
def test_a_day_runs_from_midnight_to_midnight(zone, day, start, hours):
    calendar = Calendar(zone, "USD")
    period = read_dates(calendar, {"from": day, "to": day}).period
    assert period == (utc(start), utc(start) + timedelta(hours=hours))
    assert calendar.day_of(period.start) == date.fromisoformat(day)
    assert calendar.day_of(period.start - timedelta.resolution) == date.fromisoformat(day) - DAY


@pytest.mark.parametrize("old", ["Pacific/Pago_Pago", "Pacific/Kiritimati", "UTC"])
@pytest.mark.parametrize("new", ["Pacific/Pago_Pago", "Pacific/Kiritimati", "Asia/Kolkata"])
def test_a_change_of_zone_leaves_closed_months_alone_and_loses_no_moment(old, new):
    before, february = Calendar(old, "USD"), date(2026, 2, 1)
    now = before.start_of(february) + timedelta(minutes=10)
    after = Calendar(new, "EUR", before.eras_after_change(utc("2025-01-01"), now))
    january = read_dates(before, {"month": "2026-01"}).period
    assert read_dates(after, {"month": "2026-01"}).period == january
    assert after.terms_of(january).currency == "USD"
    assert after.terms_of(after.days(february - DAY, february + DAY)).currency == "EUR"
    starts = [after.start_of(february + n * DAY) for n in range(-2, 4)]
    assert all(earlier <= later for earlier, later in pairwise(starts))
    today = after.days(after.day_of(now), after.day_of(now))
    assert today.start <= now < today.end
    assert after.eras_after_change(utc("2025-01-01"), now) == after.eras
    # A store that has closed no month has nothing to keep.
    assert before.eras_after_change(now, now) == ()


def test_a_zone_is_read_as_it_is_typed():
    typed = [" europe/berlin", "New York", "utc", "kolkata"]
    assert [*map(read_time_zone, typed)] == [
        *("Europe/Berlin", "America/New_York", "UTC", "Asia/Kolkata")
    ]
    for text in "Atlantis", "../etc/passwd", "GMT+2", "localtime", "":
        with pytest.raises(Invalid, match="time zone"):
            read_time_zone(text)


@pytest.mark.parametrize(
    ("query", "outcome"),
    [
        ({"month": "2028-02"}, "x-2028-02.csv"),
        ({"from": "2028-02-01", "to": "2028-02-28"}, "x-2028-02-01-to-2028-02-28.csv"),
        ({"from": "2026-01-05T10:00Z"}, "x-2026-01-05T110000-to-2026-03-01.csv"),
        ({}, "x-to-2026-03-01.csv"),
        ({"from": "2026-01-02", "to": "2026-01-01"}, "from: is after the last day"),
        ({"to": "9999-12-31"}, "to: is too far ahead"),
        ({"from": "0001-01-01"}, "from: is too far back"),
        ({"to": "31.01.2026"}, "to: must be a date such as 2030-01-31"),
        ({"month": "2026-13"}, "month: must look like 2030-01"),
    ],
)
def test_a_period_names_its_file_or_is_refused(query, outcome):
    try:
        dates = read_dates(Calendar("Europe/Berlin", "USD"), query)
        assert dates.file_name("x", utc("2026-02-28 23:30")) == outcome
    except Invalid as refusal:
        assert refusal.detail == outcome
