"""Keeps a role on the database's clock, and tells the stores if its machine's is wrong."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from typing import NoReturn

from gateway.core import clock
from gateway.infra.db.database import OUTAGE, Database
from gateway.infra.db.unit import LostRace, Unit
from gateway.infra.events import alerts
from gateway.stores.stores import load_store, store_ids

CHECK_SECONDS = 10
TOLERATED_SECONDS = 60


async def keep_time(database: Database, role: str) -> NoReturn:
    was_wrong = None
    while True:
        with suppress(*OUTAGE, LostRace):
            await database.read_clock()
            ahead = (clock.machine_now() - clock.now()).total_seconds()
            is_wrong = abs(ahead) > TOLERATED_SECONDS
            if is_wrong != was_wrong:
                await database.run(partial(_report, role, ahead if is_wrong else None))
                was_wrong = is_wrong
        await asyncio.sleep(CHECK_SECONDS)


async def _report(role: str, seconds_ahead: float | None, unit: Unit) -> None:
    where = f"{role} on {socket.gethostname()}"
    condition = f"clock:{where}"
    if seconds_ahead is None:
        return await alerts.clear(unit, condition)
    message = (
        f"The clock of {where} is {abs(seconds_ahead) / 60:.0f} minutes "
        f"{'ahead of' if seconds_ahead > 0 else 'behind'} the database's. Payments go by the "
        "database's clock, so check that one first, and then set the wrong one."
    )
    for store_id in await store_ids(unit):
        livemode = (await load_store(unit, store_id)).livemode
        await alerts.raise_once(
            unit, condition, store_id, livemode, "clock_wrong", message, clock.now(), link="/alerts"
        )
    return None
