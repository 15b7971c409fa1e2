"""Addresses, which are 32 bytes in base58 with no checksum, and those that are derived."""

import hashlib
import re

from gateway.core.errors import Invalid
from gateway.networks.network import as_pasted

SYSTEM_PROGRAM = "11111111111111111111111111111111"
TOKEN_PROGRAM = "TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA"
TOKEN_PROGRAMS = (TOKEN_PROGRAM, "TokenzQdBNbLqP5VEhdkAS6EPFLC1PHnBqCXEpPxuEb")
ASSOCIATED_TOKEN_PROGRAM = "ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL"
CLOCK = "SysvarC1ock11111111111111111111111111111111"
UNSPENDABLE = {
    SYSTEM_PROGRAM,
    *TOKEN_PROGRAMS,
    ASSOCIATED_TOKEN_PROGRAM,
    "So11111111111111111111111111111111111111112",
    "1nc1nerator11111111111111111111111111111111",
}

_DIGITS = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_DIGIT = "[1-9A-HJ-NP-Za-km-z]"
# Of the curve ed25519.
_P = 2**255 - 19
_D = -121665 * pow(121666, -1, _P)

# As wallets export it, as the command line keeps it, and in hexadecimal.
_PRIVATE_KEY = re.compile(rf"{_DIGIT}{{80}}|(\d{{1,3}},){{31}}|[0-9a-fA-F]{{64}}")
_SEED_PHRASE = re.compile(r"(?:\b[^\W\d_]{1,12}\b[\W\d]+){11}[^\W\d_]")
_OTHER_NETWORK = re.compile(r"0x[0-9a-f]{40}|(bc|tb|t?ltc|ln[a-z0-9]+)1[02-9ac-hj-np-z]{38,}", re.I)


def encode(raw: bytes) -> str:
    number, text = int.from_bytes(raw), ""
    while number:
        number, digit = divmod(number, 58)
        text = _DIGITS[digit] + text
    return "1" * (len(raw) - len(raw.lstrip(b"\0"))) + text


def decode(text: str) -> bytes:
    number = 0
    for each in text:
        number = number * 58 + _DIGITS.index(each)
    zeros = bytes(len(text) - len(text.lstrip("1")))
    return zeros + number.to_bytes((number.bit_length() + 7) // 8)


def has_a_key(raw: bytes) -> bool:
    """Whether it is a point of the curve. Half of all numbers are, and no derived address is."""
    y = int.from_bytes(raw, "little") % 2**255
    return pow((y * y - 1) * (_D * y * y + 1), (_P - 1) // 2, _P) <= 1


def token_account(wallet: str, mint: str, token_program: str) -> str:
    """The associated one, which is where wallets and exchanges send that token."""
    seeds = decode(wallet) + decode(token_program) + decode(mint)
    ending = decode(ASSOCIATED_TOKEN_PROGRAM) + b"ProgramDerivedAddress"
    tries = (hashlib.sha256(seeds + bytes([bump]) + ending).digest() for bump in range(255, 0, -1))
    return encode(next(each for each in tries if not has_a_key(each)))


def read_address(field: str, text: str) -> str:
    """Alone or in a Solana Pay link. No refusal repeats the text, which may be a secret."""
    text = as_pasted(text)[:5000].strip("\"'")
    if link := re.fullmatch(r"solana:(\w*)(\?.*)?", text, re.I):
        text = link[1]
    if _OTHER_NETWORK.fullmatch(text):
        raise Invalid(field, "is another network's address, not Solana's")
    if _SEED_PHRASE.search(text):
        raise Invalid(field, "looks like a seed phrase. Never share that; give the address")
    if _PRIVATE_KEY.search("".join(text.split())):
        raise Invalid(field, "looks like a private key. Never share that; give the address")
    if not re.fullmatch(f"{_DIGIT}+", text):
        raise Invalid(field, "a Solana address has only letters and digits, and no 0, O, I or l")
    if (size := len(decode(text))) != 32:
        is_other = size in (25, 26)  # Base58 with a checksum, as on Tron and Bitcoin.
        cause = "is another network's address, not Solana's" if is_other else None
        raise Invalid(field, cause or "has too few or too many characters for a Solana address")
    return text


def read_signature(text: str) -> str:
    found = {
        each for each in re.findall(rf"\b{_DIGIT}{{64,88}}\b", text) if len(decode(each)) == 64
    }
    if len(found) != 1:
        raise Invalid("tx_hash", "must be a transaction's signature, or an explorer's link to it")
    return str(found.pop())
