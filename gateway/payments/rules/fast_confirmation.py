"""Fast confirmation: a small payment is paid before its money is final. No I/O.

Only money that makes a payment paid is confirmed early. Part payments, late money and more
money for a paid payment gain nothing by it, so they never use up the store's cap.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from gateway.core.money import ZERO
from gateway.payments.rules import fee_bumps
from gateway.payments.rules.deposits import has_certain_rate
from gateway.payments.rules.model import PAID, Allowance, Deposit, Facts, Payment, usd_not_final
from gateway.payments.rules.quoting import is_over


def confirm_fast(payment: Payment, facts: Facts) -> tuple[Payment, bool]:
    """The payment with what can be confirmed early, and whether only the cap is in the way."""
    allowance = facts.allowance
    if allowance is None or not _lacks_money(payment):
        return payment, False
    expected, ready = _candidates(payment, facts)
    if _would_be_paid_by(payment, ready, allowance):
        if _has_room(payment, ready, allowance):
            return _with(payment, _confirmed(ready)), False
        return payment, True
    if _would_be_paid_by(payment, expected, allowance) and _has_room(payment, expected, allowance):
        return _with(payment, expected), False
    return payment, False


def _lacks_money(payment: Payment) -> bool:
    if payment.is_open:
        return payment.filled_in_time < payment.amount - payment.tolerance
    return payment.status in PAID and payment.filled < (payment.paid_floor or ZERO)


def _candidates(payment: Payment, facts: Facts) -> tuple[list[Deposit], list[Deposit]]:
    """The deposits that a few blocks would do for, and those of them that have their blocks."""
    parts = {part.id: part for part in fee_bumps.parts(facts.transfers, payment.deposits)}
    expected, ready = [], []
    for deposit in payment.deposits:
        if not deposit.is_on_its_way or deposit.late:
            continue
        part, network = parts[deposit.id], facts.networks[deposit.network]
        transfer, blocks = part.current.transfer, network.fast_confirmations
        # A miner's reward is gone for good with its block.
        if blocks is None or transfer.maturity:
            continue
        sooner = replace(deposit, required_confirmations=min(blocks, network.confirmations))
        expected.append(sooner)
        if (
            deposit.confirmations(network.tip.height) >= blocks
            and transfer.held_from != "fast"
            and has_certain_rate(payment, deposit, part)
        ):
            ready.append(sooner)
    return expected, ready


def _would_be_paid_by(payment: Payment, deposits: Sequence[Deposit], allowance: Allowance) -> bool:
    paid = _with(payment, _confirmed(deposits))
    if _lacks_money(paid):
        return False
    amount_in_usd = max(
        payment.amount * each.usd_rate / each.rate
        for each in deposits
        if each.rate and each.usd_rate
    )
    if round(amount_in_usd, 2) > allowance.up_to_usd:
        return False
    # A shop may credit all that was sent, so a small payment is no way in for a large sum.
    return not is_over(paid, paid.filled) or usd_not_final(paid.deposits) <= allowance.up_to_usd


def _has_room(payment: Payment, deposits: Sequence[Deposit], allowance: Allowance) -> bool:
    """Money that returns after a reorg counts already. If it was final, it may not fit."""
    more = usd_not_final(_with(payment, _confirmed(deposits)).deposits) - payment.at_risk_usd
    return more <= allowance.room_usd


def _confirmed(deposits: Sequence[Deposit]) -> list[Deposit]:
    return [replace(each, status="confirmed", rate_is_final=True) for each in deposits]


def _with(payment: Payment, changed: Sequence[Deposit]) -> Payment:
    by_id = {each.id: each for each in changed}
    return replace(payment, deposits=tuple([by_id.get(each.id, each) for each in payment.deposits]))
