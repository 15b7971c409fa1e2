"""What a shop asks for when it creates a payment, and the checks on it."""

import re
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw, Struct

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.errors import Invalid
from gateway.core.ids import new_id
from gateway.core.money import ZERO, parse_amount
from gateway.infra.db.unit import Unit
from gateway.payments.providers import routing
from gateway.payments.providers.emvco import read_code
from gateway.payments.records.offers import Offers
from gateway.payments.rules.model import Payment
from gateway.stores.sites import check_way_back
from gateway.stores.stores import Store

MAX_LIFETIME_SECONDS = 30 * 86_400

Name = Annotated[str, Meta(max_length=255)]
Symbol = Annotated[str, Meta(max_length=64)]
WayBack = Annotated[str, Meta(max_length=2000, description="It may hold {reference_id}.")]
Coins = Annotated[
    list[Annotated[str, Meta(max_length=130)]],
    Meta(max_length=100, description="What the payer may choose: ASSET, or ASSET@NETWORK."),
]

# Libraries that build URLs escape the braces.
_PLACEHOLDER = re.compile(r"(?:\{|%7B)reference_id(?:\}|%7D)", re.IGNORECASE)
_exact_json = msgspec.json.Encoder(decimal_format="number").encode


class Order(Struct, forbid_unknown_fields=True):
    amount: Annotated[
        Any,
        Meta(
            description="Above zero, with no more places than the currency has. "
            "Required, unless `qr` has one.",
            extra_json_schema={"type": ["string", "number"]},
            examples=["19.99"],
        ),
    ] = UNSET
    currency: Annotated[Symbol, Meta(description="The store's by default.")] | None = None
    invoice_id: Name | int | None = None
    customer_id: Name | int | None = None
    customer_email: Name | None = None
    description: Annotated[str, Meta(max_length=2000)] | None = None
    metadata: dict[str, Any] | None = None
    return_url: WayBack | None = None
    cancel_url: WayBack | None = None
    assets: Coins | None = None
    replace_open: Annotated[bool, Meta(description="True by default.")] | None = None
    expires_in_seconds: Annotated[int, Meta(ge=1, le=MAX_LIFETIME_SECONDS)] | None = None
    network: Symbol | None = None
    asset: Symbol | None = None
    qr: (
        Annotated[str, Meta(description="A merchant's EMVCo code, paid through your provider.")]
        | None
    ) = None

    def metadata_json(self) -> Raw:
        return Raw(_exact_json(self.metadata))


def tidy(text: str | int | None) -> str | None:
    """A blank field is an absent one: an empty `customer_id` must not make one customer of all."""
    return None if text is None else str(text).strip() or None


async def draft_payment(
    unit: Unit, offers: Offers, store: Store, order: Order, now: datetime
) -> Payment:
    given: Any = None if order.amount is UNSET else order.amount
    if order.qr is None:
        if given is None:
            raise Invalid("amount", "is required")
        currency = (tidy(order.currency) or store.currency).upper()
        decimals = await decimals_of(unit, offers, store, currency)
        amount, payee = parse_amount(given, decimals, currency), None
    else:
        code = read_code(order.qr)
        routing.require_provider_for(store, code)
        if not await offers.has_price(unit, code.currency):
            raise Invalid(
                "qr", f"there is no rate for its currency, {code.currency}", "qr_currency"
            )
        currency, decimals = code.currency, FIAT_DECIMALS[code.currency]
        amount, payee = routing.priced_by(code, given, tidy(order.currency))
    assets = None if order.assets is None else _coins(offers, store, order.assets)
    if pinned := routing.provider_of(store, has_payee := payee is not None):
        assets = routing.coins_through(pinned, store, offers.networks_of(store), assets, has_payee)
    return_url = read_way_back("return_url", order.return_url, store) or store.return_url
    cancel_url = read_way_back("cancel_url", order.cancel_url, store)
    payment_id, email = new_id("pay", now), tidy(order.customer_email)
    lifetime = timedelta(seconds=order.expires_in_seconds or store.expiry_seconds)
    return Payment(
        id=payment_id,
        store_id=store.id,
        livemode=store.livemode,
        amount=amount,
        currency=currency,
        decimals=decimals,
        # What a payer left out, the store would have to pay to the payee.
        tolerance=ZERO if payee else await _tolerance(unit, offers, store, amount, currency, now),
        invoice_id=tidy(order.invoice_id),
        customer_id=tidy(order.customer_id),
        customer_email=email,
        description=tidy(order.description),
        metadata=order.metadata_json(),
        return_url=return_url and _PLACEHOLDER.sub(payment_id, return_url),
        cancel_url=cancel_url and _PLACEHOLDER.sub(payment_id, cancel_url),
        assets=assets,
        provider_id=pinned.id if pinned else None,
        payee=payee,
        replace_open=order.replace_open is not False,
        receipt_locale="en" if email and store.mails_receipts else None,
        created_at=now,
        expires_at=now + lifetime,
        event_at=now,
    )


def read_way_back(field: str, text: str | None, store: Store) -> str | None:
    return check_way_back(field, url, store) if (url := tidy(text)) else None


def _coins(offers: Offers, store: Store, wanted: list[str]) -> tuple[str, ...]:
    known = {
        name.upper(): name
        for network in offers.networks_of(store)
        for symbol in filter(store.accepts, network.assets)
        for name in (symbol, f"{symbol}@{network.name}")
    }
    names = dict.fromkeys("".join(each.split()).upper() for each in wanted)
    if not names or names.keys() - known.keys():
        raise Invalid("assets", f"must list one or more of: {', '.join(sorted(known.values()))}")
    return tuple(known[name] for name in names)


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
