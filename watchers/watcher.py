"""Polls whichever of a network's nodes is working, and does the slow chores in between."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NoReturn

from gateway.chain import checks
from gateway.chain.model import Tip
from gateway.chain.tips import Fault, record_fault
from gateway.infra.database import LostRace
from gateway.networks.network import Network
from gateway.networks.node import NodeError
from watchers.follow import Follower
from watchers.nodes import Node, Nodes
from watchers.records import Records
from watchers.source import Source

log = logging.getLogger(__name__)


class Watcher:
    def __init__(self, network: Network, records: Records, nodes: Nodes) -> None:
        self.wake = asyncio.Event()
        self._network = network
        self._records = records
        self._database = records.database
        self._nodes = nodes
        self._follower = Follower(records.database, network)
        self._reconcile_at = time.monotonic() + network.reconcile_seconds

    async def run(self) -> NoReturn:
        while True:
            self.wake.clear()
            node = self._nodes.next_usable()
            if node is None:
                await asyncio.sleep(self._nodes.seconds_until_usable())
            elif await self.poll(node) and not node.source.has_backlog:
                seconds = max(self._network.poll_seconds, node.source.min_poll_seconds)
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await self.wake.wait()

    async def poll(self, node: Node) -> bool:
        try:
            if not node.is_verified:
                await node.source.verify()
                node.is_verified = True
            tip = await self._follower.poll(node)
            if node.fault:
                log.info("%s is working again", node.label)
            self._nodes.record_success(node)
            await self._do_chores(node.source, tip)
        except LostRace:
            pass
        except NodeError as error:
            if str(error) != str(node.fault):
                log.warning("%s cannot be followed: %s", node.label, error)
            self._nodes.record_failure(node, error)
            if self._nodes.all_failing:
                fault = Fault(self._nodes.describe_faults(), self._nodes.is_halted)
                async with self._database.unit() as unit:
                    await record_fault(unit, self._network.name, fault)
            return False
        return True

    async def _do_chores(self, source: Source, tip: Tip) -> None:
        """One small piece of each, so that blocks never wait long. A failure costs only itself."""
        network = self._network
        async with self._database.unit() as unit:
            check = await checks.next_check(unit, network.name, network.scope)
        if check:
            await self._look_at(check, source, tip)
        if time.monotonic() >= self._reconcile_at:
            self._reconcile_at = time.monotonic() + network.reconcile_seconds
            try:
                await source.reconcile(tip)
            except NodeError as error:
                log.warning("Reconciliation has to wait: %s", error)

    async def _look_at(self, check: checks.PendingCheck, source: Source, tip: Tip) -> None:
        was_found = False
        try:
            height = await source.height_of(check.tx_hash)
            if height is not None and height > tip.height:
                return  # The next poll reads that block.
            if height is not None:
                (block,) = await source.blocks(height, height, ())
                was_found = await self._records.add_old_block(tip, block)
            if check.match_key:
                await source.find_unseen(tip, check.match_key)
        except NodeError as error:
            log.warning("Transaction %s could not be checked: %s", check.tx_hash, error)
            status: checks.Result = "failed"
        else:
            status = "checked" if was_found else "not_found"
        async with self._database.unit() as unit:
            await checks.finish_check(unit, check.id, status)
