"""Tells which transfers are the same money sent again. No I/O.

Transfers to one address whose transactions share a spend are rivals: one of them at most
can stay on the chain. The one that stands takes over the id and time of the first one seen,
up to that one's amount.
"""

from collections import defaultdict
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
    ordered = sorted(transfers, key=_age)
    rivals = _rivals(ordered)
    beaten = {
        valued.transfer.id
        for valued in ordered
        if any(_standing(rival) > _standing(valued) for rival in rivals[valued.transfer.id])
    }
    unclaimed = {valued.transfer.id: valued.transfer.units for valued in ordered}
    for current in ordered:
        transfer = current.transfer
        if transfer.id in beaten:
            continue
        units, ids = transfer.units, _ids_from(transfer.id)
        for original in _first_seen(rivals[transfer.id], transfer.first_seen_at):
            old = original.transfer
            if old.id in beaten and (share := min(units, unclaimed[old.id])):
                untouched = unclaimed[old.id] == old.units
                yield Part(old.id if untouched else next(ids), share, current, original)
                unclaimed[old.id] -= share
                units -= share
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


def _rivals(ordered: Sequence[ValuedTransfer]) -> dict[str, list[ValuedTransfer]]:
    by_spend: defaultdict[tuple[str, str, str], list[ValuedTransfer]] = defaultdict(list)
    for valued in ordered:
        for spend in valued.transfer.spends:
            by_spend[valued.transfer.network, valued.transfer.asset, spend].append(valued)
    rivals = {}
    for valued in ordered:
        transfer = valued.transfer
        sharing = {
            other.transfer.id: other
            for spend in transfer.spends
            for other in by_spend[transfer.network, transfer.asset, spend]
            # Outputs of one transaction are seen together. One that is seen on its own later
            # is the transaction running differently on another branch.
            if (other.transfer.tx_hash, other.transfer.first_seen_at)
            != (transfer.tx_hash, transfer.first_seen_at)
        }
        rivals[transfer.id] = sorted(sharing.values(), key=_age)
    return rivals


def _first_seen(rivals: Sequence[ValuedTransfer], before: datetime) -> list[ValuedTransfer]:
    earliest = rivals[0].transfer.first_seen_at if rivals else before
    return [rival for rival in rivals if rival.transfer.first_seen_at == earliest < before]
