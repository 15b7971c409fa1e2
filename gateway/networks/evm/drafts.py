"""The fees that a call is offered with, and the form in which clearing stores both. No I/O."""

from msgspec import convert
from msgspec.structs import asdict

from gateway.networks.evm.calls import Call, Fees
from gateway.networks.evm.gas import MAX_FEE_UNITS, ROLLUP_FEE_ROOM, Cost
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.evm.nodes import GasPrice
from gateway.networks.treasury import Draft, Estimate, TooDear


def draft_of(call: Call, gas: int, fees: Fees) -> Draft:
    return Draft({**asdict(call), "gas": gas}, asdict(fees))


def parts_of(draft: Draft) -> tuple[Call, int, Fees]:
    return convert(draft.call, Call), convert(draft.call["gas"], int), convert(draft.fees, Fees)


def estimate_of(network: EvmNetwork, cost: Cost, price: GasPrice) -> Estimate:
    return Estimate(
        size=cost.estimate,
        fee_units=cost.fee_units(price.going),
        needed_units=cost.needed_units(price.fees),
        draft=lambda: draft_of(cost.call, cost.limit, fees_for(network, cost, price)),
    )


def fees_for(network: EvmNetwork, cost: Cost, price: GasPrice) -> Fees:
    if price.going > (highest := highest_price(network, cost.limit)):
        raise TooDear(
            "its gas price is above max_gas_price_gwei, or above what nodes take",
            "The gas price is above max_gas_price_gwei.",
        )
    # On an idle chain it can be zero, which could never be raised.
    most = max(min(price.fees.most, highest), 1)
    return Fees(most, price.fees.tip, cost.rollup_units * ROLLUP_FEE_ROOM)


def highest_price(network: EvmNetwork, gas: int) -> int:
    return min(network.max_fee_rate, MAX_FEE_UNITS // gas)
