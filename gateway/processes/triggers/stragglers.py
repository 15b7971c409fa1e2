"""Makes up for what reading the event feed cannot do, as it reads each event once.

A task may open just after its subject was decided, and a payment may be held before any process
listens for that.
"""

from datetime import datetime

from msgspec import Struct

from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.processes.engine.variables import as_variables, decode_json
from gateway.processes.instances import outdated_tasks
from gateway.processes.setup import subscriptions
from gateway.processes.triggers.due import start_for_event


class _Missed(Struct):
    definition_id: str
    latest_version: int
    body: str


async def look_for_stragglers(database: Database) -> None:
    async with database.unit() as unit:
        store_ids = await unit.column(str, "SELECT store_id FROM process_feed")
    for store_id in store_ids:
        async with database.unit() as unit:
            await take_up_stragglers(unit, store_id, clock.now())


async def take_up_stragglers(unit: Unit, store_id: str, now: datetime) -> None:
    await subscriptions.lock(unit, store_id)
    await outdated_tasks.catch_up(unit, store_id, now)
    missed = await unit.rows(
        _Missed,
        """
        SELECT definition_id, latest_version, event.body
        FROM process_feed AS feed
        JOIN process_subscription AS subscription USING (store_id)
        JOIN process_definition AS definition ON definition.id = definition_id
        JOIN payment ON payment.store_id = feed.store_id AND screening ->> 'status' = 'open'
        JOIN event ON event.payment_id = payment.id AND event.type = event_type
        WHERE feed.store_id = %(store_id)s AND event_type = 'screening.opened'
          AND strpos(event.body, screening ->> 'id') > 0
          -- The feed has yet to come to those after its position.
          AND event.position <= feed.position
          AND NOT EXISTS (
              SELECT FROM process_instance
              WHERE reference_id = payment.id AND event_id = event.id
                AND definition_id = definition.id
          )
        ORDER BY event.position
        """,
        store_id=store_id,
    )
    for each in missed:
        variables = as_variables(decode_json(each.body))
        await start_for_event(unit, store_id, each.definition_id, each.latest_version, variables)
