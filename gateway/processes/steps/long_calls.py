"""A long call, whose other side reports its signs of life and its outcome to a secret URL.

A report is only stored. The step finds it, so only the worker moves the instance.
"""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.core.errors import Conflict, NotFound
from gateway.flows import flows
from gateway.flows.model import Flow
from gateway.flows.retry_policy import Policy
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.engine.variables import as_variables
from gateway.stores.tokens import digest_of


class Report(Struct, forbid_unknown_fields=True):
    status: Literal["working", "done", "failed"]
    note: Annotated[str, Meta(max_length=500)] = ""
    result: Any = None
    error: Annotated[str, Meta(pattern=r"^[a-z0-9_]{1,60}\Z")] = "failed"


class LongCall(Struct):
    task_id: str
    # When the other side counts as gone. None while it is not known to be at work.
    silent_at: datetime | None = None
    note: str | None = None
    result: str | None = None
    error: str | None = None
    # A reported failure stands until a person has the step retried.
    failed_at_retry: int | None = None

    @property
    def round(self) -> str:
        """A call after a reported failure is new work, which no repeat of that report may end."""
        return "" if self.failed_at_retry is None else f"-{self.failed_at_retry + 1}"


def silence_of(flow: Flow) -> timedelta:
    return timedelta(seconds=(flow.policy or Policy()).silence_seconds)


async def lock_call(unit: Unit, flow: Flow) -> LongCall:
    sql = "SELECT {fields} FROM process_call WHERE task_id = %(id)s FOR UPDATE"
    return await unit.row(LongCall, sql, id=flow.id) or LongCall(flow.id)


async def begin(unit: Unit, flow: Flow, token: str) -> None:
    """Before the call, as the other side may report before it has answered."""
    await unit.execute(
        """
        INSERT INTO process_call (task_id, digest) VALUES (%(id)s, %(digest)s)
        ON CONFLICT (task_id) DO UPDATE
        SET digest = excluded.digest, silent_at = NULL, note = NULL, error = NULL
        """,
        id=flow.id,
        digest=digest_of(token),
    )


async def note_life(unit: Unit, flow: Flow, note: str | None, now: datetime) -> None:
    """It locks the flow, the task and the call in the order in which the worker does."""
    await flows.record_life(unit, [flow.id])
    values = {"id": flow.id, "at": now + silence_of(flow)}
    sql = "UPDATE process_task SET due_at = %(at)s, is_overdue = false WHERE id = %(id)s"
    await unit.execute(sql, **values)
    sql = """
        UPDATE process_call SET silent_at = %(at)s, note = coalesce(%(note)s, note)
        WHERE task_id = %(id)s AND error IS NULL
    """
    await unit.execute(sql, **values, note=note)


async def note_silence(unit: Unit, flow: Flow) -> None:
    """The next attempt calls again, unless a sign of life has come by then."""
    await unit.execute(
        "UPDATE process_call SET silent_at = NULL WHERE task_id = %(id)s", id=flow.id
    )


async def take_report(unit: Unit, token: str, report: Report, now: datetime) -> None:
    """The first outcome counts, and its repeat is taken as well. Any other refusal means "stop"."""
    sql = """
        SELECT task_id, task.status = 'open' OR (
            -- A failure in another branch withdrew it, and it goes on once that is mended.
            (task.status, instance.status) = ('withdrawn', 'failed')
            AND task.ended_at = instance.ended_at
        ) AS is_awaited
        FROM process_call
        JOIN process_task AS task ON task.id = task_id
        JOIN process_instance AS instance ON instance.id = task.instance_id
        WHERE digest = %(digest)s
    """
    found = await unit.row(_Step, sql, digest=digest_of(token))
    if not found or not (flow := (await flows.load(unit, [found.task_id])).get(found.task_id)):
        raise NotFound("call")
    note = " ".join(report.note.split()) or None
    if report.status == "working":
        await note_life(unit, flow, note, now)
    outcome = _outcome(report)
    call = await lock_call(unit, flow)
    if any(outcome) and outcome == (call.result, call.error):
        return
    if call.result or call.error or not found.is_awaited:
        raise Conflict("step_ended", "The step has its outcome, or its instance has gone on.")
    if any(outcome):
        await unit.execute(
            """
            UPDATE process_call
            SET result = %(result)s, error = %(error)s, note = %(note)s, failed_at_retry = %(retry)s
            WHERE task_id = %(id)s
            """,
            id=flow.id,
            result=outcome[0],
            error=outcome[1],
            note=note,
            retry=flow.retries,
        )
        await flows.wake(unit, [flow.id])


class _Step(Struct):
    task_id: str
    is_awaited: bool


def _outcome(report: Report) -> tuple[str | None, str | None]:
    """Its result as it is stored, and its error."""
    if report.status == "done":
        return feel.dumps({"result": as_variables(report.result)}), None
    return None, report.error if report.status == "failed" else None
