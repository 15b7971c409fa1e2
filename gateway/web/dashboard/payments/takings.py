"""What each payment adds to the report on a period."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from gateway.core.money import ZERO
from gateway.core.periods import Period
from gateway.infra.db.unit import Unit
from gateway.ledger.cents import in_cents
from gateway.ledger.prices import exchange_for
from gateway.ledger.reading import entries_of_payments
from gateway.ledger.report import currency_of
from gateway.stores.stores import Store


@dataclass
class Coin:
    received: Decimal = ZERO
    # Of what was received, unrounded.
    value: Decimal = ZERO
    refunded: Decimal = ZERO


@dataclass
class Takings:
    currency: str
    sales: Decimal
    # Negative, as in the report.
    refunds: Decimal
    coins: defaultdict[str, Coin] = field(default_factory=lambda: defaultdict(Coin))


async def takings_of(
    unit: Unit, store: Store, payment_ids: Collection[str], period: Period, now: datetime
) -> dict[str, Takings]:
    """Those that add nothing are left out."""
    currency = currency_of(store, period)
    nothing = in_cents(ZERO, currency)
    found: dict[str, Takings] = {}
    entries = await entries_of_payments(unit, payment_ids, period)
    exchange = await exchange_for(unit, currency, entries, now)
    for entry in entries:
        takings = found.setdefault(str(entry.payment_id), Takings(currency, nothing, nothing))
        coin = takings.coins[entry.asset]
        if entry.line == "sales":
            takings.sales += exchange.fiat_change(entry)
            coin.received += entry.change
            coin.value += entry.change * (entry.rate or ZERO) * exchange.rate_for(entry)
        else:
            takings.refunds += exchange.fiat_change(entry)
            coin.refunded += entry.change
    return found
