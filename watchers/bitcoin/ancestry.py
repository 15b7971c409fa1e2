"""What an unconfirmed transaction relies on beside its own inputs.

If its parent is replaced it can never be mined, though no block spends any input of its own.
"""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence

from msgspec.structs import replace

from gateway.chain.model import SPENT_BY, Sighting
from watchers.bitcoin.wire import Transaction

# The longest chain that nodes relay.
MAX_ANCESTORS = 25

# None for a transaction that is mined, or cannot be had.
FindUnmined = Callable[[str], Awaitable[Transaction | None]]


async def with_ancestry(sightings: Sequence[Sighting], find: FindUnmined) -> list[Sighting]:
    inputs = {seen.tx_hash: seen.spends for seen in sightings}
    whole = {txid: (*own, *await _ancestry(own, find)) for txid, own in inputs.items()}
    return [replace(seen, spends=whole[seen.tx_hash]) for seen in sightings]


def used_up(spends: Collection[str], transactions: Sequence[Transaction]) -> Iterator[str]:
    """An ancestor's spend is used up only by another transaction than that ancestor."""
    by_output: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for spend in spends:
        output, _, ancestor = spend.partition(SPENT_BY)
        by_output[output].append((spend, ancestor))
    for tx in transactions:
        for output in tx.spends:
            yield from (spend for spend, by in by_output.get(output, ()) if by != tx.txid)


async def _ancestry(inputs: Sequence[str], find: FindUnmined) -> list[str]:
    waiting, asked = deque(inputs), set[str]()
    ancestors: list[Transaction] = []
    while waiting and len(ancestors) < MAX_ANCESTORS:
        if (txid := waiting.popleft().partition(":")[0]) not in asked:
            asked.add(txid)
            if ancestor := await find(txid):
                ancestors.append(ancestor)
                waiting += ancestor.spends
    return [f"{spend}{SPENT_BY}{each.txid}" for each in ancestors for spend in each.spends]
