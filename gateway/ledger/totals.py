"""The sums of a period's entries, from totals that a trigger keeps."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import get_args

from msgspec import Struct

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.ids import id_floor
from gateway.core.periods import Period, pieces_of, spans_around
from gateway.infra.db.unit import Unit, as_json
from gateway.ledger.model import Account, Kind
from gateway.ledger.prices import exchange_on

ALL_KINDS: tuple[Kind, ...] = get_args(Kind)

KEY = "store_id, span, starts_at, kind, network, asset, credit, debit, currency"


def totals_of(entries: str) -> str:
    """SQL for the rows of `ledger_total` that a table of entries comes to."""
    return f"""
        SELECT {KEY}, sum(amount) AS amount, coalesce(sum(amount * rate), 0) AS exact_value,
               sum(fiat_change) AS fiat_change
        FROM {entries}, {spans_around("created_at")}
        GROUP BY {KEY}
    """


class Total(Struct):
    # Its period's place among those that were asked for.
    period: int
    kind: Kind
    network: str
    asset: str
    credit: Account
    debit: Account
    currency: str
    amount: Decimal
    fiat_change: Decimal
    # Its entries were booked between these.
    since: datetime
    until: datetime


async def totals_in(
    unit: Unit, store_id: str, periods: Sequence[Period], kinds: Sequence[Kind] = ALL_KINDS
) -> list[Total]:
    """Each in the currency that it was booked in."""
    pieces = pieces_of(periods)
    remainders = [
        _with_ids(each.period, Period(each.since, each.until)) for each in pieces if not each.span
    ]
    return await unit.rows(
        Total,
        """
        SELECT period, kind, network, asset, credit, debit, currency, sum(amount) AS amount,
               sum(fiat_change) AS fiat_change, min(since) AS since, max(until) AS until
        FROM (
            SELECT period, total.*
            FROM json_to_recordset(%(pieces)s)
                 AS piece (period int, span int, since timestamptz, until timestamptz),
            LATERAL (
                SELECT kind, network, asset, credit, debit, currency, amount, fiat_change,
                       starts_at AS since, starts_at + span * interval '1 second' AS until
                FROM ledger_total
                WHERE store_id = %(store_id)s AND span = piece.span
                  AND starts_at >= piece.since AND starts_at < piece.until
                OFFSET 0
            ) AS total
            UNION ALL
            SELECT period, entry.*
            FROM json_to_recordset(%(remainders)s) AS rest (period int, first_id text, end_id text),
            LATERAL (
                SELECT kind, network, asset, credit, debit, currency, amount, fiat_change,
                       created_at, created_at
                FROM ledger_entry
                WHERE store_id = %(store_id)s AND id >= first_id AND id < end_id
                OFFSET 0
            ) AS entry
        ) AS parts
        WHERE kind = ANY(%(kinds)s)
        GROUP BY period, kind, network, asset, credit, debit, currency
        """,
        store_id=store_id,
        pieces=as_json(pieces),
        remainders=as_json(remainders),
        kinds=list(kinds),
    )


async def totals_valued_in(
    unit: Unit,
    store_id: str,
    currency: str,
    periods: Sequence[Period],
    kinds: Sequence[Kind],
    now: datetime,
) -> list[Total]:
    """Only what was booked in another currency is read entry by entry."""
    found = await totals_in(unit, store_id, periods, kinds)
    if not (foreign := [each for each in found if each.currency != currency]):
        return found
    since, until = min(each.since for each in foreign), max(each.until for each in foreign)
    days = [since.date() + timedelta(days=n) for n in range((until - since).days + 2)]
    others = {each.currency for each in foreign}
    exchange = await exchange_on(unit, currency, [(c, day) for c in others for day in days], now)
    until += timedelta.resolution
    stretches = [
        _with_ids(number, Period(max(start, since), min(end, until)))
        for number, (start, end) in enumerate(periods)
    ]
    converted = await unit.rows(
        Total,
        """
        SELECT period, kind, network, asset, credit, debit, %(currency)s::text AS currency,
               sum(amount) AS amount, min(created_at) AS since, max(created_at) AS until,
               coalesce(sum(round(
                   fiat_change * (%(rates)s::jsonb ->> (currency || created_at::date))::numeric,
                   %(places)s::int
               )), 0) AS fiat_change
        FROM json_to_recordset(%(stretches)s) AS stretch (period int, first_id text, end_id text),
        LATERAL (
            SELECT * FROM ledger_entry
            WHERE store_id = %(store_id)s AND id >= first_id AND id < end_id
            OFFSET 0
        ) AS entry
        WHERE currency <> %(currency)s AND kind = ANY(%(kinds)s)
        GROUP BY period, kind, network, asset, credit, debit
        """,
        store_id=store_id,
        currency=currency,
        places=FIAT_DECIMALS[currency],
        rates=as_json({f"{other}{day}": rate for (other, day), rate in exchange.rates.items()}),
        stretches=as_json(stretches),
        kinds=list(kinds),
    )
    return [each for each in found if each.currency == currency] + converted


def ids_of(period: Period) -> dict[str, str]:
    """An entry's id begins with the time at which it was booked."""
    return {"first_id": id_floor("led", period.start), "end_id": id_floor("led", period.end)}


def _with_ids(number: int, period: Period) -> dict[str, object]:
    return {"period": number, **ids_of(period)}
