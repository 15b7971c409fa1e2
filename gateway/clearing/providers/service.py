"""Setting up a store's provider, and reaching one."""

import hmac
import re
from collections.abc import Sequence
from datetime import datetime
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from gateway.clearing.providers.protocol import Account, Provider
from gateway.clearing.settlements.handover import KIND
from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.errors import Invalid, Unauthorized
from gateway.core.validation import check_url
from gateway.flows import flows
from gateway.flows.retry_policy import StepError
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.infra.host.settings import Settings
from gateway.infra.installation.secrets import Vault
from gateway.infra.net.address_policy import AddressPolicy
from gateway.infra.net.outbound import HttpClient
from gateway.networks.families import SWEPT
from gateway.networks.network import Network
from gateway.payments.providers.terms import ProviderTerms, provider_in_use, terms_of_provider
from gateway.stores import audit
from gateway.stores.outlets import retire_outlet, set_outlet
from gateway.stores.stores import Store, Wallet, load_store

PAGE = "/settings/provider"
WEBHOOK_PATH = "/provider-webhook"

_SECRET = re.compile(r"[!-~]{16,500}")


class Link(Struct):
    url: str
    secret: str


class _Stored(Struct):
    url: str
    sealed_secret: str


def guarded_client(settings: Settings) -> HttpClient:
    return HttpClient(AddressPolicy(settings.webhooks.allow, "webhooks.allow"))


def read_link(store: Store, url: str, secret: str) -> Link:
    # On plain HTTP, anyone on the way could say that a payee is paid.
    url = check_url("url", url, ("https",) if store.livemode else ("http", "https"))
    if "@" in urlsplit(url).netloc or set(url) & set("?#"):
        raise Invalid("url", "must have no login, query or fragment")
    if not _SECRET.fullmatch(secret):
        raise Invalid("secret", "must have 16 to 500 ASCII characters, and no spaces")
    return Link(url.rstrip("/"), secret)


async def link_of(unit: Unit, vault: Vault, provider_id: str) -> Link:
    sql = "SELECT {fields} FROM provider WHERE id = %(id)s"
    (stored,) = await unit.rows(_Stored, sql, id=provider_id)
    return Link(stored.url, vault.unseal(stored.sealed_secret, provider_id).decode())


def is_pinned(address: str, named: str) -> bool:
    try:
        return SWEPT.read_address("address", named) == address
    except Invalid:
        return False


async def check_account(settings: Settings, link: Link, address: str) -> Account:
    """The address is the owner's word, which the provider's only has to agree with."""
    try:
        async with guarded_client(settings) as client:
            account = await Provider(client, link.url, link.secret).account()
    except StepError as error:
        raise Invalid("secret" if error.status in (401, 403) else "url", error.message) from None
    if not is_pinned(address, account.address):
        raise Invalid("address", "is not the one that the provider names for this account")
    account.currencies = sorted({each.upper() for each in account.currencies} & set(FIAT_DECIMALS))
    return account


def uses_of(terms: ProviderTerms) -> str:
    uses = {"merchants' QR codes": terms.pays_codes, "all other payments": terms.takes_all}
    return " and ".join(name for name, is_on in uses.items() if is_on)


async def set_provider(
    unit: Unit,
    vault: Vault,
    store: Store,
    networks: Sequence[Network],
    address: str,
    link: Link,
    terms: ProviderTerms,
    now: datetime,
) -> Wallet | None:
    """Gives the provider that it replaces, which goes on settling the payments that it has."""
    await unit.lock(f"wallets {store.id}")
    store = await load_store(unit, store.id)
    stored = msgspec.to_builtins(terms)
    provider_id = await set_outlet(unit, store, networks, "provider", address, now, stored)
    await unit.execute(
        """
        INSERT INTO provider (id, url, sealed_secret) VALUES (%(id)s, %(url)s, %(sealed)s)
        ON CONFLICT (id) DO UPDATE SET url = excluded.url, sealed_secret = excluded.sealed_secret
        """,
        id=provider_id,
        url=link.url,
        sealed=vault.seal(link.secret.encode(), provider_id),
    )
    if (before := provider_in_use(store)) is None or before.id == provider_id:
        return None
    await retire_outlet(unit, before.id)
    return before


async def remove_provider(unit: Unit, store: Store) -> Wallet | None:
    await unit.lock(f"wallets {store.id}")
    if pinned := provider_in_use(await load_store(unit, store.id)):
        await retire_outlet(unit, pinned.id)
    return pinned


async def report_change(unit: Unit, store: Store, actor: audit.Actor, now: datetime) -> None:
    """Like a cold wallet, it is what a thief would change."""
    change = "removed the settlement provider"
    if pinned := provider_in_use(await load_store(unit, store.id)):
        terms = terms_of_provider(pinned)
        (url,) = await unit.column(str, "SELECT url FROM provider WHERE id = %(id)s", id=pinned.id)
        change = (
            f"set the settlement provider for {uses_of(terms)} to {terms.name} at "
            f"{urlsplit(url).hostname}, with the address {pinned.destination}"
        )
    audit.record(unit, store.id, actor, change[0].upper() + change[1:], now)
    message = f"{actor.name} {change}. Check that this was meant."
    raise_alert(unit, store.id, store.livemode, "wallet_changed", message, now, link=PAGE)


async def take_webhook(unit: Unit, vault: Vault, settlement_id: str, secret: bytes) -> None:
    """It has the provider asked now, and that is all. Its body is never read."""
    flow = (await flows.load(unit, [settlement_id])).get(settlement_id)
    link = flow and flow.kind == KIND and await link_of(unit, vault, flow.data["provider_id"])
    if not link or not hmac.compare_digest(link.secret.encode(), secret):
        raise Unauthorized("unauthorized", "Authorization: is not that settlement's provider's")
    await flows.wake(unit, [settlement_id])
