"""The filtered lists of payments and follow-ups."""

import re
from datetime import datetime

from msgspec import Struct

from gateway.core.ids import id_floor
from gateway.infra.database import Unit
from gateway.infra.paging import Listing
from gateway.networks.families import spellings_of
from gateway.payments.follow_ups import COLUMNS, FollowUpObject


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
    listing = Listing("payment", "id").matching(
        store_id=store_id,
        status=wanted.status,
        invoice_id=wanted.invoice_id,
        customer_id=wanted.customer_id,
    )
    # An id begins with its time of creation, so the same indexes serve the dates.
    if wanted.created_from:
        listing = listing.where("id >= %(first)s", first=id_floor("pay", wanted.created_from))
    if wanted.created_before:
        listing = listing.where("id < %(end)s", end=id_floor("pay", wanted.created_before))
    ways = await _ways_to_match(unit, listing, wanted.search) if wanted.search else [listing]
    found = [row.id for way in ways for row in await way.newest_first(unit, _Id, after, limit)]
    return sorted(set(found), reverse=True)[:limit]


async def _ways_to_match(unit: Unit, listing: Listing, text: str) -> list[Listing]:
    """Each is asked for by itself, as each has an index of its own."""
    conditions = ["invoice_id = %(text)s", "customer_id = %(text)s"]
    if "@" in text:
        conditions.append("lower(customer_email) = lower(%(text)s)")
    ways = [listing.where(condition, text=text) for condition in conditions]
    # People paste a checkout's or an explorer's whole link.
    word = re.split("[?#]", text)[0].rstrip("/").rpartition("/")[2]
    ids = await unit.column(
        str,
        """
        SELECT payment_id FROM deposit_address
        WHERE scope IN (SELECT scope FROM wallet) AND match_key = ANY(%(spellings)s)
        UNION
        SELECT payment_id FROM deposit_address
        WHERE address = ANY(%(spellings)s) AND lower(address) <> match_key
        UNION
        SELECT payment_id FROM transfer WHERE tx_hash = ANY(%(spellings)s)
        """,
        spellings=spellings_of(word),
    )
    return [*ways, listing.where("id = ANY(%(ids)s)", ids=[word.lower(), *ids])]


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
    listing = Listing("follow_up", COLUMNS).matching(
        store_id=store_id, reference_id=reference_id, reason=reason, status=status
    )
    return await listing.newest_first(unit, FollowUpObject, after, limit)
