"""Which addresses are worth sweeping now. No I/O."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from gateway.core.money import ZERO, plain, round_up
from gateway.networks.evm.calls import MAX_TOKENS

# A little above what the contract takes on anvil.
BATCH_GAS = 75_000
ADDRESS_GAS = 50_000
FURTHER_TOKEN_GAS = 8_000
# Well inside every chain's limit for one transaction.
MAX_BATCH_GAS = 5_000_000


class Candidate(Struct):
    """What one address holds."""

    payment_id: str
    # By asset.
    usd: dict[str, Decimal]
    is_requested: bool

    @property
    def value(self) -> Decimal:
        return sum(self.usd.values(), ZERO)


class Terms(Struct):
    coin: str
    usd_per_gas: Decimal
    threshold_usd: Decimal
    # As a share of the value.
    fee_cap: Decimal
    # What can be paid for at once. One address is always tried, so that a shortage shows.
    max_gas: int = MAX_BATCH_GAS


class Batch(Struct):
    candidates: list[Candidate]
    tokens: list[str]


class Delay(Struct):
    code: str
    detail: str


def plan_batch(candidates: Sequence[Candidate], terms: Terms) -> Batch | Delay:
    """Each address must be worth its own share of the fee, and all of them the whole fee.

    A request sets the threshold and the cap aside, but never pays more than it moves.
    """
    by_token: Counter[str] = Counter()
    for each in candidates:
        by_token.update(
            {name: int(usd) + 1 for name, usd in each.usd.items() if name != terms.coin}
        )
    tokens = [name for name, _ in by_token.most_common(MAX_TOKENS)]
    address_gas = ADDRESS_GAS + FURTHER_TOKEN_GAS * max(len(tokens) - 1, 0)
    address_fee = address_gas * terms.usd_per_gas

    def allowance(each: Candidate) -> Decimal:
        return each.value * (max(terms.fee_cap, Decimal(1)) if each.is_requested else terms.fee_cap)

    movable = [
        Candidate(each.payment_id, usd, each.is_requested)
        for each in candidates
        if (usd := {a: value for a, value in each.usd.items() if a == terms.coin or a in tokens})
    ]
    worthy = [each for each in movable if allowance(each) >= address_fee]
    worthy.sort(key=lambda each: (each.is_requested, each.value), reverse=True)
    chosen = worthy[: max((min(terms.max_gas, MAX_BATCH_GAS) - BATCH_GAS) // address_gas, 1)]
    fee = BATCH_GAS * terms.usd_per_gas + max(len(chosen), 1) * address_fee
    if not chosen or fee > sum(map(allowance, chosen)):
        cap = plain(terms.fee_cap * 100)
        return Delay(
            "fee_too_high", f"The fee, {round_up(fee, 2)} USD, is over {cap}% of the value."
        )
    is_requested = any(each.is_requested for each in chosen)
    if sum(each.value for each in chosen) < terms.threshold_usd and not is_requested:
        return Delay("below_threshold", f"It is worth less than {plain(terms.threshold_usd)} USD.")
    return Batch(chosen, [name for name in tokens if any(name in each.usd for each in chosen)])
