"""The `listen` command. It reads the event feed, so the gateway need not reach the shop."""

import asyncio
import base64
import hmac
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlencode, urlsplit

import click
import msgspec
import uvloop
from msgspec import Raw, Struct

from gateway.cli.setup.wallet import all_stores, the_store
from gateway.core import clock
from gateway.core.errors import Invalid, SetupError
from gateway.core.ids import id_from
from gateway.core.text import one_line
from gateway.core.validation import check_url
from gateway.infra.db.cluster import database_url
from gateway.infra.db.database import OUTAGE
from gateway.infra.events.feed import LATEST, read_feed
from gateway.infra.net.outbound import HttpClient, NoReply
from gateway.roles.configuration import configure
from gateway.roles.runtime import Runtime, run_with
from gateway.webhooks.signing import SECRET_PREFIX, Format, body_for, headers_for

POLL_SECONDS = 0.5
RETRY_SECONDS = (2, 4)
WAIT_SECONDS = 60
PAGE = 100
MAX_PAGE_BYTES = 2**26

# The bodies of the events after a cursor, or from the first.
Feed = Callable[[str | None], Awaitable[Sequence[str]]]


@dataclass(frozen=True)
class ListenOptions:
    forward_to: str
    store: str | None
    gateway: str | None
    api_key: str | None
    webhook_format: Format


class _Event(Struct):
    event: str
    event_id: str
    reference_id: str = ""


class _Page(Struct):
    items: list[Raw]


def run_listen(config: Path | None, options: ListenOptions) -> None:
    target = check_url("--forward-to", _with_scheme(options.forward_to))
    with suppress(KeyboardInterrupt):
        if options.gateway:
            url = check_url("--gateway", options.gateway).rstrip("/").removesuffix("/api/v1")
            key = (options.api_key or click.prompt("API key", hide_input=True)).strip()
            if not (key.isascii() and key.isprintable()):
                raise Invalid("--api-key", "is not an API key")
            if would_expose(key, url):
                raise Invalid("--gateway", "must begin with https://, or a live key could be read")
            uvloop.run(_listen_from_afar(url, key, target, options))
        elif options.api_key:
            raise click.UsageError("--api-key goes with --gateway.")
        else:
            settings, catalog = configure(config, "listen")
            with database_url(settings) as url:
                run_with(settings, catalog, url, partial(_listen_here, target, options))


def would_expose(key: str, url: str) -> bool:
    parts = urlsplit(url)
    is_here = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return key.startswith("tw_live_") and parts.scheme == "http" and not is_here


def is_forwarded(event: str, webhook_format: Format) -> bool:
    """A shop's plugin takes every body for that of a payment."""
    return webhook_format == "standard" or event.startswith("payment.")


def _with_scheme(url: str) -> str:
    return url.strip() if "://" in url else f"http://{url.strip()}"


async def _listen_here(target: str, options: ListenOptions, runtime: Runtime) -> None:
    store = the_store(await all_stores(runtime), options.store)

    async def feed(after: str | None) -> list[str]:
        async with runtime.database.unit() as unit:
            return [each.body for each in await read_feed(unit, store.id, "", after, PAGE)]

    async with HttpClient() as client:
        secret = _secret_from(store.address_secret)
        await _Forwarder(client, target, secret, options.webhook_format).follow(feed)


async def _listen_from_afar(url: str, key: str, target: str, options: ListenOptions) -> None:
    async def feed(after: str | None) -> list[str]:
        query = urlencode({"limit": PAGE} | ({"after": after} if after else {}))
        reply = await client.request(
            f"{url}/api/v1/event?{query}",
            None,
            {"authorization": f"Bearer {key}"},
            seconds=WAIT_SECONDS,
            max_bytes=MAX_PAGE_BYTES,
        )
        if reply.status == 429 or reply.status >= 500:
            raise NoReply("unavailable", f"it answered {reply.status}")
        if reply.status in (401, 403):
            raise Invalid("--api-key", "the gateway does not let it read events")
        with suppress(msgspec.DecodeError):
            page = msgspec.json.decode(reply.body, type=_Page)
            return [bytes(each).decode() for each in page.items]
        raise SetupError(f"--gateway answered {reply.status}, and not with a list of events.")

    async with HttpClient() as client:
        await _Forwarder(client, target, _secret_from(key), options.webhook_format).follow(feed)


def _secret_from(seed: str) -> str:
    """The same on every run, so that the shop is set up once."""
    digest = hmac.digest(seed.encode(), b"tillwatch listen", "sha256")
    return SECRET_PREFIX + base64.b64encode(digest).decode()


@dataclass(frozen=True)
class _Forwarder:
    client: HttpClient
    target: str
    secret: str
    webhook_format: Format

    async def follow(self, feed: Feed) -> NoReturn:
        try:
            after = next((_read(body).event_id for body in await feed(LATEST)), None)
        except NoReply as error:
            raise SetupError(f"The gateway cannot be read: {error}.") from None
        click.echo(f"Forwarding new events. Stop with Ctrl-C.\nSigning secret: {self.secret}")
        is_away = False
        while True:
            try:
                bodies, is_away = await feed(after), False
            except (NoReply, *OUTAGE):
                if not is_away:
                    click.echo("The gateway cannot be read. Its events follow once it can.")
                bodies, is_away = [], True
            for body in bodies:
                event = _read(body)
                if is_forwarded(event.event, self.webhook_format):
                    await self._forward(event, body)
                after = event.event_id
            if len(bodies) < PAGE:
                await asyncio.sleep(POLL_SECONDS)

    async def _forward(self, event: _Event, event_body: str) -> None:
        """Only a shop that gives no answer is tried again, as it may be restarting."""
        body = body_for(self.webhook_format, event_body)
        delivery_id = id_from("dlv", event.event_id)
        for wait in (0, *RETRY_SECONDS):
            await asyncio.sleep(wait)
            now = clock.now()
            headers = headers_for(
                self.webhook_format,
                delivery_id,
                event.event,
                body,
                [self.secret],
                int(now.timestamp()),
            )
            line = one_line(
                f"{now:%H:%M:%S}  {event.event}  {event.reference_id or event.event_id}"
            )
            try:
                reply = await self.client.request(
                    self.target, body, headers, seconds=WAIT_SECONDS, max_bytes=0
                )
            except NoReply as error:
                click.echo(f"{line}  {error}")
            else:
                location = one_line(reply.headers.get("location", ""))
                click.echo(f"{line}  {reply.status} {location}".rstrip())
                return


def _read(body: str) -> _Event:
    return msgspec.json.decode(body, type=_Event)
