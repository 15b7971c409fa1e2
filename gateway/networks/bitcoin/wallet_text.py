"""Reads what a merchant pastes from their wallet, and gives its receive descriptor.

The text may hold a secret by mistake. So no message quotes it, and nothing is raised inside an
`except` block, where a library's message would travel along as the context.
"""

import json
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from embit import base58
from embit.base import EmbitError
from embit.bip32 import HARDENED_INDEX, HDKey
from embit.descriptor.checksum import add_checksum, checksum
from embit.wordlists.bip39 import WORDLIST
from embit.wordlists.slip39 import SLIP39_WORDS

from gateway.core.errors import Invalid
from gateway.networks.bitcoin.addresses import derive
from gateway.networks.bitcoin.chains import CHAINS, Chain

SCRIPT_TYPES = ("pkh", "sh-wpkh", "wpkh", "tr")
MAX_CHARACTERS = 20_000
# A P2SH script with more keys is too long ever to be spent.
MAX_COSIGNERS = 15

_MULTISIG_TYPES = ("sh", "sh-wsh", "wsh")
_CHOICES = ", ".join(SCRIPT_TYPES)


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
_LEDGER_MODES = {"": "pkh", "segwit": "sh-wpkh", "native_segwit": "wpkh", "taproot": "tr"}
_RECEIVE_STEPS = ("/0/*", "/<0;1>/*", "/**")

_BASE58 = "[1-9A-HJ-NP-Za-km-z]"
_PUBLIC_PREFIX = "(?:[xyztuvYZUV]pub|[LMt]tub)"
_KEY = re.compile(
    rf"(?:\[(?P<fingerprint>[^]/]*)(?P<path>/[^]]*)?\])?"
    rf"(?P<key>{_PUBLIC_PREFIX}[0-9A-Za-z]*)(?P<steps>/.*)?"
)
_DESCRIPTOR = re.compile(r"""["'`,;]*(((?:[a-z]+\()+)([^()]*)(\)+))(?:#(.{0,8}))?["'`,;]*""")
_ADDRESS = re.compile(
    rf"(?i:bitcoin:|litecoin:)?(?:[123LMQmn]{_BASE58}{{25,34}}"
    r"|(?i:(?:bc|tb|bcrt|[tr]?ltc|ltcmweb|tmweb)1[0-9a-z]{11,}))(?:\?.*)?"
)
_LABEL = re.compile(
    r"^(?:(?:receive |output )?descriptor|[xyztuv]pub|(?:master|extended) public key) ?:", re.I
)
# Editors and chat programs put these in place of plain quotes.
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u2032\u201c\u201d\u201e", "'''\"\"\"")
# Metal backups keep only the first four letters, which are unique.
_SEED_WORDS = {form for word in (*WORDLIST, *SLIP39_WORDS) for form in (word, word[:4])}

_PRIVATE = "holds a private key, or something shaped like one. Never share that; give the xpub"
_SEED = "holds a seed phrase. Never share that; give the account's xpub or descriptor"
_COSIGNER = "is one cosigner's key of a multisig wallet; give the whole wallet's descriptor"
_CHANGE = "describes only change addresses; give the receive descriptor"
_NO_WILDCARD = "has no wildcard, so it gives one address only; each key must end in /0/*"
_UNSUPPORTED = (
    "is not a supported descriptor: use pkh, sh(wpkh), wpkh, tr with one key, "
    "or multi or sortedmulti inside sh, wsh or sh(wsh)"
)
_DAMAGED_EXPORT = "the export is incomplete or does not agree with itself; export it again"


@dataclass(frozen=True)
class _Key:
    node: HDKey
    prefix: _Prefix
    fingerprint: str
    path: tuple[str, ...]

    def __str__(self) -> str:
        origin = f"[{'/'.join((self.fingerprint, *self.path))}]" if self.fingerprint else ""
        return f"{origin}{self.node.to_base58()}/0/*"


@dataclass(frozen=True)
class _Account:
    script_type: str
    descriptor: str


def read_wallet_text(text: str, chain: Chain, script_type: str | None = None) -> str:
    """The one receive descriptor that `text` stands for, with its checksum. Raises `Invalid`."""
    if len(text) > MAX_CHARACTERS:
        raise _refusal(f"is longer than {MAX_CHARACTERS:,} characters")
    text = _plain(text)
    _refuse_secrets(text)
    if script_type is not None and script_type not in SCRIPT_TYPES:
        raise _refusal(f"script_type must be one of {_CHOICES}")
    accounts = set(_accounts(_content(text), chain, script_type))
    if not accounts:
        raise _refusal(_CHANGE)
    chosen = [each for each in accounts if script_type in (None, each.script_type)]
    if not chosen:
        raise _refusal("script_type contradicts the text, which is for another kind of address")
    if len({each.script_type for each in chosen}) > 1:
        raise _refusal(f"holds several accounts; choose one with script_type ({_CHOICES})")
    if len(chosen) > 1:
        raise _refusal("holds several accounts of the same kind; give only one")
    return chosen[0].descriptor


def _refusal(cause: str) -> Invalid:
    return Invalid("wallet", cause)


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).translate(_PLAIN_QUOTES)
    # Category Cf is the invisible ones: byte order mark, zero-width space, soft hyphen.
    return "".join(each for each in text if unicodedata.category(each) != "Cf")


def _payload(encoded: str) -> bytes:
    """Empty unless `encoded` is valid Base58Check."""
    with suppress(ValueError):
        return bytes(base58.decode_check(encoded))
    return b""


def _refuse_secrets(text: str) -> None:
    text = re.sub(r"\\[nrt]", " ", text)
    words = re.findall(r"[^\W\d_]+", re.sub(r"\w{20,}", "x", text.lower()))
    known = [word in _SEED_WORDS for word in words]
    # Eleven of twelve, since a phrase with one slip is as good as the phrase.
    if any(sum(known[start : start + 12]) >= 11 for start in range(len(known))):
        raise _refusal(_SEED)
    # The word lists are English, but phrases in other languages have this shape too.
    if re.fullmatch(r"\s*(?:[^\W\d_]{1,12}\s+){11,32}[^\W\d_]{1,12}\s*", text):
        raise _refusal("looks like a seed phrase. Never share that; give the account's xpub")

    def without_public_key(match: re.Match[str]) -> str:
        payload = _payload(match[0])
        if payload[45:46] == b"\0":
            raise _refusal(_PRIVATE)
        return " " if payload else match[0]

    # Sound public keys go first, since by chance one may hold the patterns below.
    rest = re.sub(f"{_PUBLIC_PREFIX}{_BASE58}{{107}}", without_public_key, "".join(text.split()))
    starts = re.findall(f"(?=([5679KLTc]{_BASE58}{{50,51}}))", rest)
    hex_runs = re.findall(r"[0-9a-fA-F]{64,}", rest)
    if (
        re.search(f"(?:[xyztuvYZUV]prv|[LMt]tpv)[1-9A]{_BASE58}{{15}}", rest)
        or any(_payload(each) or _payload(each[:51]) for each in starts)
        # A mistyped WIF, or one that BIP38 encrypts.
        or re.search(rf"\b(?:[5679KLTc]{_BASE58}{{50,51}}|6P{_BASE58}{{56}})\b", rest)
        or any(len(run) != 66 or run[:2] not in ("02", "03") for run in hex_runs)
        # Electrum keeps these encrypted when the wallet has a password.
        or re.search(r'"(?:xprv|seed)":"[^"]', rest)
    ):
        raise _refusal(_PRIVATE)


def _content(text: str) -> str:
    """The text without comments or white space, so that wrapped lines are whole again."""
    # Coldcard's file for Bitcoin Core is prose around this command.
    if commands := re.findall(r"^[ \t]*importdescriptors +'(.*)'\s*$", text, re.MULTILINE):
        text = "\n".join(commands)
    # A checksum that spaces or a line break have cut off would pass for a comment, unchecked.
    text = re.sub(
        r"""\)(?:\s*#((?:\n?[0-9a-z]){8})|[ \t]+#[ \t]+([02-9ac-hj-np-z]{8}))(?=["'`,]*$)""",
        lambda match: ")#" + (match[1] or match[2]),
        "\n".join(line.strip() for line in text.splitlines()),
        flags=re.MULTILINE,
    )
    lines = [
        line if '":' in line else _LABEL.sub("", re.sub(r"\s(?:#\s|//).*", "", line))
        for line in text.splitlines()
        if not line.startswith(("#", "//", "```"))
    ]
    content = "".join("".join(lines).split())
    while len(content) > 1 and content[0] == content[-1] and content[0] in "\"'`":
        content = content[1:-1]
    return content


def _accounts(content: str, chain: Chain, script_type: str | None) -> list[_Account]:
    if not content:
        raise _refusal("is empty; give the account's xpub or descriptor")
    if content.startswith(("{", "[{")):
        return _export(_json(content), chain)
    if re.match(r"""["'`]*[a-z_]+\(""", content):
        return _descriptors(content, chain)
    if _ADDRESS.fullmatch(content):
        raise _refusal("is a single address; each payment needs its own, so give the xpub")
    if len(re.findall(f"{_PUBLIC_PREFIX}{_BASE58}{{107}}", content)) > 1:
        raise _refusal("holds several keys; give one, or the descriptor of a multisig wallet")
    if _KEY.fullmatch(content):
        return [_lone_key(content, chain, script_type)]
    raise _refusal("is not an extended public key, a descriptor or a known wallet export")


def _path(text: str) -> tuple[str, ...]:
    steps = []
    for step in text.removeprefix("m").removeprefix("/").split("/") if text.strip("m/") else []:
        match = re.fullmatch(r"([0-9]{1,10})(['hH]?)", step)
        if not match or int(match[1]) >= HARDENED_INDEX:
            raise _refusal("a key's derivation path is malformed")
        steps.append(f"{int(match[1])}{'h' if match[2] else ''}")
    return tuple(steps)


def _key(encoded: str, chain: Chain, fingerprint: str | None = None, path: str = "") -> _Key:
    payload = _payload(encoded) if len(encoded) == 111 else b""
    prefix = _PREFIXES.get(payload[:4].hex())
    if prefix is None:
        raise _refusal("a key is mistyped, cut short or has other text joined to it")
    if prefix.litecoin_only and chain.coin != "LTC":
        raise _refusal(f"is a Litecoin key, but the network is {chain.title}")
    if prefix.livemode != chain.livemode:
        kind = "mainnet" if prefix.livemode else "test network"
        raise _refusal(f"is a {kind} key, but the network is {chain.title}")
    node = None
    with suppress(EmbitError, ValueError):
        node = HDKey.parse(chain.key_version + payload[4:])
    if node is None or node.is_private:
        raise _refusal("a key is invalid: not a point on the curve, or not a BIP32 key")
    # A key's depth is one byte, and addresses lie two steps further down.
    if node.depth > 253:
        raise _refusal("a key is too deep to have addresses")
    if fingerprint is not None and not re.fullmatch("[0-9a-fA-F]{8}", fingerprint):
        raise _refusal("a key's origin must start with a fingerprint of 8 hexadecimal digits")
    steps = _path(path)
    # Both coins use xpub and zpub, so only the path can show that a key is the other's.
    names_coin = len(steps) > 1 and steps[0] in (*_PURPOSES, "48h", "87h")
    if chain.livemode and names_coin and steps[1] != _COIN_TYPES[chain.coin]:
        raise _refusal(f"the derivation path is for another coin than {chain.title}")
    return _Key(node, prefix, (fingerprint or "").lower(), steps)


def _key_and_steps(expression: str, chain: Chain) -> tuple[_Key, str]:
    match = _KEY.fullmatch(expression)
    if match:
        key = _key(match["key"], chain, match["fingerprint"], match["path"] or "")
        return key, match["steps"] or ""
    if re.fullmatch(r"(?:\[[^]]*\])?[0-9a-fA-F]{66}", expression):
        raise _refusal(_NO_WILDCARD)
    raise _refusal("a key in the descriptor is not an extended public key")


def _receives(steps: str) -> bool:
    """False for the change branch. Other branches are refused, as few wallets look there."""
    if re.search("[0-9*>]['hH]", steps):
        raise _refusal("has hardened steps after the key, which a public key cannot follow")
    if "*" not in steps:
        raise _refusal(_NO_WILDCARD)
    if steps not in (*_RECEIVE_STEPS, "/1/*"):
        raise _refusal("each key must end in /0/* or /<0;1>/*, where wallets look for payments")
    return steps in _RECEIVE_STEPS


def _account(script_type: str, keys: list[_Key], inside: str) -> _Account:
    for key in keys:
        if key.prefix.script_type in _MULTISIG_TYPES and script_type in SCRIPT_TYPES:
            raise _refusal(_COSIGNER)
        if key.prefix.script_type not in (None, script_type):
            raise _refusal("a key's prefix contradicts the kind of address that the text gives")
    for function in reversed(script_type.split("-")):
        inside = f"{function}({inside})"
    return _Account(script_type, add_checksum(inside))


def _single(script_type: str, key: _Key) -> _Account:
    return _account(script_type, [key], str(key))


def _multisig(script_type: str, function: str, threshold: str, keys: list[_Key]) -> _Account:
    if len(keys) > MAX_COSIGNERS:
        raise _refusal(f"has more than {MAX_COSIGNERS} cosigners")
    if not re.fullmatch("[0-9]{1,2}", threshold) or not 1 <= int(threshold) <= len(keys):
        raise _refusal("the threshold must be from 1 to the number of keys")
    if len({key.node.sec() for key in keys}) < len(keys):
        raise _refusal("has the same cosigner's key twice")
    return _account(script_type, keys, f"{function}({int(threshold)},{','.join(map(str, keys))})")


def _lone_key(expression: str, chain: Chain, script_type: str | None) -> _Account:
    key, steps = _key_and_steps(expression, chain)
    if steps and not _receives(steps):
        raise _refusal(_CHANGE)
    script_type = _stated_type(key) or script_type
    depth, child = key.node.depth, key.node.child_number
    # BIP44 accounts are at depth 3. Electrum's are at m/0h, or for legacy addresses at m.
    if not (
        (depth == 3 and child >= HARDENED_INDEX)
        or (depth == 1 and child == HARDENED_INDEX)
        or (depth == 0 and script_type in (None, "pkh"))
    ):
        raise _refusal(
            "is not an account's key but a master, cosigner or branch key; "
            "give the account's xpub, or the wallet's descriptor"
        )
    if script_type is None:
        raise _refusal(f"this key does not show its kind of address; give script_type ({_CHOICES})")
    return _single(script_type, key)


def _stated_type(key: _Key) -> str | None:
    """What the prefix and path of a key that signs alone say of its addresses."""
    purpose = key.path[0] if key.path else ""
    if purpose in _COSIGNER_PURPOSES or key.prefix.script_type in _MULTISIG_TYPES:
        raise _refusal(_COSIGNER)
    stated = {key.prefix.script_type, _PURPOSES.get(purpose)} - {None}
    if len(stated) > 1:
        raise _refusal("the key's prefix contradicts its path; give the wallet's descriptor")
    return stated.pop() if stated else None


def _descriptors(content: str, chain: Chain) -> list[_Account]:
    """The receive accounts of one or more descriptors in a row."""
    accounts = []
    position = 0
    while position < len(content):
        match = _DESCRIPTOR.match(content, position)
        if not match or not (match[0].isascii() and match[0].isprintable()):
            raise _refusal(f"is cut short, has other text joined to it, or {_UNSUPPORTED}")
        position = match.end()
        whole, opening, inside, closing, given_checksum = match.groups()
        if given_checksum not in (None, checksum(whole)):
            raise _refusal("the descriptor has a wrong checksum, so it is mistyped or was edited")
        functions = opening.split("(")[:-1]
        if len(functions) != len(closing):
            raise _refusal("the descriptor's brackets do not match")
        accounts += _descriptor(functions, inside.split(","), chain)
    return accounts


def _descriptor(functions: list[str], arguments: list[str], chain: Chain) -> list[_Account]:
    if functions == ["addr"]:
        raise _refusal("is a single address; each payment needs its own, so give the xpub")
    is_multisig = functions[-1] in ("multi", "sortedmulti")
    script_type = "-".join(functions[:-1] if is_multisig else functions)
    if script_type not in (_MULTISIG_TYPES if is_multisig else SCRIPT_TYPES):
        raise _refusal(_UNSUPPORTED)
    if is_multisig:
        parts = [_key_and_steps(each, chain) for each in arguments[1:]]
        account = _multisig(script_type, functions[-1], arguments[0], [key for key, _ in parts])
    elif len(arguments) == 1:
        parts = [_key_and_steps(arguments[0], chain)]
        account = _single(script_type, parts[0][0])
    else:
        raise _refusal(_UNSUPPORTED)
    branches = {_receives(steps) for _, steps in parts}
    if len(branches) > 1:
        raise _refusal("mixes receive and change branches")
    return [account] if branches.pop() else []


def _json(content: str) -> Any:
    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a name is repeated")
        return dict(pairs)

    with suppress(ValueError, RecursionError):
        return json.loads(content, object_pairs_hook=fields)
    raise _refusal("is not valid JSON; copy the whole export, unchanged")


def _field(section: Any, name: str, default: str | None = None) -> str:
    value = section.get(name) if isinstance(section, dict) else None
    value = default if value is None else value
    if not isinstance(value, str):
        raise _refusal(_DAMAGED_EXPORT)
    return value


def _export(export: Any, chain: Chain) -> list[_Account]:
    if isinstance(export, list):
        return _core(export, chain)
    if isinstance(export.get("descriptors"), list):
        return _core(export["descriptors"], chain)
    if "wallet_type" in export:
        return [_electrum(export, chain)]
    if "freshAddressPath" in export:
        return [_ledger(export, chain)]
    if names := [name for name in ("bip44", "bip49", "bip84", "bip86") if name in export]:
        return [_coldcard(export[name], _field(export, "xfp"), chain) for name in names]
    if "p2wsh" in export:
        raise _refusal(_COSIGNER)
    raise _refusal("is not a known wallet export; give the account's xpub or descriptor")


def _core(entries: list[Any], chain: Chain) -> list[_Account]:
    descriptors = [(_field(entry, "desc"), entry) for entry in entries]
    # A wallet hands out no addresses from its inactive descriptors.
    active = [(text, entry) for text, entry in descriptors if entry.get("active", True)]
    if not active:
        raise _refusal("the export has no active descriptor")
    return [
        account
        for text, entry in active
        if not entry.get("internal")
        for account in _descriptors(text, chain)
    ]


def _electrum(export: dict[str, Any], chain: Chain) -> _Account:
    wallet_type = _field(export, "wallet_type")
    if wallet_type == "standard":
        key = _electrum_key(export.get("keystore"), chain)
        # Electrum goes by the prefix alone, and to it an xpub means legacy addresses.
        script_type = key.prefix.script_type or "pkh"
        if _stated_type(key) not in (None, script_type):
            raise _refusal(_DAMAGED_EXPORT)
        return _single(script_type, key)
    match = re.fullmatch("([0-9]{1,2})of([1-9][0-9]?)", wallet_type)
    if not match:
        raise _refusal("only standard and multisig Electrum wallets are supported")
    keys = [
        _electrum_key(export.get(f"x{number}/", export.get(f"x{number}")), chain)
        for number in range(1, int(match[2]) + 1)
    ]
    script_types = {key.prefix.script_type or "sh" for key in keys}
    if len(script_types) > 1 or not script_types.issubset(_MULTISIG_TYPES):
        raise _refusal(_DAMAGED_EXPORT)
    return _multisig(script_types.pop(), "sortedmulti", match[1], keys)


def _electrum_key(keystore: Any, chain: Chain) -> _Key:
    path = _field(keystore, "derivation", "")
    fingerprint = _field(keystore, "root_fingerprint", "")
    # Coldcard writes the fingerprint as a little-endian number.
    number = keystore.get("ckcc_xfp") if isinstance(keystore, dict) else None
    if not fingerprint and isinstance(number, int) and 0 <= number < 2**32:
        fingerprint = number.to_bytes(4, "little").hex()
    return _key(_field(keystore, "xpub"), chain, (path and fingerprint) or None, path)


def _ledger(export: dict[str, Any], chain: Chain) -> _Account:
    key = _key(_field(export, "xpub"), chain, path=_field(export, "freshAddressPath"))
    key = replace(key, path=key.path[:-2])
    script_type = _stated_type(key)
    if script_type is None or not _is_at_its_path(key):
        raise _refusal(_DAMAGED_EXPORT)
    # Accounts that recover misplaced coins pair one kind's path with another's addresses.
    parts = _field(export, "id", "").split(":")
    if len(parts) == 5 and _LEDGER_MODES.get(parts[4]) != script_type:
        raise _refusal("is not a standard Ledger account; use another account")
    return _single(script_type, key)


def _coldcard(section: Any, master_fingerprint: str, chain: Chain) -> _Account:
    # The section's own "xfp" is the account key's, which a signer would not recognise.
    key = _key(_field(section, "xpub"), chain, master_fingerprint, _field(section, "deriv"))
    script_type = _stated_type(key)
    if script_type is None or not _is_at_its_path(key):
        raise _refusal(_DAMAGED_EXPORT)
    account = _single(script_type, key)
    # Test chains share their keys, but each spells the first address in its own way.
    firsts = {derive(account.descriptor, 0, each)[0] for each in CHAINS.values()}
    if _field(section, "first") not in firsts:
        raise _refusal(_DAMAGED_EXPORT)
    if _descriptors(_field(section, "desc", account.descriptor), chain) != [account]:
        raise _refusal(_DAMAGED_EXPORT)
    return account


def _is_at_its_path(key: _Key) -> bool:
    last_step = f"{key.node.child_number - HARDENED_INDEX}h"
    return len(key.path) == key.node.depth and key.path[-1] == last_step
