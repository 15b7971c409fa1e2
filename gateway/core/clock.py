"""The wall clock. Decisions take the time as an argument; only the edges read it here.

All roles go by the database's clock, so that a host with a wrong one expires no payment.
"""

import time
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Counting from here, `now` takes no notice of a jump in the machine's time.
_origin = time.time() - time.monotonic()


def now() -> datetime:
    return datetime.fromtimestamp(_origin + time.monotonic(), UTC)


def machine_now() -> datetime:
    """For what the database must have no say in."""
    return datetime.now(UTC)


def agree_with(reading: datetime, asked_at: datetime) -> None:
    """Moves `now` as little as it takes for the reading to lie between the question and now."""
    global _origin
    _origin += (reading - min(max(reading, asked_at), now())).total_seconds()


def unix_microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def from_unix_seconds(seconds: int) -> datetime:
    return EPOCH + timedelta(seconds=seconds)
