"""Reads a Lightning invoice as BOLT 11 tells a payer to."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.hashes import SHA256
from embit import bech32

from gateway.core.clock import EPOCH

# A longer one would fit neither a QR code nor a form.
MAX_LENGTH = 2000

_SHAPE = re.compile(
    r"(?P<head>ln(?P<prefix>[a-z]+?)(?:(?P<amount>[1-9][0-9]{0,20})(?P<unit>[munp]?))?)"
    rf"1(?P<data>[{bech32.CHARSET}]{{117,}})"
)
_PICO = {"": 10**12, "m": 10**9, "u": 10**6, "n": 10**3, "p": 1}
# In groups of five bits. A field of another length is skipped.
_LENGTHS = {"p": 52, "s": 52, "h": 52, "n": 53}
# The onion's format, the payment secret, several parts, blinded routes, attribution, metadata,
# and blinded paths as LND has them.
_KNOWN_FEATURES = {8, 14, 16, 24, 36, 48, 262}
_USUAL_SECONDS = 3600
_LONGEST_SECONDS = 10 * 365 * 86_400
_ORDER = 0xFFFFFFFF_FFFFFFFF_FFFFFFFF_FFFFFFFE_BAAEDCE6_AF48A03B_BFD25E8C_D0364141


class BadInvoice(Exception):
    """Its message goes on from "The invoice"."""


@dataclass(frozen=True)
class Invoice:
    text: str
    # Of its network: "bc" for mainnet.
    prefix: str
    msat: int | None
    payment_hash: str
    created_at: datetime
    expires_at: datetime


def hash_of(preimage: bytes) -> str:
    return hashlib.sha256(preimage).hexdigest()


def read_invoice(text: str) -> Invoice:
    if len(text) > MAX_LENGTH:
        raise BadInvoice(f"has over {MAX_LENGTH} characters")
    is_one_case = text.isascii() and text in (text.lower(), text.upper())
    if not is_one_case or not (parts := _SHAPE.fullmatch(text := text.lower())):
        raise BadInvoice("is not a Lightning invoice, or is cut short")
    groups = [bech32.CHARSET.index(each) for each in parts["data"]]
    if bech32.bech32_verify_checksum(parts["head"], groups) != bech32.Encoding.BECH32:
        raise BadInvoice("has a mistyped or a missing character")
    signed, signature = groups[:-110], _bytes(groups[-110:-6])
    fields = _fields(signed[7:])
    # A blinded path does the secret's work.
    if "p" not in fields or not fields.keys() & {"s", "5"}:
        raise BadInvoice("lacks its payment hash or its payment secret")
    features = _number(fields.get("9", ()))
    demanded = {bit for bit in range(0, features.bit_length(), 2) if features >> bit & 1}
    if demanded - _KNOWN_FEATURES:
        raise BadInvoice("demands a feature that wallets do not know")
    message = parts["head"].encode() + bytes(bech32.convertbits(signed, 5, 8))
    if not _is_signed(message, signature, _bytes(fields["n"]) if "n" in fields else None):
        raise BadInvoice("has a wrong signature")
    msat, rest = divmod(int(parts["amount"] or 0) * _PICO[parts["unit"] or ""], 10)
    if rest:
        raise BadInvoice("is for a fraction of a millisatoshi")
    created_at = EPOCH + timedelta(seconds=_number(signed[:7]))
    seconds = min(_number(fields["x"]), _LONGEST_SECONDS) if "x" in fields else _USUAL_SECONDS
    expires_at = created_at + timedelta(seconds=seconds)
    payment_hash = _bytes(fields["p"]).hex()
    return Invoice(text, parts["prefix"], msat or None, payment_hash, created_at, expires_at)


def _fields(groups: Sequence[int]) -> dict[str, Sequence[int]]:
    fields: dict[str, Sequence[int]] = {}
    while groups:
        tag, length = bech32.CHARSET[groups[0]], _number(groups[1:3])
        if len(groups) < 3 + length:
            raise BadInvoice("is cut short")
        value, groups = groups[3 : 3 + length], groups[3 + length :]
        if _LENGTHS.get(tag, length) != length:
            continue
        # The payer's wallet might pay the one that is not watched.
        if fields.setdefault(tag, value) != value and tag == "p":
            raise BadInvoice("has two payment hashes")
    return fields


def _is_signed(message: bytes, signature: bytes, node_key: bytes | None) -> bool:
    r, s, recovery = int.from_bytes(signature[:32]), int.from_bytes(signature[32:64]), signature[64]
    if not (0 < r < _ORDER and 0 < s < _ORDER and recovery < 4):
        return False
    point_at = ec.EllipticCurvePublicKey.from_encoded_point
    try:
        if node_key is None:
            # The signature then names the node. It names one if its point is on the curve.
            point_at(ec.SECP256K1(), b"\x02" + (r + recovery // 2 * _ORDER).to_bytes(32))
            return True
        encoded = utils.encode_dss_signature(r, s)
        point_at(ec.SECP256K1(), node_key).verify(encoded, message, ec.ECDSA(SHA256()))
    except (ValueError, OverflowError, InvalidSignature):
        return False
    return s <= _ORDER // 2


def _number(groups: Sequence[int]) -> int:
    return sum(each << 5 * place for place, each in enumerate(reversed(groups)))


def _bytes(groups: Sequence[int]) -> bytes:
    return bytes(bech32.convertbits(groups, 5, 8))[: len(groups) * 5 // 8]
