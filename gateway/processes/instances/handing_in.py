"""What an outsider can do with a task's link: add files, take their own back, and finish."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from gateway.core.errors import Conflict, Invalid, NotFound
from gateway.infra.db.unit import Unit
from gateway.infra.requests.rate_limits import Allowance, spend
from gateway.processes.diagrams.model import FormField
from gateway.processes.documents import storage
from gateway.processes.documents.kinds import Upload
from gateway.processes.documents.storage import FileObject, Shelf
from gateway.processes.engine.forms import read_answers
from gateway.processes.instances import saving, task_links, tasks
from gateway.processes.instances.task_actions import record, store_completion
from gateway.processes.instances.task_links import Link
from gateway.processes.instances.tasks import LogEntry, Task
from gateway.processes.setup.teams import OWNERS, members_of_team

OUTSIDER = "An outsider"
FINISHED = "handed it in"
FORMS_PER_HOUR = 60
# Stands in for the form of a task that has no file field. No field of a diagram has this name.
ANY_FILES = FormField("-", "", "file", required=True)

Standing = Literal["open", "paused", "received", "closed"]


@dataclass(frozen=True)
class HandIn:
    unit: Unit
    link: Link
    task: Task
    standing: Standing
    now: datetime

    @classmethod
    async def look_up(cls, unit: Unit, token: str, now: datetime) -> "HandIn":
        link = await task_links.find_link(unit, token)
        task = await tasks.load_task(unit, link.task_id)
        return cls(unit, link, task, await _standing(unit, link, task, now), now)

    @classmethod
    async def hold(cls, unit: Unit, token: str, now: datetime) -> "HandIn":
        """For a change. The link is read again under the lock, as it may just have been ended."""
        link = await task_links.find_link(unit, token)
        if not await saving.lock_with_task(unit, link.store_id, link.task_id):
            await tasks.lock_task(unit, link.store_id, link.task_id)
        if (held := await cls.look_up(unit, token, now)).standing != "open":
            raise Conflict("link_closed", "This link takes nothing now.")
        return held

    @property
    def form(self) -> list[FormField]:
        """Only a task that was drawn for an outsider shows more than its file fields."""
        if self.task.request is None:
            return self.task.file_fields or [ANY_FILES]
        return self.task.form

    def place_for(self, field: FormField) -> str | None:
        return None if field is ANY_FILES else field.name

    async def count_form(self) -> None:
        key, renews_at = f"hand-ins {self.task.id}", self.now + timedelta(hours=1)
        await spend(self.unit, [Allowance(key, FORMS_PER_HOUR, renews_at)])

    async def files(self) -> list[FileObject]:
        """Never the team's, nor those of an earlier link, which somebody else may have had."""
        return await storage.files_by_link(self.unit, self.task.id, self.link.digest)

    async def add(self, field: FormField, upload: Upload, store_limit_mb: int) -> None:
        shelf = Shelf(self.link.store_id, self.task.id, OUTSIDER, self.link.digest, store_limit_mb)
        await shelf.put(self.unit, self.place_for(field), upload, self.now)

    async def take_back(self, file_id: str) -> None:
        if file_id in [each.id for each in await self.files()]:
            await storage.delete_file(self.unit, file_id)

    async def unanswered(self, given: Mapping[str, str | None]) -> list[str]:
        """The names of all the fields that keep it from being finished."""
        names, filled = [], {each.field for each in await self.files()}
        for each in self.form:
            if each.type == "file":
                names += [each.name] if each.required and self.place_for(each) not in filled else []
                continue
            try:
                read_answers([each], {each.name: given.get(each.name)})
            except Invalid:
                names.append(each.name)
        return names

    async def finish(self, given: Mapping[str, str | None]) -> None:
        """It completes a task that was drawn for an outsider. Any other stays with its team."""
        unit, task, now = self.unit, self.task, self.now
        if task.request is None:
            await task_links.end_link(unit, task.id, now)
            record(unit, task, LogEntry(now, OUTSIDER, FINISHED))
            return
        answers = read_answers(task.form, given, await self.files())
        if not (held := await saving.lock_with_task(unit, task.store_id, task.id)):
            raise NotFound("link")
        # Its maker may be the outsider too, and so has had a part in the instance.
        task.assignee_id, task.assignee, task.ended_at = self.link.maker_id, OUTSIDER, now
        await store_completion(unit, task, held[:2], answers, LogEntry(now, OUTSIDER, FINISHED))


async def _standing(unit: Unit, link: Link, task: Task, now: datetime) -> Standing:
    finishes = [each.at for each in task.log if (each.by, each.action) == (OUTSIDER, FINISHED)]
    if link.expires_at in finishes or (finishes and task.request is not None):
        return "received"
    if task.status != "open" or link.expires_at <= now:
        return "closed"
    # It can do no more than its maker could, as of now.
    members = (
        await members_of_team(unit, link.store_id, task.team or OWNERS) if link.maker_id else {}
    )
    if link.maker_id and link.maker_id not in members:
        return "closed"
    return "paused" if task.is_held else "open"
