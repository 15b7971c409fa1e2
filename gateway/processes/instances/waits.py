"""What a token that waits leaves in the queue: a task and, for an automated step, its flow."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from gateway.core.ids import new_id
from gateway.flows import flows
from gateway.flows.model import Flow
from gateway.flows.retry_policy import Policy
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.diagrams.cycles import read_cycle
from gateway.processes.diagrams.element_settings import split
from gateway.processes.diagrams.schedules import time_zone_of
from gateway.processes.engine.model import Timer, Visit
from gateway.processes.engine.versions import Version
from gateway.processes.instances import tasks
from gateway.processes.setup.teams import OPERATORS, OWNERS

FLOW_KIND = "process_step"
# A flow's one state, by what it has to reach: the database alone, a service or the mail server.
ACTING, CALLING, AWAITING, MAILING = "ACTING", "CALLING", "AWAITING", "MAILING"
_STATE_OF_STEP = {"long_call": AWAITING, "mail": MAILING}


def open_wait(
    unit: Unit,
    version: Version,
    instance_id: str,
    reference_id: str | None,
    visit: Visit,
    is_held: bool,
    now: datetime,
) -> None:
    node, arguments = visit.node, visit.arguments or {}
    policy = policy_of(node.settings)
    task = tasks.Task(
        id=new_id("tsk", now),
        store_id=version.store_id,
        kind="human" if node.kind == "human" else "automated",
        name=node.name,
        instance_id=instance_id,
        visit=visit.number,
        element=node.id,
        is_held=is_held,
        created_at=now,
    )
    if node.kind == "human":
        task.team = node.settings.get("team", OPERATORS)
        task.escalate_to = node.settings.get("escalateTo", OWNERS)
        task.instructions, task.signs = arguments.get("instructions"), arguments.get("signs")
        task.about = arguments.get("about", task.signs)
        task.decisions, task.form = split(node.settings.get("decisions", "")), node.form
        if deadline := node.settings.get("deadline"):
            task.due_at = now + timedelta(seconds=float(deadline))
        task.request = arguments["request"].strip() if "request" in arguments else None
        state = MAILING if arguments.get("mailTo") else None
    else:
        task.step = node.settings["step"]
        task.due_at = now + timedelta(seconds=policy.silence_seconds)
        state = _STATE_OF_STEP.get(task.step, CALLING if "url" in arguments else ACTING)
    if state:
        task.arguments = feel.dumps(arguments)
        flow = Flow(
            id=task.id,
            kind=FLOW_KIND,
            # Calls that hang hold up no step that needs only the database.
            lane=f"{FLOW_KIND} {state} {version.store_id}",
            store_id=version.store_id,
            livemode=version.livemode,
            data={"instance_id": instance_id, "name": node.name, "does": task.step}
            | ({"reference_id": reference_id} if reference_id else {}),
            policy=policy,
            state=state,
            created_at=now,
            changed_at=now,
        )
        flows.start(unit, flow)
    unit.add(tasks.OPEN, task)


async def due_time(unit: Unit, version: Version, timer: Timer) -> datetime | None:
    """None for a boundary whose cycle has run out. A token in a flow then goes on at once."""
    if not timer.cycle or not timer.anchor:
        return timer.due_at
    zone = ZoneInfo(await time_zone_of(unit, version.store_id))
    due_at = read_cycle(timer.cycle).after(timer.due_at, timer.anchor, zone)
    return due_at or (None if version.model.nodes[timer.element].attached_to else timer.due_at)


def policy_of(settings: Mapping[str, str]) -> Policy:
    default, retried = Policy(), split(settings.get("retryOn", "").lower())
    return Policy(
        attempts=int(settings.get("attempts", default.attempts)),
        first_wait_seconds=float(settings.get("firstWait", default.first_wait_seconds)),
        wait_factor=float(settings.get("waitFactor", default.wait_factor)),
        max_wait_seconds=float(settings.get("maxWait", default.max_wait_seconds)),
        silence_seconds=float(settings.get("timeLimit", default.silence_seconds)),
        retry_all="all" in retried,
        retry_names=tuple(each for each in retried if not each.isdecimal()),
        retry_statuses=tuple(int(each) for each in retried if each.isdecimal()),
    )


async def set_held(unit: Unit, instance_ids: list[str], is_held: bool) -> None:
    """What is held is left out of the indexes that the worker reads, so it costs nothing."""
    waiting_steps = await unit.column(
        str,
        """
        WITH timers AS (
            UPDATE process_timer SET is_held = %(is_held)s WHERE instance_id = ANY(%(ids)s::text[])
        ),
        messages AS (
            UPDATE process_message_wait SET is_held = %(is_held)s, is_fresh = true
            WHERE instance_id = ANY(%(ids)s::text[])
        ),
        calls AS (
            UPDATE process_call_activity SET is_held = %(is_held)s, is_due = true
            WHERE instance_id = ANY(%(ids)s::text[])
        ),
        tasks AS (
            UPDATE process_task SET is_held = %(is_held)s
            WHERE instance_id = ANY(%(ids)s::text[]) AND ended_at IS NULL
            RETURNING id
        )
        -- A step in Failure review has no work row, and stays where it is.
        SELECT id FROM tasks JOIN work USING (id) WHERE NOT %(is_held)s
        """,
        ids=instance_ids,
        is_held=is_held,
    )
    await flows.wake(unit, waiting_steps)


async def withdraw(unit: Unit, instance_id: str, visits: list[int], now: datetime) -> None:
    steps = await unit.column(
        str,
        """
        WITH withdrawn AS (
            UPDATE process_task SET status = 'withdrawn', ended_at = %(now)s
            WHERE instance_id = %(instance_id)s AND visit = ANY(%(visits)s::int[])
              AND ended_at IS NULL
            RETURNING id, kind
        )
        SELECT id FROM withdrawn
        -- Not one whose attempt is being recorded: that may be waiting for this very instance.
        WHERE kind = 'automated' AND (
            NOT EXISTS (SELECT FROM work WHERE id = withdrawn.id)
            OR EXISTS (SELECT FROM work WHERE id = withdrawn.id FOR UPDATE SKIP LOCKED)
        )
        """,
        instance_id=instance_id,
        visits=visits,
        now=now,
    )
    # Each finds its task withdrawn, and ends. That also takes it out of Failure review.
    await flows.wake(unit, steps)
