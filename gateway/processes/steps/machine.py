"""Runs automated steps on the clearing engine, which retries them and reviews their failures.

A step's effect, the end of its task and the instance's move are one commit. A step that runs
again therefore finds its task ended, and does nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial

from gateway.clearing.payouts.service import Payouts
from gateway.core import clock
from gateway.core.errors import Conflict, NotFound
from gateway.flows.model import (
    SUCCESS,
    Advance,
    Flow,
    Heartbeat,
    Machine,
    Refuse,
    Result,
    Step,
    Wait,
)
from gateway.flows.retry_policy import Policy, StepError
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.infra.host.settings import Settings
from gateway.infra.installation.secrets import Vault
from gateway.infra.net.outbound import HttpClient
from gateway.payments.service import Payments
from gateway.processes.decisions import feel
from gateway.processes.engine.model import CatchableError, Move
from gateway.processes.instances import limit_requests, saving, tasks
from gateway.processes.instances.family import is_caught_above
from gateway.processes.instances.task_actions import record
from gateway.processes.instances.waits import ACTING, AWAITING, CALLING, FLOW_KIND, MAILING
from gateway.processes.setup import credentials
from gateway.processes.steps import actions, long_calls
from gateway.processes.steps.calls import Caller
from gateway.processes.steps.job import Job
from gateway.processes.steps.limits import ask_owners
from gateway.processes.steps.long_calls import LongCall
from gateway.processes.steps.mailing import (
    TEAM_ONLY,
    Mailer,
    link_is_seen_to,
    note_mailed,
    was_taken,
)
from gateway.processes.steps.money import Money
from gateway.processes.steps.orders import Orders

# Resuming wakes it long before.
SUSPENDED = Wait(86400, "Its instance is suspended.")
NOT_FINAL = Wait(15, "The payment's money does not have the full confirmations yet.")
# Of the worker's connections, so that a burst of steps leaves most to payments and webhooks.
CONNECTIONS = 3

Action = Callable[[Unit, Job], Awaitable[feel.Value]]


class ProcessSteps(Machine):
    kind = FLOW_KIND

    def __init__(
        self,
        settings: Settings,
        database: Database,
        vault: Vault,
        client: HttpClient,
        payments: Payments,
        payouts: Payouts,
    ) -> None:
        self._settings = settings
        self._database = database
        self._vault = vault
        self._client = client
        self._turn = asyncio.Semaphore(CONNECTIONS)
        self._mailer = Mailer(settings, database, vault)
        money, orders = Money(payouts), Orders(payments)
        self._actions: dict[str, Action] = {
            "screen": actions.screen,
            "decide": actions.decide,
            "notify": actions.notify,
            "resolve_follow_up": partial(actions.resolve_follow_up, payments),
            "resolve_screening": partial(actions.resolve_screening, payments),
            "create_payment": orders.create_payment,
            "read_payment": orders.read_payment,
            "create_payout": money.create_payout,
            "create_refund": money.create_refund,
            "approve": money.approve,
            "reject": money.reject,
        }

    def steps(self) -> Mapping[str, Step]:
        runs = {ACTING: self._act, CALLING: self._call, AWAITING: self._await, MAILING: self._mail}
        return {state: Step.singly(run) for state, run in runs.items()}

    async def catch(self, unit: Unit, flow: Flow, error: StepError) -> Advance | Refuse | None:
        job = await _hold(unit, flow)
        if job.task.status != "open":
            return _ending(job)
        if job.task.kind == "human":
            return await _leave_link_to_team(unit, job, error.message)
        run, visit = job.version.run(job.instance, job.now), job.task.visit
        failure = CatchableError(error.name, error.message, error.status)
        if not (
            run.catches(visit, failure) or await is_caught_above(unit, job.instance.id, failure)
        ):
            return None
        job.task.status = "failed"
        job.task.log = [tasks.LogEntry(job.now, "The step", f"failed: {error.name}", error.message)]
        await _end(unit, job, run.fail(visit, failure))
        return Refuse(error.name, error.message)

    async def _act(self, flow: Flow, _: Heartbeat) -> Result:
        try:
            async with self._turn, self._database.unit() as unit:
                job = await _hold(unit, flow)
                if obstacle := _obstacle(job):
                    return obstacle
                if job.task.step == limit_requests.STEP:
                    if job.task.kind != "human":
                        await ask_owners(unit, job, self._settings.signing.daily_ceiling_usd)
                    return Advance(SUCCESS)
                result = await self._actions[job.task.step or ""](unit, job)
                return await _complete(unit, job, result)
        except Conflict as refusal:
            # It passes by itself, and a diagram must work with fast confirmation on or off.
            if refusal.code == "not_final":
                return NOT_FINAL
            raise

    async def _call(self, flow: Flow, heartbeat: Heartbeat) -> Result:
        async with self._turn, self._database.unit() as unit:
            job = await _hold(unit, flow)
            if obstacle := _obstacle(job):
                return obstacle
            screens = job.task.step == "screen"
            if screens and (found := await actions.screen(unit, job))["listed"]:
                return await _complete(unit, job, found)
            headers = await credentials.headers_for(
                unit, self._vault, flow.store_id, job.text("url")
            )
        await heartbeat()
        caller = Caller(self._client, job, headers, (flow.policy or Policy()).silence_seconds)
        try:
            result = await (caller.screen() if screens else caller.call())
        except StepError:
            if _was_restated(job, await self._database.run(lambda unit: _hold(unit, flow))):
                return Wait(0)
            raise
        await heartbeat()
        async with self._turn, self._database.unit() as unit:
            # An answer is kept even if the instance was suspended while it was on its way.
            asked, job = job, await _hold(unit, flow)
            if screens and _was_restated(asked, job):
                return Wait(0)
            return await _complete(unit, job, result) if job.task.status == "open" else _ending(job)

    async def _await(self, flow: Flow, heartbeat: Heartbeat) -> Result:
        async with self._turn, self._database.unit() as unit:
            job, call = await _hold(unit, flow), await long_calls.lock_call(unit, flow)
            if outcome := _obstacle(job) or await _reported(unit, flow, job, call):
                return outcome
            # Not random, so that the other side of an earlier attempt can still report.
            token = self._vault.derive(f"reports of {flow.id}{call.round}").hex()
            job = replace(job, key=job.key + call.round)
            await long_calls.begin(unit, flow, token)
            headers = await credentials.headers_for(
                unit, self._vault, flow.store_id, job.text("url")
            )
        await heartbeat()
        seconds = long_calls.silence_of(flow).total_seconds()
        caller = Caller(self._client, job, headers, seconds)
        await caller.begin_long_call(f"{self._settings.public_url}/call-report/{token}")
        await heartbeat()
        async with self._turn, self._database.unit() as unit:
            await long_calls.note_life(unit, flow, None, clock.now())
        # It may have reported already.
        return Wait(0)

    async def _mail(self, flow: Flow, heartbeat: Heartbeat) -> Result:
        async with self._turn, self._database.unit() as unit:
            job = await _hold(unit, flow)
            if obstacle := _obstacle(job):
                return obstacle
            if job.task.kind == "human" and await link_is_seen_to(unit, job):
                return Advance(SUCCESS)
            if job.task.kind != "human" and await was_taken(unit, job):
                return await _complete(unit, job, {"sent": True})
            message = await self._mailer.write(unit, job)
        if message:
            await heartbeat()
            await self._mailer.send(flow, job, message, heartbeat)
            await heartbeat()
        async with self._turn, self._database.unit() as unit:
            job = await _hold(unit, flow)
            if job.task.kind == "human" and not message:
                return await _leave_link_to_team(unit, job, TEAM_ONLY)
            await note_mailed(unit, flow, job, message)
            if job.task.kind == "human":
                return Advance(SUCCESS)
            if job.task.status != "open":
                return _ending(job)
            return await _complete(unit, job, {"sent": message is not None})


async def _reported(unit: Unit, flow: Flow, job: Job, call: LongCall) -> Result | None:
    """What has become of a long call. None if the other side has to be called."""
    if call.result:
        return await _complete(unit, job, feel.loads(call.result)["result"])
    if call.error:
        stands = call.failed_at_retry == flow.retries
        return (
            StepError(call.error, call.note or "The service reported a failure.")
            if stands
            else None
        )
    if call.silent_at is None:
        return None
    if call.silent_at > job.now:
        return Wait((call.silent_at - job.now).total_seconds())
    await long_calls.note_silence(unit, flow)
    seconds = long_calls.silence_of(flow).total_seconds()
    return StepError("timeout", f"There was no sign of life for {seconds:g} seconds.")


async def _leave_link_to_team(unit: Unit, job: Job, why: str) -> Refuse:
    """A task whose link could not be mailed stays open, as a member can still send one."""
    record(unit, job.task, tasks.LogEntry(job.now, "The gateway", "could not mail its link", why))
    message = f'The link of the task "{job.task.name}" needs sending by hand. {why}'
    await actions.tell_team(unit, job, message, f"/tasks/{job.task.id}")
    return Refuse("not_mailed", why)


async def _hold(unit: Unit, flow: Flow) -> Job:
    if held := await saving.lock_with_task(unit, flow.store_id, flow.id):
        return Job(*held, flow.key, clock.now())
    raise NotFound("step")


def _was_restated(asked: Job, now: Job) -> bool:
    """By a correction or a move, while its call was under way."""
    return asked.task.arguments != now.task.arguments


def _obstacle(job: Job) -> Result | None:
    if job.task.status != "open":
        return _ending(job)
    return SUSPENDED if job.task.is_held else None


def _ending(job: Job) -> Advance | Refuse:
    if job.task.status == "completed":
        return Advance(SUCCESS)
    return Refuse(job.task.status, "Its instance has gone on without it.")


async def _complete(unit: Unit, job: Job, result: feel.Value) -> Advance:
    job.task.status = "completed"
    await _end(unit, job, job.version.run(job.instance, job.now).complete(job.task.visit, result))
    return Advance(SUCCESS)


async def _end(unit: Unit, job: Job, move: Move) -> None:
    job.task.ended_at = job.now
    unit.add(tasks.UPDATE, job.task)
    await saving.store_move(unit, job.instance, job.version, move, job.now)
