"""The published versions that this process has met. A version never changes."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from gateway.infra.db.unit import Unit
from gateway.processes.diagrams.model import Model
from gateway.processes.engine.model import TokenState
from gateway.processes.setup.authority import Actor

if TYPE_CHECKING:
    from gateway.processes.engine.interpreter import Run
    from gateway.processes.engine.mending import MendingRun
    from gateway.processes.engine.specs import Program

MAX_KEPT = 100


@dataclass
class Version:
    """SpiffWorkflow is imported only once an instance has to move."""

    definition_id: str
    number: int
    store_id: str
    livemode: bool
    publisher: Actor
    model: Model

    @cached_property
    def _program(self) -> "Program":
        from gateway.processes.engine.specs import Program

        return Program(self.model)

    @cached_property
    def has_joins(self) -> bool:
        """It waits for messages or calls processes."""
        nodes = self.model.nodes.values()
        return any(node.waits_for_message or node.kind == "call" for node in nodes)

    def run(self, position: TokenState, now: datetime) -> "Run":
        from gateway.processes.engine.interpreter import Run

        return Run(self._program, position, now)

    def mending_run(self, position: TokenState, now: datetime) -> "MendingRun":
        from gateway.processes.engine.mending import MendingRun

        return MendingRun(self._program, position, now)


class _Row(Struct):
    store_id: str
    livemode: bool
    publisher_id: str
    published_by: str
    model: str


_kept: dict[tuple[str, int], Version] = {}


async def load_version(unit: Unit, definition_id: str, number: int) -> Version:
    if version := _kept.get((definition_id, number)):
        return version
    (row,) = await unit.rows(
        _Row,
        """
        SELECT store_id, livemode, publisher_id, published_by, model
        FROM process_version
        JOIN process_definition AS definition ON definition.id = definition_id
        JOIN store ON store.id = store_id
        WHERE definition_id = %(id)s AND number = %(number)s
        """,
        id=definition_id,
        number=number,
    )
    if len(_kept) >= MAX_KEPT:
        del _kept[next(iter(_kept))]
    publisher, model = (
        Actor(row.publisher_id, row.published_by),
        msgspec.json.decode(row.model, type=Model),
    )
    version = Version(definition_id, number, row.store_id, row.livemode, publisher, model)
    return _kept.setdefault((definition_id, number), version)
