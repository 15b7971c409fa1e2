# pragma version 0.4.3
# pragma evm-version paris
"""
@title Reads many balances in one eth_call
@notice It is never deployed. A call that only simulates its creation answers with the
        code that would be stored, and that ends with the immutable below.
"""

from ethereum.ercs import IERC20

MAX_HOLDERS: constant(uint256) = 400

BALANCES: immutable(uint256[MAX_HOLDERS])


@deploy
def __init__(token: address, holders: DynArray[address, MAX_HOLDERS]):
    """
    @param token Zero for the network's own coin.
    """
    balances: uint256[MAX_HOLDERS] = empty(uint256[MAX_HOLDERS])
    for i: uint256 in range(len(holders), bound=MAX_HOLDERS):
        if token == empty(address):
            balances[i] = holders[i].balance
        else:
            balances[i] = staticcall IERC20(token).balanceOf(holders[i])
    BALANCES = balances
