"""Transactions to the address factory. They are unsigned, and any account may send them."""

from collections.abc import Mapping, Sequence

from eth_abi.abi import encode
from eth_typing import HexStr
from web3 import Web3
from web3.types import TxParams

from gateway.networks.evm import addresses

WHOLE_BALANCE = 2**256 - 1
TOKEN_GAS = 150_000

_SWEEP_ARGUMENTS = ("address", "bytes32[]", "(address,uint256)[]", "uint256")


def deployment() -> TxParams:
    data = addresses.DEPLOYMENT_SALT + addresses.FACTORY_INIT_CODE
    return _call(addresses.DEPLOYMENT_PROXY, data)


def sweep(
    cold_wallet: str, salts: Sequence[bytes], tokens: Mapping[str, int], token_gas: int = TOKEN_GAS
) -> TxParams:
    """`tokens` maps each contract to the most that may move from one address."""
    selector = addresses.keccak(f"sweep({','.join(_SWEEP_ARGUMENTS)})".encode())[:4]
    arguments = encode(_SWEEP_ARGUMENTS, (cold_wallet, salts, list(tokens.items()), token_gas))
    return _call(addresses.FACTORY, selector + arguments)


def _call(contract: str, data: bytes) -> TxParams:
    return {"to": Web3.to_checksum_address(contract), "data": HexStr("0x" + data.hex())}
