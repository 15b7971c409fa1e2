"""Tells which transfers are the same money sent again. No I/O.

Transfers to one address whose transactions share a spend are rivals: one of them at most
can stay on the chain. The one that stands takes over the id and time of the first one seen,
up to that one's amount.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import count

from msgspec import Struct

from gateway.payments.model import ValuedTransfer


class Part(Struct, frozen=True):
    """Some or all of a transfer: the makings of one deposit."""

    id: str
    units: int
    current: ValuedTransfer
    # The transfer whose time it keeps.
    original: ValuedTransfer


def parts(transfers: Sequence[ValuedTransfer]) -> Iterator[Part]:
    if len(transfers) == 1:
        (only,) = transfers
        yield Part(only.transfer.id, only.transfer.units, only, only)
        return
    sendings = _sendings(sorted(transfers, key=_age))
    rivals = _rivals(sendings)
    best = [max(map(_standing, sending)) for sending in sendings]
    to_beat = [max([best[other] for other in others], default=None) for others in rivals]
    beaten = {
        valued.transfer.id
        for sending, standing in zip(sendings, to_beat, strict=True)
        for valued in sending
        if standing is not None and standing > _standing(valued)
    }
    unclaimed = {valued.transfer.id: valued.transfer.units for valued in transfers}
    for number, sending in enumerate(sendings):
        first = min([number, *rivals[number]])
        originals = deque(each for each in sendings[first] if each.transfer.id in beaten)
        for current in (each for each in sending if each.transfer.id not in beaten):
            units, ids = current.transfer.units, _ids_from(current.transfer.id)
            while units and originals and first != number:
                old = originals[0].transfer
                if share := min(units, unclaimed[old.id]):
                    untouched = unclaimed[old.id] == old.units
                    yield Part(old.id if untouched else next(ids), share, current, originals[0])
                    unclaimed[old.id] -= share
                    units -= share
                if not unclaimed[old.id]:
                    originals.popleft()
            if units:
                yield Part(next(ids), units, current, current)


def _ids_from(transfer_id: str) -> Iterator[str]:
    yield transfer_id
    yield from (f"{transfer_id}_{number}" for number in count(2))


def _age(valued: ValuedTransfer) -> tuple[datetime, int, str]:
    return valued.transfer.first_seen_at, valued.transfer.units, valued.transfer.id


def _standing(valued: ValuedTransfer) -> tuple[bool, bool, bool, datetime]:
    """Mined beats unmined; then still possible, then known to the node, then newer."""
    transfer = valued.transfer
    if transfer.block_hash:
        return True, True, True, valued.address_issued_at
    alive = transfer.displaced_height is None
    return False, alive, transfer.unknown_since is None, transfer.first_seen_at


def _sendings(ordered: Sequence[ValuedTransfer]) -> list[list[ValuedTransfer]]:
    """Groups the transfers of one transaction, of which there can be thousands. Oldest first."""
    groups: defaultdict[object, list[ValuedTransfer]] = defaultdict(list)
    for valued in ordered:
        seen = valued.transfer
        # One that is seen on its own later is the transaction running otherwise after a reorg.
        groups[seen.network, seen.asset, seen.tx_hash, seen.first_seen_at].append(valued)
    return list(groups.values())


def _rivals(sendings: Sequence[Sequence[ValuedTransfer]]) -> list[set[int]]:
    """For each sending, the numbers of the others that share a spend with it."""
    spends = [
        [(first.transfer.network, first.transfer.asset, spend) for spend in first.transfer.spends]
        for first, *_ in sendings
    ]
    spenders: defaultdict[object, set[int]] = defaultdict(set)
    for number, used in enumerate(spends):
        for spend in used:
            spenders[spend].add(number)
    return [
        {other for spend in used for other in spenders[spend]} - {number}
        for number, used in enumerate(spends)
    ]
