"""Rate limits that all processes share, and that outlast a restart."""

import math
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from gateway.core import clock
from gateway.core.errors import Throttled
from gateway.infra.db.unit import Unit, as_json


class Allowance(Struct):
    key: str
    most: int
    # When it renews, if this use is the first of its period.
    renews_at: datetime


class _Use(Struct):
    key: str
    used: int
    renews_at: datetime


async def spend(unit: Unit, allowances: Sequence[Allowance]) -> None:
    """Counts only if the unit commits, so work that is refused uses up nobody's allowance."""
    if not unit.may_go_without_locks:
        await _count(unit, allowances)
        return
    # The count at the commit is the one that binds. This spares the work of a request that is over.
    sql = """
        SELECT key, used + 1 AS used, renews_at FROM allowance
        WHERE key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s))) AND renews_at > %(now)s
    """
    keys = as_json([each.key for each in allowances])
    _refuse_excess(await unit.rows(_Use, sql, keys=keys, now=clock.now()), allowances)
    for each in allowances:
        unit.check_at_commit(_count, each)


async def _count(unit: Unit, allowances: Sequence[Allowance]) -> None:
    uses = await unit.rows_after(
        """
        spent AS (
            INSERT INTO allowance AS last (key, used, renews_at)
            SELECT key, count(*), min(renews_at)
            FROM json_populate_recordset(NULL::allowance, %(allowances)s)
            GROUP BY key
            ORDER BY key
            ON CONFLICT (key) DO UPDATE
            SET used = excluded.used + CASE WHEN last.renews_at > %(now)s THEN last.used ELSE 0 END,
                renews_at = CASE
                    WHEN last.renews_at > %(now)s THEN last.renews_at ELSE excluded.renews_at
                END
            RETURNING key, used, renews_at
        )
        """,
        _Use,
        "SELECT {fields} FROM spent",
        allowances=as_json(allowances),
        now=clock.now(),
    )
    _refuse_excess(uses, allowances)


def _refuse_excess(uses: Sequence[_Use], allowances: Sequence[Allowance]) -> None:
    most = {each.key: each.most for each in allowances}
    if ends := [use.renews_at for use in uses if use.used > most[use.key]]:
        raise too_many_requests((max(ends) - clock.now()).total_seconds())


def too_many_requests(wait_seconds: float) -> Throttled:
    detail = "There have been too many requests. Try again later."
    return Throttled("too_many_requests", detail, max(math.ceil(wait_seconds), 1))


async def forget_renewed_allowances(unit: Unit, now: datetime) -> None:
    await unit.execute("DELETE FROM allowance WHERE renews_at <= %(now)s", now=now)
