"""A JSON-RPC client that decodes only the fields asked for. web3 is too slow for a scan loop."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from gateway.infra.outbound import HttpClient, NoReply
from gateway.networks.node import NodeError

T = TypeVar("T")

TIMEOUT_SECONDS = 30
MAX_REPLY_BYTES = 256 * 2**20
_HEADERS = {"content-type": "application/json"}


class _Fault(Struct):
    code: int = 0


class _Reply(Struct):
    id: int | None = None
    result: Raw = Raw(b"null")
    error: _Fault | None = None


class RpcClient:
    def __init__(self, client: HttpClient, url: str) -> None:
        self._client = client
        self._url = url

    async def call(self, shape: type[T], method: str, *params: object) -> T:
        (result,) = await self.each(shape, method, [params])
        return result

    async def each(self, shape: type[T], method: str, calls: Sequence[Sequence[Any]]) -> list[T]:
        """One method, once for each set of parameters, in one batch."""
        if not calls:
            return []
        batch = [
            {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            for number, params in enumerate(calls)
        ]
        try:
            reply = await self._client.request(
                self._url,
                msgspec.json.encode(batch),
                _HEADERS,
                seconds=TIMEOUT_SECONDS,
                max_bytes=MAX_REPLY_BYTES,
            )
        except NoReply as error:
            raise NodeError(f"{method}: {error}") from None
        if reply.status != 200:
            raise NodeError(f"{method}: HTTP {reply.status}")
        try:
            replies = {each.id: each for each in msgspec.json.decode(reply.body, type=list[_Reply])}
            ordered = [replies[number] for number in range(len(calls))]
            for each in ordered:
                if each.error:
                    raise NodeError(f"{method}: error {each.error.code}")
            return [msgspec.json.decode(each.result, type=shape) for each in ordered]
        except (msgspec.DecodeError, KeyError):
            raise NodeError(f"{method}: the answer is missing or malformed") from None
