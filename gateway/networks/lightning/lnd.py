"""The merchant's own LND node, through its REST interface."""

from collections.abc import AsyncIterator, Mapping
from datetime import datetime, timedelta
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from gateway.core.clock import EPOCH
from gateway.infra.net.outbound import HttpClient, Reply
from gateway.networks.lightning.lnd_login import LndLogin
from gateway.networks.lightning.wallet import Made, Standing, Wallet, ask, decoded
from gateway.networks.node import NodeError, http_error, without_secrets

T = TypeVar("T")

# An invoice lists each part that its payer has ever tried to send.
MAX_REPLY_BYTES = 16 * 2**20
_NOT_FOUND = ("unable to locate invoice", "there are no existing invoices")


class _Error(Struct):
    message: str


class _Added(Struct):
    payment_request: str


class _Invoice(Struct):
    # Only to tell an invoice from some other server's answer.
    r_hash: bytes
    state: Literal["OPEN", "SETTLED", "CANCELED", "ACCEPTED"] = "OPEN"
    r_preimage: bytes | None = None
    amt_paid_msat: Annotated[int, Meta(ge=0)] = 0
    settle_date: Annotated[int, Meta(ge=0, le=2**35)] = 0


class Listed(Struct):
    add_index: int
    memo: str = ""
    payment_request: str = ""
    state: str = "OPEN"


class _Page(Struct):
    invoices: list[Listed]
    last_index_offset: int = 0


class Lnd(Wallet):
    def __init__(self, login: LndLogin, client: HttpClient) -> None:
        self._login = login
        self._client = client

    async def make_invoice(self, msat: int | None, seconds: int, memo: str) -> Made:
        # With `private` it tells of its unannounced channels, which may be its only ones.
        asked = {"value_msat": str(msat or 1000), "expiry": str(seconds), "private": True}
        reply = await self._ask("/v1/invoices", msgspec.json.encode(asked | {"memo": memo[:100]}))
        return Made(self._read(reply, _Added).payment_request)

    async def look_up(self, payment_hash: str, details: Mapping[str, str]) -> Standing:
        reply = await self._ask(f"/v1/invoice/{payment_hash}", None)
        if (error := decoded(reply, _Error)) and any(each in error.message for each in _NOT_FOUND):
            return Standing("unknown")
        invoice = self._read(reply, _Invoice)
        if invoice.state != "SETTLED":
            return Standing("cancelled" if invoice.state == "CANCELED" else "open")
        paid_at = EPOCH + timedelta(seconds=invoice.settle_date) if invoice.settle_date else None
        return Standing("paid", invoice.r_preimage or b"", invoice.amt_paid_msat, paid_at)

    async def made_between(self, since: datetime, until: datetime) -> AsyncIterator[Listed]:
        start, end, offset = int(since.timestamp()), int(until.timestamp()), 0
        path = f"/v1/invoices?creation_date_start={start}&creation_date_end={end}"
        while True:
            page = self._read(await self._ask(f"{path}&index_offset={offset}", None), _Page)
            if page.last_index_offset <= offset:
                return
            offset = page.last_index_offset
            for each in page.invoices:
                yield each

    async def _ask(self, path: str, body: bytes | None) -> Reply:
        headers = {"grpc-metadata-macaroon": self._login.macaroon}
        return await ask(self._client, self._login.url + path, body, headers, MAX_REPLY_BYTES)

    def _read(self, reply: Reply, shape: type[T]) -> T:
        if reply.status != 200:
            if error := decoded(reply, _Error):
                secrets = f"{self._login.macaroon}/{self._login.url}"
                raise NodeError(f'LND says "{without_secrets(error.message, secrets)}"')
            raise http_error(reply)
        if (answer := decoded(reply, shape)) is None:
            raise NodeError("it does not answer as LND's REST interface does")
        return answer
