# pragma version 0.4.3
"""
@title A contract wallet that refuses every call, and so every plain transfer
"""


@external
def __default__():
    raise "no"
