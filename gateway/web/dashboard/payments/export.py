"""Payments as CSV, a batch at a time, holding no connection while the client reads."""

from collections.abc import AsyncIterator

from gateway.core.spreadsheets import BYTE_ORDER_MARK, as_text, csv_lines
from gateway.payments.listing import PaymentFilter, newest_payments
from gateway.payments.records.view import PaymentObject
from gateway.web.common.services import Services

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


async def csv_of_payments(
    services: Services, store_id: str, wanted: PaymentFilter
) -> AsyncIterator[bytes]:
    yield BYTE_ORDER_MARK + csv_lines([_HEADER])
    after = None
    while True:
        async with services.database.unit() as unit:
            ids = [each.id for each in await newest_payments(unit, store_id, wanted, after, BATCH)]
            payments = await services.payments.show(unit, store_id, ids)
        yield csv_lines(map(_row, payments))
        if len(ids) < BATCH:
            return
        after = ids[-1]


def _row(payment: PaymentObject) -> list[str]:
    confirmed = [each for each in payment.deposits if each.status == "confirmed" and not each.dust]
    return [
        f"{payment.created_at:%Y-%m-%d %H:%M:%S}",
        *[as_text(getattr(payment, name) or "") for name in _FIELDS],
        payment.quote.address if payment.quote else "",
        " ".join(sorted({each.asset for each in confirmed})),
        " ".join(sorted({each.network for each in confirmed})),
        " ".join([each.tx_hash for each in confirmed if each.tx_hash]),
    ]
