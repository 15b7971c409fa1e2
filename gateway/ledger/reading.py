"""Balances and entries, as they are shown."""

from collections import defaultdict
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.core.ids import id_floor
from gateway.core.money import ZERO
from gateway.infra.db.database import Unit
from gateway.ledger.model import Account, Entry

# By network and asset, then by account.
Balances = dict[tuple[str, str], defaultdict[Account, Decimal]]

PRESENT_BALANCES = """
    SELECT network, asset, account, amount FROM ledger_balance WHERE store_id = %(store_id)s
"""


class _Balance(Struct):
    network: str
    asset: str
    account: Account
    amount: Decimal


async def balances(unit: Unit, store_id: str, before: datetime | None = None) -> Balances:
    """As they stand, or as they stood before that time."""
    rows = await unit.rows(
        _Balance,
        f"""
        {PRESENT_BALANCES}
        UNION ALL
        SELECT network, asset, side.account, -sum(side.change)
        FROM ledger_entry,
             LATERAL (VALUES (debit, amount), (credit, -amount)) AS side (account, change)
        WHERE store_id = %(store_id)s AND id >= %(first)s
        GROUP BY 1, 2, 3
        ORDER BY network, asset
        """,
        store_id=store_id,
        first=id_floor("led", before) if before else "~",
    )
    found: Balances = {}
    for row in rows:
        accounts = found.setdefault((row.network, row.asset), defaultdict(lambda: ZERO))
        accounts[row.account] += row.amount
    return found


async def balance(unit: Unit, store_id: str, network: str, asset: str, account: Account) -> Decimal:
    accounts = (await balances(unit, store_id)).get((network, asset))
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


async def entries_between(
    unit: Unit, store_id: str, after: str, before: str, limit: int
) -> list[Entry]:
    """Oldest first. The bounds are ids."""
    return await unit.rows(
        Entry,
        """
        SELECT {fields} FROM ledger_entry
        WHERE store_id = %(store_id)s AND id > %(after)s AND id < %(before)s
        ORDER BY id
        LIMIT %(limit)s
        """,
        store_id=store_id,
        after=after,
        before=before,
        limit=limit,
    )
