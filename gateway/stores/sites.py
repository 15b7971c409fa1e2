"""The store's own sites and apps: where its checkout may lead back to, and who may frame it."""

import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import asdict

from gateway.core.errors import Invalid
from gateway.core.validation import check_url
from gateway.infra.db.unit import Unit
from gateway.stores.stores import Store

MAX_LISTED = 50

_SCHEME = r"[a-z][a-z0-9+.-]{0,99}"
_APP_URL = re.compile(rf"({_SCHEME}):[^\x00-\x20\x7f\\]+", re.IGNORECASE)
# A browser opens these itself, and runs or shows what is in them.
_BROWSERS_OWN = re.compile(r"https?|ftp|wss?|.*script|data|blob|file|filesystem|about|view-source")
# No more than a content security policy can hold, as each goes into one.
_HOST = re.compile(r"[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63}){0,20}")
_USUAL_PORTS = {"http": 80, "https": 443}


class Sites(Struct):
    return_url: str | None
    return_schemes: list[str]
    modal_origins: list[str]
    mails_receipts: bool


def check_way_back(field: str, url: str, store: Store) -> str:
    if (app := _APP_URL.fullmatch(url)) and app[1].lower() in store.return_schemes:
        return url
    url = check_url(field, url, ("http", "https", *store.return_schemes))
    if store.return_hosts and urlsplit(url).hostname not in store.return_hosts:
        raise Invalid(field, "is not on one of the store's allowed return hosts")
    return url


def origin_of(field: str, text: str) -> str:
    """Of a whole URL, or of a bare host, which is taken to have https."""
    with suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"https://{text}")
        typed = parts.hostname or ""
        host = typed.encode("idna").decode()
        # This codec makes strasse.example of straße.example, which to a browser is another site.
        is_certain = typed.isascii() or host.encode().decode("idna") == typed
        if parts.scheme in _USUAL_PORTS and _HOST.fullmatch(host) and is_certain:
            port = "" if parts.port in (None, _USUAL_PORTS[parts.scheme]) else f":{parts.port}"
            return f"{parts.scheme}://{host}{port}"
    raise Invalid(field, f"{text[:60]} is not a site such as https://shop.example")


def scheme_of(field: str, text: str) -> str:
    scheme = text.partition(":")[0].lower()
    if not re.fullmatch(_SCHEME, scheme) or _BROWSERS_OWN.fullmatch(scheme):
        raise Invalid(field, f"{text[:60]} is not an app's own scheme, such as myshop://")
    return scheme


def read_list(field: str, text: str, read: Callable[[str, str], str]) -> list[str]:
    """However its entries are separated."""
    entries = {read(field, entry) for entry in re.findall(r"[^\s,;]+", text)}
    if len(entries) > MAX_LISTED:
        raise Invalid(field, f"there may be {MAX_LISTED} at most")
    return sorted(entries)


async def set_sites(unit: Unit, store_id: str, sites: Sites) -> None:
    await unit.execute(
        """
        UPDATE store
        SET return_url = %(return_url)s,
            return_schemes = %(return_schemes)s,
            modal_origins = %(modal_origins)s,
            mails_receipts = %(mails_receipts)s
        WHERE id = %(id)s
        """,
        id=store_id,
        **asdict(sites),
    )


async def admit(unit: Unit, store_id: str, origin: str) -> None:
    """Lets it frame the checkout, and lets payers return to it."""
    await unit.execute(
        """
        UPDATE store
        SET modal_origins = array_remove(modal_origins, %(origin)s::text) || %(origin)s::text,
            -- With none listed, every host is allowed already.
            return_hosts = CASE WHEN return_hosts = '{}' THEN return_hosts
                ELSE array_remove(return_hosts, %(host)s::text) || %(host)s::text
            END
        WHERE id = %(id)s
        """,
        id=store_id,
        origin=origin,
        host=urlsplit(origin).hostname,
    )


async def dismiss(unit: Unit, store_id: str, origin: str) -> bool:
    """It may frame the checkout no longer, unless it still has a key. Returns whether it could."""
    sql = """
        UPDATE store SET modal_origins = array_remove(modal_origins, %(origin)s::text)
        WHERE id = %(id)s AND %(origin)s = ANY(modal_origins) AND NOT EXISTS (
            SELECT FROM api_key WHERE store_id = %(id)s AND site = %(origin)s AND revoked_at IS NULL
        )
    """
    return bool(await unit.execute(sql, id=store_id, origin=origin))
