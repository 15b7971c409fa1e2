"""Tells errors that waiting mends from those that would come back for ever."""

import time
from functools import lru_cache

from psycopg import errors

from gateway.infra.db.database import OUTAGE, is_lost_race
from gateway.infra.db.unit import LostRace

# The loser of a race sees the winner's row when it runs again, so it does not go on colliding.
COLLISIONS = 3
COLLIDING_SECONDS = 2
REMEMBERED_SECONDS = 600


def will_pass(error: Exception) -> bool:
    """For background work, which sets aside what it cannot do and carries on with the rest."""
    cause = error.__cause__ if isinstance(error, LostRace) else error
    if isinstance(cause, errors.UniqueViolation):
        return not _keeps_colliding(str(cause))
    if isinstance(error, errors.ProgramLimitExceeded):
        return False
    return isinstance(error, (*OUTAGE, LostRace)) or is_lost_race(error)


def _keeps_colliding(key: str) -> bool:
    times, now = _collisions(key), time.monotonic()
    times[:] = [*(each for each in times if now - each < REMEMBERED_SECONDS), now]
    return len(times) >= COLLISIONS and now - times[0] >= COLLIDING_SECONDS


@lru_cache(maxsize=1000)
def _collisions(_key: str) -> list[float]:
    return []
