"""A network's nodes, in the operator's order, and how each has been behaving."""

import time
from collections.abc import Sequence
from typing import Generic, TypeVar

from gateway.networks.network import Header
from gateway.networks.node import NodeError, NodeTimeout, QuotaExhausted, Throttled, WrongNode
from watchers.source import Source

S = TypeVar("S", bound=Source, covariant=True)

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 15
FIRST_STEP = 8


class Halt(NodeError):
    """Following this node is not safe, and that will not pass by itself."""


class Node(Generic[S]):
    def __init__(self, label: str, key: str, source: S) -> None:
        self.label = label
        # Stands for its URL, whatever its place in the settings.
        self.key = key
        self.source = source
        self._is_verified = False
        self.final: Header | None = None
        # Our tip came from this node.
        self.is_followed = False
        self.fault: NodeError | None = None
        self.usable_at = 0.0
        self._pause_seconds = 0.0
        self._step = FIRST_STEP

    @property
    def blocks_per_step(self) -> int:
        """It shrinks with each failure, until a step fits whatever limit the node has."""
        return min(self._step, self.source.blocks_per_step)

    async def verify(self) -> None:
        if not self._is_verified:
            await self.source.verify()
            self._is_verified = True

    def made_progress(self) -> None:
        self.fault, self._pause_seconds = None, 0
        self._step = 2 * self.blocks_per_step

    def failed(self, error: NodeError, has_stand_in: bool) -> None:
        # After more than a hiccup, the URL may lead to another node.
        if self.fault and not isinstance(error, Throttled | QuotaExhausted):
            self._is_verified = False
        self.fault, self.final = error, None
        self._step = max(self.blocks_per_step // 2, 1)
        # A node that hangs would otherwise hold up the next one for most of the time.
        longest = LONGEST_PAUSE_SECONDS * (20 if has_stand_in else 1)
        self._pause_seconds = min(2 * self._pause_seconds or FIRST_PAUSE_SECONDS, longest)
        if has_stand_in and isinstance(error, NodeTimeout):
            self._pause_seconds = longest
        self.usable_at = time.monotonic() + max(self._pause_seconds, error.retry_after_seconds)


class Nodes(Generic[S]):
    def __init__(self, nodes: Sequence[Node[S]]) -> None:
        self._nodes = nodes
        self._nodes[0].is_followed = len(self._nodes) == 1

    def record_success(self, followed: Node[S]) -> None:
        followed.made_progress()
        for node in self._nodes:
            node.is_followed = node is followed

    def next_usable(self) -> Node[S] | None:
        return next((node for node in self._nodes if node.usable_at <= time.monotonic()), None)

    def seconds_until_usable(self) -> float:
        return min(node.usable_at for node in self._nodes) - time.monotonic()

    def record_failure(self, failed: Node[S], error: NodeError) -> None:
        failed.failed(error, any(node.fault is None for node in self._nodes if node is not failed))
        if self.all_failing:
            # The long pauses were for the sake of a node that has now failed as well.
            for node in self._nodes:
                wait = max(
                    LONGEST_PAUSE_SECONDS, node.fault.retry_after_seconds if node.fault else 0
                )
                node.usable_at = min(node.usable_at, time.monotonic() + wait)

    @property
    def all_failing(self) -> bool:
        return all(node.fault for node in self._nodes)

    @property
    def is_halted(self) -> bool:
        return self.all_failing and any(
            isinstance(each.fault, Halt | WrongNode) for each in self._nodes
        )

    def describe_faults(self) -> str:
        return "; ".join(f"{node.label}: {node.fault}" for node in self._nodes if node.fault)
