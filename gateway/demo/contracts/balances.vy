# pragma version 0.4.3
"""
@title The books of a dev-chain token, which anyone may mint
"""

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    amount: uint256


symbol: public(String[8])
decimals: public(uint8)
balanceOf: public(HashMap[address, uint256])


@deploy
def __init__(symbol: String[8], decimals: uint8):
    self.symbol = symbol
    self.decimals = decimals


@external
def mint(receiver: address, amount: uint256):
    self.balanceOf[receiver] += amount
    log Transfer(sender=empty(address), receiver=receiver, amount=amount)


@internal
def _move(sender: address, receiver: address, amount: uint256):
    self.balanceOf[sender] -= amount
    self.balanceOf[receiver] += amount
    log Transfer(sender=sender, receiver=receiver, amount=amount)
