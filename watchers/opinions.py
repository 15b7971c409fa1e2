"""Asks the other nodes about each deposit before it confirms, so that no one node can invent it."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import partial
from typing import NoReturn, cast

from gateway.chain import opinions, transfers
from gateway.chain.opinions import Held, HeldFrom
from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.infra.db.unit import LostRace
from gateway.networks.network import Header, Network
from gateway.networks.node import NodeError
from gateway.payments.reports.contradictions import clear_contradiction, report_contradiction
from watchers.feed import Feed
from watchers.nodes import Node
from watchers.source import BlockSource, Forgotten, Source, is_woken

log = logging.getLogger(__name__)

ANSWER_SECONDS = 20
# Once one node has answered, how long a further one is waited for.
STRAGGLER_SECONDS = 2
SHORTEST_PAUSE_SECONDS = 0.3
LONGEST_PAUSE_SECONDS = 60
# Honest nodes differ for a moment in a reorg, which is no cause for an alert.
ALERT_AFTER_SECONDS = 5
# A node whose chain has gone on for this long after a block is not merely behind it.
CLOCK_ERROR = timedelta(seconds=20)


class Word(Enum):
    AGREES = auto()
    # It has the transfer, but with fewer confirmations.
    NOT_SO_DEEP = auto()
    HAS_ANOTHER_BLOCK = auto()
    LACKS_THE_TRANSFER = auto()


_DENIALS = {Word.HAS_ANOTHER_BLOCK, Word.LACKS_THE_TRANSFER}


@dataclass(eq=False)
class _Question:
    """About the transfers of one block."""

    held: Sequence[Held] = ()
    first_asked_at: datetime = field(default_factory=clock.now)
    # A node that is busy with other questions is not silent.
    silent_since: float = field(default_factory=time.monotonic)
    ask_at: float = 0
    # When a node last got as far as this question.
    reached_at: float = 0
    contradicted_at: float | None = None
    # Of this round, by transfer id and node. A node that is silent or behind has no word.
    words: defaultdict[str, dict[Node[Source], Word]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self.silent_since


_Hearing = Callable[[_Question, Sequence[Held]], Awaitable[list[tuple[Held, Word]]]]


class SecondOpinions:
    def __init__(self, database: Database, network: Network, nodes: Sequence[Node[Source]]) -> None:
        self.wake = asyncio.Event()
        self._database = database
        self._network = network
        self._nodes = nodes
        self._questions: dict[tuple[str, HeldFrom], _Question] = {}
        self._may_have_alerted = True
        self._wanted_back_at: dict[Node[Source], float] = {}

    async def run(self) -> NoReturn:
        while True:
            with suppress(LostRace):
                await self._make_round()
            # With one node, only what an earlier config has left can be waiting.
            if not self._questions and len(self._nodes) == 1:
                await asyncio.Event().wait()
            next_at = min([each.ask_at for each in self._questions.values()], default=None)
            await is_woken(self.wake, None if next_at is None else next_at - time.monotonic())

    async def _make_round(self) -> None:
        by_block: defaultdict[tuple[str, HeldFrom], list[Held]] = defaultdict(list)
        async with self._database.unit() as unit:
            for held in await opinions.due_for_opinion(unit, self._network):
                by_block[held.block_hash, held.is_due].append(held)
            self._questions = {key: self._questions.get(key) or _Question() for key in by_block}
            if self._may_have_alerted and not by_block:
                await clear_contradiction(unit, self._network)
                self._may_have_alerted = False
        for key, question in self._questions.items():
            question.held = by_block[key]
        if due := [each for each in self._questions.values() if each.ask_at <= time.monotonic()]:
            due.sort(key=lambda each: each.reached_at)
            began = time.monotonic()
            await self._ask_all(due)
            has_answers = any(words for each in due for words in each.words.values())
            for question in due:
                if has_answers and question.reached_at < began:
                    question.silent_since += time.monotonic() - began
                else:
                    await self._conclude(question)

    async def _ask_all(self, questions: Sequence[_Question]) -> None:
        for question in questions:
            question.words.clear()
        patience = [left for each in questions if (left := self._patience_left(each)) > 0]
        limit = max(min([ANSWER_SECONDS, *patience]), STRAGGLER_SECONDS)
        asking = {
            asyncio.create_task(self._ask(node, questions))
            for node in self._nodes
            if any(_is_to_be_asked(node, held) for each in questions for held in each.held)
        }
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(limit) as deadline:
                    for answered in asyncio.as_completed(asking):
                        if await answered:
                            soon = asyncio.get_running_loop().time() + STRAGGLER_SECONDS
                            deadline.reschedule(min(soon, deadline.when() or soon))
        finally:
            for task in asking:
                task.cancel()

    async def _ask(self, node: Node[Source], questions: Sequence[_Question]) -> bool:
        """True if it has given a word on a transfer that another node reported."""
        has_spoken = False
        if time.monotonic() < self._wanted_back_at.get(node, 0):
            return False
        try:
            await node.verify()
            hear = await self._hearing(node.source, questions)
        except NodeError as error:
            log.debug("%s gives no second opinion: %s", node.label, error)
            self._wanted_back_at[node] = time.monotonic() + error.retry_after_seconds
            return False
        for question in questions:
            held = [each for each in question.held if _is_to_be_asked(node, each)]
            with suppress(NodeError):
                for each, word in await hear(question, held) if held else ():
                    question.words[each.id][node] = word
                    has_spoken |= each.reported_by != node.key
            if any(each.reported_by != node.key for each in held):
                question.reached_at = time.monotonic()
        return has_spoken

    async def _hearing(self, source: Source, questions: Sequence[_Question]) -> _Hearing:
        if not isinstance(source, BlockSource):
            return partial(self._feeds_words, cast(Feed, source))
        head, final = await source.head(), None
        if any(each.held[0].is_due == "final" for each in questions):
            # It can still contradict, whatever its tag does.
            with suppress(NodeError):
                final = await source.final_header()
        return partial(self._words, source, head, final)

    async def _feeds_words(
        self, feed: Feed, question: _Question, held: Sequence[Held]
    ) -> list[tuple[Held, Word]]:
        if (found := await feed.look_up(held[0].block_hash)) is None:
            final_by = min(held[0].block_time, question.first_asked_at) + CLOCK_ERROR
            is_past = (reached := await feed.final_until()) is not None and reached > final_by
            return [(each, Word.LACKS_THE_TRANSFER) for each in held if is_past]
        sightings = () if found.status == "lost" else found.sightings
        listed = {row.id for row in transfers.rows_for(self._network, sightings, found.time)}
        word = Word.AGREES if found.status == "final" else Word.NOT_SO_DEEP
        return [(each, word if each.id in listed else Word.LACKS_THE_TRANSFER) for each in held]

    async def _words(
        self,
        source: BlockSource,
        head: Header,
        final: Header | None,
        question: _Question,
        held: Sequence[Held],
    ) -> list[tuple[Held, Word]]:
        network, first = self._network, held[0]
        height, listed = first.block_height, {e.id for e in held if e.second_opinion == "agrees"}
        if head.height < height:
            mined_by = min(first.block_time, question.first_asked_at) + CLOCK_ERROR
            is_past = network.has_steady_clock and network.max_head_age and head.time > mined_by
            return [(each, Word.HAS_ANOTHER_BLOCK) for each in held if is_past]
        block = None
        with suppress(Forgotten):
            if len(listed) == len(held):
                (header,) = await source.headers(height, height)
            else:
                (block,) = await source.blocks(height, height, ())
                header = block.header
                listed = {row.id for row in transfers.mined_rows(network, block)}
            if (header.hash, header.time) != (first.block_hash, first.block_time):
                return [(each, Word.HAS_ANOTHER_BLOCK) for each in held]
        if first.is_due == "fast":
            is_deep = head.height - height + 1 >= (network.fast_confirmations or 1)
        elif network.finality_tag:
            is_deep = final is not None and final.height >= height
        else:
            is_deep = head.height - height + 1 >= network.confirmations
        words = []
        for each in held:
            has_it = each.id in listed or await source.has_received(each, block, head)
            if has_it is not None:
                found = Word.AGREES if is_deep else Word.NOT_SO_DEEP
                words.append((each, found if has_it else Word.LACKS_THE_TRANSFER))
        return words

    async def _conclude(self, question: _Question) -> None:
        name, is_due = self._network.name, question.held[0].is_due
        released: HeldFrom | None = "final" if is_due == "fast" else None
        outcomes: defaultdict[str, list[Held]] = defaultdict(list)
        for held in question.held:
            outcomes[self._outcome(question, held)].append(held)
        async with self._database.unit() as unit:
            if held_up := outcomes["contradicted"]:
                await opinions.record_opinion(unit, name, held_up, "contradicts", "fast")
                question.contradicted_at = question.contradicted_at or time.monotonic()
                if time.monotonic() - question.contradicted_at >= ALERT_AFTER_SECONDS:
                    await report_contradiction(unit, self._network, held_up, clock.now())
                    self._may_have_alerted = True
            if agreed := outcomes["agreed"]:
                await opinions.record_opinion(unit, name, agreed, "agrees", released)
            if passed := outcomes["passed"]:
                await opinions.record_opinion(unit, name, passed, None, released)
            if invented := outcomes["invented"]:
                await opinions.strike_out(unit, name, invented, clock.now())
        pause = min(max(question.age_seconds / 3, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
        if (left := self._patience_left(question)) > 0:
            pause = min(pause, left)
        question.ask_at = time.monotonic() + pause

    def _outcome(self, question: _Question, held: Held) -> str:
        words = question.words[held.id]
        others = {word for node, word in words.items() if node.key != held.reported_by}
        if list(words.values()) == [Word.LACKS_THE_TRANSFER] * len(self._nodes):
            return "invented"
        if _DENIALS & set(words.values()):
            return "contradicted"
        if Word.AGREES in others:
            return "agreed"
        if held.second_opinion == "contradicts" and not others:
            # Silence takes no contradiction back. The operator can, by removing the node.
            is_alone = len(self._nodes) == 1 and words
            return "passed" if is_alone else "contradicted"
        has_others = any(node.key != held.reported_by for node in self._nodes)
        is_waiting = self._patience_left(question) > 0 or self._is_doubted(held.reported_by)
        return "waiting" if has_others and is_waiting else "passed"

    def _is_doubted(self, node_key: str | None) -> bool:
        """Nothing passes on the word alone of a node that stands contradicted."""
        return any(
            held.second_opinion == "contradicts" or _DENIALS & set(each.words[held.id].values())
            for each in self._questions.values()
            for held in each.held
            if held.reported_by == node_key
        )

    def _patience_left(self, question: _Question) -> float:
        seconds = self._network.second_opinion_seconds
        return float("inf") if seconds is None else seconds - question.age_seconds


def _is_to_be_asked(node: Node[Source], held: Held) -> bool:
    """The node that reported it is asked only whether it stands by what another denies."""
    return node.key != held.reported_by or held.second_opinion == "contradicts"
