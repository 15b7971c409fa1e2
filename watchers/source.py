"""What a watcher needs from a node, and what more if it reads blocks. `feed` is the other kind."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from gateway.chain import forks
from gateway.chain.model import Block, Tip
from gateway.chain.opinions import Held
from gateway.chain.unmined import Unmined
from gateway.networks.network import Header
from gateway.networks.node import NodeError
from watchers.records import Records

BLOCKS_PER_STEP = 8


class Forgotten(NodeError):
    """The node no longer has a block that old."""


class Anchor(NamedTuple):
    """One of our blocks, from which reading goes on."""

    height: int
    hash: str
    # It is taken to stand if the node no longer has it.
    is_trusted: bool = False


class Source(ABC):
    """Any call may raise `NodeError`. A source never answers with less than was asked for."""

    min_poll_seconds = 0.0
    # It has more of the mempool to read, so the next poll should not wait.
    has_backlog = False

    @property
    def blocks_per_step(self) -> int:
        return BLOCKS_PER_STEP

    @abstractmethod
    async def verify(self) -> None:
        """Raises `WrongNode` unless the node is on the network that the settings describe."""

    async def rest(self, tip: Tip, wake: asyncio.Event, poll_seconds: float) -> None:
        """Returns when the next poll is due."""
        if not self.has_backlog:
            await is_woken(wake, max(poll_seconds, self.min_poll_seconds))

    async def listen(self, wake: asyncio.Event) -> None:
        """Sets `wake` whenever the network tells of news, if it can."""
        return

    async def missing_methods(self) -> Sequence[str]:
        """Those that the gateway relies on, and that the node does not offer."""
        return ()

    async def reconcile(self, tip: Tip) -> None:
        """Checks the next few of all addresses ever issued for money that was missed."""
        return


class BlockSource(Source):
    # How far below the head a network that has never been followed starts.
    start_depth: int

    @abstractmethod
    async def head(self) -> Header: ...

    @abstractmethod
    async def headers(self, first: int, last: int) -> Sequence[Header]: ...

    @abstractmethod
    async def blocks(self, first: int, last: int, spends: Collection[str]) -> Sequence[Block]:
        """With their transfers to our addresses, and which of `spends` they use up."""

    @abstractmethod
    async def known(self, transfers: Sequence[Unmined], tip: Tip) -> Sequence[bool] | None:
        """Whether the node has each one's transaction. None if it cannot say as of this tip."""

    @abstractmethod
    async def height_of(self, tx_hash: str) -> int | None:
        """None if the transaction has no block, or the node cannot find it."""

    async def read(
        self, tip: Tip, anchor: Anchor, head: Header, most: int, loose: Sequence[Unmined]
    ) -> Sequence[Block] | None:
        """Some or all of the way from the anchor to the head. None if there is no such way.

        The last block is the new tip. Those that hold nothing for us may be left out.
        """
        first, last = anchor.height + 1, min(head.height, anchor.height + most)
        blocks = await self.blocks(first, last, {spend for each in loose for spend in each.spends})
        require_run([block.header for block in blocks], first, last)
        return blocks if blocks[0].header.parent_hash == anchor.hash else None

    async def block_of(self, tx_hash: str, height: int) -> Block:
        """With all that this one transaction can be shown to have paid to payees."""
        return (await self.blocks(height, height, ()))[0]

    async def headers_at(self, heights: Sequence[int]) -> Sequence[Header]:
        """They come in order."""
        return await linked_headers(self, heights[0], heights[-1])

    async def has_received(self, transfer: Held, block: Block | None, head: Header) -> bool | None:
        """Whether the node bears out a transfer that its block does not list, if it can tell."""
        return False if block else None

    def needs_finality(self) -> bool:
        """False if an earlier `final_header` will do for this poll."""
        return True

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

    async def check_active(self, tip: Tip) -> bool:
        """Finds money that `read` did not show. False if it has left some active addresses out."""
        return True

    async def check_unmined(self, tx_hash: str) -> bool:
        """Finds what a transaction in the mempool pays to payees. False if it is not there."""
        return False

    async def check_address(self, tip: Tip, match_key: str) -> None:
        """Finds money at one address that its blocks do not show."""
        return


# By the node's URL.
Makers = Mapping[str, Callable[[Records], Source]]


async def is_woken(wake: asyncio.Event, seconds: float | None) -> bool:
    """Waits for that long at most."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wake.wait()
    was_set = wake.is_set()
    wake.clear()
    return was_set


async def linked_headers(source: BlockSource, first: int, last: int) -> Sequence[Header]:
    headers = await source.headers(first, last)
    require_run(headers, first, last)
    return headers


def require_run(headers: Sequence[Header], first: int, last: int) -> None:
    if [header.height for header in headers] != list(range(first, last + 1)):
        raise NodeError("it answered with other blocks than were asked for")
    if not forks.is_linked(headers):
        raise NodeError("its chain changed while it was being read")
