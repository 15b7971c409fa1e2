"""Polls whichever of a network's nodes is working, and does the slow chores in between."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from typing import Generic, NoReturn

from gateway.chain import checks
from gateway.chain.model import Tip
from gateway.chain.tips import Fault, record_fault
from gateway.infra.db.database import Database
from gateway.infra.db.unit import LostRace
from gateway.networks.network import Network
from gateway.networks.node import NodeError
from watchers.nodes import Node, Nodes, S

log = logging.getLogger(__name__)


class Watcher(ABC, Generic[S]):
    def __init__(
        self, database: Database, network: Network, nodes: Nodes[S], polled: asyncio.Event
    ) -> None:
        self.wake = asyncio.Event()
        self._network = network
        self._database = database
        self._nodes = nodes
        self._polled = polled
        self._reconcile_at = time.monotonic() + network.reconcile_seconds

    async def run(self) -> NoReturn:
        while True:
            node = self._nodes.next_usable()
            if node is None:
                await asyncio.sleep(self._nodes.seconds_until_usable())
            elif tip := await self.poll(node):
                await node.source.rest(tip, self.wake, self._network.poll_seconds)

    async def poll(self, node: Node[S]) -> Tip | None:
        try:
            await node.verify()
            try:
                tip = await self._follow(node)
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

    async def _do_chores(self, node: Node[S], tip: Tip) -> None:
        """One small piece of each, so that blocks never wait long. A failure costs only itself."""
        network = self._network
        async with self._database.unit() as unit:
            check = await checks.next_check(unit, network.name, network.scope)
        if check:
            await self._check(check, node, tip)
        if time.monotonic() >= self._reconcile_at:
            self._reconcile_at = time.monotonic() + network.reconcile_seconds
            try:
                await node.source.reconcile(tip)
            except NodeError as error:
                log.warning("Reconciliation has to wait: %s", error)

    async def _check(self, check: checks.PendingCheck, node: Node[S], tip: Tip) -> None:
        try:
            status = await self._look_at(check, node, tip)
        except NodeError as error:
            log.warning("Transaction %s could not be checked: %s", check.tx_hash, error)
            status = "failed"
        if status:
            async with self._database.unit() as unit:
                await checks.finish_check(unit, check.id, status)

    @abstractmethod
    async def _follow(self, node: Node[S]) -> Tip:
        """Stores all that the node has, committing as it goes."""

    @abstractmethod
    async def _look_at(
        self, check: checks.PendingCheck, node: Node[S], tip: Tip
    ) -> checks.Result | None:
        """None if it has to wait for the next poll."""
