"""What an entry adds to the store's money, in whole cents. Every reported figure is a sum of these.

Entries that belong together are rounded as a running sum. So a payment's deposits come to its
`filled_amount`, and fees of a fraction of a cent add up.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import ROUND_DOWN, Decimal

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.money import ZERO, smallest_unit
from gateway.core.periods import SPANS
from gateway.infra.db.unit import Unit
from gateway.ledger.model import KINDS_OF, Entry, change_of

# What the entries have in common.
_Run = tuple[str | None, ...]


class _Fees(Struct):
    store_id: str
    asset: str
    currency: str
    credit: str
    debit: str
    exact_value: Decimal


def in_cents(value: Decimal, currency: str) -> Decimal:
    """Towards zero, as a payment's `filled_amount` is."""
    return value.quantize(smallest_unit(FIAT_DECIMALS[currency]), ROUND_DOWN) + 0


def cents_added(before: Decimal, added: Decimal, currency: str) -> Decimal:
    return in_cents(before + added, currency) - in_cents(before, currency)


async def with_cents(unit: Unit, standing: Iterable[Entry], new: Sequence[Entry]) -> list[Entry]:
    """`standing` has all that stands so far for the payments and subjects in question."""
    so_far: defaultdict[_Run, Decimal] = defaultdict(Decimal)
    for entry in standing:
        if entry.line != "fees":
            so_far[_run_of(entry)] += entry.change * (entry.rate or ZERO)
    for fees in await _fees_so_far(unit, {each.store_id for each in new if each.line == "fees"}):
        run: _Run = fees.store_id, fees.asset, fees.currency
        so_far[run] += change_of(fees.credit, fees.debit, fees.exact_value)
    valued = []
    for entry in new:
        run, exact = _run_of(entry), entry.change * (entry.rate or ZERO)
        valued.append(replace(entry, fiat_change=cents_added(so_far[run], exact, entry.currency)))
        so_far[run] += exact
    return valued


def _run_of(entry: Entry) -> _Run:
    if entry.line == "fees":
        return entry.store_id, entry.asset, entry.currency
    return entry.payment_id if entry.line == "sales" else entry.subject, entry.currency


async def _fees_so_far(unit: Unit, store_ids: set[str]) -> list[_Fees]:
    if not store_ids:
        return []
    return await unit.rows(
        _Fees,
        """
        SELECT {fields} FROM ledger_total
        WHERE store_id = ANY(%(ids)s) AND span = %(span)s AND kind = ANY(%(kinds)s)
        """,
        ids=list(store_ids),
        span=SPANS[0],
        kinds=list(KINDS_OF["fees"]),
    )
