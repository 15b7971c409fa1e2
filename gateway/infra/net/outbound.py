"""HTTP to other servers: httpx on its aiohttp transport, with no redirects and no cookies."""

import asyncio
import socket
import ssl
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import aiohttp
import httpx
from aiohttp.abc import AbstractResolver
from httpx_aiohttp import AiohttpTransport

from gateway.infra.net.address_policy import AddressPolicy

USER_AGENT = "Tillwatch"
# A shop's Content-Security-Policy alone can be over aiohttp's 8 KB.
MAX_HEADER_BYTES = 64 * 1024


class AddressRefused(OSError):
    def __init__(self, address: str) -> None:
        super().__init__(f"{address} is not a public address; the operator can allow it")


class NoReply(Exception):
    """The request got no answer. The message never holds the URL, which may hold a key."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name

    @property
    def timed_out(self) -> bool:
        return self.name == "timeout"


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: httpx.Headers
    body: bytes
    complete: bool


class _Response(aiohttp.ClientResponse):
    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        await super().start(connection)
        # The transport would fail on a reason phrase that is not UTF-8, and nothing reads it.
        self.reason = None
        return self


@cache
def tls_context() -> ssl.SSLContext:
    """One for all clients, as its certificates take a megabyte."""
    return httpx.create_ssl_context()


class HttpClient:
    """Without a policy it goes anywhere, which suits only URLs that the operator wrote."""

    def __init__(
        self,
        policy: AddressPolicy | None = None,
        resolver: AbstractResolver | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._policy = policy
        self._tls = tls or tls_context()
        self._unguarded = self._transport(resolver=resolver)
        # The check sits where the socket is made, so it sees the address really connected to.
        self._guarded = self._transport(resolver=resolver, socket_factory=self._checked_socket)

    async def __aenter__(self) -> "HttpClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._unguarded.aclose()
        await self._guarded.aclose()

    async def request(
        self,
        url: str,
        body: bytes | None,
        headers: Mapping[str, str],
        *,
        seconds: float,
        max_bytes: int,
    ) -> Reply:
        """A POST, or a GET if there is no body. `seconds` caps the whole exchange."""
        response = None
        # Joined once, as copying is most of what a node's large answer costs.
        parts: list[bytes] = []
        received = 0
        complete = False
        try:
            target = _parsed(url)
            guarded = self._policy and not self._policy.allows_host(target.host)
            request = httpx.Request(
                "GET" if body is None else "POST",
                target,
                content=body,
                headers={"user-agent": USER_AGENT, **headers},
            )
            async with asyncio.timeout(seconds):
                transport = self._guarded if guarded else self._unguarded
                response = await transport.handle_async_request(request)
                # A reply is unpacked only if it was asked for packed: no stranger's zip bomb.
                packed = "accept-encoding" in headers
                chunks: Any = response.aiter_bytes() if packed else response.aiter_raw()
                async with aclosing(response), aclosing(chunks):
                    async for chunk in chunks:
                        parts.append(chunk)
                        received += len(chunk)
                        if received > max_bytes:
                            break
                    else:
                        complete = True
        except (
            httpx.HTTPError,
            httpx.InvalidURL,
            aiohttp.ClientError,
            OSError,
            ValueError,
        ) as error:
            if response is None:
                raise NoReply(*_describe(error, seconds)) from None
        return Reply(response.status_code, response.headers, b"".join(parts)[:max_bytes], complete)

    def _transport(self, **connector: Any) -> AiohttpTransport:
        def session() -> aiohttp.ClientSession:
            return aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=self._tls, **connector),
                cookie_jar=aiohttp.DummyCookieJar(),
                response_class=_Response,
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
            )

        return AiohttpTransport(verify=self._tls, client=session)

    def _checked_socket(self, target: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (address, *_) = target
        if self._policy and not self._policy.allows_address(str(address)):
            raise AddressRefused(str(address))
        return socket.socket(family, kind, protocol)


_parsed = lru_cache(maxsize=1024)(httpx.URL)


def _describe(error: BaseException, seconds: float) -> tuple[str, str]:
    """A stable name for it, and a message."""
    if isinstance(error, TimeoutError):
        return "timeout", f"no answer within {seconds:g} seconds"
    cause = error.__cause__ or error
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        return "tls", "the TLS certificate is not trusted"
    if isinstance(cause, aiohttp.ClientSSLError):
        return "tls", "the TLS handshake failed"
    if isinstance(cause, aiohttp.ClientConnectorDNSError):
        return "name_resolution", "the host name was not found"
    if isinstance(cause, aiohttp.ClientConnectorError):
        if "is not a public address" in str(cause.os_error):
            return "address_refused", str(cause.os_error)
        return "connection_lost", "could not connect"
    if isinstance(cause, aiohttp.ClientConnectionError):
        return "connection_lost", "the connection was closed before an answer"
    return "invalid_reply", f"no valid HTTP answer ({type(cause).__name__})"
