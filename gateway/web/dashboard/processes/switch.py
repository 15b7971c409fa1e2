"""The one page of processes that is there while they are switched off."""

from gateway.processes.instances.switch import set_switch
from gateway.web.dashboard.frame.visit import Confirmation, Pages, Redirect, View, Visit

pages = Pages()


@pages.get("/settings/processes", "owner")
async def switch_page(visit: Visit) -> View:
    return View("processes/switch.html")


@pages.post("/settings/processes", "owner", switch_page)
async def flip_switch(visit: Visit) -> Redirect:
    is_on = visit.required("switch") == "on"
    if not is_on:
        consequence = (
            "Running instances are suspended. Events that come while it is off never start one."
        )
        visit.confirm(
            Confirmation(
                "Switch processes off?", {"Store": visit.store.name}, consequence, "Switch them off"
            )
        )
    if await set_switch(visit.unit, visit.store.id, is_on, visit.now):
        visit.audit(f"Switched processes {'on' if is_on else 'off'}")
    return Redirect("/processes") if is_on else Redirect("/settings/processes", "saved")
