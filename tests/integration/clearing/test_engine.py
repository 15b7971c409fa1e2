import asyncio
from collections import Counter
from contextlib import suppress

import psycopg
import pytest

from gateway.core import clock
from gateway.core.errors import Conflict
from gateway.core.ids import new_id
from gateway.flows import failures, flows
from gateway.flows.model import Advance, Flow, Machine, Refuse, Step, Wait
from gateway.flows.retry_policy import Policy, StepError
from gateway.flows.runner import Engine
from gateway.infra.db.database import Database
from gateway.networks.node import NodeError
from tests.support.diagrams.engine import running_engine
from tests.support.gateway import in_database, new_database
from tests.support.waiting import eventually

QUICK = Policy(first_wait_seconds=0.01, wait_factor=1)


@pytest.fixture(scope="module")
def url(cluster):
    return new_database(cluster)


class Trial(Machine):
    """One step, from NEW. It is its own kind, store and lane."""

    def __init__(self, url, run, takes_sets=False, **options):
        self.url, self.kind, self.runs = url, new_id("trial", clock.now()), Counter()

        async def counted(some, heartbeat):
            self.runs.update(flow.id for flow in some)
            return [await run(flow, heartbeat) for flow in some]

        self.step = Step(counted, takes_sets, **{"policy": QUICK, **options})

    def steps(self):
        return {"NEW": self.step}

    def start(self, count=1, state="NEW", **fields):
        now, name = clock.now(), self.kind
        made = [
            Flow(
                id=new_id("flw", now),
                kind=name,
                lane=name,
                store_id=name,
                livemode=False,
                state=state,
                data={"number": number},
                created_at=now,
                changed_at=now,
                **fields,
            )
            for number in range(count)
        ]

        async def write(unit):
            flows.start(unit, *made)

        self.run(write)
        return made[0].id

    def run(self, work):
        return in_database(self.url, work)

    def flow(self, flow_id):
        return self.run(lambda unit: flows.load(unit, [flow_id]))[flow_id]

    def reviews(self, status="open"):
        return self.run(lambda unit: failures.newest_failures(unit, self.kind, [status], None, 9))

    def __enter__(self):
        self.engine = running_engine(self.url, self)
        self.engine.__enter__()
        return self

    def __exit__(self, *error):
        self.engine.__exit__(*error)


def raising(error):
    async def run(flow, heartbeat):
        raise error

    return run


def test_the_default_schedule_is_five_attempts_and_never_waits_over_an_hour():
    lost = StepError("connection_lost", "")
    assert [Policy().wait_after(lost, n) for n in range(1, 6)] == [5, 25, 125, 625, None]
    assert Policy(attempts=9999).wait_after(lost, 9000) == 3600


def test_only_transient_failures_are_retried_unless_the_list_is_widened():
    statuses = [400, 404, 409, 429, 500, 502, 503, 504]
    errors = [StepError("http_error", "", status) for status in statuses]
    errors += [StepError(name, "") for name in ("timeout", "name_resolution", "tls")]

    def retried(policy):
        return [each.status or each.name for each in errors if policy.wait_after(each, 1)]

    assert retried(Policy()) == [429, 502, 503, 504, "timeout", "name_resolution"]
    assert {500, "tls"} < set(retried(Policy(retry_statuses=(500,), retry_names=("tls",))))
    assert len(retried(Policy(retry_all=True))) == len(errors)


def test_a_step_out_of_attempts_keeps_its_state_and_a_retry_runs_it_for_real(url):
    is_mended = False

    async def run(flow, heartbeat):
        return Advance("SUCCESS") if is_mended else StepError("http_error", "Busy", 503)

    with Trial(url, run) as trial:
        flow_id = trial.start()
        (entry,) = eventually(trial.reviews)
        assert (entry.step, entry.error, entry.attempts) == ("NEW", "http_error", 5)
        assert (entry.context, trial.flow(flow_id).state) == ({"number": 0}, "NEW")

        trial.run(lambda unit: failures.retry(unit, trial.kind, entry.id, "a"))
        (again,) = eventually(trial.reviews)
        assert (again.id, again.attempts, trial.runs[flow_id]) == (entry.id, 10, 10)

        is_mended = True
        trial.run(lambda unit: failures.retry(unit, trial.kind, entry.id, "a"))
        eventually(lambda: trial.reviews("recovered"))
        events = trial.run(lambda unit: flows.history(unit, [flow_id]))
        assert [(each.sequence, each.state) for each in events] == [(1, "NEW"), (2, "SUCCESS")]


def test_an_entry_comes_back_if_its_step_cannot_start_and_closing_it_moves_nothing(url):
    with Trial(url, None) as trial:
        flow_id = trial.start(state="FROM_ANOTHER_RELEASE")
        (entry,) = eventually(trial.reviews)
        trial.run(lambda unit: failures.retry(unit, trial.kind, entry.id, "a"))
        assert [each.error for each in eventually(trial.reviews)] == ["no_step"]
        trial.run(lambda unit: failures.close(unit, trial.kind, entry.id, "b", "why", clock.now()))
        (closed,) = trial.reviews("closed")
        assert (closed.resolved_by, closed.note, trial.flow(flow_id).version) == ("b", "why", 1)
        with pytest.raises(Conflict):
            trial.run(lambda unit: failures.close(unit, trial.kind, entry.id, "c", "", clock.now()))


def test_a_silent_step_is_cancelled_and_a_heartbeat_restarts_the_count(url):
    async def run(flow, heartbeat):
        if flow.policy.attempts == 1:
            await asyncio.Event().wait()
        for _ in range(30):
            await heartbeat()
            await asyncio.sleep(0.05)
        return Advance("SUCCESS")

    with Trial(url, run) as trial:
        trial.start(policy=Policy(attempts=1, silence_seconds=0.05))
        alive = trial.start(policy=Policy(attempts=9, first_wait_seconds=0.01, silence_seconds=1))
        assert [each.error for each in eventually(trial.reviews)] == ["timeout"]
        eventually(lambda: trial.flow(alive).state == "SUCCESS")
        assert trial.flow(alive).alive_at


def test_a_node_that_is_down_is_waited_for(url):
    with Trial(url, raising(NodeError("down")), waits_for_node=True, policy=Policy(1)) as trial:
        flow_id = trial.start()
        assert "down" in eventually(lambda: trial.flow(flow_id).note)
        assert trial.reviews() == []


def test_one_flow_that_breaks_a_step_or_its_hook_does_not_take_its_set_along(url):
    async def run(flow, heartbeat):
        return Advance("SUCCESS", {"inverse": str(1 / flow.data["number"])})

    async def changed(unit, moved, now):
        if any(flow.data["number"] == 1 for flow in moved):
            await unit.execute("SELECT 1 / 0")

    trial = Trial(url, run, takes_sets=True)
    trial.changed = changed
    trial.start(5)
    with trial:
        eventually(lambda: len(trial.reviews()) == 2)
        found = trial.run(lambda unit: flows.load(unit, trial.runs)).values()
    assert sorted((each.data["number"], each.state) for each in found) == [
        *[(0, "NEW"), (1, "NEW")],
        *[(2, "SUCCESS"), (3, "SUCCESS"), (4, "SUCCESS")],
    ]


@pytest.mark.parametrize("where", ["step", "hook"])
def test_a_step_that_always_breaks_a_unique_constraint_goes_to_review(url, where):
    async def collide(unit):
        await unit.execute(
            "INSERT INTO allowance SELECT %(key)s, 1, now() FROM generate_series(1, 2)", key=where
        )

    async def run(flow, heartbeat):
        if where == "step":
            async with Database(url) as database, database.unit() as unit:
                await collide(unit)
        return Advance("SUCCESS")

    trial = Trial(url, run)
    trial.changed = lambda unit, *_: collide(unit)
    flow_id = trial.start()
    with running_engine(url, trial, lease_seconds=1.5):
        (entry,) = eventually(trial.reviews)
    assert (entry.flow_id, trial.flow(flow_id).state) == (flow_id, "NEW")


def test_the_loser_of_a_race_reloads(url):
    async def run(flow, heartbeat):
        if flow.version == 1:
            await asyncio.to_thread(trial.run, overtake)
            return Refuse("outdated", "")
        return Wait(60, "reloaded")

    async def overtake(unit):
        (flow,) = (await flows.lock(unit, trial.runs)).values()
        await flows.store(unit, [flows.next_version(flow, Advance("NEW"), clock.now())])

    with Trial(url, run) as trial:
        flow_id = trial.start()
        eventually(lambda: trial.flow(flow_id).note == "reloaded")


@pytest.mark.parametrize(
    ("commitment", "code", "fails"),
    [
        ("none", "refused", True),
        ("signed", "refused", False),
        ("signed", "chain_reverted", True),
        ("moved", "chain_reverted", False),
    ],
)
def test_only_the_chain_fails_what_is_signed_and_nothing_what_has_moved(
    url, commitment, code, fails
):
    async def run(flow, heartbeat):
        return Refuse(code, "No")

    with Trial(url, run) as trial:
        flow_id = trial.start(commitment=commitment)
        eventually(lambda: trial.flow(flow_id).note or trial.reviews())
        assert (trial.flow(flow_id).failure_code == code) == fails == (trial.reviews() == [])
    if not fails:
        sql = "UPDATE flow SET state = 'FAILED', failure_code = %(code)s WHERE id = %(id)s"
        with pytest.raises(psycopg.errors.CheckViolation):
            trial.run(lambda unit: unit.execute(sql, code=code, id=flow_id))


def test_a_lane_with_a_backlog_keeps_to_its_slots_and_runs_each_step_once(url):
    under_way, peaks = set(), []

    async def run(flow, _):
        under_way.add(flow.id)
        peaks.append(len(under_way))
        await asyncio.sleep(0.05 * (1 + len(peaks) % 5))
        under_way.remove(flow.id)
        return Advance("SUCCESS")

    trial, count = Trial(url, run), 3 * Engine.slots_per_lane
    trial.start(count)
    with trial:
        eventually(lambda: len(peaks) >= count and not under_way)
    assert max(peaks) == Engine.slots_per_lane
    assert list(trial.runs.values()) == count * [1]


def test_a_step_that_swallows_its_cancellation_has_still_timed_out(url):
    async def run(flow, heartbeat):
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await heartbeat()
        return Advance("SUCCESS")

    with Trial(url, run, policy=Policy(attempts=1, silence_seconds=0.01)) as trial:
        trial.start()
        assert [each.error for each in eventually(trial.reviews)] == ["timeout"]
