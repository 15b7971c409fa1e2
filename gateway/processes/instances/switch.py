"""Switches processes on or off for a store.

Off, every running instance is suspended and no event or timer starts one. On again, those
instances go on, and the events and due times in between are passed over.
"""

from datetime import datetime

from gateway.infra.db.unit import Unit
from gateway.processes.diagrams import schedules
from gateway.processes.instances import outdated_tasks, tasks
from gateway.processes.instances.waits import set_held
from gateway.processes.setup import subscriptions
from gateway.stores.store_settings import switch_processes


async def set_switch(unit: Unit, store_id: str, is_on: bool, now: datetime) -> bool:
    """False if it was so already."""
    await subscriptions.lock(unit, store_id)
    if not await switch_processes(unit, store_id, is_on):
        return False
    changed = await unit.column(
        str,
        """
        UPDATE process_instance SET status = %(to)s, is_switched_off = NOT %(on)s
        WHERE store_id = %(id)s AND status = %(was)s AND is_switched_off = %(on)s
        RETURNING id
        """,
        id=store_id,
        on=is_on,
        was="suspended" if is_on else "running",
        to="running" if is_on else "suspended",
    )
    await set_held(unit, changed, not is_on)
    await tasks.hold_for_cases(unit, store_id, not is_on)
    await schedules.switch(unit, store_id, is_on, now)
    if is_on:
        await outdated_tasks.catch_up(unit, store_id, now)
    await subscriptions.follow_feed_if_needed(unit, store_id, now)
    return True
