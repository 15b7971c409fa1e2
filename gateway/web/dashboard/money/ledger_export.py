"""The ledger as an accountant's CSV: opening balances, each entry, and closing balances."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from decimal import Decimal

from gateway.core.ids import id_floor
from gateway.core.money import ZERO, plain
from gateway.core.spreadsheets import BYTE_ORDER_MARK, csv_lines
from gateway.infra.db.database import Database
from gateway.ledger.model import FEE_ACCOUNTS, WALLET_ACCOUNTS, Entry
from gateway.ledger.reading import Balances, balances, entries_between

BATCH = 2000

_HEADER = (
    *("booked_at_utc", "occurred_at_utc", "kind", "network", "asset", "from", "to", "amount"),
    *("change", "fee", "rate", "rate_source", "fiat_value", "currency"),
    *("reference_id", "tx_hash", "entry_id"),
)


async def csv_of_ledger(
    database: Database, store_id: str, start: datetime | None, end: datetime | None
) -> AsyncIterator[bytes]:
    """A period goes by when an entry was booked, so one that is over never changes."""
    held: Balances = {}
    if start:
        async with database.unit() as unit:
            held = await balances(unit, store_id, start)
    yield BYTE_ORDER_MARK + csv_lines([_HEADER, *_balance_rows("opening_balance", held, start)])
    after, before = id_floor("led", start) if start else "", id_floor("led", end) if end else "~"
    while True:
        async with database.unit() as unit:
            entries = await entries_between(unit, store_id, after, before, BATCH)
        for entry in entries:
            accounts = held.setdefault((entry.network, entry.asset), defaultdict(Decimal))
            accounts[entry.debit] += entry.amount
            accounts[entry.credit] -= entry.amount
        yield csv_lines(map(_entry_row, entries))
        if len(entries) < BATCH:
            break
        after = entries[-1].id
    yield csv_lines(_balance_rows("closing_balance", held, end))


def _time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}" if moment else ""


def _balance_rows(kind: str, held: Balances, moment: datetime | None) -> Iterator[list[str]]:
    for (network, asset), accounts in sorted(held.items()):
        for account in WALLET_ACCOUNTS:
            if amount := accounts[account]:
                row = [_time(moment), "", kind, network, asset, "", account, plain(amount)]
                yield row + [""] * (len(_HEADER) - len(row))


def _entry_row(entry: Entry) -> list[object]:
    def into(accounts: tuple[str, ...]) -> str:
        return plain(entry.amount * ((entry.debit in accounts) - (entry.credit in accounts)) + ZERO)

    return [
        _time(entry.created_at),
        _time(entry.occurred_at),
        f"{entry.kind}_reversal" if entry.is_reversal else entry.kind,
        entry.network,
        entry.asset,
        entry.credit,
        entry.debit,
        plain(entry.amount),
        into(WALLET_ACCOUNTS),
        into(FEE_ACCOUNTS),
        entry.rate and plain(entry.rate),
        entry.rate_source,
        None if entry.fiat_value is None else f"{entry.fiat_value:f}",
        entry.currency,
        entry.reference_id,
        entry.tx_hash,
        entry.id,
    ]
