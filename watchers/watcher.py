"""Polls whichever of a network's nodes is working, and does the slow chores in between."""

import asyncio
import logging
import time
from typing import NoReturn

from msgspec.structs import replace

from gateway.chain import awaited, checks
from gateway.chain.backfill import store_old_blocks
from gateway.chain.model import Block, Tip
from gateway.chain.tips import Fault, record_fault
from gateway.core import clock
from gateway.infra.database import Database, LostRace
from gateway.networks.network import Network
from gateway.networks.node import NodeError
from watchers.follow import Follower
from watchers.nodes import Node, Nodes

log = logging.getLogger(__name__)


class Watcher:
    def __init__(
        self, database: Database, network: Network, nodes: Nodes, polled: asyncio.Event
    ) -> None:
        self.wake = asyncio.Event()
        self._network = network
        self._database = database
        self._nodes = nodes
        self._polled = polled
        self._follower = Follower(database, network)
        self._reconcile_at = time.monotonic() + network.reconcile_seconds

    async def run(self) -> NoReturn:
        while True:
            node = self._nodes.next_usable()
            if node is None:
                await asyncio.sleep(self._nodes.seconds_until_usable())
            elif tip := await self.poll(node):
                await node.source.rest(tip, self.wake, self._network.poll_seconds)

    async def poll(self, node: Node) -> Tip | None:
        try:
            await node.verify()
            try:
                tip = await self._follower.poll(node)
            finally:
                self._polled.set()
            if node.fault:
                log.info("%s is working again", node.label)
            self._nodes.record_success(node)
            await self._do_chores(node, tip)
        except LostRace:
            await asyncio.sleep(self._network.poll_seconds)
            return None
        except NodeError as error:
            if str(error) != str(node.fault):
                log.warning("%s cannot be followed: %s", node.label, error)
            self._nodes.record_failure(node, error)
            if self._nodes.all_failing:
                fault = Fault(self._nodes.describe_faults(), self._nodes.is_halted)
                async with self._database.unit() as unit:
                    await record_fault(unit, self._network.name, fault)
            return None
        return tip

    async def _do_chores(self, node: Node, tip: Tip) -> None:
        """One small piece of each, so that blocks never wait long. A failure costs only itself."""
        network = self._network
        async with self._database.unit() as unit:
            check = await checks.next_check(unit, network.name, network.scope)
        if check:
            await self._look_at(check, node, tip)
        if time.monotonic() >= self._reconcile_at:
            self._reconcile_at = time.monotonic() + network.reconcile_seconds
            try:
                await node.source.reconcile(tip)
            except NodeError as error:
                log.warning("Reconciliation has to wait: %s", error)

    async def _look_at(self, check: checks.PendingCheck, node: Node, tip: Tip) -> None:
        source, was_found = node.source, False
        try:
            height = await source.height_of(check.tx_hash)
            if height is not None and height > tip.height:
                return  # The next poll reads that block.
            if height is None:
                was_found = await source.check_unmined(check.tx_hash)
            if height is None and check.block_height and check.block_height <= tip.height:
                height = check.block_height
            if height is not None:
                (block,) = await source.blocks(height, height, ())
                was_found |= await self._add_if_ours(node, tip, block, check.tx_hash)
            if check.match_key:
                await source.check_address(tip, check.match_key)
        except NodeError as error:
            log.warning("Transaction %s could not be checked: %s", check.tx_hash, error)
            status: checks.Result = "failed"
        else:
            status = "checked" if was_found else "not_found"
        async with self._database.unit() as unit:
            await checks.finish_check(unit, check.id, status)

    async def _add_if_ours(self, node: Node, tip: Tip, block: Block, tx_hash: str) -> bool:
        """It is an ancestor of our tip if the node still has that."""
        (theirs,) = await node.source.headers(tip.height, tip.height)
        if theirs.hash != tip.hash:
            return False
        blocks = [replace(block, reported_by=node.key)]
        async with self._database.unit() as unit:
            if not await store_old_blocks(unit, self._network, tip, blocks, clock.now()):
                return False
            # Dated before every payout, so that none takes it without a person's word.
            paid = [each for each in block.awaited if each.tx_hash == tx_hash]
            await awaited.record_outputs(unit, self._network.name, paid, block.header, clock.EPOCH)
        return True
