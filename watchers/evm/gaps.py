"""Looks for transfers among blocks whose state the node has dropped, within a budget of calls."""

import re
import time
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager

from gateway.networks.evm.addresses import TRANSFER_TOPIC
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.json_rpc import RpcClient, RpcFault
from gateway.networks.node import NodeError
from watchers.evm import movements
from watchers.evm.blocks import NEVER_PRUNED, BlockReader
from watchers.evm.payees import near_to
from watchers.evm.replies import Log, quantity
from watchers.records import Records
from watchers.source import Forgotten

WIDEST_RANGE = 10_000
WIDE_RANGE = 500
MAX_RANGES = 50
# Geth takes no more values for one topic.
MAX_RECIPIENTS = 1000
BLOCKS_AT_ONCE = 20
DEAR_LOOK_SECONDS = 3 * 3600
INSIST_SECONDS = 5

_TOO_WIDE = re.compile(r"range|too many blocks|limited to", re.IGNORECASE)
# What a node says of a range that reaches past its head.
_BEHIND = re.compile(r"beyond current head|invalid block range", re.IGNORECASE)


class Gaps:
    """Each search gives heights that are worth reading whole, a few at a time, newest first."""

    def __init__(
        self, network: EvmNetwork, rpc: RpcClient, reader: BlockReader, records: Records
    ) -> None:
        self._network = network
        self._rpc = rpc
        self._reader = reader
        self._records = records
        self._range = WIDEST_RANGE
        self._look_for_sweeps_at = 0.0
        self._was_refused = False
        self._refused_above, self._insist_until = -1, 0.0

    @contextmanager
    def insisting(self, anchor: int) -> Iterator[None]:
        """Money that came and was swept within a gap is found now or never.

        So at first a refusal fails the reading, which gives the next node or backend its turn.
        """
        self._was_refused, look_at = False, self._look_for_sweeps_at
        try:
            yield
            if self._was_refused and anchor > self._refused_above:
                self._refused_above, self._insist_until = anchor, time.monotonic() + INSIST_SECONDS
            if self._was_refused and time.monotonic() < self._insist_until:
                raise Forgotten("it does not show all the blocks and logs since the last look")
        except NodeError:
            self._look_for_sweeps_at = look_at
            raise

    @contextmanager
    def unless_forgotten(self) -> Iterator[None]:
        try:
            yield
        except Forgotten:
            self._was_refused = True

    @property
    def is_dear(self) -> bool:
        return self._range < WIDE_RANGE

    def may_look_for_sweeps(self) -> bool:
        """Anyone can change a cold wallet's balance, and narrow ranges make each look dear."""
        if not self.is_dear:
            return True
        if time.monotonic() < self._look_for_sweeps_at:
            return False
        self._look_for_sweeps_at = time.monotonic() + DEAR_LOOK_SECONDS
        return True

    def logged_transfers(
        self, first: int, last: int, recipients: Collection[str]
    ) -> AsyncIterator[list[int]]:
        padded = ["0x" + each[2:].rjust(64, "0") for each in recipients]
        wanted: dict[str, object] = {
            "address": [*self._network.tokens, movements.COIN_LOGGER],
            "topics": [TRANSFER_TOPIC, None, padded[:MAX_RECIPIENTS]],
        }
        return self._logged(first, last, wanted)

    def logged_coin_sweeps(self, first: int, last: int) -> AsyncIterator[list[int]]:
        wanted = {"address": movements.FACTORY_KEY, "topics": [movements.COIN_SWEPT_TOPIC]}
        return self._logged(first, last, {**wanted})

    async def plain_transfers(
        self, first: int, last: int, recipients: Collection[str]
    ) -> AsyncIterator[list[int]]:
        """Only a gap such as two idle polls leave is worth a call for each block."""
        network = self._network
        most = max(round(2 * network.idle_poll_seconds / network.block_seconds), NEVER_PRUNED)
        with self.unless_forgotten():
            for end in range(last, first - 1, -BLOCKS_AT_ONCE) if last - first < most else ():
                heights = range(max(end - BLOCKS_AT_ONCE + 1, first), end + 1)
                yield await self._reader.heights_sending_coin(heights, recipients)

    async def _logged(
        self, first: int, last: int, wanted: dict[str, object]
    ) -> AsyncIterator[list[int]]:
        for _ in range(MAX_RANGES):
            # The budget would cover too little of the gap to be worth spending.
            if last < first or last - first > 4 * MAX_RANGES * self._range:
                return
            start = max(last - self._range + 1, first)
            query = {"fromBlock": hex(start), "toBlock": hex(last), **wanted}
            (logs,) = await self._rpc.try_each(list[Log], "eth_getLogs", [(query,)])
            if not isinstance(logs, RpcFault):
                yield [height for height in await self._ours(logs) if start <= height <= last]
                last = start - 1
            elif is_too_wide(str(logs)) and start < last:
                self._range = narrower_range(str(logs), last - start + 1)
            else:
                self._was_refused = True
                return

    async def _ours(self, logs: list[Log]) -> set[int]:
        moved = [
            (quantity(log.block_number), movement)
            for log in logs
            for movement in movements.logged([log], self._network)
        ]
        ours = await self._records.ours({key for _, m in moved for key in (m.sender, m.recipient)})
        own = await self._records.own_wallets()
        ours |= {each.address for each in own if each.role == "hot" or each.may_be_signed_to}
        may_pay = near_to(await self._records.awaited_units())
        return {at for at, each in moved if {each.sender, each.recipient} & ours or may_pay(each)}


def is_too_wide(refusal: str) -> bool:
    return bool(_TOO_WIDE.search(refusal)) and not _BEHIND.search(refusal)


def narrower_range(refusal: str, refused: int) -> int:
    """Most providers name their limit. Their error's code, in brackets, is not it."""
    named = re.findall(r"(?<![\w(-])[1-9][0-9,]*\b", refusal)
    limits = [number for text in named if (number := int(text.replace(",", ""))) < refused - 1]
    return max(limits, default=max(refused // 4, 1))
