"""Payment links: one address that makes a new payment for each payer."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.core.errors import Invalid, NotFound
from gateway.core.ids import new_id
from gateway.core.money import parse_amount
from gateway.infra.db.database import Unit, Write
from gateway.infra.db.listing import Listing
from gateway.payments.orders import Order, decimals_of, tidy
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


class LinkObject(Struct):
    id: str
    livemode: bool
    url: str
    title: str
    # None lets the payer say how much.
    amount: Amount | None
    currency: str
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

    def order(self, amount: Decimal) -> Order:
        """The link's id is the invoice, so that the merchant can list what a link brought in."""
        return Order(
            amount,
            currency=self.currency,
            invoice_id=self.id,
            description=self.title,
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

    async def create(
        self,
        unit: Unit,
        store: Store,
        title: str,
        amount: str | None,
        currency: str | None,
        now: datetime,
    ) -> LinkObject:
        title = " ".join(title.split())
        if not 0 < len(title) <= MAX_TITLE_LENGTH:
            raise Invalid("title", f"must have 1 to {MAX_TITLE_LENGTH} characters")
        currency = (tidy(currency) or store.currency).upper()
        decimals = await decimals_of(unit, self._offers, store, currency)
        amount = tidy(amount)
        fixed = None if amount is None else parse_amount(amount, decimals, currency)
        link = Link(new_id(ID_PREFIX, now), store.id, title, fixed, currency, True, now)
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
        return LinkObject(
            id=link.id,
            livemode=store.livemode,
            url=f"{self._public_url}/link/{link.id}",
            title=link.title,
            amount=None if link.amount is None else amount_text(link.amount, link.currency),
            currency=link.currency,
            active=link.active,
            created_at=link.created_at,
        )
