"""A store's webhook endpoints."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import httpx
from msgspec import Struct
from msgspec.structs import asdict

from gateway.core.errors import Conflict, Invalid, NotFound
from gateway.core.ids import new_id
from gateway.core.validation import check_url, without_login
from gateway.infra.db.unit import Unit
from gateway.infra.events import endpoint_rows
from gateway.infra.events import outbox as events
from gateway.infra.events.endpoint_rows import OF_KEY, OF_STORE
from gateway.infra.host.settings import WebhookSettings
from gateway.infra.installation.secrets import Vault
from gateway.infra.net.address_policy import AddressPolicy
from gateway.stores.stores import Store
from gateway.webhooks.health import hurry_endpoint
from gateway.webhooks.signing import Format, new_secret
from gateway.webhooks.urls import MASK, masked

MAX_ENDPOINTS = 100

_SUBSCRIPTIONS = {*events.EVENT_TYPES, *(f"{name.split('.')[0]}.*" for name in events.EVENT_TYPES)}
_COLUMNS = """
    id, (SELECT livemode FROM store WHERE store.id = store_id), url, events, format,
    failing_since IS NOT NULL AS failing, disabled_at, old_secret_expires_at, created_at
"""
_CHANGED = f"SELECT {_COLUMNS} FROM changed"


class EndpointObject(Struct):
    id: str
    livemode: bool
    url: str
    events: list[str] | None
    format: Format
    failing: bool
    disabled_at: datetime | None
    old_secret_expires_at: datetime | None
    created_at: datetime

    def __post_init__(self) -> None:
        self.url = masked(self.url)


class EndpointWithSecret(EndpointObject):
    secret: str


class BtcpayEndpoint(Struct):
    id: str
    url: str
    api_key_id: str
    btcpay_events: list[str] | None = None
    disabled_at: datetime | None = None


class Endpoints:
    def __init__(self, settings: WebhookSettings, vault: Vault) -> None:
        self._settings = settings
        self._vault = vault
        self._policy = AddressPolicy(settings.allow, "webhooks.allow")

    async def create(
        self,
        unit: Unit,
        store_id: str,
        url: str,
        event_types: Sequence[str] | None,
        webhook_format: Format,
        now: datetime,
    ) -> EndpointWithSecret:
        url, event_types = self._checked_url(url), _checked_events(event_types)
        _refuse_misfits(webhook_format, webhook_format, event_types)
        await unit.lock(f"endpoints {store_id}")
        if len(await self.newest_first(unit, store_id, None, MAX_ENDPOINTS)) == MAX_ENDPOINTS:
            raise Conflict("too_many_endpoints", f"A store has at most {MAX_ENDPOINTS} endpoints.")
        endpoint_id, secret = new_id("whe", now), new_secret()
        endpoint = _found(
            await unit.rows_after(
                endpoint_rows.ADD,
                EndpointObject,
                _CHANGED,
                id=endpoint_id,
                store_id=store_id,
                url=url,
                events=event_types,
                format=webhook_format,
                sealed=self._vault.seal(secret.encode(), endpoint_id),
                now=now,
            )
        )
        return EndpointWithSecret(**asdict(endpoint), secret=secret)

    async def find(self, unit: Unit, store_id: str, endpoint_id: str) -> EndpointObject:
        sql = f"SELECT {_COLUMNS} FROM endpoint WHERE {OF_STORE}"
        return _found(await unit.rows(EndpointObject, sql, id=endpoint_id, store_id=store_id))

    async def newest_first(
        self, unit: Unit, store_id: str, after: str | None, limit: int
    ) -> list[EndpointObject]:
        return await unit.rows(
            EndpointObject,
            f"""
            SELECT {_COLUMNS} FROM endpoint
            WHERE store_id = %(store_id)s AND deleted_at IS NULL AND coalesce(id < %(after)s, true)
            ORDER BY id DESC
            LIMIT %(limit)s
            """,
            store_id=store_id,
            after=after,
            limit=limit,
        )

    async def unmask(self, unit: Unit, found: Sequence[EndpointObject]) -> None:
        """Only for those who may change them. A login stays hidden even so."""
        sql = (
            "SELECT url FROM endpoint WHERE id = ANY(%(ids)s) ORDER BY array_position(%(ids)s, id)"
        )
        urls = await unit.column(str, sql, ids=[each.id for each in found])
        for endpoint, url in zip(found, urls, strict=True):
            endpoint.url = without_login(url)

    async def change(
        self,
        unit: Unit,
        store_id: str,
        endpoint_id: str,
        url: str | None,
        event_types: Sequence[str] | None,
        webhook_format: Format | None,
    ) -> EndpointObject:
        """What is None stays as it is. Waiting deliveries go to the new URL, and at once."""
        if webhook_format or event_types:
            present = (await self.find(unit, store_id, endpoint_id)).format
            _refuse_misfits(present, webhook_format or present, _checked_events(event_types))
        endpoint = _found(
            await unit.rows_after(
                endpoint_rows.EDIT,
                EndpointObject,
                _CHANGED,
                id=endpoint_id,
                store_id=store_id,
                url=None if url is None else self._checked_url(url),
                format=webhook_format,
                keep_events=event_types is None,
                events=_checked_events(event_types),
            )
        )
        # A 410 was about the old URL.
        return endpoint if url is None else await self.enable(unit, store_id, endpoint_id)

    async def enable(self, unit: Unit, store_id: str, endpoint_id: str) -> EndpointObject:
        """All that waits for it goes out."""
        endpoint = _found(
            await unit.rows_after(
                endpoint_rows.ENABLE, EndpointObject, _CHANGED, id=endpoint_id, store_id=store_id
            )
        )
        await hurry_endpoint(unit, endpoint_id, self._settings.early_retry_seconds)
        return endpoint

    async def set_up_by(self, unit: Unit, store_id: str, key_id: str) -> list[BtcpayEndpoint]:
        sql = f"SELECT {{fields}} FROM endpoint WHERE {OF_KEY} ORDER BY id"
        return await unit.rows(BtcpayEndpoint, sql, store_id=store_id, key_id=key_id)

    async def left_to(self, unit: Unit, store_id: str, key_id: str, url: str) -> str | None:
        """The id of the endpoint that a shop had at that URL with an earlier key."""
        sql = """
            SELECT endpoint.id FROM endpoint
            JOIN api_key AS earlier ON earlier.id = api_key_id AND earlier.id <> %(key_id)s
            WHERE endpoint.store_id = %(store_id)s AND deleted_at IS NULL AND url = %(url)s AND (
                revoked_at IS NOT NULL OR site = (SELECT site FROM api_key WHERE id = %(key_id)s)
            )
            ORDER BY endpoint.id DESC
            FOR UPDATE OF endpoint
        """
        found = await unit.column(str, sql, store_id=store_id, key_id=key_id, url=url)
        return found[0] if found else None

    async def turn_off_those_of(
        self, unit: Unit, store_id: str, key_id: str, now: datetime
    ) -> list[str]:
        """Returns their masked URLs. Their events are kept, for the shop may connect again."""
        urls = await endpoint_rows.disable_those_of(unit, store_id, key_id, now)
        return sorted(map(masked, urls))

    async def set_btcpay_terms(self, unit: Unit, terms: BtcpayEndpoint, secret: str | None) -> None:
        """The caller has found it among the store's, and has seen to its URL."""
        sealed = secret and self._vault.seal(secret.encode(), terms.id)
        await endpoint_rows.set_plugins_terms(
            unit, terms.id, terms.api_key_id, terms.btcpay_events, terms.disabled_at, sealed
        )

    async def delete(self, unit: Unit, store_id: str, endpoint_id: str, now: datetime) -> None:
        """The row stays for the sake of its deliveries. Those that wait are dropped."""
        _found(
            await unit.rows_after(
                endpoint_rows.DELETE,
                EndpointObject,
                _CHANGED,
                id=endpoint_id,
                store_id=store_id,
                now=now,
            )
        )
        await hurry_endpoint(unit, endpoint_id, 0)

    async def rotate(
        self, unit: Unit, store_id: str, endpoint_id: str, now: datetime
    ) -> EndpointWithSecret:
        secret = new_secret()
        endpoint = _found(
            await unit.rows_after(
                endpoint_rows.ROTATE,
                EndpointObject,
                _CHANGED,
                id=endpoint_id,
                store_id=store_id,
                sealed=self._vault.seal(secret.encode(), endpoint_id),
                overlap_ends=now + timedelta(seconds=self._settings.rotation_overlap_seconds),
            )
        )
        return EndpointWithSecret(**asdict(endpoint), secret=secret)

    async def send_test(self, unit: Unit, store: Store, endpoint_id: str, now: datetime) -> str:
        """Returns the event's id."""
        await self.find(unit, store.id, endpoint_id)
        subject = {"livemode": store.livemode, "endpoint_id": endpoint_id}
        event = events.new_event(store.id, "endpoint.test", subject, now)
        event.only_endpoint_id = endpoint_id
        event.brief = True
        events.append(unit, event)
        return event.id

    def _checked_url(self, text: str) -> str:
        """Catches the plain cases early. The check that counts is made at each connection."""
        url = check_url("url", text)
        if MASK in url:
            raise Invalid("url", f"has {MASK} where a secret was hidden. Give the whole URL")
        try:
            host = httpx.URL(url).host
        except (httpx.InvalidURL, ValueError):
            raise Invalid("url", "has no valid host name") from None
        with suppress(ValueError):
            if not self._policy.allows_address(host):
                cause = (
                    f"{host} is not a public address; the operator can list it in webhooks.allow"
                )
                raise Invalid("url", cause)
        return url


def _found(endpoints: list[EndpointObject]) -> EndpointObject:
    for endpoint in endpoints:
        return endpoint
    raise NotFound("webhook endpoint")


def _refuse_misfits(present: Format, wanted: Format, event_types: Sequence[str] | None) -> None:
    if (present == "btcpay") != (wanted == "btcpay"):
        raise Invalid("format", "cannot change to or from btcpay. Add another endpoint")
    if wanted == "btcpay" and event_types:
        raise Invalid("events", "cannot be chosen in the format btcpay, which has its own")


def _checked_events(names: Sequence[str] | None) -> list[str] | None:
    """None stands for all events."""
    if names is None:
        return None
    wanted = {name.strip().lower() for name in names}
    if not wanted:
        raise Invalid("events", 'is empty. Leave it out, or give ["*"], for all events')
    if unknown := wanted - _SUBSCRIPTIONS - {"*"}:
        known = ", ".join(sorted(_SUBSCRIPTIONS))
        raise Invalid("events", f"{min(unknown)[:50]!r} is not one of: {known}")
    return None if "*" in wanted else sorted(wanted)
