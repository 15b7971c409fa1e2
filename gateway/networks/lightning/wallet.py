"""What the gateway needs of a Lightning wallet: to make an invoice, and to look it up."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeVar

import msgspec

from gateway.infra.net.outbound import HttpClient, NoReply, Reply
from gateway.networks.node import NodeError

T = TypeVar("T")

TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Made:
    invoice: str
    # What `look_up` needs besides the payment hash.
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Standing:
    """The wallet's word, which nothing has checked yet."""

    state: Literal["open", "paid", "cancelled", "unknown"]
    preimage: bytes = b""
    # Where the wallet tells them.
    paid_msat: int | None = None
    paid_at: datetime | None = None


class Wallet(ABC):
    """Each call may raise `NodeError`, whose message holds no secret."""

    @abstractmethod
    async def make_invoice(self, msat: int | None, seconds: int, memo: str) -> Made:
        """With None, for as little as it takes. It may choose the time and the memo itself."""

    @abstractmethod
    async def look_up(self, payment_hash: str, details: Mapping[str, str]) -> Standing: ...


async def ask(
    client: HttpClient, url: str, body: bytes | None, headers: Mapping[str, str], max_bytes: int
) -> Reply:
    try:
        reply = await client.request(
            url, body, headers, seconds=TIMEOUT_SECONDS, max_bytes=max_bytes
        )
    except NoReply as error:
        raise NodeError(str(error)) from None
    if not reply.complete:
        raise NodeError("its answer was cut short, or is too large")
    return reply


def decoded(reply: Reply, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(reply.body, type=shape, strict=False)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        return None
