"""A period's figures: the one definition behind the overview, the report and the exports.

A period has the entries that were booked in it. Entries never change, so neither does a period
that is over.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal, get_args

from gateway.core.ids import id_floor
from gateway.core.money import ZERO
from gateway.core.periods import Period
from gateway.infra.db.unit import Unit
from gateway.ledger.cents import in_cents
from gateway.ledger.model import KINDS_OF, LINE_OF, WALLET_ACCOUNTS, Line, change_of
from gateway.ledger.prices import prices_in
from gateway.ledger.reading import balances, newest_entries
from gateway.ledger.totals import totals_valued_in
from gateway.stores.stores import Store

Row = Literal["opening_balance", Line, "price_changes", "closing_balance"]
# Each but the last adds up to the last.
ROWS: tuple[Row, ...] = get_args(Row)


@dataclass
class Figure:
    """What comes in is positive, and what goes out is negative."""

    # In the asset.
    amount: Decimal
    # In the report's currency.
    value: Decimal


@dataclass(frozen=True)
class Report:
    currency: str
    by_asset: Mapping[str, Mapping[Row, Figure]]

    def total(self, row: Row) -> Decimal:
        nothing = in_cents(ZERO, self.currency)
        return sum([rows[row].value for rows in self.by_asset.values()], nothing)


def currency_of(store: Store, period: Period) -> str:
    return store.calendar.terms_of(period).currency


async def report_on(unit: Unit, store: Store, period: Period, now: datetime) -> Report:
    currency = currency_of(store, period)
    (by_asset,) = await _lines(unit, store, currency, [period], list(KINDS_OF), now)
    for (_, asset), accounts in (await balances(unit, store.id, period.start)).items():
        if held := sum([accounts[each] for each in WALLET_ACCOUNTS]):
            by_asset[asset]["opening_balance"].amount += held
    wanted = [(asset, moment) for asset in by_asset for moment in period]
    prices = await prices_in(unit, currency, wanted, now)
    for asset, rows in by_asset.items():
        opening, closing = rows["opening_balance"], rows["closing_balance"]
        closing.amount = sum([each.amount for each in rows.values()], ZERO)
        opening.value = in_cents(opening.amount * prices.get((asset, period.start), 0), currency)
        at_own_prices = sum([each.value for each in rows.values()], ZERO)
        closing.value = in_cents(closing.amount * prices.get((asset, period.end), 0), currency)
        rows["price_changes"].value = closing.value - at_own_prices
    return Report(currency, dict(sorted(by_asset.items())))


async def lines_in(
    unit: Unit, store: Store, periods: Sequence[Period], lines: Sequence[Line], now: datetime
) -> list[Report]:
    """A report of those lines alone for each period, in the currency of the last."""
    currency = currency_of(store, periods[-1])
    found = await _lines(unit, store, currency, periods, lines, now)
    return [Report(currency, dict(by_asset)) for by_asset in found]


async def restore_that_touched(unit: Unit, store_id: str, period: Period) -> datetime | None:
    """When the last restore was, if it may have taken entries from the period or added some."""
    sql = """
        SELECT restored_at FROM installation, store
        WHERE store.id = %(id)s AND created_at < restored_at AND restored_at >= %(start)s
    """
    for restored_at in await unit.column(datetime, sql, id=store_id, start=period.start):
        # The backup is no older than the last entry that it had.
        kept = await newest_entries(unit, store_id, id_floor("led", restored_at), 1)
        if not kept or kept[0].created_at < period.end:
            return restored_at
    return None


async def _lines(
    unit: Unit,
    store: Store,
    currency: str,
    periods: Sequence[Period],
    lines: Sequence[Line],
    now: datetime,
) -> list[defaultdict[str, dict[Row, Figure]]]:
    nothing = in_cents(ZERO, currency)

    def no_figures() -> dict[Row, Figure]:
        return {row: Figure(ZERO, nothing) for row in ROWS}

    found = [defaultdict[str, dict[Row, Figure]](no_figures) for _ in periods]
    kinds = [kind for line in lines for kind in KINDS_OF[line]]
    for total in await totals_valued_in(unit, store.id, currency, periods, kinds, now):
        if change := change_of(total.credit, total.debit, total.amount):
            figure = found[total.period][total.asset][LINE_OF[total.kind]]
            figure.amount += change
            figure.value += total.fiat_change
    return found
