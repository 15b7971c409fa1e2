"""Refunds that a shop asks for without naming a payment. Only a person turns one into a refund."""

import re
import secrets
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.clearing.payouts.refund_terms import newest_worth
from gateway.core.errors import Conflict, NotFound
from gateway.core.ids import new_id
from gateway.core.money import ZERO, readable
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events.alerts import raise_alert
from gateway.networks.catalog import Catalog
from gateway.payments.follow_ups.refunds import Refundable, load_refundable
from gateway.payments.records.order_names import order_of
from gateway.payments.rules.model import Payment
from gateway.payments.rules.refund_shares import rounded, worth_left
from gateway.stores.api_keys import Caller
from gateway.stores.tokens import digest_of

MAX_OPEN = 200
MAX_PAYMENTS_SUGGESTED = 10


class RefundRequest(Struct):
    id: str
    store_id: str
    # The shop's own words, which have the order's number somewhere.
    text: str
    amount: Decimal
    currency: str
    # The refund takes it over, so that the link which the payer has becomes its claim link.
    claim_digest: str
    requested_by: str
    api_key_id: str | None
    created_at: datetime
    decided_by: str | None = None
    refund_id: str | None = None


class Way(Struct):
    """Money of a payment that would answer a request, at the rates that it was taken at."""

    payment: Payment
    network: str
    asset: str
    amount: Decimal
    # In the request's currency, if that is less than it asks for.
    only_worth: Decimal | None


async def ask(
    unit: Unit, caller: Caller, text: str, amount: Decimal, currency: str, now: datetime
) -> tuple[RefundRequest, str]:
    """Also returns the token of the payer's link. Nothing is reserved."""
    store = caller.store
    if len(await open_requests(unit, store.id)) >= MAX_OPEN:
        raise Conflict("too_many_requests", f"{MAX_OPEN} refunds already wait for a person.")
    token = secrets.token_hex(24)
    terms = text, amount, currency, digest_of(token), caller.name, caller.key_id, now
    request = RefundRequest(new_id("rrq", now), store.id, *terms)
    await unit.execute(
        """
        INSERT INTO refund_request
        SELECT * FROM json_populate_record(NULL::refund_request, %(request)s)
        """,
        request=as_json(request),
    )
    message = f"Your shop asks for a refund of {readable(amount)} {currency}: {text[:200]}"
    likely = await _likely_payments(unit, request, None)
    order = await order_of(unit, store.id, likely[0]) if len(likely) == 1 else None
    kind, link = "refund_requested", f"/refund-requests/{request.id}"
    raise_alert(unit, store.id, store.livemode, kind, message, now, link=link, order=order)
    return request, token


async def open_requests(unit: Unit, store_id: str) -> list[RefundRequest]:
    sql = """
        SELECT {fields} FROM refund_request
        WHERE store_id = %(store_id)s AND decided_by IS NULL
        ORDER BY id
    """
    return await unit.rows(RefundRequest, sql, store_id=store_id)


async def find(unit: Unit, store_id: str, request_id: str) -> RefundRequest:
    sql = "SELECT {fields} FROM refund_request WHERE id = %(id)s AND store_id = %(store_id)s"
    if request := await unit.row(RefundRequest, sql, id=request_id, store_id=store_id):
        return request
    raise NotFound("refund request")


async def find_by_token(unit: Unit, token: str) -> RefundRequest:
    sql = "SELECT {fields} FROM refund_request WHERE claim_digest = %(digest)s"
    if request := await unit.row(RefundRequest, sql, digest=digest_of(token)):
        return request
    raise NotFound("refund request")


async def lock_undecided(unit: Unit, store_id: str, request_id: str) -> RefundRequest:
    await unit.lock(f"refund request {request_id}")
    request = await find(unit, store_id, request_id)
    if request.decided_by:
        raise Conflict("already_decided", f"{request.decided_by} has decided on it already.")
    return request


async def decide(unit: Unit, request_id: str, who: str, refund_id: str | None) -> None:
    """With no refund, it is rejected."""
    sql = "UPDATE refund_request SET decided_by = %(who)s, refund_id = %(refund)s WHERE id = %(id)s"
    await unit.execute(sql, id=request_id, who=who, refund=refund_id)


async def ways_to_answer(
    unit: Unit, catalog: Catalog, request: RefundRequest, order: str | None
) -> list[Way]:
    ids = await _likely_payments(unit, request, order)
    found = [await load_refundable(unit, request.store_id, each) for each in ids]
    return [way for money in found for way in _ways(money, request.amount, catalog)]


async def _likely_payments(unit: Unit, request: RefundRequest, order: str | None) -> list[str]:
    """Those of that order, or else of any whose number is a word of the request."""
    words = [order] if order else re.findall(r"[^\s;:,]+", request.text)
    return await unit.column(
        str,
        """
        SELECT id FROM payment
        WHERE store_id = %(store_id)s AND (invoice_id = ANY(%(words)s) OR id = ANY(%(words)s))
          AND currency = %(currency)s AND closed_at IS NOT NULL
          AND EXISTS (SELECT FROM deposit WHERE payment_id = payment.id)
        ORDER BY coalesce(array_position(%(words)s, invoice_id::text), 0), id DESC
        LIMIT %(most)s
        """,
        store_id=request.store_id,
        words=[form for word in words for form in (word, word.strip("#.()"))],
        currency=request.currency,
        most=MAX_PAYMENTS_SUGGESTED,
    )


def _ways(money: Refundable, value: Decimal, catalog: Catalog) -> Iterator[Way]:
    for (network, symbol), left in money.left.items():
        asset = catalog[network].assets.get(symbol) if network in catalog else None
        here = [
            each
            for each in money.shares
            if each.deposit.place == (network, symbol) and each.deposit.fills and each.deposit.final
        ]
        amount = min(rounded(newest_worth(here, value), asset.decimals), left) if asset else ZERO
        if amount > 0:
            worth = rounded(worth_left(here), money.payment.decimals)
            yield Way(money.payment, network, symbol, amount, worth if worth < value else None)
