"""What the follow loop needs from a node."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from datetime import datetime

from gateway.chain import forks
from gateway.chain.loose import Loose
from gateway.chain.model import Block, Header, Tip
from gateway.networks.node import NodeError


class Source(ABC):
    """Any call may raise `NodeError`. A source never answers with less than was asked for."""

    # How far below the head a network that has never been followed starts.
    start_depth: int
    blocks_per_step: int
    min_poll_seconds = 0.0
    # It has more of the mempool to read, so the next poll should not wait.
    has_backlog = False

    @abstractmethod
    async def verify(self) -> None:
        """Raises `WrongNode` unless the node is on the network that the settings describe."""

    @abstractmethod
    async def head(self) -> Header: ...

    @abstractmethod
    async def headers(self, first: int, last: int) -> Sequence[Header]: ...

    @abstractmethod
    async def blocks(self, first: int, last: int, spends: Collection[str]) -> Sequence[Block]:
        """With their transfers to our addresses, and which of `spends` they use up."""

    @abstractmethod
    async def known(self, transfers: Sequence[Loose], tip: Tip) -> Sequence[bool] | None:
        """Whether the node has each one's transaction. None if it cannot say as of this tip."""

    @abstractmethod
    async def height_of(self, tx_hash: str) -> int | None:
        """None if the transaction has no block, or the node cannot find it."""

    async def final_header(self) -> Header | None:
        """The block that the network's finality tag points at, if it goes by one."""
        return None

    def is_up_to_date(self) -> bool:
        """By the node's own account, as of the last `head`. Raises if it is far from it."""
        return True

    async def are_contracts(self, destinations: Sequence[str]) -> Sequence[bool]:
        return [False] * len(destinations)

    async def read_mempool(self, tip: Tip, now: datetime) -> datetime | None:
        """Reads a short while. Gives the time up to which nothing in it has gone unseen."""
        return now

    async def find_unseen(self, tip: Tip, match_key: str | None = None) -> None:
        """Finds money that `blocks` cannot show: for the active addresses, or for this one."""
        return

    async def reconcile(self, tip: Tip) -> None:
        """Checks the next few of all addresses ever issued for money that was missed."""
        return


async def linked_headers(source: Source, first: int, last: int) -> Sequence[Header]:
    headers = await source.headers(first, last)
    require_run(headers, first, last)
    return headers


def require_run(headers: Sequence[Header], first: int, last: int) -> None:
    if [header.height for header in headers] != list(range(first, last + 1)):
        raise NodeError("it answered with other blocks than were asked for")
    if not forks.is_linked(headers):
        raise NodeError("its chain changed while it was being read")
