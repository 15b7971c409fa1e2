"""Payments as CSV, a batch at a time, holding no connection while the client reads."""

import csv
import io
import re
from collections.abc import AsyncIterator, Iterable

from gateway.payments.listing import PaymentFilter, payment_ids
from gateway.payments.view import PaymentObject
from gateway.web.services import Services

BATCH = 500

_FIELDS = (
    "reference_id",
    "status",
    "closed_reason",
    "amount",
    "currency",
    "filled_amount",
    "filled_amount_in_usd",
    "invoice_id",
    "customer_id",
    "customer_email",
    "description",
)
_HEADER = ("created_at_utc", *_FIELDS, "address", "assets", "networks", "tx_hashes")
# Where the list separator is a semicolon, a cell can also begin after one, or after a line break.
# The full-width signs count in East Asian spreadsheets.
_FORMULA_START = re.compile(r'(?<![^;\r\n])(?=[ \t"]*[=+@\uff1d\uff0b\uff0d\uff20-])')


async def csv_of_payments(
    services: Services, store_id: str, wanted: PaymentFilter
) -> AsyncIterator[bytes]:
    # Without the byte order mark, Excel misreads all but ASCII.
    yield "\ufeff".encode() + _lines([_HEADER])
    after = None
    while True:
        async with services.database.unit() as unit:
            ids = await payment_ids(unit, store_id, wanted, after, BATCH)
            payments = await services.payments.show(unit, store_id, ids)
        yield _lines(map(_row, payments))
        if len(ids) < BATCH:
            return
        after = ids[-1]


def _row(payment: PaymentObject) -> list[str]:
    confirmed = [each for each in payment.deposits if each.status == "confirmed" and not each.dust]
    return [
        f"{payment.created_at:%Y-%m-%d %H:%M:%S}",
        *[_as_text(getattr(payment, name) or "") for name in _FIELDS],
        payment.quote.address if payment.quote else "",
        " ".join(sorted({each.asset for each in confirmed})),
        " ".join(sorted({each.network for each in confirmed})),
        " ".join([each.tx_hash for each in confirmed if each.tx_hash]),
    ]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return _FORMULA_START.sub("'", cell)


def _lines(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
