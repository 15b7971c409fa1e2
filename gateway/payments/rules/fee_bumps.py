"""Tells which transfers are the same money sent again. No I/O.

Transfers to one address whose transactions share a spend are rivals: one of them at most
can stay on the chain. The one that stands takes over the id and time of those before it,
up to their amount. What is in a block stays the deposits that it is, since a rate and a verdict
go with an id.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from gateway.chain.model import SPENT_BY, Transfer
from gateway.core.money import to_base_units
from gateway.payments.rules.model import Deposit, ValuedTransfer

Sendings = Sequence[Sequence[ValuedTransfer]]


class Part(Struct, frozen=True):
    """Some or all of a transfer: the makings of one deposit."""

    id: str
    units: int
    current: ValuedTransfer
    # The transfer whose time it keeps.
    original: ValuedTransfer


class _Line(Struct, eq=False):
    """Sendings of the same money."""

    numbers: set[int]
    most_paid: int


def parts(transfers: Sequence[ValuedTransfer], deposits: Sequence[Deposit]) -> Iterator[Part]:
    if len(transfers) == 1:
        (only,) = transfers
        yield Part(only.transfer.id, only.transfer.units, only, only)
        return
    sendings = _sendings(sorted(transfers, key=_age))
    rivals = _rivals(sendings)
    beaten = _beaten(sendings, rivals)
    mined: defaultdict[object, list[Deposit]] = defaultdict(list)
    for deposit in deposits:
        if deposit.block_hash:
            mined[_position(deposit)].append(deposit)
    for family in _families(rivals):
        members = [each for number in family for each in sendings[number]]
        # A rise has an id only by a guess, and gives it back if that transfer returns.
        if len(family) > 1 and not any(map(_is_rise, members)):
            found = _pass_on(family, sendings, rivals, beaten, mined)
            yield from _keeping_what_is_mined(found, members, mined)
        else:
            yield from _pass_on(family, sendings, rivals, beaten, {})


def _keeping_what_is_mined(
    found: Iterator[Part], members: Sequence[ValuedTransfer], mined: Mapping[object, list[Deposit]]
) -> Iterator[Part]:
    by_position: defaultdict[object, list[Part]] = defaultdict(list)
    for part in found:
        by_position[_position(part.current.transfer)].append(part)
    kept_ids = {deposit.id for position in by_position for deposit in mined.get(position, ())}
    taken = kept_ids | {part.id for its_parts in by_position.values() for part in its_parts}
    first_seen = {each.transfer.first_seen_at: each for each in members}
    for position, its_parts in by_position.items():
        current, left = its_parts[0].current, sum(part.units for part in its_parts)
        others = {(part.id, part.units): part for part in its_parts}
        for deposit in mined.get(position, ()):
            if units := min(left, to_base_units(deposit.amount, current.transfer.decimals)):
                left -= units
                original = first_seen.get(deposit.first_seen_at, current)
                yield others.pop((deposit.id, units), Part(deposit.id, units, current, original))
        for part in others.values():
            if units := min(left, part.units):
                left -= units
                free = (each for each in _ids_from(part.current.transfer.id) if each not in taken)
                taken.add(part_id := next(free) if part.id in kept_ids else part.id)
                yield replace(part, id=part_id, units=units)


def _position(money: Transfer | Deposit) -> object:
    return money.network, money.asset, money.tx_hash, money.block_hash


def _pass_on(
    family: Sequence[int],
    sendings: Sendings,
    rivals: Sequence[set[int]],
    beaten: set[str],
    mined: Mapping[object, list[Deposit]],
) -> Iterator[Part]:
    """Each unit dates from the first sending that paid that much."""
    unclaimed: deque[tuple[ValuedTransfer, int, bool]] = deque()
    # Sendings that were no rivals until a later one replaced them all are different money.
    lines: list[_Line] = []
    first_sent: set[str] = set()
    standing_as_itself = 0
    for number in family:
        sending, line = sendings[number], _join(lines, number, rivals[number])
        if line.numbers == {number}:
            first_sent.update(each.transfer.id for each in sending)
        standing = [each for each in sending if each.transfer.id not in beaten]
        room = _room_to_take_over(standing, mined)
        for current in standing:
            units, ids = current.transfer.units, _ids_from(current.transfer.id)
            while units and unclaimed and room > 0:
                original, left, is_untouched = unclaimed.popleft()
                share = min(units, left, room)
                part_id = original.transfer.id if is_untouched else next(ids)
                yield Part(part_id, share, current, original)
                units, room = units - share, room - share
                if share < left:
                    unclaimed.appendleft((original, left - share, False))
            if units:
                standing_as_itself += units
                yield Part(next(ids), units, current, current)
        paid = 0
        for lost in (each for each in sending if each.transfer.id in beaten):
            paid += lost.transfer.units
            if paid > line.most_paid:
                unclaimed.append((lost, paid - line.most_paid, True))
                line.most_paid = paid
    # That a rise in the balance is another transfer's money is a guess, so what is left over may
    # yet come back. Where no rise stands, a later sending first repeats the money that does.
    rises = {each.transfer.id for number in family for each in sendings[number] if _is_rise(each)}
    does_rise_stand = not rises <= beaten
    for original, left, is_untouched in unclaimed if rises else ():
        lost_id, repeated = original.transfer.id, 0
        if not does_rise_stand and lost_id not in first_sent:
            repeated = min(left, standing_as_itself)
            standing_as_itself -= repeated
        if left > repeated:
            part_id = lost_id if is_untouched else rest_id(lost_id)
            yield Part(part_id, left - repeated, original, original)


def _room_to_take_over(
    standing: Sequence[ValuedTransfer], mined: Mapping[object, list[Deposit]]
) -> int:
    """What is in a block under its own time keeps that, and leaves an earlier one to others."""
    if not standing:
        return 0
    transfer = standing[0].transfer
    return sum(each.transfer.units for each in standing) - sum(
        to_base_units(deposit.amount, transfer.decimals)
        for deposit in mined.get(_position(transfer), ())
        if deposit.first_seen_at == transfer.first_seen_at
    )


def rest_id(transfer_id: str) -> str:
    """For what is still missing of a lost transfer, whose own id is with the part that is back."""
    return f"{transfer_id}_0"


def transfer_id_in(deposit_id: str) -> str:
    """The further deposits of a transfer have its id and a number."""
    return "_".join(deposit_id.split("_")[:2])


def _is_rise(valued: ValuedTransfer) -> bool:
    """One whose transaction was found later still has its own id as a spend."""
    return valued.transfer.tx_hash is None or valued.transfer.id in valued.transfer.spends


def _join(lines: list[_Line], number: int, its_rivals: set[int]) -> _Line:
    """Puts one line in the place of those that the sending goes on from."""
    joined = _Line({number}, 0)
    for line in [each for each in lines if not each.numbers.isdisjoint(its_rivals)]:
        lines.remove(line)
        joined.numbers |= line.numbers
        joined.most_paid += line.most_paid
    lines.append(joined)
    return joined


def _beaten(sendings: Sendings, rivals: Sequence[set[int]]) -> set[str]:
    best = [max(map(_standing, sending)) for sending in sendings]
    beaten = set()
    for number, sending in enumerate(sendings):
        if others := rivals[number]:
            to_beat, was_replaced = max(best[other] for other in others), max(others) > number
            for valued in sending:
                is_gone = was_replaced and valued.transfer.unknown_since is not None
                if is_gone or _standing(valued) < to_beat:
                    beaten.add(valued.transfer.id)
    return beaten


def _families(rivals: Sequence[set[int]]) -> Iterator[list[int]]:
    """Rivals, their rivals and so on, oldest first."""
    placed: set[int] = set()
    for first in range(len(rivals)):
        family, waiting = [], [first]
        while waiting:
            if (number := waiting.pop()) not in placed:
                placed.add(number)
                family.append(number)
                waiting += rivals[number]
        yield sorted(family)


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


def _rivals(sendings: Sendings) -> list[set[int]]:
    """For each sending, the numbers of the others that share a spend with it."""
    spends = [
        {
            (each.transfer.network, each.transfer.asset, spend)
            for each in sending
            for spend in each.transfer.spends
            if SPENT_BY not in spend
        }
        for sending in sendings
    ]
    spenders: defaultdict[object, set[int]] = defaultdict(set)
    for number, used in enumerate(spends):
        for spend in used:
            spenders[spend].add(number)
    return [
        {other for spend in used for other in spenders[spend]} - {number}
        for number, used in enumerate(spends)
    ]
