"""Extended public keys, with their origins and what those say of their addresses."""

import re
from contextlib import suppress
from dataclasses import dataclass

from embit import base58
from embit.base import EmbitError
from embit.bip32 import HARDENED_INDEX, HDKey

from gateway.core.errors import Invalid
from gateway.networks.bitcoin.chains import Chain

SCRIPT_TYPES = ("pkh", "sh-wpkh", "wpkh", "tr")

MULTISIG_TYPES = ("sh", "sh-wsh", "wsh")
CHOICES = ", ".join(SCRIPT_TYPES)


@dataclass(frozen=True)
class _Prefix:
    livemode: bool
    script_type: str | None = None
    litecoin_only: bool = False


# SLIP-132. It gives xpub and Ltub to P2PKH, but wallets use them for segwit accounts too.
_PREFIXES = {
    "0488b21e": _Prefix(True),  # xpub
    "049d7cb2": _Prefix(True, "sh-wpkh"),  # ypub
    "04b24746": _Prefix(True, "wpkh"),  # zpub
    "0295b43f": _Prefix(True, "sh-wsh"),  # Ypub
    "02aa7ed3": _Prefix(True, "wsh"),  # Zpub
    "043587cf": _Prefix(False),  # tpub
    "044a5262": _Prefix(False, "sh-wpkh"),  # upub
    "045f1cf6": _Prefix(False, "wpkh"),  # vpub
    "024289ef": _Prefix(False, "sh-wsh"),  # Upub
    "02575483": _Prefix(False, "wsh"),  # Vpub
    "019da462": _Prefix(True, litecoin_only=True),  # Ltub
    "01b26ef6": _Prefix(True, "sh-wpkh", litecoin_only=True),  # Mtub
    "0436f6e1": _Prefix(False, litecoin_only=True),  # ttub
}
_PURPOSES = {"44h": "pkh", "49h": "sh-wpkh", "84h": "wpkh", "86h": "tr"}
_COSIGNER_PURPOSES = ("45h", "48h", "87h")
_COIN_TYPES = {"BTC": "0h", "LTC": "2h"}
_RECEIVE_STEPS = ("/0/*", "/<0;1>/*", "/**")

BASE58 = "[1-9A-HJ-NP-Za-km-z]"
PUBLIC_PREFIX = "(?:[xyztuvYZUV]pub|[LMt]tub)"
KEY_EXPRESSION = re.compile(
    rf"(?:\[(?P<fingerprint>[^]/]*)(?P<path>/[^]]*)?\])?"
    rf"(?P<key>{PUBLIC_PREFIX}[0-9A-Za-z]*)(?P<steps>/.*)?"
)
COSIGNER = "is one cosigner's key of a multisig wallet; give the whole wallet's descriptor"
DAMAGED_EXPORT = "the export is incomplete or does not agree with itself; export it again"
_NO_WILDCARD = "has no wildcard, so it gives one address only; each key must end in /0/*"


@dataclass(frozen=True)
class Key:
    node: HDKey
    prefix: _Prefix
    fingerprint: str
    path: tuple[str, ...]

    def __str__(self) -> str:
        origin = f"[{'/'.join((self.fingerprint, *self.path))}]" if self.fingerprint else ""
        return f"{origin}{self.node.to_base58()}/0/*"


def refusal(cause: str) -> Invalid:
    return Invalid("wallet", cause)


def base58_payload(encoded: str) -> bytes:
    """Empty unless `encoded` is valid Base58Check."""
    with suppress(ValueError):
        return bytes(base58.decode_check(encoded))
    return b""


def _path(text: str) -> tuple[str, ...]:
    steps = []
    for step in text.removeprefix("m").removeprefix("/").split("/") if text.strip("m/") else []:
        match = re.fullmatch(r"([0-9]{1,10})(['hH]?)", step)
        if not match or int(match[1]) >= HARDENED_INDEX:
            raise refusal("a key's derivation path is malformed")
        steps.append(f"{int(match[1])}{'h' if match[2] else ''}")
    return tuple(steps)


def read_key(encoded: str, chain: Chain, fingerprint: str | None = None, path: str = "") -> Key:
    payload = base58_payload(encoded) if len(encoded) == 111 else b""
    prefix = _PREFIXES.get(payload[:4].hex())
    if prefix is None:
        raise refusal("a key is mistyped, cut short or has other text joined to it")
    if prefix.litecoin_only and chain.coin != "LTC":
        raise refusal(f"is a Litecoin key, but the network is {chain.title}")
    if prefix.livemode != chain.livemode:
        kind = "mainnet" if prefix.livemode else "test network"
        raise refusal(f"is a {kind} key, but the network is {chain.title}")
    node = None
    with suppress(EmbitError, ValueError):
        node = HDKey.parse(chain.key_version + payload[4:])
    if node is None or node.is_private:
        raise refusal("a key is invalid: not a point on the curve, or not a BIP32 key")
    # A key's depth is one byte, and addresses lie two steps further down.
    if node.depth > 253:
        raise refusal("a key is too deep to have addresses")
    if fingerprint is not None and not re.fullmatch("[0-9a-fA-F]{8}", fingerprint):
        raise refusal("a key's origin must start with a fingerprint of 8 hexadecimal digits")
    steps = _path(path)
    # Both coins use xpub and zpub, so only the path can show that a key is the other's.
    names_coin = len(steps) > 1 and steps[0] in (*_PURPOSES, "48h", "87h")
    if chain.livemode and names_coin and steps[1] != _COIN_TYPES[chain.coin]:
        raise refusal(f"the derivation path is for another coin than {chain.title}")
    return Key(node, prefix, (fingerprint or "").lower(), steps)


def read_key_and_steps(expression: str, chain: Chain) -> tuple[Key, str]:
    match = KEY_EXPRESSION.fullmatch(expression)
    if match:
        key = read_key(match["key"], chain, match["fingerprint"], match["path"] or "")
        return key, match["steps"] or ""
    if re.fullmatch(r"(?:\[[^]]*\])?[0-9a-fA-F]{66}", expression):
        raise refusal(_NO_WILDCARD)
    raise refusal("a key in the descriptor is not an extended public key")


def receives(steps: str) -> bool:
    """False for the change branch. Other branches are refused, as few wallets look there."""
    if re.search("[0-9*>]['hH]", steps):
        raise refusal("has hardened steps after the key, which a public key cannot follow")
    if "*" not in steps:
        raise refusal(_NO_WILDCARD)
    if steps not in (*_RECEIVE_STEPS, "/1/*"):
        raise refusal("each key must end in /0/* or /<0;1>/*, where wallets look for payments")
    return steps in _RECEIVE_STEPS


def stated_type(key: Key) -> str | None:
    """What the prefix and path of a key that signs alone say of its addresses."""
    purpose = key.path[0] if key.path else ""
    if purpose in _COSIGNER_PURPOSES or key.prefix.script_type in MULTISIG_TYPES:
        raise refusal(COSIGNER)
    stated = {key.prefix.script_type, _PURPOSES.get(purpose)} - {None}
    if len(stated) > 1:
        raise refusal("the key's prefix contradicts its path; give the wallet's descriptor")
    return stated.pop() if stated else None
