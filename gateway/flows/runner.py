"""Runs flows on the work queue: the effect first, and the new state after it."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from gateway.core import clock
from gateway.core.errors import Refusal
from gateway.flows import failures, flows
from gateway.flows.model import (
    FINAL,
    Advance,
    Flow,
    Machine,
    Refuse,
    Result,
    Step,
    Wait,
)
from gateway.flows.retry_policy import Policy, StepError
from gateway.infra.db.database import OUTAGE, Database
from gateway.infra.db.transient_errors import will_pass
from gateway.infra.db.unit import LostRace, Unit
from gateway.infra.net.outbound import NoReply
from gateway.infra.work import work_queue
from gateway.infra.work.work_queue import Claim, Lane, Verdict
from gateway.networks.node import NodeError

log = logging.getLogger(__name__)

NODE_WAIT_SECONDS = 3
# A heartbeat is stored no more often than this.
LIFE_SECONDS = 1


class FlowClaim(Claim):
    flow: Flow


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    flow: Flow
    # None for a flow that had ended before it was claimed.
    result: Result | None
    attempts: int = 0


class Engine:
    kind = flows.FLOW
    slots_per_lane = 200
    claim_shape = FlowClaim
    claim_details = """
        SELECT claimed.*, (SELECT flow FROM flow WHERE id = claimed.id) AS flow FROM claimed
    """

    def __init__(
        self, database: Database, machines: Iterable[Machine], order_of: failures.OrderLookUp
    ) -> None:
        self._order_of = order_of
        self._database = database
        self._machines = {machine.kind: machine for machine in machines}
        self.steps = {
            (kind, state): step
            for kind, machine in self._machines.items()
            for state, step in machine.steps().items()
        }
        self._gathering: dict[Step, tuple[list[Flow], asyncio.Task[Sequence[Result]]]] = {}

    async def perform(self, claim: FlowClaim) -> Outcome:
        flow = claim.flow
        if flow.state in FINAL:
            return Outcome(Verdict(flow.id, finished=True), flow, None)
        step = self.steps.get((flow.kind, flow.state))
        if step is None:
            error = StepError("no_step", f"This release has no step for {flow.state}.")
            return _outcome(claim, error, Policy())
        if step.takes_sets:
            result = await self._run_with_others(step, flow)
        else:
            (result,) = await self._run(step, [flow])
        return _outcome(claim, result, flow.policy or step.policy)

    async def _run_with_others(self, step: Step, flow: Flow) -> Result:
        """Flows that were claimed together start in the same turn of the loop, and form a set."""

        async def run_gathered() -> Sequence[Result]:
            return await self._run(step, self._gathering.pop(step)[0])

        if step not in self._gathering:
            self._gathering[step] = [], asyncio.create_task(run_gathered())
        gathered, running = self._gathering[step]
        place = len(gathered)
        gathered.append(flow)
        return (await running)[place]

    async def _run(self, step: Step, some: Sequence[Flow]) -> Sequence[Result]:
        seconds = (some[0].policy or step.policy).silence_seconds
        stored_at = -float("inf")

        async def heartbeat() -> None:
            nonlocal stored_at
            if limit.expired():
                # Something in the step has swallowed its cancellation.
                raise TimeoutError
            limit.reschedule(asyncio.get_running_loop().time() + seconds)
            if time.monotonic() - stored_at >= LIFE_SECONDS:
                stored_at = time.monotonic()
                with suppress(*OUTAGE):
                    async with self._database.unit() as unit:
                        await flows.record_life(unit, [flow.id for flow in some])

        try:
            async with asyncio.timeout(seconds) as limit:
                return await step.run(some, heartbeat)
        except Exception as error:
            result = _result_of(error, step, seconds)
            if result is None and len(some) > 1:
                # One flow that breaks a step must not take its whole set to review.
                return [(await self._run(step, [flow]))[0] for flow in some]
            return [result or _internal_error(some[0], error)] * len(some)

    async def record(
        self, unit: Unit, lane: Lane, outcomes: Sequence[Outcome], still_ours: set[str]
    ) -> None:
        ours = [each for each in outcomes if each.flow.id in still_ours]
        stored, now = await flows.lock(unit, [each.flow.id for each in ours]), clock.now()
        to_run_again, notes = [], {}
        moves: defaultdict[str, list[tuple[Flow, Advance | Refuse]]] = defaultdict(list)
        for outcome in ours:
            flow, result = stored[outcome.flow.id], outcome.result
            if (flow.version, flow.retries) != (outcome.flow.version, outcome.flow.retries):
                to_run_again.append(flow.id)
            elif isinstance(result, Refuse) and not flow.may_fail_with(result.code):
                # Another run of the step has signed meanwhile, or else the step is at fault.
                if outcome.flow.commitment == flow.commitment:
                    error = StepError(result.code, result.detail)
                    await failures.send_to_review(unit, flow, error, 1, now, self._order_of)
                else:
                    to_run_again.append(flow.id)
            elif isinstance(result, Advance | Refuse):
                moves[flow.kind].append((flow, result))
            elif isinstance(result, Wait) and result.reason != flow.note:
                notes[flow.id] = result.reason
            elif isinstance(result, StepError):
                notes[flow.id] = result.message
                if outcome.verdict.finished and (
                    caught := await self._give_up(unit, flow, result, outcome.attempts, now)
                ):
                    moves[flow.kind].append((flow, caught))
                    to_run_again.append(flow.id)
        await flows.set_notes(unit, notes)
        for kind, some in moves.items():
            await self._move(unit, self._machines[kind], some, now)
        await flows.wake(unit, to_run_again)

    async def _give_up(
        self, unit: Unit, flow: Flow, error: StepError, attempts: int, now: datetime
    ) -> Advance | Refuse | None:
        machine = self._machines.get(flow.kind)
        if machine and (caught := await machine.catch(unit, flow, error)):
            return caught
        await failures.send_to_review(unit, flow, error, attempts, now, self._order_of)
        return None

    async def _move(
        self,
        unit: Unit,
        machine: Machine,
        moves: Sequence[tuple[Flow, Advance | Refuse]],
        now: datetime,
    ) -> None:
        try:
            async with unit.savepoint():
                moved = [flows.next_version(flow, result, now) for flow, result in moves]
                await flows.store(unit, moved)
                await machine.changed(unit, moved, now)
        except Exception as error:
            if will_pass(error):
                raise
            if len(moves) == 1:
                flow = moves[0][0]
                await failures.send_to_review(
                    unit, flow, _internal_error(flow, error), 1, now, self._order_of
                )
                await work_queue.drop(unit, flow.id)
                return
            for move in moves:
                await self._move(unit, machine, [move], now)


def _outcome(claim: FlowClaim, result: Result, policy: Policy) -> Outcome:
    flow, attempts = claim.flow, claim.failures + 1
    if isinstance(result, Wait):
        verdict = Verdict(flow.id, failures=claim.failures, wait_seconds=result.seconds)
    elif isinstance(result, StepError):
        wait = policy.wait_after(result, attempts)
        verdict = Verdict(flow.id, finished=wait is None, failures=attempts, wait_seconds=wait)
    else:
        has_ended = isinstance(result, Refuse) or result.state in FINAL
        verdict = Verdict(flow.id, finished=has_ended, wait_seconds=0)
    return Outcome(verdict, flow, result, attempts)


def _result_of(error: Exception, step: Step, silence_seconds: float) -> Result | None:
    """None for what no step is meant to raise."""
    if isinstance(error, StepError):
        return error
    if will_pass(error):
        return Wait(0.05 if isinstance(error, LostRace) else 1)
    if step.waits_for_node and isinstance(error, NodeError):
        seconds = max(error.retry_after_seconds, NODE_WAIT_SECONDS)
        return Wait(seconds, f"No node gives a usable answer: {error}")
    if isinstance(error, TimeoutError):
        message = f"There was no sign of life for {silence_seconds:g} seconds."
        return (
            Wait(NODE_WAIT_SECONDS, message)
            if step.waits_for_node
            else StepError("timeout", message)
        )
    if isinstance(error, NoReply):
        return StepError(error.name, str(error))
    if isinstance(error, Refusal):
        return StepError(error.code, error.detail)
    return None


def _internal_error(flow: Flow, error: Exception) -> StepError:
    log.error("Step %s broke", flow.key, exc_info=error)
    return StepError("internal_error", f"{type(error).__name__}. The worker's log says more.")
