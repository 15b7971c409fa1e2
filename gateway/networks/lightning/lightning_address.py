"""A Lightning address: LUD-16 finds it, LUD-06 gives an invoice, and LUD-21 tells its state."""

import asyncio
import math
import re
from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar
from urllib.parse import urljoin, urlsplit

from msgspec import Meta, Struct

from gateway.core.errors import Invalid
from gateway.core.validation import check_url
from gateway.infra.net.outbound import HttpClient, Reply
from gateway.networks.lightning.wallet import TIMEOUT_SECONDS, Made, Standing, Wallet, ask, decoded
from gateway.networks.node import NodeError, http_error, without_secrets

T = TypeVar("T")

# An address on the merchant's own domain is often a redirect to their provider.
MOST_REDIRECTS = 3
# An address's description may hold a picture of 137 KB.
MAX_REPLY_BYTES = 256 * 1024
# For a provider that wants fewer calls, and does not say how long to wait.
THROTTLED_SECONDS = 10
_LOOPBACK = "127.0.0.1"

_Link = Annotated[str, Meta(max_length=2000)]
# Some providers write them as 1e3.
_Msat = Annotated[float, Meta(ge=0, le=1e21)]


class _Error(Struct):
    status: Literal["ERROR"]
    reason: str = ""


class _Terms(Struct, rename="camel"):
    tag: Literal["payRequest"]
    callback: _Link
    min_sendable: _Msat
    max_sendable: _Msat


class _Made(Struct):
    pr: str
    verify: _Link | None = None


class _Verified(Struct):
    settled: bool
    preimage: str | None = None


class _NotFound(NodeError):
    pass


class LightningAddress(Wallet):
    def __init__(self, address: str, guarded: HttpClient, livemode: bool) -> None:
        self._name, _, self._host = address.partition("@")
        self._client = guarded
        self._livemode = livemode

    async def make_invoice(self, msat: int | None, seconds: int, memo: str) -> Made:
        made = await self.ask_for_invoice(msat)
        if not made.verify:
            raise NodeError(
                "its provider gives no verify link (LUD-21), so a payment could not be seen"
            )
        return Made(made.pr, {"verify": self._checked(made.verify)})

    async def ask_for_invoice(self, msat: int | None) -> _Made:
        scheme = "http" if self._is_a_local_test(self._host.partition(":")[0]) else "https"
        try:
            url = f"{scheme}://{self._host}/.well-known/lnurlp/{self._name}"
            terms = await self._get(url, _Terms)
        except _NotFound:
            raise NodeError(f"{self._host} knows no such Lightning address") from None
        least, most = max(math.ceil(terms.min_sendable / 1000), 1), int(terms.max_sendable // 1000)
        msat = msat or least * 1000
        if msat < least * 1000:
            cause = f"the store's Lightning wallet takes {least:,} satoshis or more"
            raise Invalid("amount", cause, "amount_too_small")
        if msat > most * 1000:
            cause = f"the store's Lightning wallet takes {most:,} satoshis at most"
            raise Invalid("amount", cause, "amount_too_large")
        callback = terms.callback.partition("#")[0]
        return await self._get(f"{callback}{'&' if '?' in callback else '?'}amount={msat}", _Made)

    async def look_up(self, payment_hash: str, details: Mapping[str, str]) -> Standing:
        try:
            verified = await self._get(details["verify"], _Verified)
        except _NotFound:
            return Standing("unknown")
        if not verified.settled:
            return Standing("open")
        is_hex = re.fullmatch("[0-9a-fA-F]{64}", preimage := verified.preimage or "")
        return Standing("paid", bytes.fromhex(preimage) if is_hex else b"")

    async def _get(self, url: str, shape: type[T]) -> T:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply = await self._follow(url)
        except TimeoutError:
            raise NodeError(f"no answer within {TIMEOUT_SECONDS} seconds") from None
        error = decoded(reply, _Error)
        if reply.status == 404 or (error and "not found" in error.reason.lower()):
            raise _NotFound("its provider does not find what it linked to")
        if error and reply.status != 429:
            raise NodeError(f'its provider says "{without_secrets(error.reason, "")}"')
        if reply.status != 200:
            raise http_error(reply, THROTTLED_SECONDS if reply.status == 429 else 0)
        if (answer := decoded(reply, shape)) is None:
            raise NodeError("its host does not answer as that of a Lightning address does")
        return answer

    async def _follow(self, url: str) -> Reply:
        for _ in range(MOST_REDIRECTS + 1):
            reply = await ask(self._client, self._checked(url), None, {}, MAX_REPLY_BYTES)
            if not 300 < reply.status < 400 or "location" not in reply.headers:
                return reply
            try:
                url = urljoin(url, reply.headers["location"])
            except ValueError:
                url = ""
        raise NodeError("its host redirects too often")

    def _checked(self, url: str) -> str:
        try:
            parts = urlsplit(url := check_url("link", url))
        except Invalid:
            raise NodeError("its provider gave a link that is no URL") from None
        if parts.scheme != "https" and not self._is_a_local_test(parts.hostname):
            raise NodeError("its provider gave a link that is not https")
        return url

    def _is_a_local_test(self, host: str | None) -> bool:
        return host == _LOOPBACK and not self._livemode
