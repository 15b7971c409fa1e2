"""Mines a chain block by block, and decides what becomes of the transactions that a reorg frees."""

import asyncio
import time
from abc import ABC, abstractmethod
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal

from tests.simulation.journal import journal
from tests.simulation.turns import Turns

BLOCK_SECONDS = 0.7
# No reorg reaches below this many blocks under the highest that there has been.
DEEPEST_REORG = 10
# A finality tag jumps to within this many blocks of the head, or a few more.
LEAST_FINALITY_LAG = 2
PURSES = 100

# Each with its weight, the range of blocks that it waits, and what the payer sends instead.
FATES = {
    "mined again at once": (50, (0, 0), None),
    "mined again later": (20, (1, 8), None),
    "sent again with a higher fee": (12, (0, 2), "bump"),
    "double-spent": (10, (0, 2), "double-spend"),
    "forgotten": (8, (12, 16), "double-spend"),
}


@dataclass(eq=False)
class Sending:
    """A payer's transaction, through all its versions. They spend the same nonce or coin."""

    address: str
    asset: str
    amount: Decimal
    route: str
    purse: object
    # It is never double-spent.
    is_honest: bool
    first_sent_at: float = field(default_factory=time.time)
    version: int = 0
    is_taken_back: bool = False
    not_before: int = 0
    height: int | None = None
    was_mined: asyncio.Event = field(default_factory=asyncio.Event)


class Chain(ABC):
    """A purse has one transaction at a time, so that dropping one never strands another."""

    def __init__(self, name, rpc, witness, random, tally):
        self.name, self.rpc, self.witness = name, rpc, witness
        self._random, self._tally = random, tally
        # Also taken by the proxies: anvil answers from a mix of two states while it mines.
        self.turns = Turns()
        self.sent_at = {}
        self.height = self._floor = self._pauses = self._next_jump = 0
        self.has_tag = witness.policy.confirmations is None
        self._purses = asyncio.Queue()
        self._unsettled = []

    @abstractmethod
    async def _fill_purses(self): ...

    @abstractmethod
    async def _announce(self, sending):
        """Puts it into the mempool, where the gateway watches that."""

    @abstractmethod
    async def _mine(self, sendings):
        """One block, with these. Returns their hashes."""

    @abstractmethod
    async def _roll_back(self, depth): ...

    @abstractmethod
    def _purse_after(self, sending): ...

    async def prepare(self):
        for purse in await self._fill_purses():
            self._purses.put_nowait(purse)
        await self.mine()
        self._floor = self.height
        if self.has_tag:
            self.witness.finalize(self.height)

    async def keep_mining(self):
        while True:
            await asyncio.sleep(BLOCK_SECONDS * self._random.uniform(0.5, 1.5))
            if not self._pauses:
                await self.mine()

    @contextmanager
    def paused(self):
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    async def settle(self):
        """Mines until no reorg can reach any transaction that has been sent."""
        while self._unsettled:
            await self.mine()

    async def send(self, address, asset, amount, route="direct", wait_blocks=0, is_honest=False):
        purse = await self._purses.get()
        sending = Sending(address, asset, amount, route, purse, is_honest)
        sending.not_before = self.height + 1 + wait_blocks
        await self._announce(sending)
        self._unsettled.append(sending)
        return sending

    async def replace(self, sending, change):
        """A "bump" or a "double-spend", unless it has been mined by now."""
        async with self.turns.writing():
            if sending.height is None:
                self._change(sending, change)
                await self._announce(sending)

    async def mine(self):
        async with self.turns.writing():
            await self._mine_next()

    async def reorg(self, depth):
        async with self.turns.writing():
            # Under a tag, the floor would rise as fast as blocks were mined.
            while self.height - (1 if self.has_tag else depth) < self._floor:
                await self._mine_next()
            await self._reorg(min(depth, self.height - self._floor))

    def stall_the_tag(self, blocks):
        self._next_jump = max(self._next_jump, self.height + blocks)

    async def take_back(self, sending):
        """Reorgs as deep as it takes to double-spend it, if that is still allowed."""
        async with self.turns.writing():
            if sending.height is not None and sending.height > self._floor:
                sending.is_honest = False
                self._change(sending, "double-spend")
                await self._reorg(self.height - sending.height + 1)

    async def _reorg(self, depth):
        journal.info("[%s] reorg of %d blocks, from %d", self.name, depth, self.height)
        await self._roll_back(depth)
        self.height -= depth
        self._tally["reorgs"] += 1
        self._tally["reorgs of final blocks"] += self.height < self.witness.final_height
        for sending in self._unsettled:
            if sending.height is not None and sending.height > self.height:
                weights = [weight for weight, *_ in FATES.values()]
                (fate,) = self._random.choices(list(FATES), weights)
                _, wait, change = FATES[fate]
                sending.height = None
                sending.not_before = self.height + 1 + self._random.randint(*wait)
                if change:
                    self._change(sending, change)
                self._tally[f"reorged transactions {fate}"] += 1
        # Mostly the new branch is longer; but it may be as long, or for a moment shorter.
        for _ in range(max(depth + self._random.choice([-1, 0, 1, 1, 1, 2]), 1)):
            await self._mine_next()

    def _change(self, sending, change):
        sending.version += 1
        sending.is_taken_back |= change == "double-spend" and not sending.is_honest

    async def _mine_next(self):
        due = [
            each
            for each in self._unsettled
            if each.height is None and each.not_before <= self.height + 1
        ]
        hashes = await self._mine(due)
        self.height = (await self.witness.look()).height
        for sending, tx_hash in zip(due, hashes, strict=True):
            self.sent_at[tx_hash] = sending.first_sent_at
            sending.height = self.height
            sending.was_mined.set()

        if self.has_tag and self.height >= self._next_jump:
            self._move_the_tag()
        self._floor = max(self._floor, self.height - DEEPEST_REORG)
        for sending in self._unsettled.copy():
            if sending.height is not None and sending.height <= self._floor:
                self._unsettled.remove(sending)
                self._purses.put_nowait(self._purse_after(sending))

    def _move_the_tag(self):
        lag = self._random.randint(LEAST_FINALITY_LAG, LEAST_FINALITY_LAG + 2)
        self._floor = max(self._floor, self.height - lag)
        self.witness.finalize(self._floor)
        self._next_jump = self.height + self._random.randint(2, 5)
