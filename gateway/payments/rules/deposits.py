"""What each transfer is to a payment: its time, its status and its value. No I/O."""

from datetime import datetime, timedelta
from decimal import Decimal

from msgspec.structs import replace

from gateway.chain.model import Tip, Transfer
from gateway.core.money import from_base_units
from gateway.payments.rules import fee_bumps
from gateway.payments.rules.model import (
    Deposit,
    DepositScreening,
    DepositStatus,
    Exclusion,
    Facts,
    Payment,
    Quote,
    Rate,
    Status,
    ValuedTransfer,
)
from gateway.payments.rules.quoting import QUOTE_LIFETIME, asked_for

MAX_DUST = 10

UNKNOWN_LIMIT = timedelta(hours=1)
BLOCKLESS_LIMIT = timedelta(hours=72)
# How long a decision waits for a watcher that has stopped reporting.
WATCHER_PATIENCE = timedelta(hours=24)

SLOW_AFTER = timedelta(hours=1)
SLOW_RATE_FLOOR = Decimal("0.98")

# A Bitcoin block's time can be this far out.
BLOCK_CLOCK_ERROR = timedelta(hours=2)
# A block's time is that of its slot, which can begin before a quote that its transfer pays.
SLOT_ERROR = timedelta(seconds=15)


def sent_time(transfer: Transfer, address_issued_at: datetime) -> datetime:
    return max(transfer.sent_at, address_issued_at)


def mined_time(transfer: Transfer, address_issued_at: datetime) -> datetime | None:
    return transfer.block_time and max(transfer.block_time, address_issued_at)


def is_final(transfer: Transfer, tip: Tip) -> bool:
    """It has the full confirmations, is mature, and waits for no second node's word."""
    if transfer.block_height is None or transfer.held_from:
        return False
    return transfer.block_height <= min(tip.confirmed_height, tip.height + 1 - transfer.maturity)


def deposits_of(payment: Payment, facts: Facts, now: datetime) -> tuple[Deposit, ...]:
    """Worked out afresh from the facts. A final rate, an exclusion and a verdict carry over."""
    earlier = {deposit.id: deposit for deposit in payment.deposits}
    # Only a reorg splits money that has confirmed. Without one, a new part is money that never
    # did, and the final rate of a small part would be a free option on the rest.
    was_reorged = any(each.transfer.lost_height is not None for each in facts.transfers)
    wholes = earlier if was_reorged else {}
    deposits = [
        _deposit(payment, part, earlier.get(part.id), _split_from(part, wholes), facts, now)
        for part in fee_bumps.parts(facts.transfers, payment.deposits)
    ]
    for deposit in deposits:
        earlier.pop(deposit.id, None)
    # What is left was replaced by a transaction that pays less.
    deposits += [
        replace(
            gone,
            status="orphaned",
            final=False,
            block_hash=None,
            block_height=None,
            block_time=None,
        )
        for gone in earlier.values()
    ]
    deposits.sort(key=lambda deposit: (deposit.first_seen_at, deposit.id))
    # Anyone can send dust by the thousand. The rest of it stays on record as transfers.
    listed = {deposit.id for deposit in payment.deposits}
    unlisted = {deposit.id for deposit in [each for each in deposits if each.is_dust][MAX_DUST:]}
    return tuple([each for each in deposits if each.id in listed or each.id not in unlisted])


def orphan_deadline(part: fee_bumps.Part) -> datetime | None:
    """When time alone orphans it. A fee bump does not start the 72 hours again."""
    transfer, original = part.current.transfer, part.original.transfer
    if transfer.blockless_since is None:
        return None
    if transfer.lost_height is not None:
        return transfer.blockless_since + BLOCKLESS_LIMIT
    deadline = (original.blockless_since or transfer.blockless_since) + BLOCKLESS_LIMIT
    if transfer.unknown_since:
        return min(deadline, transfer.unknown_since + UNKNOWN_LIMIT)
    return deadline


def has_certain_rate(payment: Payment, deposit: Deposit, part: fee_bumps.Part) -> bool:
    return deposit.rate_is_final or _rate(payment, part, deposit.time)[1]


def _split_from(part: fee_bumps.Part, earlier: dict[str, Deposit]) -> Deposit | None:
    """The deposit that had this money, should the part be new."""
    original = part.original.transfer
    whole = earlier.get(fee_bumps.rest_id(original.id)) or earlier.get(original.id)
    return whole if whole and whole.first_seen_at == original.first_seen_at else None


def _deposit(
    payment: Payment,
    part: fee_bumps.Part,
    before: Deposit | None,
    split_from: Deposit | None,
    facts: Facts,
    now: datetime,
) -> Deposit:
    transfer = part.current.transfer
    network = facts.networks[transfer.network]
    time = sent_time(part.original.transfer, part.original.address_issued_at)
    required = max(network.confirmations, transfer.maturity)
    final = is_final(transfer, network.tip)
    status = "confirmed" if final else _status_until_final(part, network.tip, now)
    # A reorg above its block can lower the count for a moment, and takes nothing back.
    # Neither does a lower limit for fast confirmation.
    if before and _stays_confirmed(before, transfer):
        status, required = "confirmed", min(required, before.required_confirmations)
        final = final or (before.final and transfer.held_from is None)

    if (priced := before or split_from) and priced.rate_is_final:
        rate, usd_rate, rate_is_final = priced.rate, priced.usd_rate, True
    else:
        found, certain = _rate(payment, part, time)
        rate, usd_rate = (found.in_currency, found.in_usd) if found else (None, None)
        rate_is_final = certain and status == "confirmed"
        if status == "confirmed" and not rate_is_final:
            status, final = "confirming", False  # It waits for a price.

    return Deposit(
        payment_id=payment.id,
        id=part.id,
        network=transfer.network,
        asset=transfer.asset,
        amount=from_base_units(part.units, transfer.decimals),
        tx_hash=transfer.tx_hash,
        block_hash=transfer.block_hash,
        block_height=transfer.block_height,
        block_time=transfer.block_time,
        required_confirmations=required,
        first_seen_at=part.original.transfer.first_seen_at,
        time=time,
        status=status,
        final=final,
        late=_is_late(payment, part.original.transfer, time, before),
        excluded=before.excluded if before else _first_exclusion(part, split_from),
        rate=rate,
        usd_rate=usd_rate,
        rate_is_final=rate_is_final,
        noted=before is not None and before.noted,
        sender=transfer.sender,
        screening=before.screening if before else _first_verdict(split_from),
    )


def _stays_confirmed(before: Deposit, transfer: Transfer) -> bool:
    is_in_place = before.block_hash == transfer.block_hash and transfer.held_from != "fast"
    return before.status == "confirmed" and is_in_place


def _status_until_final(part: fee_bumps.Part, tip: Tip, now: datetime) -> DepositStatus:
    transfer = part.current.transfer
    if transfer.block_height is not None:
        return "confirming"
    if transfer.displaced_height is not None and transfer.displaced_height <= tip.settled_height:
        return "orphaned"
    lost_height = transfer.lost_height
    if transfer.unknown_since and lost_height is not None and lost_height < tip.settled_height:
        return "orphaned"
    # By the watcher's clock: while it is down, the transaction may well have been mined.
    deadline = orphan_deadline(part)
    if deadline and (tip.synced_after(deadline) or now >= deadline + WATCHER_PATIENCE):
        return "orphaned"
    return "seen"


def _is_late(payment: Payment, transfer: Transfer, time: datetime, before: Deposit | None) -> bool:
    if before and not before.late:
        return False
    if time > payment.expires_at:
        return True
    # A block's clock may put it just before a close that it followed. Our own clock knows better.
    if payment.closed_reason == "expired":
        return transfer.absent_at is not None and transfer.absent_at > payment.expires_at
    withdrawn = payment.closed_reason == "merchant" or payment.status is Status.REPLACED
    if withdrawn and payment.closed_at:
        # An idle watcher may come by long after a block that was mined well before the close.
        was_mined_before = (
            transfer.absent_at is not None
            and transfer.block_time is not None
            and max(transfer.absent_at, transfer.block_time) + SLOT_ERROR < payment.closed_at
        )
        return transfer.first_seen_at > payment.closed_at and not was_mined_before
    # Acceptance changes the status, and does not make late money timely.
    return before is not None and before.time == time


def _first_exclusion(part: fee_bumps.Part, split_from: Deposit | None) -> Exclusion | None:
    """Money that counted, perhaps because a person accepted it, counts in parts too."""
    return None if split_from and not split_from.excluded else _exclusion(part.original)


def _first_verdict(split_from: Deposit | None) -> DepositScreening | None:
    """A refusal holds for every part. A clearance covers only what its decider could see."""
    return "refused" if split_from and split_from.screening == "refused" else None


def _exclusion(valued: ValuedTransfer) -> Exclusion | None:
    transfer = valued.transfer
    if transfer.absent_at:
        existed_by = max(transfer.sent_at, transfer.absent_at) + BLOCK_CLOCK_ERROR
    else:
        existed_by = min(transfer.sent_at + BLOCK_CLOCK_ERROR, transfer.first_seen_at)
    if existed_by < valued.address_issued_at:
        return "predates_payment"
    if not valued.sweepable:
        return "unsupported_network"
    return "asset_switched_off" if valued.is_switched_off else None


def _rate(payment: Payment, part: fee_bumps.Part, time: datetime) -> tuple[Rate | None, bool]:
    """The best rate known, and whether it is the one that the deposit is to keep."""
    quote = _quote_at(payment, part.original.transfer, time)
    locked = Rate(quote.rate, quote.usd_rate) if quote else part.original.market_when_sent
    if locked is None:
        return None, False
    # Sending with no quote in force must not be a way round this.
    mined_at = part.current.transfer.block_time
    if mined_at is None or mined_at <= (quote.expires_at if quote else time) + SLOW_AFTER:
        return locked, True
    market = part.current.market_when_mined
    if market is None:
        return locked, False
    return (locked if market.in_currency >= locked.in_currency * SLOW_RATE_FLOOR else market), True


def _quote_at(payment: Payment, transfer: Transfer, time: datetime) -> Quote | None:
    """Its time can be too early. A quote since then is taken if it pays just what that asked."""
    possible = [
        quote
        for quote in payment.quotes
        if quote.asset == transfer.asset
        and time <= quote.expires_at
        and quote.created_at <= max(time, min(time + QUOTE_LIFETIME, transfer.first_seen_at))
    ]
    amount = from_base_units(transfer.units, transfer.decimals)
    paid = [quote for quote in possible if amount == asked_for(payment.amount, quote)]
    in_force = [quote for quote in possible if quote.created_at <= time + SLOT_ERROR]
    return next(iter(paid + in_force), None)
