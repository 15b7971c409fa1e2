"""The filtered lists of payments and follow-ups."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Text, literal_column, select

from gateway.core.ids import id_floor
from gateway.infra.database import Unit
from gateway.infra.paging import matching, newest_first
from gateway.payments.follow_ups import COLUMNS, FollowUpObject
from gateway.payments.tables import follow_up, payment


class _Id(Struct):
    id: str


async def payment_ids(
    unit: Unit,
    store_id: str,
    after: str | None,
    limit: int,
    *,
    status: str | None = None,
    invoice_id: str | None = None,
    customer_id: str | None = None,
    created_from: datetime | None = None,
    created_before: datetime | None = None,
) -> list[str]:
    columns = payment.c
    query = select(columns.id).where(
        *matching(
            (columns.store_id, store_id),
            (columns.status, status),
            (columns.invoice_id, invoice_id),
            (columns.customer_id, customer_id),
        )
    )
    # An id begins with its time of creation, so the same indexes serve the dates.
    if created_from:
        query = query.where(columns.id >= id_floor("pay", created_from))
    if created_before:
        query = query.where(columns.id < id_floor("pay", created_before))
    return [row.id for row in await newest_first(unit, _Id, query, columns.id, after, limit)]


async def follow_ups(
    unit: Unit,
    store_id: str,
    after: str | None,
    limit: int,
    *,
    reference_id: str | None = None,
    reason: str | None = None,
    status: str | None = None,
) -> list[FollowUpObject]:
    columns = follow_up.c
    query = select(literal_column(COLUMNS, Text)).where(
        *matching(
            (columns.store_id, store_id),
            (columns.reference_id, reference_id),
            (columns.reason, reason),
            (columns.status, status),
        )
    )
    return await newest_first(unit, FollowUpObject, query, columns.id, after, limit)
