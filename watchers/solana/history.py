"""Reads a node's history, where each call may reach another node that is behind, or has less."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from gateway.networks.json_rpc import Params, RpcClient, RpcFault
from gateway.networks.node import NodeError
from watchers.nodes import Halt
from watchers.solana.transactions import Signature, Transaction, UnixTime, Whole

T = TypeVar("T")

# The first page is mostly the last too.
FIRST_PAGE, PAGE = 25, 1000
# Of a longer history, the oldest part is kept and the rest listed again later.
MOST_KEPT = 50_000
# Nodes behind one address differ by a few slots, which are 0.4 seconds each.
CATCH_UP_PAUSES = (0.1, 0.3, 0.6, 1.0)
# An hour. Even a node that keeps little has more than that.
LONG_GAP_SLOTS = 9000
NOT_THERE_YET, UNKNOWN_VERSION, UNKNOWN_SIGNATURE = -32016, -32015, -32020
NEWEST_VERSION, ANY_VERSION = 1, 255


class Entry(Struct, frozen=True, rename="camel"):
    """Of an account's list of signatures."""

    signature: Signature
    slot: Whole
    err: Any
    confirmation_status: str
    block_time: UnixTime | None = None

    @property
    def is_final(self) -> bool:
        return self.confirmation_status == "finalized"


class Cursor(NamedTuple):
    # The slot of the account's last transaction that is final and has been told. Listing goes on
    # from here, so that what a node has indexed late is found all the same.
    told: int = 0
    # There was no other up to this slot, so a node need not have history from before it.
    read: int = 0


class Listed(NamedTuple):
    # Oldest first.
    entries: list[Entry]
    head: int
    # Whether there are newer ones than it holds.
    is_cut: bool
    # The slot of the newest before them, if it was listed.
    earlier_slot: int

    @classmethod
    def of(cls, newest_first: deque[Entry], head: int, earlier_slot: int) -> "Listed":
        entries = list(reversed(newest_first))
        if is_cut := len(entries) == MOST_KEPT:
            entries = _whole_slots(entries)
        return cls(entries, head, is_cut, earlier_slot)


def _whole_slots(entries: list[Entry]) -> list[Entry]:
    """Without the last slot, which may have more."""
    return [each for each in entries if each.slot != entries[-1].slot] or entries


class History:
    def __init__(self, rpc: RpcClient) -> None:
        self._rpc = rpc

    async def final_slot(self) -> int:
        return await self._rpc.call(int, "getSlot", {"commitment": "finalized"})

    async def time_of(self, slot: int) -> int:
        shape: Any = UnixTime
        return int(await self._rpc.call(shape, "getBlockTime", slot))

    async def since(self, address: str, cursor: Cursor, start_time: float, head: int) -> Listed:
        """Up to the head at least. It sends no `until`, as nodes that lack it answer variously."""
        found = deque[Entry](maxlen=MOST_KEPT)
        options: dict[str, object] = {"commitment": "confirmed", "minContextSlot": head}
        limit, turned_at = FIRST_PAGE, set()
        while True:
            call = address, options | {"limit": limit}
            (page,) = await self._each(list[Entry], "getSignaturesForAddress", [call])
            is_last = len(page) < limit
            if not is_last:
                # Nodes order one slot's entries differently, so a page ends between two slots.
                page = _whole_slots(page)
            for each in page:
                if each.slot <= cursor.told or (each.block_time or start_time) < start_time:
                    return Listed.of(found, head, each.slot)
                found.append(each)
            if is_last:
                await self._require_history(cursor, start_time, head)
                return Listed.of(found, head, 0)
            if page[-1].signature in turned_at:
                raise NodeError("getSignaturesForAddress: its pages go round in a circle")
            turned_at.add(page[-1].signature)
            options["before"], limit = page[-1].signature, PAGE

    async def _require_history(self, cursor: Cursor, start_time: float, head: int) -> None:
        """A list that just ends is that of a new account, or that of a node that has forgotten."""
        first = await self._rpc.call(int, "getFirstAvailableBlock")
        if first <= cursor.read + 1:
            if first < cursor.told and head - cursor.read > LONG_GAP_SLOTS:
                raise NodeError("it lists less of a wallet's history than it says that it has")
        elif await self.time_of(first) > start_time:
            raise Halt(
                f"it has no history before slot {first}, and some of that is still to be read. "
                'Put one with all history, such as "public", in its place until that is done'
            )

    async def transactions(self, entries: Sequence[Entry]) -> list[Transaction | None]:
        """None for one that it does not have in that slot, as a fork may have been given up."""
        slots = {each.signature: each.slot for each in entries}

        def is_right(found: Transaction | None) -> bool:
            return found is not None and slots.get(found.signature) == found.slot

        found = await self._fetch(list(slots), "confirmed", is_right)
        return [each if is_right(each) else None for each in found]

    async def transaction(self, signature: str, commitment: str) -> Transaction | None:
        (found,) = await self._fetch([signature], commitment, lambda _: True)
        return found

    async def _fetch(
        self,
        signatures: Sequence[str],
        commitment: str,
        is_right: Callable[[Transaction | None], bool],
    ) -> list[Transaction | None]:
        def calls(version: int) -> list[tuple[str, Mapping[str, object]]]:
            options = {"commitment": commitment, "encoding": "json"}
            return [(e, options | {"maxSupportedTransactionVersion": version}) for e in signatures]

        shape: Any = Transaction | None
        try:
            found = await self._each(shape, "getTransaction", calls(NEWEST_VERSION), is_right)
        except RpcFault as fault:
            if fault.code != UNKNOWN_VERSION:
                raise
            # Balances read the same in any, and one newer transaction must not stop all payments.
            found = await self._each(shape, "getTransaction", calls(ANY_VERSION), is_right)
        if any(e and e.signature != wanted for e, wanted in zip(found, signatures, strict=True)):
            raise NodeError("getTransaction: it answered with another transaction")
        return found

    async def _each(
        self,
        shape: type[T],
        method: str,
        calls: Sequence[Params],
        is_right: Callable[[T], bool] = lambda _: True,
    ) -> list[T]:
        """Asks again for a moment where the answer is that of a node that is behind."""

        def is_behind(result: T | RpcFault) -> bool:
            if isinstance(result, RpcFault):
                return result.code in (NOT_THERE_YET, UNKNOWN_SIGNATURE)
            return not is_right(result)

        results = await self._rpc.try_each(shape, method, calls)
        for pause in CATCH_UP_PAUSES:
            if not (again := [index for index, each in enumerate(results) if is_behind(each)]):
                break
            await asyncio.sleep(pause)
            answers = await self._rpc.try_each(shape, method, [calls[index] for index in again])
            for index, answer in zip(again, answers, strict=True):
                results[index] = answer
        for each in results:
            if isinstance(each, RpcFault):
                raise each
        return [each for each in results if not isinstance(each, RpcFault)]
