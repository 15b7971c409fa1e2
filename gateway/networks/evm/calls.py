"""The calls that the gateway sends, and how they are signed. No I/O.

eth-abi and eth-account are imported on first use, which spares an idle worker their memory.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct

from gateway.networks.evm import addresses
from gateway.networks.network import Asset
from gateway.networks.treasury import Signed, Transfer

# Python's default.
_RECURSION_LIMIT = 1000

WHOLE_BALANCE = 2**256 - 1
# The factory's limits.
MAX_ADDRESSES = 200
MAX_TOKENS = 8
# For a token that the node gives no estimate for, as it has frozen the address that was tried.
BLIND_TOKEN_GAS = 150_000
# A predeploy of every OP-stack chain.
GAS_PRICE_ORACLE = "0x420000000000000000000000000000000000000F"

_SWEEP_ARGUMENTS = ("address", "bytes32[]", "(address,uint256)[]", "uint256")
_TRANSFER = re.compile("0xa9059cbb0{24}([0-9a-f]{40})([0-9a-f]{64})")


class Call(Struct, frozen=True):
    to: str
    data: str = "0x"
    value: int = 0

    def as_dict(self) -> Any:
        return {"to": self.to, "data": self.data, "value": hex(self.value)}


class Fees(Struct, frozen=True):
    """In wei for each unit of gas."""

    most: int
    # None on a chain with no base fee, where `most` is the price.
    tip: int | None
    # In wei for the whole transaction: what is set aside for a rollup's own fee.
    rollup_units: int = 0

    @property
    def least_raised(self) -> int:
        return self.most * 9 // 8 + 1

    def raised(self, going: "Fees", ceiling: int) -> "Fees | None":
        """None if the ceiling leaves no room: nodes take a replacement for a tenth more in both."""
        if (least := self.least_raised) > ceiling:
            return None
        most = min(max(least, going.most), ceiling)
        if self.tip is None:
            return Fees(most, None)
        return Fees(most, min(max(self.tip * 9 // 8 + 1, going.tip or 0), most))


def load_libraries() -> None:
    """It takes a second, so a server calls it from a thread before the first signature."""
    import_module("eth_account")
    # Its py_ecc lifts the limit so far that a deeply nested reply would kill the process.
    sys.setrecursionlimit(_RECURSION_LIMIT)


def deployment() -> Call:
    """Of the factory. Any account may send this, and a sweep."""
    data = addresses.DEPLOYMENT_SALT + addresses.FACTORY_INIT_CODE
    return Call(addresses.DEPLOYMENT_PROXY, "0x" + data.hex())


def sweep(
    cold_wallet: str,
    salts: Sequence[bytes],
    tokens: Mapping[str, int],
    token_gas: int = BLIND_TOKEN_GAS,
) -> Call:
    """`tokens` maps each contract to the most that may move from one address."""
    values = cold_wallet, salts, list(tokens.items()), token_gas
    return Call(addresses.FACTORY, _call_data("sweep", _SWEEP_ARGUMENTS, values))


def token_gas_of(sweep: Call) -> int:
    """Its fourth argument."""
    return int.from_bytes(bytes.fromhex(sweep.data[2:])[4 + 3 * 32 :][:32])


def transfer(asset: Asset, recipient: str, units: int) -> Call:
    if asset.contract is None:
        return Call(recipient, value=units)
    return Call(asset.contract, _call_data("transfer", ("address", "uint256"), (recipient, units)))


def read_transfer(call: Call, coin: Asset, tokens: Mapping[str, Asset]) -> Transfer | None:
    """None unless it is what `transfer` makes. `tokens` are by their contracts, in lower case."""
    if call.data == "0x":
        return Transfer(coin, call.to.lower(), call.value)
    token, found = tokens.get(call.to.lower()), _TRANSFER.fullmatch(call.data)
    if token and found and not call.value:
        return Transfer(token, "0x" + found[1], int(found[2], 16))
    return None


def transfer_to_new_address(asset: Asset) -> Call:
    """To estimate, and never to send: the dearest of the transfers that run no payee's code."""
    return transfer(asset, addresses.checksummed(os.urandom(20)), 1)


def l1_fee_query(call: Call) -> Call:
    """The oracle prices an unsigned transaction by how well it compresses."""
    other_fields = addresses.keccak(b"1") + addresses.keccak(b"2")
    unsigned = other_fields + bytes.fromhex(call.data[2:])
    return Call(GAS_PRICE_ORACLE, _call_data("getL1Fee", ("bytes",), (unsigned,)))


def operator_fee_query(gas: int) -> Call:
    return Call(GAS_PRICE_ORACLE, _call_data("getOperatorFee", ("uint256",), (gas,)))


def only_uses_gas(call: Call) -> bool:
    return call.value == 0 and (call.to == addresses.FACTORY or call == deployment())


def address_of_key(key: bytes) -> str:
    public = ec.derive_private_key(int.from_bytes(key), ec.SECP256K1()).public_key()
    # `public_bytes` would load a megabyte of key formats.
    point = public.public_numbers()
    return addresses.checksummed(addresses.keccak(point.x.to_bytes(32) + point.y.to_bytes(32))[12:])


def sign(key: bytes, chain_id: int, nonce: int, call: Call, gas: int, fees: Fees) -> Signed:
    from eth_account import Account

    transaction = {**call.as_dict(), "chainId": chain_id, "nonce": nonce, "gas": gas}
    if fees.tip is None:
        transaction["gasPrice"] = fees.most
    else:
        transaction |= {"maxFeePerGas": fees.most, "maxPriorityFeePerGas": fees.tip}
    signed = Account.sign_transaction(transaction, key)
    return Signed(signed.hash.to_0x_hex(), signed.raw_transaction.to_0x_hex())


def as_words(*values: str | int | None) -> str:
    """Encodes arguments of one word each, with no library. Text is in hex, and None is zero."""
    numbers = (int(each, 16) if isinstance(each, str) else each or 0 for each in values)
    return "".join(f"{number:064x}" for number in numbers)


def _call_data(name: str, types: Sequence[str], values: Sequence[object]) -> str:
    from eth_abi.abi import encode

    selector = addresses.keccak(f"{name}({','.join(types)})".encode())[:4]
    return "0x" + (selector + encode(types, values)).hex()
