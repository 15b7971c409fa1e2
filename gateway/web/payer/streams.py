"""Server-sent events for open checkouts.

A stream carries only its payment's stamp, and the page fetches itself when that is news. So there
is no history to replay after a dropped connection, and one statement checks on all streams.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from litestar.types import Receive, Send

from gateway.chain.poll_requests import note_open_checkouts
from gateway.core import clock
from gateway.core.errors import NotFound, Unavailable
from gateway.infra.db.database import OUTAGE, Database
from gateway.infra.requests.rate_limits import too_many_requests
from gateway.payments.records.stamps import changed_stamps
from gateway.web.payer.public_limits import LOCAL_CLIENTS

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.5
# How often the watchers are told that a payer is still there.
NOTE_SECONDS = 10
# Under the minute after which proxies drop a quiet connection. The page expects it too.
HEARTBEAT_SECONDS = 20
MAX_STREAMS_PER_CLIENT = 50
RETRY_SECONDS = 30

_HEADERS = [
    (b"content-type", b"text/event-stream"),
    # Both keep a proxy from holding events back, to compress or to buffer them.
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]


@dataclass
class _Watch:
    stamp: str
    listeners: set[asyncio.Event] = field(default_factory=set)

    def wake(self) -> None:
        for listener in self.listeners:
            listener.set()


class Streams:
    def __init__(self, database: Database, capacity: int) -> None:
        self._database = database
        self._capacity = capacity
        self._count = 0
        self._of_client: Counter[str] = Counter()
        self._watches: dict[str, _Watch] = {}
        self._checker: asyncio.Task[None] | None = None
        self._is_closing = False
        self._noted: set[str] = set()
        self._note_at = 0.0

    async def serve(self, payment_id: str, client: str, receive: Receive, send: Send) -> None:
        """Runs until the payer leaves or the server stops."""
        with self._place_for(client):
            async with self._database.unit() as unit:
                stamps = await changed_stamps(unit, {payment_id: ""})
            if not stamps:
                raise NotFound("payment")
            with self._listening(payment_id, stamps[payment_id]) as (watch, woken):
                await self._relay(watch, woken, receive, send)

    async def close(self) -> None:
        """Ends every stream, which the server would otherwise wait for."""
        self._is_closing = True
        for watch in self._watches.values():
            watch.wake()
        if self._checker:
            self._checker.cancel()

    @contextmanager
    def _place_for(self, client: str) -> Iterator[None]:
        if self._is_closing or self._count >= self._capacity:
            raise Unavailable("unavailable", "No more streams can be opened.", RETRY_SECONDS)
        if self._of_client[client] >= MAX_STREAMS_PER_CLIENT and client not in LOCAL_CLIENTS:
            raise too_many_requests(RETRY_SECONDS)
        self._count += 1
        self._of_client[client] += 1
        try:
            yield
        finally:
            self._count -= 1
            self._of_client[client] -= 1
            if not self._of_client[client]:
                del self._of_client[client]

    @contextmanager
    def _listening(self, payment_id: str, stamp: str) -> Iterator[tuple[_Watch, asyncio.Event]]:
        watch, woken = self._watches.setdefault(payment_id, _Watch(stamp)), asyncio.Event()
        watch.listeners.add(woken)
        if self._checker is None or self._checker.done():
            self._checker = asyncio.create_task(self._check_while_watched())
        try:
            yield watch, woken
        finally:
            watch.listeners.remove(woken)
            if not watch.listeners:
                del self._watches[payment_id]

    async def _relay(
        self, watch: _Watch, woken: asyncio.Event, receive: Receive, send: Send
    ) -> None:
        left = asyncio.create_task(_until_disconnected(receive))
        left.add_done_callback(lambda _: woken.set())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            while not left.done() and not self._is_closing:
                woken.clear()
                event = f"data: {watch.stamp}\n\n".encode()
                await send({"type": "http.response.body", "body": event, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(HEARTBEAT_SECONDS):
                        await woken.wait()
            if not left.done():
                await send({"type": "http.response.body", "body": b"", "more_body": False})
        finally:
            left.cancel()

    async def _check_while_watched(self) -> None:
        while self._watches:
            try:
                await self._check()
            except OUTAGE:
                pass  # The next check makes up for this one.
            except Exception:
                log.exception("Open checkouts could not be checked")
            await asyncio.sleep(CHECK_SECONDS)

    async def _check(self) -> None:
        known = {payment_id: watch.stamp for payment_id, watch in self._watches.items()}
        async with self._database.unit() as unit:
            changed = await changed_stamps(unit, known)
            if time.monotonic() >= self._note_at or not known.keys() <= self._noted:
                await note_open_checkouts(unit, known, clock.now())
                self._noted, self._note_at = set(known), time.monotonic() + NOTE_SECONDS
        for payment_id, stamp in changed.items():
            if watch := self._watches.get(payment_id):
                watch.stamp = stamp
                watch.wake()


async def _until_disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
