"""The ledger as an accountant's CSV: opening balances, each entry, and closing balances."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from operator import attrgetter

from gateway.core.clock import EPOCH
from gateway.core.money import ZERO, plain
from gateway.core.periods import FAR_FUTURE
from gateway.core.spreadsheets import BYTE_ORDER_MARK, as_text, csv_lines, time_cell
from gateway.infra.db.database import Database
from gateway.ledger.cents import cents_added
from gateway.ledger.model import FEE_ACCOUNTS, WALLET_ACCOUNTS, Entry
from gateway.ledger.prices import Exchange, exchange_for, prices_in
from gateway.ledger.reading import Balances, Selection, balances, oldest_entries
from gateway.ledger.report import currency_of
from gateway.stores.calendar import Calendar
from gateway.stores.stores import Store
from gateway.web.dashboard.books.entry_facts import EntryFacts, facts_of

BATCH = 1000

_FACTS = "invoice_id", "description", "payout_id", "payee", "payee_address", "note"
_HEADER = (
    *("booked_at_utc", "occurred_at_utc", "kind", "network", "asset", "from", "to", "amount"),
    *("change", "fee", "rate", "rate_source", "fiat_value", "currency"),
    *("reference_id", "tx_hash", "entry_id", "booked_at", "line", "fiat_change"),
    *_FACTS,
    *("booked_value", "booked_currency"),
)
_facts_in = attrgetter(*_FACTS)


@dataclass(frozen=True)
class LedgerExport:
    """A batch at a time, holding no connection while the client reads."""

    database: Database
    store: Store
    wanted: Selection
    now: datetime

    @property
    def _currency(self) -> str:
        return currency_of(self.store, self.wanted.period)

    async def chunks(self) -> AsyncIterator[bytes]:
        period, calendar = self.wanted.period, self.store.calendar
        start, end = calendar.local_ends(period)
        async with self.database.unit() as unit:
            held = await balances(unit, self.store.id, period.start)
        yield BYTE_ORDER_MARK + csv_lines([_HEADER])
        yield await self._balance_lines("opening_balance", held, start)
        async for batch in self._batches():
            entries = [each for each in batch if self.wanted.has(each)]
            async with self.database.unit() as unit:
                facts = await facts_of(unit, entries)
                exchange = await exchange_for(unit, self._currency, entries, self.now)
            for entry in entries:
                accounts = held.setdefault((entry.network, entry.asset), defaultdict(Decimal))
                accounts[entry.debit] += entry.amount
                accounts[entry.credit] -= entry.amount
            yield csv_lines(_entry_row(e, facts[e.id], exchange, calendar) for e in entries)
        yield await self._balance_lines("closing_balance", held, end)

    async def _batches(self) -> AsyncIterator[list[Entry]]:
        """PostgreSQL reads the next one while the caller works on this one."""

        async def read(after: str) -> list[Entry]:
            async with self.database.unit() as unit:
                return await oldest_entries(unit, self.store.id, self.wanted.period, after, BATCH)

        batch = await read("")
        while len(batch) == BATCH:
            following = asyncio.create_task(read(batch[-1].id))
            try:
                yield batch
                batch = await following
            finally:
                following.cancel()
        yield batch

    async def _balance_lines(self, kind: str, held: Balances, local: datetime) -> bytes:
        """Each asset's rows are rounded as a running sum, so they come to the report's figure."""
        if self.wanted.line:
            return b""
        moment = local.astimezone(UTC)
        async with self.database.unit() as unit:
            wanted = [(asset, moment) for _, asset in held]
            prices = await prices_in(unit, self._currency, wanted, self.now)
        at = None if moment in (EPOCH, FAR_FUTURE) else local
        so_far: defaultdict[str, Decimal] = defaultdict(Decimal)
        rows: list[dict[str, object]] = []
        for (network, asset), accounts in sorted(held.items()):
            for account in WALLET_ACCOUNTS if self.wanted.asset in (None, asset) else ():
                if not (amount := accounts[account]):
                    continue
                price = prices.get((asset, moment))
                exact = amount * (price or ZERO)
                value = cents_added(so_far[asset], exact, self._currency)
                so_far[asset] += exact
                rows.append(
                    {
                        "booked_at_utc": time_cell(at and moment),
                        "booked_at": time_cell(at),
                        "kind": kind,
                        "network": network,
                        "asset": asset,
                        "to": account,
                        "amount": plain(amount),
                        "rate": price and plain(price),
                        "fiat_value": price and f"{value:f}",
                        "currency": self._currency,
                        "line": kind,
                    }
                )
        return csv_lines([map(row.get, _HEADER) for row in rows])


def _entry_row(
    entry: Entry, facts: EntryFacts, exchange: Exchange, calendar: Calendar
) -> list[str | None]:
    """In the header's order."""
    fee_sign = (entry.debit in FEE_ACCOUNTS) - (entry.credit in FEE_ACCOUNTS)
    value = exchange.fiat_value(entry)
    return [
        time_cell(entry.created_at),
        time_cell(entry.occurred_at),
        f"{entry.kind}_reversal" if entry.is_reversal else entry.kind,
        entry.network,
        entry.asset,
        entry.credit,
        entry.debit,
        plain(entry.amount),
        plain(entry.change),
        plain(entry.amount * fee_sign) if fee_sign else "0",
        plain(entry.rate * exchange.rate_for(entry)) if entry.rate else None,
        entry.rate_source,
        None if value is None else f"{value:f}",
        exchange.currency,
        entry.reference_id,
        entry.tx_hash,
        entry.id,
        time_cell(calendar.local(entry.created_at)),
        entry.line,
        f"{exchange.fiat_change(entry):f}",
        *[text and as_text(text) for text in _facts_in(facts)],
        None if entry.fiat_value is None else f"{entry.fiat_value:f}",
        entry.currency,
    ]
