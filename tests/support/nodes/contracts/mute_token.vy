# pragma version 0.4.3
"""
@title Takes a token's place, and still mints and transfers, but answers no question
"""

ORIGINAL: immutable(address)


@deploy
def __init__(original: address):
    ORIGINAL = original


@external
@view
def balanceOf(holder: address) -> uint256:
    raise "retired"


@external
@raw_return
def __default__() -> Bytes[32]:
    return raw_call(ORIGINAL, slice(msg.data, 0, 68), max_outsize=32, is_delegate_call=True)
