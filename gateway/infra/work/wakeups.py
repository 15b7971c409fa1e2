"""Loops that sleep until a NOTIFY or a timer says that there may be work."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NoReturn

from gateway.infra.db.database import OUTAGE, WAKE_CHANNEL, Database, first_line
from gateway.infra.db.unit import LostRace, Unit

log = logging.getLogger(__name__)

RECONNECT_SECONDS = 1
# With no news for this long, polls are thinned out, as they are most of what idling costs.
QUIET_AFTER_SECONDS = 15
QUIET_POLL_SECONDS = 1.9

# The loops that run in this process.
_served: dict[str, asyncio.Event] = {}


def wake_at_once(unit: Unit, topic: str) -> None:
    """If this process serves the topic, its loop need not wait for the next bunch of NOTIFYs."""
    unit.wakes.add(topic)
    if woken := _served.get(topic):
        unit.if_committed.append(woken.set)


class Wakeups:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._topics: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._heard_at = self._woken_at = time.monotonic()

    async def poll(self) -> None:
        now = time.monotonic()
        is_quiet = now - self._heard_at > QUIET_AFTER_SECONDS
        if not is_quiet or now - self._woken_at >= QUIET_POLL_SECONDS:
            self._wake_all()

    def _wake_all(self) -> None:
        self._woken_at = time.monotonic()
        for topic in self._topics.values():
            topic.set()

    async def listen(self) -> NoReturn:
        while True:
            try:
                async with self._database.session() as connection:
                    await connection.execute(f"LISTEN {WAKE_CHANNEL}")
                    self._wake_all()
                    async for notice in connection.notifies():
                        self._heard_at = time.monotonic()
                        for topic in notice.payload.split():
                            self._topics[topic].set()
            except OUTAGE:
                await asyncio.sleep(RECONNECT_SECONDS)

    async def serve(self, topic: str, step: Callable[[], Awaitable[bool]]) -> NoReturn:
        """Runs `step` at each wake-up, and again for as long as it says there is more."""
        woken = _served[topic] = self._topics[topic]
        while True:
            woken.clear()
            try:
                more = await step()
            except LostRace:
                more = False
            except OUTAGE as error:
                log.warning("The database is not available: %s", first_line(error))
                more = False
            if not more:
                await woken.wait()
