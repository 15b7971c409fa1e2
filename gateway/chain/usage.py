"""How many calls each network's nodes have been asked, by all roles together."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NoReturn

from msgspec import Struct

from gateway.core import clock
from gateway.infra.db.database import OUTAGE, Database
from gateway.infra.db.unit import LostRace, Unit, as_json
from gateway.networks.network import Network
from gateway.networks.node import QUOTA_EXHAUSTED

RECORD_SECONDS = 5
DAY = timedelta(days=1)
# A node that has a stand-in is tried again within five minutes.
EXHAUSTED_FOR = timedelta(minutes=6)


class Usage(Struct):
    calls_a_day: int
    is_quota_exhausted: bool


async def keep_recording_calls(database: Database, networks: Mapping[str, Network]) -> NoReturn:
    while True:
        await asyncio.sleep(RECORD_SECONDS)
        for network in list(networks.values()):
            with suppress(*OUTAGE, LostRace):
                await _record_calls(database, network, clock.now())


async def _record_calls(database: Database, network: Network, now: datetime) -> None:
    if not (calls := network.calls.copy()):
        return
    async with database.unit() as unit:
        await unit.execute(
            """
            WITH too_old AS (
                DELETE FROM node_usage WHERE network = %(network)s AND hour < %(first_kept)s
            )
            INSERT INTO node_usage AS old (network, hour, method, calls, last_at)
            SELECT %(network)s, date_trunc('hour', %(now)s), key, value::bigint, %(now)s
            FROM json_each_text(%(calls)s)
            ORDER BY key
            ON CONFLICT (network, hour, method) DO UPDATE
            SET calls = old.calls + excluded.calls, last_at = excluded.last_at
            """,
            network=network.name,
            calls=as_json(calls),
            now=now,
            first_kept=now - DAY,
        )
    network.calls -= calls


async def load_usage(unit: Unit, network: str, now: datetime) -> Usage:
    """Of the last 24 hours."""
    (usage,) = await unit.rows(
        Usage,
        """
        SELECT coalesce(sum(calls) FILTER (WHERE method <> %(refused)s), 0) AS calls_a_day,
               count(*) FILTER (
                   WHERE method = %(refused)s AND last_at > %(lately)s
               ) > 0 AS is_quota_exhausted
        FROM node_usage
        WHERE network = %(network)s AND hour >= %(since)s
        """,
        network=network,
        refused=QUOTA_EXHAUSTED,
        since=now - DAY,
        lately=now - EXHAUSTED_FOR,
    )
    return usage
