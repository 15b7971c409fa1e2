# pragma version 0.4.3
"""
@title Answers as an OP-stack chain's gas price oracle does
"""

wei_per_byte: uint256
wei_per_gas: uint256


@external
def set_prices(wei_per_byte: uint256, wei_per_gas: uint256):
    self.wei_per_byte = wei_per_byte
    self.wei_per_gas = wei_per_gas


@external
@view
def getL1Fee(unsigned: Bytes[8192]) -> uint256:
    return len(unsigned) * self.wei_per_byte


@external
@view
def getOperatorFee(gas_used: uint256) -> uint256:
    assert self.wei_per_gas != 0, "as before the Isthmus upgrade"
    return gas_used * self.wei_per_gas
