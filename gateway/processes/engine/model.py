"""What one move of an instance comes to. The engine makes these, and does no I/O."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from msgspec import Struct

from gateway.processes.decisions import feel
from gateway.processes.diagrams.model import Node

# Elements passed in an instance's life, and in one move. The second keeps SpiffWorkflow's tree
# under the depth of 1,000 at which it stalls without a word.
MAX_VISITS = 10_000
MAX_VISITS_WITHOUT_WAITING = 600
MAX_STATE_BYTES = 256 * 1024
MAX_KEY_CHARACTERS = 200

Outcome = Literal["done", "joined", "failed", "withdrawn"]


class CatchableError(Struct, frozen=True):
    """What an error boundary can catch, by its name or its status."""

    name: str
    message: str
    status: int | None = None


class TokenState(Struct):
    """All that the engine needs to go on."""

    tokens: str
    variables: str
    # The number of the last visit.
    visits: int


@dataclass
class Visit:
    """One token's stay at one element."""

    number: int
    node: Node
    via: str | None
    # What a task or step that waits was given.
    arguments: dict[str, feel.Value] | None = None


@dataclass(frozen=True)
class Timer:
    visit: int
    element: str
    # With a cycle, it is due at the first of its times after this.
    due_at: datetime
    cycle: str | None = None
    anchor: datetime | None = None


@dataclass(frozen=True)
class MessageWait:
    visit: int
    element: str
    # With none, the instance's id is the key.
    key: str | None


@dataclass(frozen=True)
class Cause:
    """What set a move off: a method of `Run`, and what that was given."""

    action: Literal["start", "complete", "fail", "fire", "receive", "stay"]
    visit: int = 0
    value: feel.Value = None


class Setback(Struct):
    """A move that failed. A move has no effects of its own, so it can safely be made again."""

    # As they were before it.
    tokens: str
    visits: int
    # Its `Cause`, with the value as `feel.dumps` writes it.
    action: str
    visit: int = 0
    value: str = "null"
    # The variable that has the value instead, where it can be seen and corrected.
    kept_as: str | None = None
    # The one at fault.
    element: str | None = None
    skipped: list[str] = []


@dataclass
class Move:
    position: TokenState
    began: list[Visit] = field(default_factory=list)
    ended: dict[int, Outcome] = field(default_factory=dict)
    timers: list[Timer] = field(default_factory=list)
    message_waits: list[MessageWait] = field(default_factory=list)
    is_complete: bool = False
    # Why the instance cannot go on.
    error: str | None = None
    setback: Setback | None = None
    # The same, if it is a failure that no boundary of this instance has caught.
    thrown: CatchableError | None = None
    # Makes a failure of one that went well, for a reason that only the database knows.
    refuse: Callable[[str], None] | None = field(default=None, compare=False, repr=False)
