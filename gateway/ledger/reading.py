"""Balances and entries, as they are shown."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.core.money import ZERO
from gateway.core.periods import SPANS, Period
from gateway.infra.db.unit import Unit, as_json
from gateway.ledger.model import KINDS_OF, WALLET_ACCOUNTS, Account, Entry, Line
from gateway.ledger.totals import ALL_KINDS, ids_of, totals_in

# By network and asset, then by account.
Balances = dict[tuple[str, str], defaultdict[Account, Decimal]]

# What a payment adds to a report.
PAYMENT_LINES: tuple[Line, ...] = "sales", "refunds"
PAYMENT_KINDS = [kind for line in PAYMENT_LINES for kind in KINDS_OF[line]]

PRESENT_BALANCES = """
    SELECT network, asset, account, amount FROM ledger_balance WHERE store_id = %(store_id)s
"""


class Selection(Struct, frozen=True):
    """The entries behind a figure."""

    period: Period
    line: Line | None = None
    asset: str | None = None

    def has(self, entry: Entry) -> bool:
        return self.asset in (None, entry.asset) and (self.line is None or self.line == entry.line)


class _Balance(Struct):
    network: str
    asset: str
    account: Account
    amount: Decimal


async def balances(unit: Unit, store_id: str, before: datetime | None = None) -> Balances:
    """As they stand, or as they stood before that time."""
    if before is None:
        rows = await unit.rows(_Balance, PRESENT_BALANCES, store_id=store_id)
    else:
        rows = [
            _Balance(each.network, each.asset, account, amount)
            for each in await totals_in(unit, store_id, [Period(end=before)])
            for account, amount in ((each.debit, each.amount), (each.credit, -each.amount))
        ]
    found: Balances = {}
    for row in sorted(rows, key=lambda each: (each.network, each.asset)):
        accounts = found.setdefault((row.network, row.asset), defaultdict(lambda: ZERO))
        accounts[row.account] += row.amount
    return found


async def balance(unit: Unit, store_id: str, network: str, asset: str, account: Account) -> Decimal:
    return amount_in(await balances(unit, store_id), network, asset, account)


def amount_in(found: Balances, network: str, asset: str, account: Account) -> Decimal:
    accounts = found.get((network, asset))
    return accounts[account] if accounts else ZERO


async def newest_entries(unit: Unit, store_id: str, after: str | None, limit: int) -> list[Entry]:
    return await unit.rows(
        Entry,
        """
        SELECT {fields} FROM ledger_entry
        WHERE store_id = %(store_id)s AND id < coalesce(%(after)s, '~')
        ORDER BY id DESC
        LIMIT %(limit)s
        """,
        store_id=store_id,
        after=after,
        limit=limit,
    )


async def newest_selected(
    unit: Unit, store_id: str, wanted: Selection, after: str | None, limit: int
) -> list[Entry]:
    """Each kind and asset is asked for by itself, so that a rare one is found as fast as any."""
    return await unit.rows(
        Entry,
        """
        SELECT entry.*
        FROM (
            SELECT DISTINCT kind, asset FROM ledger_total
            WHERE store_id = %(store_id)s AND span = %(span)s AND kind = ANY(%(kinds)s)
              AND asset = coalesce(%(asset)s, asset)
        ) AS known, LATERAL (
            SELECT {fields} FROM ledger_entry
            WHERE store_id = %(store_id)s AND kind = known.kind
              -- As a range, so that no other index has the order that is asked for.
              AND asset BETWEEN known.asset AND known.asset
              AND id >= %(first_id)s AND id < least(%(end_id)s COLLATE "C", %(after)s)
              AND NOT (credit = ANY(%(inside)s) AND debit = ANY(%(inside)s))
            ORDER BY asset DESC, id DESC
            LIMIT %(limit)s
        ) AS entry
        ORDER BY id DESC
        LIMIT %(limit)s
        """,
        store_id=store_id,
        span=SPANS[0],
        kinds=list(KINDS_OF[wanted.line] if wanted.line else ALL_KINDS),
        inside=list(WALLET_ACCOUNTS) if wanted.line else [],
        asset=wanted.asset,
        **ids_of(wanted.period),
        after=after,
        limit=limit,
    )


async def oldest_entries(
    unit: Unit, store_id: str, period: Period, after: str, limit: int
) -> list[Entry]:
    return await unit.rows(
        Entry,
        """
        SELECT {fields} FROM ledger_entry
        WHERE store_id = %(store_id)s
          AND id > greatest(%(first_id)s COLLATE "C", %(after)s) AND id < %(end_id)s
        ORDER BY id
        LIMIT %(limit)s
        """,
        store_id=store_id,
        **ids_of(period),
        after=after,
        limit=limit,
    )


async def entries_of_payments(
    unit: Unit, payment_ids: Collection[str], period: Period
) -> list[Entry]:
    """Their sales and refunds, oldest first."""
    return await unit.rows(
        Entry,
        """
        SELECT * FROM (
            SELECT {fields} FROM ledger_entry
            WHERE payment_id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
            OFFSET 0
        ) AS of_payments
        WHERE kind = ANY(%(kinds)s) AND id >= %(first_id)s AND id < %(end_id)s
        ORDER BY id
        """,
        ids=as_json(list(payment_ids)),
        kinds=PAYMENT_KINDS,
        **ids_of(period),
    )


async def payments_booked_in(unit: Unit, store_id: str, period: Period, below: str) -> list[str]:
    """The ids before `below` of the payments that have a sale or a refund in the period."""
    return await unit.column(
        str,
        """
        SELECT DISTINCT payment_id FROM (
            SELECT payment_id, kind FROM ledger_entry
            WHERE store_id = %(store_id)s AND id >= %(first_id)s AND id < %(end_id)s
            OFFSET 0
        ) AS booked
        WHERE kind = ANY(%(kinds)s) AND payment_id < %(below)s
        """,
        store_id=store_id,
        kinds=PAYMENT_KINDS,
        below=below,
        **ids_of(period),
    )
