"""The stored history of prices. Requests read it; they never wait on a provider."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from decimal import Context, Decimal

from msgspec import Struct

from gateway.infra.db.unit import Unit, as_json
from gateway.rates.model import LatestPrice, Price

ONE = Decimal(1)

# Few enough digits that 1 / (1 / 150) is 150 again.
_RATE = Context(prec=12)


def cross_rate(usd_of_asset: Decimal, usd_of_currency: Decimal) -> Decimal:
    return _RATE.divide(usd_of_asset, usd_of_currency)


class _PastPrice(Struct):
    symbol: str
    moment: datetime
    usd: Decimal | None


class _SourcedPrice(Struct):
    symbol: str
    moment: datetime
    usd: Decimal
    sources: list[str]


SourcedPrices = Mapping[tuple[str, datetime], tuple[Decimal, str]]


async def record_prices(
    unit: Unit, prices: Iterable[Price], now: datetime, max_age: timedelta
) -> None:
    """A price that has not moved lengthens its row instead of adding one."""
    await unit.execute(
        """
        WITH fresh AS (
            SELECT symbol, usd, sources FROM json_populate_recordset(NULL::rate, %(prices)s)
        ),
        unchanged AS (
            UPDATE rate SET checked_at = greatest(rate.checked_at, %(now)s)
            FROM fresh
            WHERE rate.symbol = fresh.symbol
              AND since = (SELECT max(since) FROM rate WHERE symbol = fresh.symbol)
              AND (rate.usd, rate.sources) = (fresh.usd, fresh.sources)
              AND rate.checked_at >= %(now)s - %(max_age)s
            RETURNING rate.symbol
        )
        INSERT INTO rate (symbol, since, checked_at, usd, sources)
        SELECT symbol, %(now)s, %(now)s, usd, sources FROM fresh
        WHERE symbol NOT IN (SELECT symbol FROM unchanged)
        ON CONFLICT DO NOTHING
        """,
        prices=as_json(list(prices)),
        now=now,
        max_age=max_age,
    )


async def latest_price(unit: Unit, symbol: str) -> LatestPrice | None:
    return await unit.row(
        LatestPrice,
        """
        SELECT symbol, usd, checked_at FROM rate
        WHERE symbol = %(symbol)s
        ORDER BY since DESC
        LIMIT 1
        """,
        symbol=symbol,
    )


async def latest_prices(unit: Unit, symbols: Collection[str]) -> dict[str, LatestPrice]:
    rows = await unit.rows(
        LatestPrice,
        """
        SELECT latest.* FROM unnest(%(symbols)s::text[]) AS asked (symbol), LATERAL (
            SELECT symbol, usd, checked_at FROM rate
            WHERE symbol = asked.symbol
            ORDER BY since DESC
            LIMIT 1
        ) AS latest
        """,
        symbols=list(symbols),
    )
    return {row.symbol: row for row in rows}


async def agreed_prices(
    unit: Unit, symbols: Collection[str], after: datetime
) -> dict[str, Decimal]:
    """Each symbol's last price that several sources gave, if it still held after that time."""
    rows = await unit.rows(
        LatestPrice,
        """
        SELECT agreed.* FROM unnest(%(symbols)s::text[]) AS asked (symbol), LATERAL (
            SELECT symbol, usd, checked_at FROM rate
            WHERE symbol = asked.symbol AND cardinality(sources) > 1 AND checked_at > %(after)s
              -- Keeps the scan out of the older history.
              AND since >= (
                  SELECT coalesce(max(since), %(after)s) FROM rate
                  WHERE symbol = asked.symbol AND since <= %(after)s
              )
            ORDER BY since DESC
            LIMIT 1
        ) AS agreed
        """,
        symbols=list(symbols),
        after=after,
    )
    return {row.symbol: row.usd for row in rows}


async def prices_at(
    unit: Unit, wanted: Collection[tuple[str, datetime]], max_age: timedelta
) -> Mapping[tuple[str, datetime], Decimal]:
    """Each symbol's price in USD at that moment, or else the first one known after it."""
    prices = {key: ONE for key in wanted if key[0] == "USD"}
    if asked := [key for key in wanted if key not in prices]:
        rows = await unit.rows(
            _PastPrice,
            """
            SELECT symbol, moment, coalesce(
                (
                    SELECT CASE WHEN checked_at >= moment - %(max_age)s THEN usd END FROM rate
                    WHERE symbol = asked.symbol AND since <= moment
                    ORDER BY since DESC
                    LIMIT 1
                ),
                (
                    SELECT usd FROM rate
                    WHERE symbol = asked.symbol AND since > moment
                    ORDER BY since
                    LIMIT 1
                )
            ) AS usd
            FROM json_to_recordset(%(asked)s) AS asked (symbol text, moment timestamptz)
            """,
            asked=as_json([{"symbol": symbol, "moment": moment} for symbol, moment in asked]),
            max_age=max_age,
        )
        prices |= {(row.symbol, row.moment): row.usd for row in rows if row.usd is not None}
    return prices


async def sourced_prices_at(unit: Unit, wanted: Collection[tuple[str, datetime]]) -> SourcedPrices:
    """For the books, which cannot wait: the last price by then, however old, or else the first."""
    rows = await unit.rows(
        _SourcedPrice,
        """
        SELECT asked.*, nearest.*
        FROM json_to_recordset(%(asked)s) AS asked (symbol text, moment timestamptz), LATERAL (
            (SELECT usd, sources FROM rate
             WHERE symbol = asked.symbol AND since <= moment ORDER BY since DESC LIMIT 1)
            UNION ALL
            (SELECT usd, sources FROM rate WHERE symbol = asked.symbol ORDER BY since LIMIT 1)
            LIMIT 1
        ) AS nearest
        """,
        asked=as_json([{"symbol": symbol, "moment": moment} for symbol, moment in wanted]),
    )
    return {(row.symbol, row.moment): (row.usd, " ".join(row.sources)) for row in rows}
