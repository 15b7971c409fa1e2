# pragma version 0.4.3
"""
@title Pays several receivers in one transaction, as an exchange does
"""

from ethereum.ercs import IERC20


@external
def pay_tokens(token: IERC20, receivers: DynArray[address, 2500], amount: uint256):
    for receiver: address in receivers:
        assert extcall token.transfer(receiver, amount)


@external
def pay_often(token: IERC20, receiver: address, amount: uint256, times: uint256):
    for _: uint256 in range(times, bound=10000):
        assert extcall token.transfer(receiver, amount)


@external
@payable
def forward(receiver: address):
    send(receiver, msg.value)


@external
@payable
def call_and_forward(target: address, data: Bytes[1024], receiver: address):
    raw_call(target, data)
    send(receiver, msg.value)


@external
@payable
def forward_and_undo(receiver: address):
    assert msg.sender == self
    send(receiver, msg.value)
    raise "undone"


@external
@payable
def forward_half_and_undo_half(receiver: address):
    half: uint256 = msg.value // 2
    undone: Bytes[36] = abi_encode(receiver, method_id=method_id("forward_and_undo(address)"))
    assert not raw_call(self, undone, value=half, revert_on_failure=False)
    send(receiver, half)


@external
def spend(receiver: address, amount: uint256):
    send(receiver, amount)
