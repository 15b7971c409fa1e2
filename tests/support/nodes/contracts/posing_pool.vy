# pragma version 0.4.3
"""
@title Poses as a Uniswap V3 pool with a price of 1, and asks for whatever it is told to
"""


interface Token:
    def mint(receiver: address, amount: uint256): nonpayable


interface Trader:
    def uniswapV3SwapCallback(first: int256, second: int256, data: Bytes[32]): nonpayable


token0: public(address)
token1: public(Token)
fee: public(constant(uint24)) = 0
demands: DynArray[int256, 2]


@deploy
def __init__(sold: address, bought: Token, demands: DynArray[int256, 2]):
    self.token0 = sold
    self.token1 = bought
    self.demands = demands


@external
@view
def observe(ages: DynArray[uint32, 3]) -> (DynArray[int56, 3], DynArray[uint160, 3]):
    return [0, 0, 0], []


@external
def swap(
    recipient: address, sells_first: bool, amount: int256, limit: uint160, data: Bytes[32]
) -> (int256, int256):
    extcall self.token1.mint(recipient, convert(amount, uint256))
    for demand: int256 in self.demands:
        extcall Trader(msg.sender).uniswapV3SwapCallback(demand, -amount, data)
    return amount, -amount
