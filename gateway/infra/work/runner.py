"""Runs the work queue: claim, commit, call, then record if the lease is still ours.

Each lane has its own loop and its own slots, so work that hangs holds up no other lane.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from gateway.infra.db.database import OUTAGE, Database, first_line
from gateway.infra.db.unit import LostRace, Unit
from gateway.infra.host.shutdown import SHUTDOWN
from gateway.infra.work.work_queue import ClaimT, Lane, Lease, Verdict, lanes_with_work

log = logging.getLogger(__name__)


class Outcome(Protocol):
    @property
    def verdict(self) -> Verdict: ...


OutcomeT = TypeVar("OutcomeT", bound=Outcome)


class Handler(Protocol[ClaimT, OutcomeT]):
    kind: str
    slots_per_lane: int
    claim_shape: type[ClaimT]
    claim_details: str

    async def perform(self, claim: ClaimT) -> OutcomeT:
        """Called outside any transaction. Expected failures are outcomes, not exceptions."""

    async def record(
        self, unit: Unit, lane: Lane, outcomes: Sequence[OutcomeT], still_ours: set[str]
    ) -> None: ...


class WorkRunner(Generic[ClaimT, OutcomeT]):
    def __init__(
        self,
        database: Database,
        tasks: asyncio.TaskGroup,
        handler: Handler[ClaimT, OutcomeT],
        lease_seconds: float,
    ) -> None:
        self._database = database
        self._tasks = tasks
        self._handler = handler
        self._lease_seconds = lease_seconds
        self._running: dict[str, asyncio.Event] = {}

    async def start_due_lanes(self) -> bool:
        async with self._database.unit() as unit:
            lanes = await lanes_with_work(unit, self._handler.kind)
        for name in (state.lane for state in lanes if state.due):
            if name not in self._running:
                self._running[name] = asyncio.Event()
                lane = Lane(self._handler.kind, name)
                SHUTDOWN.wait_for(self._tasks.create_task(self._run_lane(lane)))
            self._running[name].set()
        return False

    async def _run_lane(self, lane: Lane) -> None:
        handler, changed = self._handler, self._running[lane.name]
        lease = Lease(self._lease_seconds)
        outcomes: list[OutcomeT] = []
        renewal_seconds = self._lease_seconds / 3
        renewed, has_backlog = time.monotonic(), False

        async def perform(claim: ClaimT) -> None:
            outcomes.append(await handler.perform(claim))
            changed.set()

        async def claim_more() -> None:
            nonlocal renewed, has_backlog
            async with self._database.unit() as unit:
                if time.monotonic() - renewed >= renewal_seconds:
                    renewed = time.monotonic()
                    await lease.renew(unit)
                # Finished work gives up its slot, unless recording it has fallen behind.
                slots = handler.slots_per_lane + min(len(outcomes), handler.slots_per_lane)
                if SHUTDOWN.has_begun or (free := slots - len(lease.held)) <= 0:
                    return
                claims = await lane.claim(
                    unit, lease, free, handler.claim_shape, handler.claim_details
                )
            has_backlog = len(claims) == free
            for claim in claims:
                lease.held.add(claim.id)
                self._tasks.create_task(perform(claim))

        async def record() -> None:
            if done := outcomes.copy():
                async with self._database.unit() as unit:
                    verdicts = [outcome.verdict for outcome in done]
                    await handler.record(unit, lane, done, await lease.settle(unit, verdicts))
                del outcomes[: len(done)]
                lease.held.difference_update(verdict.id for verdict in verdicts)

        async def exchange() -> None:
            if has_backlog and outcomes:
                # The next calls are then under way while the database records the last.
                await claim_more()
                await record()
                changed.set()
            else:
                await record()
                await claim_more()

        while lease.held or changed.is_set():
            renewal = asyncio.get_running_loop().call_later(renewal_seconds, changed.set)
            await changed.wait()
            renewal.cancel()
            changed.clear()
            try:
                await exchange()
            except (*OUTAGE, LostRace) as error:
                log.warning("Work could not be claimed or recorded: %s", first_line(error))
        del self._running[lane.name]
