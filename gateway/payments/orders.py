"""What a shop asks for when it creates a payment, and the checks on it."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.errors import Invalid
from gateway.core.ids import new_id
from gateway.core.money import parse_amount
from gateway.core.validation import check_url
from gateway.infra.db.database import Unit
from gateway.payments.records.offers import Offers
from gateway.payments.rules.model import Payment
from gateway.stores.stores import Store

MAX_LIFETIME_SECONDS = 30 * 86_400

Name = Annotated[str, Meta(max_length=255)]
Symbol = Annotated[str, Meta(max_length=64)]

_exact_json = msgspec.json.Encoder(decimal_format="number").encode


class Order(Struct, forbid_unknown_fields=True):
    amount: Annotated[
        Any,
        Meta(
            description="Above zero, with no more places than the currency has.",
            extra_json_schema={"type": ["string", "number"]},
            examples=["19.99"],
        ),
    ]
    currency: Annotated[Symbol, Meta(description="The store's by default.")] | None = None
    invoice_id: Name | int | None = None
    customer_id: Name | int | None = None
    customer_email: Name | None = None
    description: Annotated[str, Meta(max_length=2000)] | None = None
    metadata: dict[str, Any] | None = None
    return_url: Annotated[str, Meta(max_length=2000)] | None = None
    expires_in_seconds: Annotated[int, Meta(ge=1, le=MAX_LIFETIME_SECONDS)] | None = None
    network: Symbol | None = None
    asset: Symbol | None = None

    def metadata_json(self) -> Raw:
        return Raw(_exact_json(self.metadata))


def tidy(text: str | int | None) -> str | None:
    """A blank field is an absent one: an empty `customer_id` must not make one customer of all."""
    return None if text is None else str(text).strip() or None


async def draft_payment(
    unit: Unit, offers: Offers, store: Store, order: Order, now: datetime
) -> Payment:
    currency = (tidy(order.currency) or store.currency).upper()
    decimals = await decimals_of(unit, offers, store, currency)
    amount = parse_amount(order.amount, decimals, currency)
    if return_url := tidy(order.return_url):
        return_url = check_url("return_url", return_url)
        if not store.allows_return_to(return_url):
            raise Invalid("return_url", "is not on one of the store's allowed return hosts")
    lifetime = timedelta(seconds=order.expires_in_seconds or store.expiry_seconds)
    return Payment(
        id=new_id("pay", now),
        store_id=store.id,
        livemode=store.livemode,
        amount=amount,
        currency=currency,
        decimals=decimals,
        tolerance=await _tolerance(unit, offers, store, amount, currency, now),
        invoice_id=tidy(order.invoice_id),
        customer_id=tidy(order.customer_id),
        customer_email=tidy(order.customer_email),
        description=tidy(order.description),
        metadata=order.metadata_json(),
        return_url=return_url,
        created_at=now,
        expires_at=now + lifetime,
        event_at=now,
    )


async def decimals_of(unit: Unit, offers: Offers, store: Store, currency: str) -> int:
    if currency in FIAT_DECIMALS:
        if not await offers.has_price(unit, currency):
            raise Invalid("currency", f"there is no rate for {currency}")
        return FIAT_DECIMALS[currency]
    offered = any(currency in network.assets for network in offers.networks_of(store))
    if not offered or not store.accepts(currency):
        raise Invalid("currency", "is neither an ISO 4217 code nor an asset of this store")
    return offers.catalog.asset_decimals[currency]


async def _tolerance(
    unit: Unit, offers: Offers, store: Store, amount: Decimal, currency: str, now: datetime
) -> Decimal:
    tolerance = amount * store.tolerance_percent / 100
    if (cap := store.tolerance_cap) is None:
        return tolerance
    if currency != store.currency:
        cap *= (await offers.rate(unit, store.currency, currency, now)).in_currency
    return min(tolerance, cap)
