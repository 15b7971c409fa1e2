"""What a step is given, and whose authority it has."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property

from gateway.flows.retry_policy import StepError
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.decisions.feel.values import described
from gateway.processes.engine.variables import seen_amount
from gateway.processes.engine.versions import Version
from gateway.processes.instances.principals import principals_of
from gateway.processes.instances.saving import Instance
from gateway.processes.instances.tasks import Task
from gateway.processes.setup.authority import Actor
from gateway.stores import audit
from gateway.stores.authority import workers_of


@dataclass(frozen=True)
class Job:
    instance: Instance
    version: Version
    task: Task
    # The same on every attempt.
    key: str
    now: datetime

    @cached_property
    def arguments(self) -> dict[str, feel.Value]:
        return dict(feel.loads(self.task.arguments or "{}"))

    def text(self, name: str) -> str:
        value = self.arguments.get(name)
        if not isinstance(value, str) or "\0" in value:
            raise StepError("invalid_request", f"{name}: must be text, not {described(value)}")
        return value.strip()

    def optional_text(self, name: str) -> str | None:
        return None if self.arguments.get(name) is None else self.text(name) or None

    def seen_amount(self, follow_up_id: str) -> Decimal | None:
        return seen_amount(self.instance.variables, follow_up_id)

    @property
    def principals(self) -> list[Actor]:
        return principals_of(self.instance, self.version)

    async def borrow_authority(self, unit: Unit) -> Actor:
        """A step may do only what each of its principals could do by hand, at this moment."""
        workers = await workers_of(unit, self.version.store_id)
        for each in self.principals:
            if each.id not in workers:
                raise StepError("forbidden", f"It acts for {each.name}, who may no longer do this.")
        return self.principals[0]

    def signature(self, actor: Actor) -> str:
        return f"{actor.name}, through process {self.instance.id}"

    def audit(self, unit: Unit, actor: Actor, action: str) -> None:
        who = audit.Actor(self.signature(actor))
        audit.record(unit, self.version.store_id, who, action, self.now)
