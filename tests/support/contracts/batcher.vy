# pragma version 0.4.3
"""
@title Pays several receivers in one transaction, as an exchange does
"""

from ethereum.ercs import IERC20


@external
def pay_tokens(token: IERC20, receivers: DynArray[address, 1000], amount: uint256):
    for receiver: address in receivers:
        assert extcall token.transfer(receiver, amount)
