"""From a node's estimate to a gas limit and a fee. What anything costs is the node's to say."""

from msgspec import Struct

from gateway.networks.evm.calls import Call, Fees

# State may change between the estimate and the block. What is not used is not paid for.
MARGIN_PERCENT = 20
MARGIN = 25_000
# To an address with no code. It cannot vary.
PLAIN_TRANSFER_GAS = 21_000
# EIP-7825.
MAX_TRANSACTION_GAS = 2**24
# A transaction that takes much of a block waits long for one.
MAX_BATCH_GAS = MAX_TRANSACTION_GAS // 2
# A sweep must have twice this in hand, and still be one transaction.
MAX_TOKEN_GAS = 5_000_000
# No transaction can put a limit on a rollup's fee, and it may rise before the block.
ROLLUP_FEE_ROOM = 2
# By default geth and its forks pass on no transaction that could cost more than one coin.
MAX_FEE_UNITS = 10**18


class Cost(Struct, frozen=True):
    call: Call
    estimate: int
    # In wei: what an OP-stack chain charges beside the gas.
    rollup_units: int = 0
    # The part of the estimate that has to be there, and that the call cannot use.
    idle_gas: int = 0
    has_margin: bool = True

    @property
    def limit(self) -> int:
        return with_margin(self.estimate) if self.has_margin else self.estimate

    def fee_units(self, gas_price: int) -> int:
        return max(self.estimate - self.idle_gas, 0) * gas_price + self.rollup_units

    def needed_units(self, fees: Fees) -> int:
        """What a wallet must hold for nodes to take it."""
        return self.call.value + self.limit * fees.most + self.rollup_units * ROLLUP_FEE_ROOM


def with_margin(estimate: int) -> int:
    return min(estimate * (100 + MARGIN_PERCENT) // 100 + MARGIN, MAX_TRANSACTION_GAS)


def token_gas_for(transfer_estimate: int) -> int:
    return min(with_margin(transfer_estimate), MAX_TOKEN_GAS)


def idle_gas_of_sweep(token_gas: int) -> int:
    """The forwarder demands room for two calls to a token, and one transfer's is ample for both."""
    return token_gas + token_gas // 32 + 20_000 if token_gas else 0
