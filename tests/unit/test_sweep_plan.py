from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from gateway.clearing.sweeps import plan
from gateway.clearing.sweeps.plan import Batch, Candidate, Terms, plan_batch
from gateway.networks.evm.calls import MAX_TOKENS, Fees

ONE_SWEEP_GAS = plan.BATCH_GAS + plan.ADDRESS_GAS


def planned(values, fee, threshold=0, requested=False):
    """`fee` is what a sweep of one address costs."""
    terms = Terms("ETH", Decimal(fee) / ONE_SWEEP_GAS, Decimal(threshold), Decimal("0.02"))
    found = plan_batch([Candidate(str(v), {"USDC": Decimal(v)}, requested) for v in values], terms)
    return [each.value for each in found.candidates] if isinstance(found, Batch) else found.code


def test_a_small_amount_waits_unless_the_batch_makes_it_cheap_enough():
    assert planned([9, 900], fee=3) == [900]
    assert planned([9], fee="0.3") == "fee_too_high"
    assert planned([9, 900], fee="0.3") == [900, 9]


def test_a_request_sets_the_threshold_and_the_cap_aside_but_never_pays_more_than_it_moves():
    assert planned([9], fee="0.01", threshold=20) == "below_threshold"
    assert planned([9, 1], fee=3, threshold=20, requested=True) == [9]
    assert planned([2], fee=3, requested=True) == "fee_too_high"


@given(
    st.lists(
        st.dictionaries(st.sampled_from("ABCDEFGHIJ"), st.decimals(0, 1000, places=2), min_size=1),
        max_size=150,
    ),
    st.decimals(0, "0.0001", places=8),
)
def test_a_batch_fits_the_contract_and_the_cap(holdings, usd_per_gas):
    candidates = [Candidate(str(n), usd, False) for n, usd in enumerate(holdings)]
    batch = plan_batch(candidates, Terms("A", usd_per_gas, Decimal(0), Decimal("0.02")))
    if isinstance(batch, Batch):
        gas = plan.BATCH_GAS + plan.ADDRESS_GAS * len(batch.candidates)
        assert len(batch.tokens) <= MAX_TOKENS and gas <= plan.MAX_BATCH_GAS
        assert gas * usd_per_gas <= sum(each.value for each in batch.candidates) / 50
        assert {name for each in batch.candidates for name in each.usd} <= {"A", *batch.tokens}


@given(
    st.integers(1, 10**12), st.integers(0, 10**12), st.integers(0, 10**12), st.integers(1, 10**13)
)
def test_a_raised_fee_is_a_tenth_higher_in_both_parts_and_under_the_ceiling(
    most, tip, going, ceiling
):
    old = Fees(most, min(tip, most))
    if new := old.raised(Fees(going, going // 2), ceiling):
        assert old.most * 11 <= new.most * 10 and old.tip * 11 <= new.tip * 10
        assert new.tip <= new.most <= ceiling
    else:
        assert ceiling < most * 1.2 + 1
