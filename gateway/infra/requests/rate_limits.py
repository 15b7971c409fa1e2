"""Rate limits that all processes share, and that outlast a restart."""

import math
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.core.errors import Throttled
from gateway.infra.db.database import Unit


class _Use(Struct):
    used: int
    renews_at: datetime


async def spend(unit: Unit, key: str, most: int, period: timedelta, now: datetime) -> None:
    """Counts only if the unit commits, so work that is refused uses up nobody's allowance."""
    (use,) = await unit.rows_after(
        """
        spent AS (
            INSERT INTO allowance AS last (key, used, renews_at) VALUES (%(key)s, 1, %(renews_at)s)
            ON CONFLICT (key) DO UPDATE
            SET used = CASE WHEN last.renews_at > %(now)s THEN last.used + 1 ELSE 1 END,
                renews_at = CASE
                    WHEN last.renews_at > %(now)s THEN last.renews_at ELSE excluded.renews_at
                END
            RETURNING used, renews_at
        )
        """,
        _Use,
        "SELECT {fields} FROM spent",
        key=key,
        now=now,
        renews_at=now + period,
    )
    if use.used > most:
        raise too_many_requests((use.renews_at - now).total_seconds())


def too_many_requests(wait_seconds: float) -> Throttled:
    detail = "There have been too many requests. Try again later."
    return Throttled("too_many_requests", detail, max(math.ceil(wait_seconds), 1))


async def forget_renewed_allowances(unit: Unit, now: datetime) -> None:
    await unit.execute("DELETE FROM allowance WHERE renews_at <= %(now)s", now=now)
