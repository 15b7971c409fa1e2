"""The filtered lists of payments and follow-ups."""

import re
from datetime import datetime

from msgspec import Struct
from sqlalchemy import ARRAY, ColumnElement, Text, any_, func, literal, literal_column, select

from gateway.core.ids import id_floor
from gateway.infra.database import Unit
from gateway.infra.paging import matching, newest_first
from gateway.payments.follow_ups import COLUMNS, FollowUpObject
from gateway.payments.tables import follow_up, payment


class _Id(Struct):
    id: str


class PaymentFilter(Struct, kw_only=True):
    status: str | None = None
    invoice_id: str | None = None
    customer_id: str | None = None
    created_from: datetime | None = None
    created_before: datetime | None = None
    # The whole of a reference, an order's or a customer's id, an email, an address or a hash.
    search: str | None = None


async def payment_ids(
    unit: Unit, store_id: str, wanted: PaymentFilter, after: str | None, limit: int
) -> list[str]:
    columns = payment.c
    query = select(columns.id).where(
        *matching(
            (columns.store_id, store_id),
            (columns.status, wanted.status),
            (columns.invoice_id, wanted.invoice_id),
            (columns.customer_id, wanted.customer_id),
        )
    )
    # An id begins with its time of creation, so the same indexes serve the dates.
    if wanted.created_from:
        query = query.where(columns.id >= id_floor("pay", wanted.created_from))
    if wanted.created_before:
        query = query.where(columns.id < id_floor("pay", wanted.created_before))
    # One query for each way of matching, as each has its own index.
    ways = (
        [query.where(way) for way in await _ways_to_match(unit, wanted.search)]
        if wanted.search
        else [query]
    )
    found = [
        row.id
        for way in ways
        for row in await newest_first(unit, _Id, way, columns.id, after, limit)
    ]
    return sorted(set(found), reverse=True)[:limit]


async def _ways_to_match(unit: Unit, text: str) -> list[ColumnElement[bool]]:
    columns = payment.c
    ways = [columns.invoice_id == text, columns.customer_id == text]
    if "@" in text:
        ways.append(func.lower(columns.customer_email) == func.lower(text))
    # People paste a checkout's or an explorer's whole link.
    word = re.split("[?#]", text)[0].rstrip("/").rpartition("/")[2]
    ids = await unit.column(
        str,
        """
        SELECT payment_id FROM deposit_address
        WHERE scope IN (SELECT scope FROM wallet) AND match_key = lower(%(word)s)
        UNION
        SELECT payment_id FROM deposit_address
        WHERE address IN (%(word)s, lower(%(word)s)) AND lower(address) <> match_key
        UNION
        SELECT payment_id FROM transfer WHERE tx_hash IN (lower(%(word)s), '0x' || lower(%(word)s))
        """,
        word=word,
    )
    return [*ways, columns.id == any_(literal([word.lower(), *ids], ARRAY(Text)))]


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
