"""Moves a network that is read as a feed, and decides what becomes final and what is lost."""

import asyncio
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from decimal import Decimal

from aiohttp import web

from tests.simulation.chains.chain import BLOCK_SECONDS
from tests.simulation.journal import journal
from tests.simulation.model.feeds import FeedWitness
from tests.simulation.serving import body_of, hang_up

# The gateway gives up a transaction that has been missing for three times as long.
FINALITY_SECONDS = 3
STEPS_TO_FINALITY = 2
SHARED_SETTINGS = {
    "block_seconds": FINALITY_SECONDS,
    "poll_seconds": 1,
    "idle_poll_seconds": 3,
    "max_head_age_seconds": 60,
}
ANY_SERVER = ("is down", "throttles", "hangs", "cuts answers short")
STALE = ("lags", "repeats itself")


@dataclass(eq=False)
class Transaction:
    address: str
    asset: str
    amount: Decimal
    # A payment's id, a payee or `NOBODY`. None where the gateway is to take no notice of it.
    meant_for: str | None
    reference: str | None = None
    # Or "failing", "counterfeit" or "from the merchant".
    route: str = "direct"
    # While it is, neither it nor any later one becomes final.
    is_held: bool = False
    tx_hash: str = ""
    signed: object = None
    step: int = 0
    first_sent_at: float = field(default_factory=time.time)
    was_mined: asyncio.Event = field(default_factory=asyncio.Event)


class Feed:
    name: str
    assets: tuple

    def __init__(self, random, tally):
        self._random, self._tally = random, tally
        self.witness = FeedWitness(self.name)
        self.sent_at = {}

    async def keep_mining(self):
        """Nothing, where a payment is final at once."""


class SharedChain(Feed, ABC):
    """All stores have one address here."""

    wallet: str

    def __init__(self, random, tally):
        super().__init__(random, tally)
        self._waiting, self.not_final = [], []
        # The height after each step.
        self._heights = []
        self._final_step = 0

    @abstractmethod
    def new_address(self, random): ...

    @abstractmethod
    def _sign(self, transaction):
        """Gives its hash, and what `_add` needs of it."""

    @abstractmethod
    def _add(self, transactions):
        """Gives the new height."""

    @abstractmethod
    def _drop(self, transaction): ...

    @abstractmethod
    def _finalize(self, height): ...

    def wallet_of(self, store):
        return self.wallet

    async def keep_mining(self):
        while True:
            self._step()
            await asyncio.sleep(BLOCK_SECONDS * self._random.uniform(0.5, 1.5))

    async def send(self, address, asset, amount, meant_for, **how):
        transaction = Transaction(address, asset, amount, meant_for, **how)
        transaction.tx_hash, transaction.signed = self._sign(transaction)
        self.sent_at[transaction.tx_hash] = transaction.first_sent_at
        await self.send_again(transaction)
        return transaction

    async def send_again(self, transaction):
        transaction.was_mined.clear()
        self._waiting.append(transaction)
        await transaction.was_mined.wait()

    def lose(self, transaction):
        """It has to be held."""
        journal.info("[%s] %s is lost", self.name, transaction.tx_hash)
        self.witness.note_lost(transaction.tx_hash)
        self._drop(transaction)
        self.not_final.remove(transaction)
        transaction.is_held = False

    def _step(self):
        due, self._waiting = self._waiting, []
        step = len(self._heights)
        self._heights.append(self._add(due))
        for each in due:
            journal.info("[%s] %s is for %s", self.name, each.tx_hash, each.meant_for)
            if each.meant_for:
                self.witness.note(each.tx_hash, each.meant_for, each.asset, each.amount)
            each.step = step
            each.was_mined.set()
        self.not_final += due

        held = [each.step - 1 for each in self.not_final if each.is_held]
        self._final_step = max(self._final_step, min([step - STEPS_TO_FINALITY, *held]))
        for each in [each for each in self.not_final if each.step <= self._final_step]:
            self.witness.note_final(each.tx_hash)
            self.not_final.remove(each)
        self._finalize(self._heights[self._final_step])


class FeedNode(ABC):
    faults = (*ANY_SERVER, *STALE)

    def __init__(self, chain, random, tally):
        self.chain, self._random, self._tally = chain, random, tally
        self.fault = None

    @abstractmethod
    async def _answer(self, request, body):
        """The status and the body."""

    def misbehave(self, fault):
        self.fault = fault
        if fault in STALE:
            now = time.time()
            self.chain.witness.freezes.append((now, now - 2 * BLOCK_SECONDS))

    def _is_stale(self):
        """One that repeats itself is a balancer, with a server behind it that has stopped."""
        is_repeating = self.fault == "repeats itself" and self._random.random() < 0.5
        return self.fault == "lags" or is_repeating

    async def handle(self, request):
        body, fault = await body_of(request), self.fault
        self._tally["requests to a faulty node"] += bool(fault)
        if body is None or fault == "is down":
            return hang_up(request)
        if fault == "throttles" and self._random.random() < 0.7:
            return web.Response(status=429, headers={"Retry-After": "1"})
        status, answer = await self._answer(request, body)
        while fault == self.fault == "hangs":
            await asyncio.sleep(0.1)
        if fault == "cuts answers short" and self._random.random() < 0.5:
            answer = answer[: self._random.randrange(len(answer))]
        return web.Response(status=status, body=answer, content_type="application/json")
