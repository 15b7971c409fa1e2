"""Daily totals for the overview, which must not read a million payments.

A change to a payment appends its difference, in the same statement, so requests never queue
for one row. The worker adds the differences up.
"""

from collections import defaultdict
from datetime import date
from decimal import Decimal

from msgspec import Struct

from gateway.core.money import ZERO
from gateway.infra.db.database import Unit, Write
from gateway.payments.rules.model import PAID, Payment


class Total(Struct):
    store_id: str
    day: date
    asset: str = ""
    created: int = 0
    quoted: int = 0
    paid: int = 0
    usd: Decimal = ZERO


_NOTE = Write(
    "total_changes",
    """
    new_total_change AS (
        INSERT INTO total_change (store_id, day, asset, created, quoted, paid, usd)
        SELECT store_id, day, asset, sum(created), sum(quoted), sum(paid), sum(usd)
        FROM json_populate_recordset(NULL::total_change, %(total_changes)s)
        GROUP BY store_id, day, asset
    )
    """,
    shareable=True,
)


def note_change(unit: Unit, last: Payment, payment: Payment) -> None:
    """Payments count on the day they were created, and money on the day it was first seen."""
    created = int(last.version == 0)
    quoted = bool(payment.quotes) - bool(last.quotes)
    paid = (payment.status in PAID) - (last.status in PAID)
    if created or quoted or paid:
        unit.add(
            _NOTE, Total(payment.store_id, payment.created_at.date(), "", created, quoted, paid)
        )
    usd: defaultdict[tuple[date, str], Decimal] = defaultdict(Decimal)
    for sign, state in ((1, payment), (-1, last)):
        for each in state.deposits:
            if each.fills:
                usd[each.first_seen_at.date(), each.asset] += (
                    sign * each.amount * (each.usd_rate or 0)
                )
    for (day, asset), change in usd.items():
        if change:
            unit.add(_NOTE, Total(payment.store_id, day, asset, usd=change))


async def add_up_changes(unit: Unit) -> None:
    await unit.execute(
        """
        WITH taken AS (
            DELETE FROM total_change RETURNING store_id, day, asset, created, quoted, paid, usd
        )
        INSERT INTO daily_total AS old (store_id, day, asset, created, quoted, paid, usd)
        SELECT store_id, day, asset, sum(created), sum(quoted), sum(paid), sum(usd)
        FROM taken
        GROUP BY store_id, day, asset
        ORDER BY store_id, day, asset
        ON CONFLICT (store_id, day, asset) DO UPDATE
        SET created = old.created + excluded.created,
            quoted = old.quoted + excluded.quoted,
            paid = old.paid + excluded.paid,
            usd = old.usd + excluded.usd
        """
    )


async def totals_since(unit: Unit, store_id: str, first_day: date) -> list[Total]:
    return await unit.rows(
        Total,
        """
        SELECT store_id, day, asset, sum(created) AS created, sum(quoted) AS quoted,
               sum(paid) AS paid, sum(usd) AS usd
        FROM (
            SELECT {fields} FROM daily_total UNION ALL SELECT {fields} FROM total_change
        ) AS all_known
        WHERE store_id = %(store_id)s AND day >= %(first_day)s
        GROUP BY store_id, day, asset
        """,
        store_id=store_id,
        first_day=first_day,
    )
