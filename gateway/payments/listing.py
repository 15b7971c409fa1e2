"""The filtered lists of payments and follow-ups."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import (
    Text,
    any_,
    bindparam,
    cast,
    func,
    literal_column,
    select,
)

from gateway.chain.tables import tip
from gateway.core.ids import id_floor
from gateway.core.periods import Period
from gateway.infra.db.listing import Listing, array_of, constant
from gateway.infra.db.unit import Unit
from gateway.ledger.reading import PAYMENT_KINDS, payments_booked_in
from gateway.ledger.tables import ledger_entry
from gateway.ledger.totals import ids_of
from gateway.payments.follow_ups.service import AMOUNTS, FollowUpObject
from gateway.payments.records.tables import deposit, follow_up, payment
from gateway.payments.records.view import PaymentObject
from gateway.payments.rules.model import PAID
from gateway.payments.search.finding import page_of_matches
from gateway.payments.service import Payments

PAYMENTS_REMEMBERED = 1000
# So that those take a few megabytes at most.
MAX_REMEMBERED_METADATA_BYTES, MAX_REMEMBERED_DEPOSITS = 2000, 5


class Listed(Struct):
    id: str
    # It looks the same until its row is written again, or the tip under a deposit moves.
    written_by: str
    tip_heights: list[int | None]


_TIP_HEIGHTS = (
    select(select(tip.c.height).where(tip.c.network == deposit.c.network).scalar_subquery())
    .select_from(deposit)
    .where(deposit.c.payment_id == payment.c.id)
)
# Null for a payment that has no money in the books.
_IS_BOOKED_THEN = (
    select(
        func.bool_or(
            (ledger_entry.c.id >= bindparam("first_entry"))
            & (ledger_entry.c.id < bindparam("end_entry"))
        ).filter(ledger_entry.c.kind.in_(map(constant, PAYMENT_KINDS)))
    )
    .where(ledger_entry.c.payment_id == payment.c.id)
    .scalar_subquery()
)
_PAYMENTS = Listing(
    Listed,
    payment,
    fields={"written_by": literal_column("payment.xmin"), "tip_heights": array_of(_TIP_HEIGHTS)},
    filters={
        # An id begins with its time of creation, so the same indexes serve the dates.
        "first_id": payment.c.id >= bindparam("first_id"),
        "end_id": payment.c.id < bindparam("end_id"),
        "among": payment.c.id == any_(bindparam("among")),
        "first_entry": func.coalesce(_IS_BOOKED_THEN, payment.c.id >= bindparam("first_made")),
    },
    operands=["end_entry", "first_made"],
)
_FOLLOW_UPS = Listing(
    FollowUpObject, follow_up, fields={name: cast(follow_up.c[name], Text) for name in AMOUNTS}
)


class PaymentFilter(Struct, kw_only=True):
    status: str | None = None
    closed_reason: str | None = None
    # Whether in full or over.
    only_paid: bool = False
    invoice_id: str | None = None
    customer_id: str | None = None
    created_from: datetime | None = None
    created_before: datetime | None = None
    # As the report has it: by when its sales and refunds were booked. With none, by its creation.
    counts_in: Period | None = None
    # A reference, or any part of a payment's text, addresses and hashes.
    search: str | None = None


async def newest_payments(
    unit: Unit, store_id: str, wanted: PaymentFilter, after: str | None, limit: int
) -> list[Listed]:
    filters = {
        "closed_reason": wanted.closed_reason,
        "invoice_id": wanted.invoice_id,
        "customer_id": wanted.customer_id,
        "first_id": wanted.created_from and id_floor("pay", wanted.created_from),
        "end_id": wanted.created_before and id_floor("pay", wanted.created_before),
    }
    statuses = PAID if wanted.only_paid else [wanted.status]
    first_made = None
    if period := wanted.counts_in:
        first_made, entries = id_floor("pay", period.start), ids_of(period)
        filters |= {"first_entry": entries["first_id"], "end_entry": entries["end_id"]}
        filters |= {"first_made": first_made, "end_id": id_floor("pay", period.end)}

    async def page(after: str | None, limit: int, among: list[str] | None = None) -> list[Listed]:
        bounded = filters | {"first_id": first_made} if period and among is None else filters
        found = [
            row
            for status in statuses
            for row in await _PAYMENTS.page(
                unit, store_id, after, limit, status=status, among=among, **bounded
            )
        ]
        # Only the last pages have those that were made before the period, and paid in it.
        if period and first_made and among is None and len(found) < limit:
            earlier = await payments_booked_in(unit, store_id, period, first_made)
            found += await page(after, limit, earlier) if earlier else []
        return sorted(found, key=lambda row: row.id, reverse=True)[:limit]

    if wanted.search:
        return await page_of_matches(unit, store_id, wanted.search, page, after, limit)
    return await page(after, limit)


class PaymentList:
    """Programs poll the list, and most of its payments are then as they were the last time."""

    def __init__(self, payments: Payments) -> None:
        self._payments = payments
        self._remembered: dict[str, tuple[Listed, PaymentObject]] = {}

    async def page(
        self, unit: Unit, store_id: str, wanted: PaymentFilter, after: str | None, limit: int
    ) -> list[PaymentObject]:
        found = await newest_payments(unit, store_id, wanted, after, limit)
        shown, changed = {}, {}
        for each in found:
            if (last := self._remembered.get(each.id)) and last[0] == each:
                shown[each.id] = last[1]
            else:
                changed[each.id] = each
        # One that has changed since it was listed is only read once more, the next time.
        for fresh in await self._payments.show(unit, store_id, list(changed)) if changed else ():
            shown[fresh.reference_id] = fresh
            self._remember(changed[fresh.reference_id], fresh)
        return [shown[each.id] for each in found]

    def _remember(self, listed: Listed, shown: PaymentObject) -> None:
        has_few_deposits = len(listed.tip_heights) <= MAX_REMEMBERED_DEPOSITS
        if has_few_deposits and len(shown.metadata) <= MAX_REMEMBERED_METADATA_BYTES:
            if len(self._remembered) >= PAYMENTS_REMEMBERED:
                self._remembered.clear()
            # Or it would keep the whole of the database's answer alive.
            shown.metadata = shown.metadata.copy()
            self._remembered[listed.id] = listed, shown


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
    return await _FOLLOW_UPS.page(
        unit, store_id, after, limit, reference_id=reference_id, reason=reason, status=status
    )
