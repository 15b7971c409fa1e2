"""What the follow loop needs from a node."""

from collections.abc import Collection, Sequence
from typing import Protocol

from gateway.chain.model import Block, Header


class Source(Protocol):
    """Any call may raise `NodeError`. A source never answers with less than was asked for."""

    # How far below the head a network that has never been followed starts.
    start_depth: int
    blocks_per_step: int

    async def verify(self) -> None:
        """Raises `WrongNode` unless the node is on the network that the settings describe."""

    async def head(self) -> Header: ...

    async def headers(self, first: int, last: int) -> Sequence[Header]: ...

    async def blocks(self, first: int, last: int, spends: Collection[str]) -> Sequence[Block]:
        """With their transfers to our addresses, and which of `spends` they use up."""

    async def known(self, tx_hashes: Sequence[str]) -> Sequence[bool]:
        """Whether each transaction is mined or waiting to be."""

    async def are_contracts(self, destinations: Sequence[str]) -> Sequence[bool]: ...
