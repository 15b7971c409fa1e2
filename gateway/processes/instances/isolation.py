"""Keeps a fault with one instance from ending the worker, which also serves every payment."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from gateway.core.errors import Conflict
from gateway.infra.db.transient_errors import will_pass
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.payments.records.order_names import order_of
from gateway.processes.instances import service as instances
from gateway.processes.setup.authority import Actor
from gateway.stores.stores import load_store

log = logging.getLogger(__name__)

GATEWAY = Actor("", "the gateway, after a fault")


@asynccontextmanager
async def contained(
    unit: Unit, store_id: str, what: str, now: datetime, instance_id: str | None = None
) -> AsyncIterator[None]:
    """Undoes the block and suspends its instance, to be resumed once the fault is mended."""
    try:
        async with unit.savepoint():
            yield
    except Exception as fault:
        if will_pass(fault):
            raise
        log.exception("Could not %s", what)
        if instance_id:
            with suppress(Conflict):
                await instances.suspend(unit, store_id, instance_id, GATEWAY, now)
        livemode = (await load_store(unit, store_id)).livemode
        message = f"The gateway could not {what}; see its log."
        about = {"instance_id": instance_id} if instance_id else {}
        sql = "SELECT max(reference_id) FROM process_instance WHERE id = %(id)s"
        (reference_id,) = await unit.column(str, sql, id=instance_id)
        raise_alert(
            unit,
            store_id,
            livemode,
            "process_failed",
            message,
            now,
            link=f"/instances/{instance_id}" if instance_id else "/processes",
            order=await order_of(unit, store_id, reference_id),
            **about,
        )
