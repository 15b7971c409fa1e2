"""A flow, what a step may say of it, and the machine that names each state's step."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gateway.flows.retry_policy import Policy, StepError
from gateway.infra.db.unit import Unit

SUCCESS = "SUCCESS"
FAILED = "FAILED"
FINAL = (SUCCESS, FAILED)
# Failure codes that begin with this are the chain's verdict on signed bytes.
BY_CHAIN = "chain_"

Commitment = Literal["none", "signed", "moved"]


class Flow(Struct, frozen=True, kw_only=True):
    id: str
    kind: str
    # Flows that may hold each other up share one.
    lane: str
    store_id: str
    livemode: bool
    payment_id: str | None = None
    # Failure review shows it, so it holds no secret.
    data: dict[str, Any] = msgspec.field(default_factory=dict)
    # In place of its steps' own.
    policy: Policy | None = None
    state: str
    # The sequence number of its last event.
    version: int = 1
    commitment: Commitment = "none"
    # How often a person has had a step run again from Failure review.
    retries: int = 0
    failure_code: str | None = None
    # What it waits for, its last error, or why it failed.
    note: str | None = None
    alive_at: datetime | None = None
    created_at: datetime
    changed_at: datetime

    @property
    def key(self) -> str:
        """The idempotency key of its present step's effect."""
        return f"{self.id}:{self.state}"

    def may_fail_with(self, code: str) -> bool:
        return self.commitment == "none" or (
            self.commitment == "signed" and code.startswith(BY_CHAIN)
        )


class Advance(Struct, frozen=True):
    state: str
    # Added to the flow's data.
    data: dict[str, Any] = msgspec.field(default_factory=dict)
    note: str | None = None
    money_moved: bool = False


class Wait(Struct, frozen=True):
    """Not yet. It uses up no attempt."""

    seconds: float
    reason: str | None = None


class Refuse(Struct, frozen=True):
    """A definite no, which makes the flow FAILED."""

    code: str
    detail: str


Result = Advance | Wait | Refuse | StepError
Heartbeat = Callable[[], Awaitable[None]]


@dataclass(frozen=True, eq=False)
class Step:
    """Does a state's effect, under `Flow.key`. It may run twice, and twice at once."""

    # Answers for each flow, in order. What it raises counts for all of them.
    run: Callable[[Sequence[Flow], Heartbeat], Awaitable[Sequence[Result]]]
    takes_sets: bool = True
    policy: Policy = field(default_factory=Policy)
    # It is safe to replay, so a node that is down or silent is waited for.
    waits_for_node: bool = False

    @classmethod
    def singly(cls, run: Callable[[Flow, Heartbeat], Awaitable[Result]], **options: Any) -> "Step":
        async def run_one(flows: Sequence[Flow], heartbeat: Heartbeat) -> Sequence[Result]:
            return [await run(flows[0], heartbeat)]

        return cls(run_one, takes_sets=False, **options)


class Machine:
    """One kind of flow."""

    kind: str

    def steps(self) -> Mapping[str, Step]:
        """The forward step of each state that is not final."""
        raise NotImplementedError

    async def changed(self, unit: Unit, flows: Sequence[Flow], now: datetime) -> None:
        """Runs in the transaction that gives these flows their new states."""

    async def catch(self, unit: Unit, flow: Flow, error: StepError) -> Advance | Refuse | None:
        """Asked when no attempt is left. With None, the flow goes to Failure review."""
        return None
