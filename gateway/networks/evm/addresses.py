"""Keyless deposit addresses: CREATE2 addresses whose only possible code pays the cold wallet."""

import hmac
import re
from functools import lru_cache
from importlib.resources import files

from sha3 import keccak_256

from gateway.core.errors import Invalid

# The deterministic deployment proxy, which is at this address on every chain that has it.
DEPLOYMENT_PROXY = "0x4e59b44847b379578588920cA78FbF26c0B4956C"
DEPLOYMENT_SALT = bytes(32)


def keccak(data: bytes) -> bytes:
    digest: bytes = keccak_256(data).digest()
    return digest


TRANSFER_TOPIC = "0x" + keccak(b"Transfer(address,address,uint256)").hex()


def checksummed(address: bytes) -> str:
    """EIP-55."""
    digits = address.hex()
    flags = keccak(digits.encode()).hex()
    return "0x" + "".join(
        [digit.upper() if flag > "7" else digit for digit, flag in zip(digits, flags, strict=False)]
    )


def parse_address(field: str, text: str) -> str:
    text = text.strip()
    if re.fullmatch(r"(0x)?[0-9a-f]{64}", text, re.IGNORECASE):
        raise Invalid(field, "is as long as a private key. Never share that; give the address")
    match = re.fullmatch(r"(?:0x)?([0-9a-f]{40})", text, re.IGNORECASE)
    if not match:
        raise Invalid(field, "must be 0x and 40 hexadecimal digits")
    digits = match[1]
    address = checksummed(bytes.fromhex(digits))
    if digits not in (digits.lower(), digits.upper(), address[2:]):
        raise Invalid(field, "the address has a wrong checksum, so a character is mistyped")
    return address


def _create2(deployer: bytes, salt: bytes, init_code_hash: bytes) -> bytes:
    return keccak(b"\xff" + deployer + salt + init_code_hash)[12:]


def deployed_by_proxy(init_code: bytes) -> bytes:
    return _create2(bytes.fromhex(DEPLOYMENT_PROXY[2:]), DEPLOYMENT_SALT, keccak(init_code))


def shipped_code(name: str) -> bytes:
    return bytes.fromhex((files(__package__) / "contracts" / f"{name}.hex").read_text())


FORWARDER_CODE = shipped_code("forwarder")

# The factory's one argument is the forwarder's code, ABI-encoded: offset, length, padded bytes.
FACTORY_INIT_CODE = (
    shipped_code("factory")
    + (32).to_bytes(32)
    + len(FORWARDER_CODE).to_bytes(32)
    + FORWARDER_CODE
    + bytes(-len(FORWARDER_CODE) % 32)
)
_FACTORY = deployed_by_proxy(FACTORY_INIT_CODE)
FACTORY = checksummed(_FACTORY)


def deposit_salt(store_secret: bytes, index: int) -> bytes:
    """Strangers cannot guess the next address, while any backup can work all of them out."""
    return hmac.digest(store_secret, b"evm deposit salt" + index.to_bytes(8), "sha256")


def deposit_address(cold_wallet: str, salt: bytes) -> str:
    return checksummed(_create2(_FACTORY, salt, _forwarder_hash(cold_wallet)))


@lru_cache(maxsize=1024)
def _forwarder_hash(cold_wallet: str) -> bytes:
    return keccak(FORWARDER_CODE + bytes.fromhex(cold_wallet[2:]).rjust(32, b"\0"))
