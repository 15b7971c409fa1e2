"""The files that tasks take, and the links by which outsiders hand them in."""

from gateway.core.errors import Forbidden
from gateway.processes.documents import access, storage
from gateway.processes.documents.kinds import read_upload
from gateway.processes.instances.task_files import TaskFiles
from gateway.processes.instances.task_links import LIFETIME
from gateway.web.common.downloads import BYTES, Download
from gateway.web.dashboard.frame.visit import (
    PAGE_SIZE,
    Confirmation,
    Pages,
    Redirect,
    Secret,
    View,
    Visit,
)
from gateway.web.dashboard.processes.definitions import actor_of
from gateway.web.dashboard.processes.tasks import task_page

pages = Pages(needs_processes=True)


@pages.get("/files", "operator")
async def file_list(visit: Visit) -> View:
    unit, store_id = visit.unit, visit.store.id
    found = await storage.newest_files(
        unit, store_id, None, visit.query.get("after"), PAGE_SIZE + 1
    )
    return View(
        "processes/files.html",
        downloadable=await access.downloadable(unit, store_id, actor_of(visit), found),
        used=await storage.bytes_used(unit, store_id),
        most_mb=visit.services.settings.processes.files_mb,
        **visit.paged(found, lambda file: file.id),
    )


@pages.get("/files/{id}", "operator")
async def download(visit: Visit) -> Download:
    file = await storage.find_file(visit.unit, visit.store.id, visit.id)
    if not await access.downloadable(visit.unit, visit.store.id, actor_of(visit), [file]):
        raise Forbidden(access.REFUSAL)
    visit.audit(f"Downloaded the file {file.name} of the task {file.task_id}")
    return Download(file.name, storage.content_of(visit.services.database, file), BYTES)


@pages.post("/files/{id}/delete", "operator", file_list)
async def delete(visit: Visit) -> Redirect:
    file = await storage.find_file(visit.unit, visit.store.id, visit.id)
    await _of_task(visit, file.task_id).remove(file)
    facts, follows = {"File": file.name, "From": file.added_by}, "It is then only in your backups."
    visit.confirm(Confirmation("Delete this file?", facts, follows, "Delete the file"))
    return Redirect(f"/tasks/{file.task_id}", "removed")


@pages.post("/tasks/{id}/attach", "operator", task_page, takes_upload=True)
async def attach(visit: Visit) -> Redirect:
    upload = read_upload(visit.form.get("file_name", ""), visit.upload or b"")
    await _of_task(visit, visit.id).attach(visit.form.get("field"), upload, visit.services.settings)
    return Redirect(f"/tasks/{visit.id}", "saved")


@pages.post("/tasks/{id}/share", "operator", task_page)
async def share(visit: Visit) -> Redirect:
    message = visit.required("message") if "message" in visit.form else None
    link = await _of_task(visit, visit.id).share(message, LIFETIME, visit.services.settings)
    advice = f"Send it to the outsider. Whoever has it can hand files in, for {LIFETIME.days} days."
    return Redirect(f"/tasks/{visit.id}", secret=Secret("The task's link", advice, link.url))


@pages.post("/tasks/{id}/unshare", "operator", task_page)
async def unshare(visit: Visit) -> Redirect:
    await _of_task(visit, visit.id).unshare()
    return Redirect(f"/tasks/{visit.id}", "saved")


def _of_task(visit: Visit, task_id: str) -> TaskFiles:
    return TaskFiles(visit.unit, visit.store.id, task_id, actor_of(visit), visit.now)
