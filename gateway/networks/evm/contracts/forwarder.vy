# pragma version 0.4.3
# pragma evm-version paris
"""
@title Deposit forwarder
@notice Lives at a deposit address for the length of its constructor, which moves
        what the address holds to the cold wallet. No code stays behind, so a plain
        21,000-gas transfer always works and late money can be swept again.
@dev    The cold wallet is part of the init code, and so of the address: nothing that
        the factory or a token does can send the money elsewhere.
"""

MAX_TOKENS: constant(uint256) = 8

# What a call costs before the callee starts, with room for repricing.
CALL_OVERHEAD: constant(uint256) = 20_000


struct Token:
    contract: address
    max_amount: uint256


interface Factory:
    def job() -> (DynArray[Token, MAX_TOKENS], uint256): view


@deploy
def __init__(cold_wallet: address):
    tokens: DynArray[Token, MAX_TOKENS] = []
    token_gas: uint256 = 0
    tokens, token_gas = staticcall Factory(msg.sender).job()

    for token: Token in tokens:
        # Failures of a token are swallowed, so too little gas has to be loud here.
        # Otherwise a gas estimate would settle on a sweep that moves nothing.
        assert msg.gas > 2 * token_gas + token_gas // 32 + CALL_OVERHEAD

        answered: bool = False
        reply: Bytes[32] = b""
        answered, reply = raw_call(
            token.contract,
            abi_encode(self, method_id=method_id("balanceOf(address)")),
            max_outsize=32,
            gas=token_gas,
            is_static_call=True,
            revert_on_failure=False,
        )
        if not answered or len(reply) != 32:
            continue

        amount: uint256 = min(convert(reply, uint256), token.max_amount)
        if amount != 0:
            # Tokens return true, nothing, or false on success, and revert for a frozen
            # address. So the answer is ignored; a sweep is judged by what arrived.
            answered = raw_call(
                token.contract,
                abi_encode(cold_wallet, amount, method_id=method_id("transfer(address,uint256)")),
                gas=token_gas,
                revert_on_failure=False,
            )

    # Moves the coin without running the wallet's code, so no wallet can refuse it.
    selfdestruct(cold_wallet)
