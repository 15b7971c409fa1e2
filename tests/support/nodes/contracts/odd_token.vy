# pragma version 0.4.3
"""
@title A token that can be told to misbehave
"""

import balances

initializes: balances
exports: balances.__interface__

quirk: String[16]
frozen: HashMap[address, bool]
target: address
payload: Bytes[1024]
reentered: public(bool)
writes: uint256
written: HashMap[address, HashMap[uint256, bool]]


@deploy
def __init__():
    balances.__init__("USDT", 6)


@external
def set_quirk(quirk: String[16]):
    self.quirk = quirk


@external
def set_writes(count: uint256):
    """
    @notice How many new slots a holder's first transfer fills.
    """
    self.writes = count


@external
def freeze(holder: address):
    self.frozen[holder] = True


@external
def thaw(holder: address):
    self.frozen[holder] = False


@external
def call_on_transfer(target: address, payload: Bytes[1024]):
    self.target = target
    self.payload = payload


@external
def transfer(receiver: address, amount: uint256) -> bool:
    if self.frozen[msg.sender]:
        assert self.quirk != "burns gas", UNREACHABLE
        raise "frozen"
    for slot: uint256 in range(self.writes, bound=100):
        self.written[msg.sender][slot] = True
    if self.quirk == "refuses":
        return False
    if self.quirk == "fee on top":
        balances._move(msg.sender, self, amount // 100)
    if self.target != empty(address):
        self.reentered = raw_call(self.target, self.payload, revert_on_failure=False)
    fee: uint256 = 0
    if self.quirk == "takes a fee":
        fee = amount // 100
        balances._move(msg.sender, self, fee)
    if self.quirk == "hides a fee":
        fee = amount // 100
        balances.balanceOf[msg.sender] -= fee
    balances._move(msg.sender, receiver, amount - fee)
    return self.quirk != "false on success"
