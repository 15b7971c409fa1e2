"""Starts, reads and moves flows. A state and its event are one write."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.errors import Conflict
from gateway.flows.model import FAILED, FINAL, Advance, Flow, Refuse
from gateway.flows.retry_policy import Policy
from gateway.infra.db.unit import Unit, Write, as_json
from gateway.infra.work import work_queue

FLOW = "flow"

_START = Write(
    "new_flows",
    """
    new_flow AS (
        INSERT INTO flow SELECT * FROM json_populate_recordset(NULL::flow, %(new_flows)s)
        RETURNING id, version, state, note, created_at
    ),
    first_flow_event AS (
        INSERT INTO flow_event (flow_id, sequence, state, note, created_at)
        SELECT id, version, state, note, created_at FROM new_flow
    )
    """,
    shareable=True,
)


class FlowEvent(Struct):
    flow_id: str
    sequence: int
    state: str
    note: str | None
    created_at: datetime


def start(unit: Unit, *flows: Flow) -> None:
    """An id that exists is a lost race, so an id made from a key starts its flow once."""
    unit.add(_START, *flows)
    work_queue.enqueue(unit, FLOW, {flow.id: flow.lane for flow in flows})


async def load(unit: Unit, ids: Collection[str]) -> dict[str, Flow]:
    return await _read(unit, ids, locks=False)


async def lock(unit: Unit, ids: Collection[str]) -> dict[str, Flow]:
    return await _read(unit, ids, locks=True)


async def _read(unit: Unit, ids: Collection[str], locks: bool) -> dict[str, Flow]:
    found = await unit.rows(
        Flow,
        f"""
        SELECT {{fields}} FROM flow
        WHERE id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
        ORDER BY id {"FOR NO KEY UPDATE" if locks else ""}
        """,
        ids=as_json(list(ids)),
    )
    return {flow.id: flow for flow in found}


async def wake(unit: Unit, ids: Collection[str]) -> None:
    """Only a hint: their steps run now, and find out for themselves."""
    if ids:
        found = (await load(unit, ids)).values()
        lanes = {flow.id: flow.lane for flow in found if flow.state not in FINAL}
        await work_queue.run_now(unit, FLOW, lanes)


async def move(unit: Unit, flow: Flow, result: Advance | Refuse, now: datetime) -> Flow:
    """A change that a person or another flow makes, to a flow that the caller has locked."""
    moved = next_version(flow, result, now)
    await store(unit, [moved])
    # A final one is taken off the queue by its next claim.
    await work_queue.run_now(unit, FLOW, {flow.id: flow.lane})
    return moved


def next_version(flow: Flow, result: Advance | Refuse, now: datetime) -> Flow:
    flow = replace(flow, version=flow.version + 1, changed_at=now)
    if isinstance(result, Refuse):
        if not flow.may_fail_with(result.code):
            raise Conflict("already_sent", "It has been sent, so only the chain can fail it.")
        return replace(flow, state=FAILED, failure_code=result.code, note=result.detail)
    return replace(
        flow,
        state=result.state,
        data={**flow.data, **result.data},
        note=result.note,
        failure_code=None,
        commitment="moved" if result.money_moved else flow.commitment,
    )


async def store(unit: Unit, flows: Sequence[Flow]) -> None:
    # The event's key fails the statement, as a lost race, if the version has moved.
    await unit.execute(
        """
        WITH next AS MATERIALIZED (SELECT * FROM json_populate_recordset(NULL::flow, %(flows)s)),
        event AS (
            INSERT INTO flow_event (flow_id, sequence, state, note, created_at)
            SELECT id, version, state, note, changed_at FROM next
        ),
        recovered AS (
            UPDATE failure SET status = 'recovered', resolved_at = next.changed_at
            FROM next
            WHERE flow_id = next.id AND flow_id = ANY(ARRAY(SELECT id FROM next))
              AND status IN ('open', 'retrying')
        )
        UPDATE flow
        SET state = next.state,
            version = next.version,
            data = next.data,
            commitment = next.commitment,
            failure_code = next.failure_code,
            note = next.note,
            changed_at = next.changed_at
        FROM next
        WHERE flow.id = next.id AND flow.id = ANY(ARRAY(SELECT id FROM next))
        """,
        flows=as_json(flows),
    )


async def correct_data(unit: Unit, flow_id: str, data: dict[str, object]) -> None:
    """For a flow that already has all of these keys. It is no step, so the version stands."""
    await unit.execute(
        """
        UPDATE flow SET data = data::jsonb || %(data)s::jsonb
        WHERE id = %(id)s AND data::jsonb ?& %(keys)s::text[]
        """,
        id=flow_id,
        data=as_json(data),
        keys=list(data),
    )


async def mark_signed(unit: Unit, flow_id: str) -> None:
    """Part of the effect that stores signed bytes, for a flow that the caller has locked."""
    await unit.execute("UPDATE flow SET commitment = 'signed' WHERE id = %(id)s", id=flow_id)


async def mark_moved(unit: Unit, flow_id: str) -> None:
    """For a flow that goes on waiting in its state after its money has moved."""
    await unit.execute("UPDATE flow SET commitment = 'moved' WHERE id = %(id)s", id=flow_id)


async def count_retry(unit: Unit, *flow_ids: str) -> None:
    if flow_ids:
        sql = "UPDATE flow SET retries = retries + 1 WHERE id = ANY(%(ids)s)"
        await unit.execute(sql, ids=list(flow_ids))


async def set_policies(unit: Unit, policies: Mapping[str, Policy]) -> None:
    if policies:
        await unit.execute(
            """
            WITH given AS MATERIALIZED (SELECT * FROM json_each(%(policies)s))
            UPDATE flow SET policy = given.value
            FROM given
            WHERE id = given.key AND id = ANY(ARRAY(SELECT key FROM given))
            """,
            policies=as_json(policies),
        )


async def set_notes(unit: Unit, notes: dict[str, str | None]) -> None:
    if notes:
        await unit.execute(
            """
            WITH given AS MATERIALIZED (SELECT * FROM json_each_text(%(notes)s))
            UPDATE flow SET note = given.value
            FROM given
            WHERE id = given.key AND id = ANY(ARRAY(SELECT key FROM given))
            """,
            notes=as_json(notes),
        )


async def record_life(unit: Unit, ids: Sequence[str]) -> None:
    await unit.execute(
        """
        UPDATE flow SET alive_at = now()
        WHERE id = ANY(ARRAY(SELECT id FROM flow WHERE id = ANY(%(ids)s) FOR UPDATE SKIP LOCKED))
        """,
        ids=list(ids),
    )


async def history(unit: Unit, ids: Collection[str]) -> list[FlowEvent]:
    return await unit.rows(
        FlowEvent,
        "SELECT {fields} FROM flow_event WHERE flow_id = ANY(%(ids)s) ORDER BY flow_id, sequence",
        ids=list(ids),
    )
