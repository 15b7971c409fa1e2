"""A JSON-RPC client that decodes only the fields asked for, and fits its batches to the node.

web3 and python-bitcoinlib have clients of their own, which are too slow for a scan loop.
"""

import asyncio
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from gateway.infra.net.outbound import HttpClient
from gateway.networks.node import (
    QUOTA_EXHAUSTED,
    NodeError,
    NodeTimeout,
    QuotaExhausted,
    Throttled,
    fetch,
    http_error,
    without_secrets,
)
from gateway.networks.pace import Pace

T = TypeVar("T")
Params = Sequence[Any]

ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 1
# After so long with every call throttled, another node should be tried.
THROTTLE_PATIENCE_SECONDS = 8
REQUESTS_AT_ONCE = 4
# Until the size of a method's answers is known.
FIRST_BATCH = 4
BATCH_BYTES = 4 * 2**20
FORGET_BATCH_LIMIT_SECONDS = 600

# Providers agree on neither codes nor wording.
_THROTTLED = re.compile(r"rate.?limit|request rate|too many req|capacity|per second|throttl", re.I)
_EXHAUSTED = re.compile(r"(daily|monthly).{0,30}(limit|exceed|quota)|out of credits", re.I)
_BATCH_TOO_LARGE = re.compile(r"batch|response too large|response is too big", re.I)


class RpcFault(NodeError):
    """The node understood the call, and says that it cannot answer it."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class _Error(Struct):
    code: int = 0
    message: str = ""


class _Reply(Struct):
    id: int | str | None = None
    result: Raw = Raw(b"null")
    error: _Error | None = None


_decode_replies = msgspec.json.Decoder(list[_Reply] | _Reply).decode


class _BatchRefused(Exception):
    pass


class RpcClient:
    def __init__(
        self,
        client: HttpClient,
        url: str,
        max_batch: int = 100,
        headers: Callable[[], Mapping[str, str]] = dict,
        tally: Counter[str] | None = None,
    ) -> None:
        self._client = client
        self._tally = Counter[str]() if tally is None else tally
        self._pace = Pace()
        self._url = url
        self._headers = headers
        self._max_batch = max_batch
        # By method, as some providers batch all but a few.
        self._batch_limits: dict[str, int] = {}
        self._limits_expire = 0.0
        # By the shape asked for: one method gives both headers and whole blocks.
        self._bytes_per_call: dict[tuple[str, object], float] = {}

    async def call(self, shape: type[T], method: str, *params: object) -> T:
        (result,) = await self.each(shape, method, [params])
        return result

    async def each(self, shape: type[T], method: str, calls: Sequence[Params]) -> list[T]:
        """One method, once for each set of parameters. Anything short of all answers raises."""
        results = []
        for params, result in zip(calls, await self.try_each(shape, method, calls), strict=True):
            # Behind a balancer, the next try may reach a node that has the block.
            for _ in range(ATTEMPTS - 1):
                if isinstance(result, RpcFault):
                    await asyncio.sleep(FIRST_PAUSE_SECONDS)
                    (result,) = await self.try_each(shape, method, [params])
            if isinstance(result, RpcFault):
                raise result
            results.append(result)
        return results

    async def try_each(
        self, shape: type[T], method: str, calls: Sequence[Params]
    ) -> list[T | RpcFault]:
        """For calls that may rightly be refused. A null is a fault unless `shape` allows it."""
        results: dict[int, T | RpcFault] = {}
        waiting = deque(range(len(calls)))
        decode = msgspec.json.Decoder(shape).decode

        async def work_through() -> None:
            while waiting:
                numbers = [
                    waiting.popleft()
                    for _ in range(min(self._batch_size(method, shape), len(waiting)))
                ]
                try:
                    replies = await self._send(
                        method, {number: calls[number] for number in numbers}
                    )
                except _BatchRefused:
                    limit = self._batch_limits.get(method, self._max_batch)
                    self._batch_limits[method] = min(limit, len(numbers) // 2)
                    self._limits_expire = time.monotonic() + FORGET_BATCH_LIMIT_SECONDS
                    waiting.extendleft(reversed(numbers))
                    continue
                size = sum([len(reply.result) for reply in replies.values()])
                self._bytes_per_call[method, shape] = size / len(numbers)
                for number in numbers:
                    results[number] = self._result(method, replies[number], decode)

        if len(calls) <= 1:
            await work_through()
        else:
            await _all_or_first_error([work_through() for _ in range(REQUESTS_AT_ONCE)])
        return [results[number] for number in range(len(calls))]

    def _batch_size(self, method: str, shape: object) -> int:
        if time.monotonic() > self._limits_expire:
            self._batch_limits.clear()
        limit = self._batch_limits.get(method, self._max_batch)
        usual = self._bytes_per_call.get((method, shape))
        return min(max(int(BATCH_BYTES / usual), 1) if usual else FIRST_BATCH, limit)

    def _result(self, method: str, reply: _Reply, decode: Callable[[Raw], T]) -> T | RpcFault:
        if error := reply.error:
            message = without_secrets(error.message, self._url)
            return RpcFault(f"{method}: {message} ({error.code})", error.code)
        try:
            return decode(reply.result)
        except (msgspec.DecodeError, RecursionError):
            what = "null" if bytes(reply.result) == b"null" else "malformed"
            return RpcFault(f"{method}: the answer is {what}", 0)

    async def _send(self, method: str, calls: Mapping[int, Params]) -> dict[int, _Reply]:
        """Keeps what is answered, and asks again for what was throttled or lost on the way."""
        replies: dict[int, _Reply] = {}
        failures, served_at = 0, time.monotonic()
        while missing := [number for number in calls if number not in replies]:
            turn = missing[: self._pace.share_of(len(missing))]
            await self._pace.wait_for_turn(len(turn))
            try:
                if answers := await self._post(method, {n: calls[n] for n in turn}):
                    replies |= answers
                    served_at = time.monotonic()
                    self._pace.note_served(len(answers))
                    self._tally[method] += len(answers)
                if len(answers) < len(turn):
                    raise Throttled("it is throttling us")
            except QuotaExhausted:
                self._tally[QUOTA_EXHAUSTED] += 1
                raise
            except Throttled as error:
                wait = error.retry_after_seconds
                if time.monotonic() + wait - served_at > THROTTLE_PATIENCE_SECONDS:
                    raise Throttled(f"{method}: {error}", wait) from None
                self._pace.note_refusal(wait)
            except NodeError as error:
                failures, wait = failures + 1, error.retry_after_seconds
                is_slow = wait > LONGEST_PAUSE_SECONDS or isinstance(error, NodeTimeout)
                if is_slow or failures == ATTEMPTS:
                    raise type(error)(f"{method}: {error}", wait) from None
                await asyncio.sleep(max(FIRST_PAUSE_SECONDS * failures, wait))
        return replies

    async def _post(self, method: str, calls: Mapping[int, Params]) -> dict[int, _Reply]:
        batch = [{"jsonrpc": "2.0", "id": n, "method": method, "params": calls[n]} for n in calls]
        is_batch = len(batch) > 1
        headers = {"content-type": "application/json", **self._headers()}
        body = msgspec.json.encode(batch if is_batch else batch[0])
        reply = await fetch(self._client, self._url, body, headers)
        if reply.status == 429 and _EXHAUSTED.search(reply.body[:1000].decode("latin-1")):
            raise QuotaExhausted
        if reply.status in (402, 429):
            raise http_error(reply)
        try:
            decoded = _decode_replies(reply.body)
        except (msgspec.DecodeError, RecursionError):
            if is_batch and reply.status in (400, 403, 405, 413, 422):
                raise _BatchRefused from None
            raise (
                NodeError("it is not JSON-RPC") if reply.status == 200 else http_error(reply)
            ) from None

        replies = decoded if isinstance(decoded, list) else [decoded]
        if any(_provider_says(each, _EXHAUSTED) for each in replies):
            raise QuotaExhausted
        served = [each for each in replies if not _is_throttled(each)]
        answers = {n: each for each in served if isinstance(n := each.id, int) and n in calls}
        if not is_batch:
            # Bitcoin Core sends its errors with HTTP 500, and some providers send them with no id.
            if served and served[0].error:
                return dict.fromkeys(calls, served[0])
            if len(served) == len(replies) and not answers and reply.status == 200:
                raise NodeError("it did not answer the call")
        elif len(served) == len(replies) and (
            len(answers) < len(calls)
            or any(each.error and _BATCH_TOO_LARGE.search(each.error.message) for each in served)
        ):
            raise _BatchRefused
        if reply.status != 200:
            raise http_error(reply)
        return answers


def _is_throttled(reply: _Reply) -> bool:
    return bool(reply.error and reply.error.code == 429) or _provider_says(reply, _THROTTLED)


def _provider_says(reply: _Reply, words: re.Pattern[str]) -> bool:
    """The text of a revert is a contract's, and may say anything."""
    error = reply.error
    return bool(error and "revert" not in error.message.lower() and words.search(error.message))


async def _all_or_first_error(jobs: Sequence[Coroutine[None, None, None]]) -> None:
    """Not a task group: before Python 3.13, one that fails loses count of its caller's
    cancellations, and the caller, who goes on to the next node, could miss its time limit."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for task in tasks:
            task.cancel()
    for task in ended:
        task.result()
