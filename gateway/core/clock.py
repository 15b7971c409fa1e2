"""The wall clock. Decisions take the time as an argument; only the edges read it here."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> datetime:
    return datetime.now(UTC)


def unix_microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def from_unix_seconds(seconds: int) -> datetime:
    return EPOCH + timedelta(seconds=seconds)
