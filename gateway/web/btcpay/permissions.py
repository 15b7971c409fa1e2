"""What a plugin can ask for, and what each permission lets it do here."""

import base64
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gateway.core.errors import Invalid
from gateway.core.text import harmless
from gateway.core.validation import check_url
from gateway.stores.sites import origin_of

VIEW_INVOICES = "btcpay.store.canviewinvoices"
CREATE_INVOICES = "btcpay.store.cancreateinvoice"
CANCEL_INVOICES = "btcpay.store.canmodifyinvoices"
VIEW_STORE = "btcpay.store.canviewstoresettings"
WEBHOOKS = "btcpay.store.webhooks.canmodifywebhooks"
ASK_FOR_REFUNDS = "btcpay.store.cancreatenonapprovedpullpayments"
USUAL = [VIEW_INVOICES, CREATE_INVOICES, CANCEL_INVOICES, VIEW_STORE, WEBHOOKS, ASK_FOR_REFUNDS]

# Some plugins insist on these by name. They give no more than the lesser one does.
_GREATER = {
    "btcpay.store.canmodifystoresettings": VIEW_STORE,
    "btcpay.store.cancreatepullpayments": ASK_FOR_REFUNDS,
}
MEANINGS = {
    VIEW_INVOICES: "See the store's payments, with their customers' details",
    CREATE_INVOICES: "Create payments",
    CANCEL_INVOICES: "Cancel payments that are not paid",
    VIEW_STORE: "See the store's name and coins, and change no setting",
    WEBHOOKS: "Set up webhooks of its own, which tell it of every payment",
    ASK_FOR_REFUNDS: "Ask for refunds, each of which a person has to approve here",
}


def effects_of(permissions: list[str]) -> list[str]:
    given = {_GREATER.get(each, each) for each in permissions}
    return [each for each in USUAL if each in given]


def for_store(permissions: list[str], store_id: str) -> list[str]:
    return [f"{each}:{store_id}" for each in permissions]


class Application(Struct):
    """A plugin's request for a key. It travels in the link, as nobody has signed in yet."""

    name: Annotated[str, Meta(max_length=100)]
    permissions: Annotated[list[Annotated[str, Meta(max_length=100)]], Meta(max_length=30)]
    redirect: Annotated[str, Meta(max_length=1500)] | None

    def __post_init__(self) -> None:
        if self.redirect:
            origin_of("redirect", check_url("redirect", self.redirect))
        if not self.granted:
            raise Invalid("permissions", f"must have one or more of: {', '.join(USUAL)}")

    @property
    def site(self) -> str | None:
        return self.redirect and origin_of("redirect", self.redirect)

    @property
    def granted(self) -> list[str]:
        return [each for each in (*USUAL, *_GREATER) if each in self.permissions]

    @property
    def refused(self) -> list[str]:
        return sorted(set(self.permissions) - set(self.granted))

    def pack(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")

    @classmethod
    def unpack(cls, text: str) -> "Application":
        try:
            found = msgspec.json.decode(base64.urlsafe_b64decode(text + "=="), type=cls)
        except (ValueError, msgspec.DecodeError):
            raise Invalid("request", "is not whole. Begin again in your shop's settings") from None
        found.name = " ".join(harmless(found.name).split()) or "A shop"
        return found
