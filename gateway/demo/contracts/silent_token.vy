# pragma version 0.4.3
"""
@title A dev-chain token whose transfer returns nothing, like USDT's on Ethereum
"""

import balances

initializes: balances
exports: balances.__interface__


@deploy
def __init__(symbol: String[8], decimals: uint8):
    balances.__init__(symbol, decimals)


@external
def transfer(receiver: address, amount: uint256):
    balances._move(msg.sender, receiver, amount)
