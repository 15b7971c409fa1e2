"""Tron's addresses. People write them in base58 with a checksum, and nodes in hexadecimal."""

import re
from hashlib import sha256

from gateway.core.errors import Invalid

PREFIX = "41"
_DIGITS = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_FORM = "a Tron address has 34 characters and begins with T"


def spell(in_hex: str) -> str:
    body = bytes.fromhex(in_hex)
    number, text = int.from_bytes(body + sha256(sha256(body).digest()).digest()[:4]), ""
    while number:
        number, digit = divmod(number, 58)
        text = _DIGITS[digit] + text
    return text


def hex_of(address: str) -> str:
    number = 0
    for digit in address:
        number = number * 58 + _DIGITS.index(digit)
    return f"{number >> 32:042x}"


def parse_address(field: str, text: str) -> str:
    """No refusal repeats the text, which may be a key."""
    if re.search(r"[0-9a-f]{64}|^[xyztuv]prv", text, re.I) or len(text.split()) >= 12:
        cause = "looks like a private key or a recovery phrase. Never share that; give the address"
        raise Invalid(field, cause)
    if re.fullmatch(r"41[0-9a-f]{40}", text, re.I):
        raise Invalid(field, f"is in hexadecimal, which has no checksum: {_FORM}")
    if not text.startswith("T") or not 30 <= len(text) <= 38:
        is_address = re.fullmatch(r"([a-z]+:)?[0-9a-zA-Z]{25,130}(\?.*)?", text)
        if is_address and len(text) == 34 and text.startswith("t") and text.islower():
            raise Invalid(field, "has lost its capital letters. Copy it from your wallet again")
        raise Invalid(field, f"is another network's: {_FORM}" if is_address else _FORM)
    is_base58 = len(text) == 34 and set(text) <= set(_DIGITS)
    if not is_base58 or not (in_hex := hex_of(text)).startswith(PREFIX) or spell(in_hex) != text:
        raise Invalid(field, "has a wrong checksum, so a character is mistyped or missing")
    return text
