"""Follows a network that is not read in blocks: its nodes tell what has happened since a position.

Each transaction that has become final, or is lost, is stored as one step of our chain, under its
own hash. The last step of a poll has the feed's position as its hash, and is the cursor. So the
payments and the books need no second way of counting.
"""

from abc import abstractmethod
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from gateway.chain import awaited, checks, transfers
from gateway.chain.advance import CursorMove, start_at, store_advance, store_synced
from gateway.chain.model import Block, News, Reported, Sighting, Tip
from gateway.chain.unmined import loose_transfers
from gateway.core import clock
from gateway.networks.network import Header
from watchers.nodes import Node
from watchers.records import Records
from watchers.source import Source
from watchers.start import stored_tip
from watchers.watcher import Watcher


class Feed(Source):
    """It may tell of anyone's transactions, and of each again. Its last word on one counts."""

    def __init__(self, records: Records) -> None:
        self.records = records

    @abstractmethod
    async def read(self, position: str) -> News:
        """From a position that any node of the network gave. With "", all that may be ours."""

    @abstractmethod
    async def look_up(self, tx_hash: str) -> Reported | None: ...

    async def final_until(self) -> datetime | None:
        """The time of the node's newest final block. It knows all that was final by then."""
        return None


class FeedWatcher(Watcher[Feed]):
    async def _follow(self, node: Node[Feed]) -> Tip:
        network, began = self._network, clock.now()
        tip = await stored_tip(self._database, network)
        if tip is None or tip.restart_height is not None:
            # What is final stays, so reading again undoes nothing.
            first = Header(tip.height if tip else 0, "", "", began)
            async with self._database.unit() as unit:
                tip = await start_at(unit, network, first, began)
        news = await self._read(node.source, tip)
        tip = await self._store(node, tip, news.transactions, news.position)
        if news.as_of:
            async with self._database.unit() as unit:
                loose = await loose_transfers(unit, network.name, tip.height, clock.now())
                known = {each.id: not each.is_displaced for each in loose}
                await store_synced(unit, network, tip, min(news.as_of, began), known, clock.now())
        return tip

    async def _read(self, feed: Feed, tip: Tip) -> News:
        return await feed.read(tip.hash)

    async def _ours(self, records: Records, told: Sequence[Reported]) -> list[list[Sighting]]:
        """For each transaction, what it pays to us."""
        ours = await records.ours({seen.match_key for each in told for seen in each.sightings})
        return [[seen for seen in each.sightings if seen.match_key in ours] for each in told]

    async def _look_at(
        self, check: checks.PendingCheck, node: Node[Feed], tip: Tip
    ) -> checks.Result:
        if (found := await node.source.look_up(check.tx_hash)) is None:
            return "not_found"
        await self._store(node, tip, [found], tip.hash)
        return "checked"

    async def _store(
        self, node: Node[Feed], tip: Tip, transactions: Sequence[Reported], position: str
    ) -> Tip:
        network, records, now = self._network, node.source.records, clock.now()
        transactions = list({each.tx_hash: each for each in transactions}.values())
        ours = await self._ours(records, transactions) if transactions else []
        payees = await records.awaited() if transactions else set()
        steps: list[Block] = []
        async with self._database.unit() as unit:
            for each, received in zip(transactions, ours, strict=True):
                # A transaction is its own rival: once that is spent without it, it is lost.
                spends = (each.tx_hash,)
                paid = [replace(s, spends=spends) for s in received]
                paid_out = [s for s in each.sightings if s.match_key in payees]
                header = Header(tip.height + len(steps) + 1, each.tx_hash, "", each.time)
                if each.status == "seen":
                    seen = {each.time: paid}
                    await transfers.record_unmined(unit, network, seen, tip.synced_at, now)
                    await awaited.record_outputs(unit, network.name, paid_out, None, now)
                elif each.status == "lost":
                    steps.append(Block(header, spent=spends))
                    outputs = await awaited.unmined_outputs(unit, network.name)
                    gone = [output.id for output in outputs if output.tx_hash == each.tx_hash]
                    await awaited.record_unknown(unit, network.name, gone, now)
                elif paid or paid_out:
                    steps.append(
                        Block(header, paid, spends, awaited=paid_out, reported_by=node.key)
                    )
            if steps or position != tip.hash:
                steps.append(Block(Header(tip.height + len(steps) + 1, position, "", now)))
            advance = CursorMove(tip.height, tip.hash, steps, tip.height + len(steps))
            return await store_advance(unit, network, tip, advance, now)
