"""Instances, and where each stands on its diagram."""

from contextlib import suppress
from typing import get_args

import msgspec

from gateway.core.errors import NotFound
from gateway.infra.db.unit import as_json
from gateway.payments.records.order_names import order_of, orders_of
from gateway.processes.decisions.listing import list_evaluations
from gateway.processes.diagrams import definitions
from gateway.processes.documents.access import downloadable
from gateway.processes.documents.storage import newest_files
from gateway.processes.engine.model import MAX_VISITS
from gateway.processes.instances import service as instances
from gateway.processes.instances import task_views
from gateway.processes.instances import view as instance_views
from gateway.processes.instances.saving import InstanceStatus
from gateway.processes.instances.view import HistoryEntry, InstanceSummary
from gateway.processes.mending.remedies import remedies_for
from gateway.web.dashboard.frame.visit import (
    PAGE_SIZE,
    Confirmation,
    Pages,
    Redirect,
    View,
    Visit,
    whole,
)
from gateway.web.dashboard.processes.definitions import Marks, actor_of

pages = Pages(needs_processes=True)

ENTRIES_SHOWN = 200
_TONES = {None: "active", "done": "done", "joined": "done", "failed": "failed", "withdrawn": None}


@pages.get("/instances", "viewer")
async def instance_list(visit: Visit) -> View:
    unit, store_id, query = visit.unit, visit.store.id, visit.query
    found = await instance_views.list_instances(
        unit,
        store_id,
        query.get("after"),
        PAGE_SIZE + 1,
        definition_id=query.get("process"),
        number=whole(query, "version"),
        status=query.get("status"),
        reference_id=query.get("payment"),
        parent_id=query.get("parent"),
    )
    return View(
        "processes/instances.html",
        processes=await definitions.list_definitions(unit, store_id),
        orders=await orders_of(unit, store_id, [each.reference_id for each in found]),
        statuses=get_args(InstanceStatus),
        **visit.paged(found, lambda instance: instance.id),
    )


@pages.get("/instances/{id}", "viewer")
async def instance_page(visit: Visit) -> View:
    unit, store_id = visit.unit, visit.store.id
    instance = await instance_views.find_instance(unit, store_id, visit.id)
    history = await instance_views.history_of(unit, instance, 0, 2 * MAX_VISITS)
    may_mend = visit.role == "owner" and instance.status not in ("completed", "cancelled")
    files = await newest_files(unit, store_id, visit.id, None, PAGE_SIZE)
    return View(
        "processes/instance.html",
        remedies=await remedies_for(unit, store_id, visit.id) if may_mend else None,
        instance=instance,
        order=await order_of(unit, store_id, instance.reference_id),
        variables=msgspec.json.format(as_json(instance.variables)),
        xml=await definitions.xml_of(unit, store_id, instance.definition_id, instance.version),
        parent=await _parent_of(visit, instance),
        called=await instance_views.list_instances(
            unit, store_id, None, PAGE_SIZE, parent_id=visit.id
        ),
        marks=_position(history),
        history=history[-ENTRIES_SHOWN:],
        left_out=len(history[:-ENTRIES_SHOWN]),
        tasks=await task_views.list_tasks(unit, store_id, None, PAGE_SIZE, instance_id=visit.id),
        files=files,
        downloadable=await downloadable(unit, store_id, actor_of(visit), files),
        evaluations=await list_evaluations(unit, store_id, None, PAGE_SIZE, instance_id=visit.id),
    )


@pages.post("/instances/{id}/suspend", "operator", instance_page)
async def suspend(visit: Visit) -> Redirect:
    await instances.suspend(visit.unit, visit.store.id, visit.id, actor_of(visit), visit.now)
    visit.audit(f"Suspended the instance {visit.id}")
    return Redirect(f"/instances/{visit.id}")


@pages.post("/instances/{id}/resume", "operator", instance_page)
async def resume(visit: Visit) -> Redirect:
    await instances.resume(visit.unit, visit.store.id, visit.id, actor_of(visit), visit.now)
    visit.audit(f"Resumed the instance {visit.id}")
    return Redirect(f"/instances/{visit.id}")


@pages.post("/instances/{id}/cancel", "operator", instance_page)
async def cancel(visit: Visit) -> Redirect:
    reason = visit.required("reason")
    await instances.cancel(visit.unit, visit.store.id, visit.id, actor_of(visit), reason, visit.now)
    instance = await instance_views.find_instance(visit.unit, visit.store.id, visit.id)
    facts = {"Process": instance.process, "Started by": instance.started_by, "Why": reason}
    consequence = "It cannot go on again. Its tasks are withdrawn, and what it has done stays done."
    visit.confirm(Confirmation("Cancel this instance?", facts, consequence, "Cancel the instance"))
    visit.audit(f"Cancelled the instance {visit.id}: {reason}")
    return Redirect(f"/instances/{visit.id}")


async def _parent_of(visit: Visit, instance: InstanceSummary) -> InstanceSummary | None:
    """Retention may have got to it first."""
    with suppress(NotFound):
        if instance.parent_id:
            return await instance_views.find_instance(
                visit.unit, visit.store.id, instance.parent_id
            )
    return None


def _position(history: list[HistoryEntry]) -> Marks:
    marks: Marks = {entry.via: {"tone": "done"} for entry in history if entry.via}
    # Open visits last, as one of them counts for more than any that has ended.
    for entry in sorted(history, key=lambda entry: entry.outcome is None):
        if entry.element:
            marks[entry.element] = {"tone": _TONES[entry.outcome]}
    return marks
