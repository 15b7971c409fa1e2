"""Payments as CSV, a batch at a time, holding no connection while the client reads."""

from collections.abc import AsyncIterator
from datetime import datetime
from operator import attrgetter

from gateway.core.money import ZERO, plain
from gateway.core.periods import Period
from gateway.core.spreadsheets import BYTE_ORDER_MARK, as_text, csv_lines, time_cell
from gateway.ledger.cents import in_cents
from gateway.ledger.report import currency_of
from gateway.payments.listing import PaymentFilter, newest_payments
from gateway.payments.records.view import PaymentObject
from gateway.rates.book import cross_rate
from gateway.stores.calendar import Calendar
from gateway.stores.stores import Store
from gateway.web.common.services import Services
from gateway.web.dashboard.payments.takings import Takings, takings_of

BATCH = 500

_FIELDS = (
    "reference_id",
    "status",
    "closed_reason",
    "amount",
    "currency",
    "filled_amount",
    "filled_amount_in_usd",
)
_USERS_TEXT = "invoice_id", "customer_id", "customer_email", "description"
_HEADER = (
    *("created_at_utc", *_FIELDS, *_USERS_TEXT, "address", "assets", "networks", "tx_hashes"),
    *("created_at", "paid_at_utc", "paid_at", "coins", "coin_amounts", "rates"),
    *("refunded_coin_amounts", "sales", "refunds", "net", "store_currency"),
)
_fields_of, _users_text_of = attrgetter(*_FIELDS), attrgetter(*_USERS_TEXT)


async def csv_of_payments(
    services: Services, store: Store, wanted: PaymentFilter, now: datetime
) -> AsyncIterator[bytes]:
    yield BYTE_ORDER_MARK + csv_lines([_HEADER])
    after, period, calendar = None, wanted.counts_in or Period(), store.calendar
    currency = currency_of(store, period)
    unbooked = _money(Takings(currency, in_cents(ZERO, currency), in_cents(ZERO, currency)))
    while True:
        async with services.database.unit() as unit:
            ids = [each.id for each in await newest_payments(unit, store.id, wanted, after, BATCH)]
            payments = await services.payments.show(unit, store.id, ids)
            takings = await takings_of(unit, store, ids, period, now)
        money = {payment_id: _money(each) for payment_id, each in takings.items()}
        yield csv_lines(
            _row(each) + _times(each, calendar) + money.get(each.reference_id, unbooked)
            for each in payments
        )
        if len(ids) < BATCH:
            return
        after = ids[-1]


def _row(payment: PaymentObject) -> list[str]:
    confirmed = [each for each in payment.deposits if each.status == "confirmed" and not each.dust]
    return [
        time_cell(payment.created_at),
        *_fields_of(payment),
        *[as_text(text) if text else "" for text in _users_text_of(payment)],
        payment.quote.address if payment.quote else "",
        " ".join(sorted({each.asset for each in confirmed})),
        " ".join(sorted({each.network for each in confirmed})),
        " ".join([each.tx_hash for each in confirmed if each.tx_hash]),
    ]


def _times(payment: PaymentObject, calendar: Calendar) -> list[str]:
    paid_at = payment.paid_at
    moments = calendar.local(payment.created_at), paid_at, paid_at and calendar.local(paid_at)
    return [time_cell(each) for each in moments]


def _money(takings: Takings) -> list[str]:
    """With several coins, the first four cells each have a word for each, in the same order."""
    symbols = sorted(takings.coins)
    coins = [takings.coins[symbol] for symbol in symbols]
    rates = [plain(cross_rate(c.value, c.received)) if c.received else "0" for c in coins]
    sales, refunds = takings.sales, takings.refunds
    return [
        " ".join(symbols),
        " ".join([plain(coin.received) for coin in coins]),
        " ".join(rates),
        " ".join([plain(-coin.refunded) for coin in coins]),
        *[f"{value:f}" for value in (sales, refunds, sales + refunds)],
        takings.currency,
    ]
