"""Payment links: one address that makes a new payment for each payer."""

import html
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct

from checkout_ui.colours import label_on
from gateway.core.errors import Invalid, NotFound
from gateway.core.ids import new_id
from gateway.core.money import parse_amount
from gateway.infra.db.listing import Listing
from gateway.infra.db.unit import Unit, Write
from gateway.payments.orders import Order, Symbol, WayBack, decimals_of, read_way_back, tidy
from gateway.payments.records.offers import Offers
from gateway.payments.records.tables import payment_link
from gateway.payments.records.view import Amount, amount_text
from gateway.stores.stores import Store

ID_PREFIX = "lnk"
MAX_TITLE_LENGTH = 200

_INSERT = Write(
    "links",
    """
    new_link AS (
        INSERT INTO payment_link
        SELECT * FROM json_populate_recordset(NULL::payment_link, %(links)s)
    )
    """,
)


_BUTTON_STYLE = (
    "display:inline-block;padding:12px 20px;border-radius:9px;text-decoration:none;"
    "font:600 16px system-ui,sans-serif"
)


class NewLink(Struct, forbid_unknown_fields=True):
    title: Annotated[str, Meta(max_length=MAX_TITLE_LENGTH, description="Shown to the payer.")]
    amount: Annotated[
        Any,
        Meta(
            description="Without one, the payer says how much.",
            extra_json_schema={"type": ["string", "number", "null"]},
            examples=["19.99"],
        ),
    ] = None
    currency: Annotated[Symbol, Meta(description="The store's by default.")] | None = None
    return_url: WayBack | None = None
    asks_email: Annotated[bool, Meta(description="The payer has to give theirs.")] | None = None


class LinkObject(Struct):
    id: str
    livemode: bool
    url: str
    title: str
    # None lets the payer say how much.
    amount: Amount | None
    currency: str
    return_url: str | None
    asks_email: bool
    button_html: Annotated[str, Meta(description="A pay button, to paste into a page.")]
    active: bool
    created_at: datetime


class Link(Struct):
    id: str
    store_id: str
    title: str
    amount: Decimal | None
    currency: str
    active: bool
    created_at: datetime
    return_url: str | None
    asks_email: bool

    def order(self, store: Store, amount: Decimal, email: str | None) -> Order:
        """The link's id is the invoice, so that the merchant can list what a link brought in."""
        return_url = None
        # The store may have taken its host off the list since, which must not stop the payer.
        with suppress(Invalid):
            return_url = read_way_back("return_url", self.return_url, store)
        return Order(
            amount,
            currency=self.currency,
            invoice_id=self.id,
            customer_email=email,
            description=self.title,
            return_url=return_url,
        )


_LINKS = Listing(Link, payment_link)


async def find_link(unit: Unit, link_id: str) -> Link:
    """Of whichever store: its id is all that a payer has."""
    link = await unit.row(Link, "SELECT {fields} FROM payment_link WHERE id = %(id)s", id=link_id)
    if link is None:
        raise NotFound("payment link")
    return link


class Links:
    def __init__(self, public_url: str, offers: Offers) -> None:
        self._public_url = public_url
        self._offers = offers

    async def create(self, unit: Unit, store: Store, new: NewLink, now: datetime) -> LinkObject:
        title = " ".join(new.title.split())
        if not 0 < len(title) <= MAX_TITLE_LENGTH:
            raise Invalid("title", f"must have 1 to {MAX_TITLE_LENGTH} characters")
        currency = (tidy(new.currency) or store.currency).upper()
        decimals = await decimals_of(unit, self._offers, store, currency)
        amount = tidy(new.amount)
        fixed = None if amount is None else parse_amount(amount, decimals, currency)
        extras = read_way_back("return_url", new.return_url, store), bool(new.asks_email)
        link = Link(new_id(ID_PREFIX, now), store.id, title, fixed, currency, True, now, *extras)
        unit.add(_INSERT, link)
        return self._show(link, store)

    async def find(self, unit: Unit, store: Store, link_id: str) -> LinkObject:
        link = await find_link(unit, link_id)
        if link.store_id != store.id:
            raise NotFound("payment link")
        return self._show(link, store)

    async def newest_first(
        self, unit: Unit, store: Store, after: str | None, limit: int
    ) -> list[LinkObject]:
        links = await _LINKS.page(unit, store.id, after, limit)
        return [self._show(link, store) for link in links]

    async def deactivate(self, unit: Unit, store: Store, link_id: str) -> LinkObject:
        """Payments that it has already made stay open."""
        await unit.execute(
            "UPDATE payment_link SET active = false WHERE id = %(id)s AND store_id = %(store_id)s",
            id=link_id,
            store_id=store.id,
        )
        return await self.find(unit, store, link_id)

    def _show(self, link: Link, store: Store) -> LinkObject:
        url = f"{self._public_url}/link/{link.id}"
        return LinkObject(
            id=link.id,
            livemode=store.livemode,
            url=url,
            title=link.title,
            amount=None if link.amount is None else amount_text(link.amount, link.currency),
            currency=link.currency,
            return_url=link.return_url,
            asks_email=link.asks_email,
            button_html=self._button(url, store),
            active=link.active,
            created_at=link.created_at,
        )

    def _button(self, url: str, store: Store) -> str:
        """A plain link, which the script opens in the modal."""
        colour = store.colour or "#3451d1"
        style = f"{_BUTTON_STYLE};background:{colour};color:{label_on(colour)}"
        button = f'<a href="{html.escape(url)}" data-tillwatch style="{style}">Pay with crypto</a>'
        script = f'<script src="{html.escape(self._public_url)}/static/modal.js" defer></script>'
        return f"{button}\n{script}" if store.modal_origins else button
