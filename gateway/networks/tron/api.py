"""java-tron's HTTP API, which TronGrid offers too. Messages never hold the URL or the key."""

import asyncio
import re
import time
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
from msgspec import Struct

from gateway.infra.net.outbound import HttpClient, Reply
from gateway.networks.node import (
    QUOTA_EXHAUSTED,
    NodeError,
    QuotaExhausted,
    Throttled,
    fetch,
    http_error,
    without_secrets,
)
from gateway.networks.tron.addresses import hex_of

T = TypeVar("T")

SUSPENDED_SECONDS = 30
CHECK_SECONDS = 8
# A node sends its errors with HTTP 200.
_ERROR = re.compile(rb'"[Ee]rror"\s*:\s*"((?:[^"\\]|\\.)*)')


class TronApi:
    def __init__(
        self, client: HttpClient, url: str, tally: Counter[str], key: str = "", per_second: int = 0
    ) -> None:
        self._client, self._url, self._tally, self._key = client, url, tally, key
        # When the last second's worth of calls went out, or will. Only TronGrid has a limit.
        self._turns = deque[float](maxlen=per_second)

    async def post(self, shape: type[T], path: str, **params: object) -> T:
        return _decode(shape, path, await self._ask(path, path, "", msgspec.json.encode(params)))

    async def find(self, shape: type[T], path: str, **params: object) -> T | None:
        """Only an empty object says that there is no such thing."""
        body = await self._ask(path, path, "", msgspec.json.encode(params))
        return None if body.strip() == b"{}" else _decode(shape, path, body)

    async def history(self, shape: type[T], address: str, kind: str, **params: object) -> T:
        name, path = f"v1/{kind}", f"v1/accounts/{address}/{kind}"
        return _decode(shape, name, await self._ask(name, path, urlencode(params), None))

    async def _ask(self, name: str, path: str, query: str, body: bytes | None) -> bytes:
        base = urlsplit(self._url)
        query = "&".join(filter(None, (base.query, query)))
        url = base._replace(path=f"{base.path.rstrip('/')}/{path}", query=query).geturl()
        headers = {"content-type": "application/json"}
        if self._key:
            headers["tron-pro-api-key"] = self._key
        await self._wait_for_turn()
        reply = await fetch(self._client, url, body, headers)
        self._raise_refusal(name, reply)
        self._tally[name] += 1
        return reply.body

    async def _wait_for_turn(self) -> None:
        now, turns = time.monotonic(), self._turns
        turn = max(now, turns[0] + 1) if turns and len(turns) == turns.maxlen else now
        turns.append(turn)
        await asyncio.sleep(turn - now)

    def _raise_refusal(self, name: str, reply: Reply) -> None:
        start = reply.body[:1000]
        error = _ERROR.search(start)
        if error and b"daily usage" in error[1]:
            self._tally[QUOTA_EXHAUSTED] += 1
            raise QuotaExhausted
        if reply.status == 429 or (error and re.search(rb"frequency|rate exceeded", error[1])):
            wait = http_error(reply, SUSPENDED_SECONDS).retry_after_seconds
            advice = "" if self._key or not self._turns.maxlen else ". Set a trongrid_key"
            raise Throttled(f"it wants fewer calls a second{advice}", wait)
        if reply.status in (401, 403) and self._key:
            raise NodeError(f"HTTP {reply.status}: it refuses the trongrid_key")
        if reply.status != 200:
            raise http_error(reply)
        if start.startswith(b"this API is closed"):
            raise NodeError("it is a lite node, which needs openHistoryQueryWhenLiteFN = true")
        if error:
            message = error[1].decode("ascii", "ignore")
            message = message.replace(self._key, "...") if self._key else message
            raise NodeError(f"{name}: {without_secrets(message, self._url)}")


def _decode(shape: type[T], name: str, body: bytes) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise NodeError(f"{name}: the answer is not one of Tron's HTTP API") from None


class _Account(Struct):
    type: str = "Normal"


async def is_contract(apis: Iterable[TronApi], address: str) -> bool | None:
    """None if no node answers."""
    for api in apis:
        with suppress(NodeError, TimeoutError):
            async with asyncio.timeout(CHECK_SECONDS):
                account = await api.post(_Account, "wallet/getaccount", address=hex_of(address))
            return account.type == "Contract"
    return None
