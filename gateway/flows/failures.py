"""Failure review: steps that are out of attempts, or whose outcome is unknown."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from gateway.core.errors import Conflict, NotFound
from gateway.core.ids import new_id
from gateway.flows import flows
from gateway.flows.model import Flow
from gateway.flows.retry_policy import StepError
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events.alerts import raise_alert
from gateway.infra.events.orders import Order
from gateway.infra.work import work_queue

FailureStatus = Literal["open", "retrying", "recovered", "closed"]
# By the ids of a store and a payment. Flows know nothing of payments themselves.
OrderLookUp = Callable[[Unit, str, str | None], Awaitable[Order | None]]


class Failure(Struct):
    id: str
    flow_id: str
    kind: str
    payment_id: str | None
    step: str
    error: str
    message: str
    attempts: int
    context: dict[str, Any]
    status: FailureStatus
    created_at: datetime
    resolved_at: datetime | None
    resolved_by: str | None
    note: str | None


async def send_to_review(
    unit: Unit, flow: Flow, error: StepError, attempts: int, now: datetime, order_of: OrderLookUp
) -> None:
    """A flow has one entry, which comes back if a retry fails too."""
    failure_id = new_id("flr", now)
    (stored_id,) = await unit.column(
        str,
        """
        INSERT INTO failure AS old (
            id, store_id, flow_id, kind, payment_id, step, error, message, attempts, context,
            status, created_at
        ) VALUES (
            %(id)s, %(store_id)s, %(flow_id)s, %(kind)s, %(payment_id)s, %(step)s, %(error)s,
            %(message)s, %(attempts)s, %(context)s, 'open', %(now)s
        )
        ON CONFLICT (flow_id) WHERE status IN ('open', 'retrying') DO UPDATE
        SET status = 'open', error = excluded.error, message = excluded.message,
            attempts = old.attempts + excluded.attempts, context = excluded.context
        RETURNING id
        """,
        id=failure_id,
        store_id=flow.store_id,
        flow_id=flow.id,
        kind=flow.kind,
        payment_id=flow.payment_id,
        step=flow.state,
        error=error.name,
        message=error.message,
        attempts=attempts,
        context=as_json(flow.data),
        now=now,
    )
    if stored_id == failure_id:
        message = f"A {flow.kind.replace('_', ' ')} is in Failure review: {error.message}"
        store_id, kind = flow.store_id, "step_failed"
        raise_alert(
            unit,
            store_id,
            flow.livemode,
            kind,
            message,
            now,
            link="/failures",
            order=await order_of(unit, store_id, flow.payment_id or flow.data.get("reference_id")),
            failure_id=failure_id,
        )


async def unresolved(unit: Unit, flow_ids: list[str]) -> Mapping[str, Failure]:
    sql = """
        SELECT {fields} FROM failure
        WHERE flow_id = ANY(%(ids)s) AND status IN ('open', 'retrying')
    """
    return {each.flow_id: each for each in await unit.rows(Failure, sql, ids=flow_ids)}


async def was_retried(unit: Unit, flow_id: str, error: StepError) -> bool:
    """Whether a person has read this very message, and had the step run again."""
    sql = """
        SELECT FROM failure
        WHERE flow_id = %(id)s AND message = %(message)s AND status IN ('retrying', 'recovered')
    """
    return bool(await unit.execute(sql, id=flow_id, message=error.message))


async def left_standing(unit: Unit, flow_ids: list[str]) -> Failure | None:
    """A closed entry whose step nothing will run again, unless a person has it retried."""
    sql = """
        SELECT {fields} FROM failure
        WHERE flow_id = ANY(%(ids)s) AND status = 'closed'
          AND step = (SELECT state FROM flow WHERE id = flow_id)
          AND NOT EXISTS (SELECT FROM work WHERE id = flow_id)
        ORDER BY id DESC
    """
    return await unit.row(Failure, sql, ids=flow_ids)


async def newest_failures(
    unit: Unit, store_id: str, statuses: list[FailureStatus], after: str | None, limit: int
) -> list[Failure]:
    return await unit.rows(
        Failure,
        """
        SELECT newest.* FROM unnest(%(statuses)s::text[]) AS wanted (status), LATERAL (
            SELECT {fields} FROM failure
            WHERE store_id = %(store_id)s AND status = wanted.status
              AND id < coalesce(%(after)s, '~')
            ORDER BY id DESC
            LIMIT %(limit)s
        ) AS newest
        ORDER BY id DESC
        LIMIT %(limit)s
        """,
        store_id=store_id,
        statuses=statuses,
        after=after,
        limit=limit,
    )


async def retry(unit: Unit, store_id: str, failure_id: str, who: str) -> Failure:
    """Queues the step with fresh attempts. The entry stays until the flow has moved on."""
    failure = await _settle(unit, store_id, failure_id, "retrying", who, None, None)
    await flows.count_retry(unit, failure.flow_id)
    await flows.wake(unit, [failure.flow_id])
    return failure


async def run_again(unit: Unit, flow_ids: list[str], who: str) -> None:
    """Whether they are in review or wait for their next attempt. One under way is left to end."""
    if flow_ids:
        sql = """
            UPDATE failure SET status = 'retrying', resolved_by = %(who)s
            WHERE flow_id = ANY(%(ids)s) AND status = 'open'
        """
        await unit.execute(sql, ids=flow_ids, who=who)
        lanes = {flow.id: flow.lane for flow in (await flows.load(unit, flow_ids)).values()}
        await work_queue.ensure(unit, flows.FLOW, lanes, hastens=True)


async def close(
    unit: Unit, store_id: str, failure_id: str, who: str, why: str, now: datetime
) -> Failure:
    """Moves nothing: the flow keeps its state, and can still be retried."""
    return await _settle(unit, store_id, failure_id, "closed", who, why, now)


async def _settle(
    unit: Unit,
    store_id: str,
    failure_id: str,
    status: FailureStatus,
    who: str,
    why: str | None,
    now: datetime | None,
) -> Failure:
    sql = "SELECT {fields} FROM failure WHERE id = %(id)s AND store_id = %(store_id)s FOR UPDATE"
    failure = await unit.row(Failure, sql, id=failure_id, store_id=store_id)
    if failure is None:
        raise NotFound("failure")
    is_reopened = (failure.status, status) == ("closed", "retrying")
    if is_reopened:
        (flow,) = (await flows.load(unit, [failure.flow_id])).values()
        if flow.state != failure.step or await unresolved(unit, [flow.id]):
            raise Conflict("already_resolved", "Its step has moved on, or has a newer entry.")
    elif failure.status != "open":
        raise Conflict("already_resolved", f"The entry is already {failure.status}.")
    (settled,) = await unit.rows(
        Failure,
        """
        UPDATE failure
        SET status = %(status)s, resolved_by = %(who)s, note = %(why)s, resolved_at = %(now)s
        WHERE id = %(id)s
        RETURNING {fields}
        """,
        id=failure_id,
        status=status,
        who=who,
        why=why,
        now=now,
    )
    return settled
