# pragma version 0.4.3
# pragma evm-version paris
"""
@title Deposit address factory
@notice Sweeps deposit addresses to the cold wallet that each was made for. It has no
        owner and holds nothing. Anyone may call it, as a caller can only pay the gas.
@dev    Built for Paris, without transient storage or PUSH0, so that money sent on a
        chain that trails Ethereum's forks can be swept as well.
"""

MAX_ADDRESSES: constant(uint256) = 200
MAX_TOKENS: constant(uint256) = 8
MAX_CODE_BYTES: constant(uint256) = 1024


struct Token:
    contract: address
    # For tokens that cap a transfer or charge a fee on top, and so refuse a whole balance.
    max_amount: uint256


# The coin moves without a log of its own.
event CoinSwept:
    deposit_address: indexed(address)
    amount: uint256


FORWARDER_CODE: immutable(Bytes[MAX_CODE_BYTES])

tokens: DynArray[Token, MAX_TOKENS]
token_gas: uint256


@deploy
def __init__(forwarder_code: Bytes[MAX_CODE_BYTES]):
    FORWARDER_CODE = forwarder_code


@external
@nonreentrant
def sweep(
    cold_wallet: address,
    salts: DynArray[bytes32, MAX_ADDRESSES],
    tokens: DynArray[Token, MAX_TOKENS],
    token_gas: uint256,
):
    """
    @notice Moves the coin and the named tokens from each address to the cold wallet.
    @param salts One per address, without repeats.
    @param token_gas The most that one call to a token may use.
    """
    self.tokens = tokens
    self.token_gas = token_gas

    code: Bytes[MAX_CODE_BYTES + 32] = self._init_code(cold_wallet)
    code_hash: bytes32 = keccak256(code)
    for salt: bytes32 in salts:
        amount: uint256 = self._address(code_hash, salt).balance
        deposit_address: address = raw_create(code, salt=salt)
        if amount != 0:
            log CoinSwept(deposit_address=deposit_address, amount=amount)

    # Clearing each slot earns back most of what writing it cost.
    for i: uint256 in range(len(tokens), bound=MAX_TOKENS):
        self.tokens[i] = empty(Token)
    self.tokens = []
    self.token_gas = 0


@external
@view
def job() -> (DynArray[Token, MAX_TOKENS], uint256):
    """
    @notice What a forwarder is to move. As an argument it would change the address.
    """
    return self.tokens, self.token_gas


@external
@view
def deposit_address(cold_wallet: address, salt: bytes32) -> address:
    return self._address(keccak256(self._init_code(cold_wallet)), salt)


@internal
@view
def _init_code(cold_wallet: address) -> Bytes[MAX_CODE_BYTES + 32]:
    return concat(FORWARDER_CODE, convert(cold_wallet, bytes32))


@internal
@view
def _address(code_hash: bytes32, salt: bytes32) -> address:
    digest: bytes32 = keccak256(concat(0xff, convert(self, bytes20), salt, code_hash))
    return convert(convert(digest, uint256) & convert(max_value(uint160), uint256), address)
