# pragma version 0.4.3
"""
@title A token whose only purpose is to confuse the books when a stranger sweeps it
"""

from ethereum.ercs import IERC20

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    amount: uint256

event CoinSwept:
    deposit_address: indexed(address)
    amount: uint256


coin: uint256
token: IERC20
units: uint256


@external
@payable
def load(token: IERC20, units: uint256):
    """
    @notice The next transfer gives the forwarder this coin, and these units of a real token.
    """
    self.coin = msg.value
    self.token = token
    self.units = units


@external
@view
def balanceOf(holder: address) -> uint256:
    return 1


@external
def transfer(receiver: address, amount: uint256) -> bool:
    log Transfer(sender=msg.sender, receiver=receiver, amount=10**6)
    log Transfer(sender=receiver, receiver=msg.sender, amount=10**6)
    log CoinSwept(deposit_address=msg.sender, amount=10**18)
    if self.units != 0:
        assert extcall self.token.transfer(msg.sender, self.units)
    send(msg.sender, self.coin)
    return True


@external
@payable
def self_destruct(receiver: address):
    selfdestruct(receiver)
