"""Counts of payments for the overview, which must not read a million of them.

A change to a payment appends its difference, in the same statement, so requests never queue
for one row. The worker adds the differences up. Money is counted by the ledger.
"""

from datetime import datetime

from msgspec import Struct

from gateway.core.periods import Period, pieces_of, spans_around
from gateway.infra.db.unit import Unit, Write, as_json
from gateway.payments.rules.model import PAID, Payment


class Counts(Struct, kw_only=True):
    created: int = 0
    # Of those that were created then, whenever it came to that.
    quoted: int = 0
    converted: int = 0
    # Those that became paid then, whenever they were created.
    paid: int = 0


class _Change(Counts):
    store_id: str
    moment: datetime


_NOTE = Write(
    "total_changes",
    """
    new_total_change AS (
        INSERT INTO total_change (store_id, moment, created, quoted, converted, paid)
        SELECT store_id, date_trunc('minute', moment),
               sum(created), sum(quoted), sum(converted), sum(paid)
        FROM json_populate_recordset(NULL::total_change, %(total_changes)s)
        GROUP BY 1, 2
    )
    """,
    shareable=True,
)


def note_change(unit: Unit, last: Payment, payment: Payment) -> None:
    created = int(last.version == 0)
    quoted = bool(payment.quotes) - bool(last.quotes)
    paid = (payment.status in PAID) - (last.status in PAID)
    store_id, moment = payment.store_id, payment.created_at
    if created or quoted or paid:
        unit.add(_NOTE, _Change(store_id, moment, created=created, quoted=quoted, converted=paid))
    if paid:
        unit.add(_NOTE, _Change(store_id, payment.paid_at or moment, paid=paid))


async def add_up_changes(unit: Unit) -> None:
    await unit.execute(
        f"""
        WITH taken AS (DELETE FROM total_change RETURNING *)
        INSERT INTO payment_total AS old
            (store_id, span, starts_at, created, quoted, converted, paid)
        SELECT store_id, span, starts_at, sum(created), sum(quoted), sum(converted), sum(paid)
        FROM taken, {spans_around("moment")}
        GROUP BY 1, 2, 3
        ORDER BY 1, 2, 3
        ON CONFLICT (store_id, span, starts_at) DO UPDATE
        SET created = old.created + excluded.created,
            quoted = old.quoted + excluded.quoted,
            converted = old.converted + excluded.converted,
            paid = old.paid + excluded.paid
        """
    )


async def counts_in(unit: Unit, store_id: str, days: Period) -> Counts:
    (counts,) = await unit.rows(
        Counts,
        """
        SELECT coalesce(sum(created), 0) AS created, coalesce(sum(quoted), 0) AS quoted,
               coalesce(sum(converted), 0) AS converted, coalesce(sum(paid), 0) AS paid
        FROM (
            SELECT total.*
            FROM json_to_recordset(%(pieces)s)
                 AS piece (span int, since timestamptz, until timestamptz),
            LATERAL (
                SELECT {fields} FROM payment_total
                WHERE store_id = %(store_id)s AND span = piece.span
                  AND starts_at >= since AND starts_at < until
                OFFSET 0
            ) AS total
            UNION ALL
            SELECT {fields} FROM total_change
            WHERE store_id = %(store_id)s AND moment >= %(start)s AND moment < %(end)s
        ) AS all_known
        """,
        store_id=store_id,
        pieces=as_json(pieces_of([days])),
        start=days.start,
        end=days.end,
    )
    return counts
