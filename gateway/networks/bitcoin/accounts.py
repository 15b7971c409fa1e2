"""Receive descriptors, from a descriptor as written or from a key alone."""

import re
from dataclasses import dataclass

from embit.bip32 import HARDENED_INDEX
from embit.descriptor.checksum import add_checksum, checksum

from gateway.networks.bitcoin.chains import Chain
from gateway.networks.bitcoin.keys import (
    CHOICES,
    COSIGNER,
    MULTISIG_TYPES,
    SCRIPT_TYPES,
    Key,
    read_key_and_steps,
    receives,
    refusal,
    stated_type,
)

# A P2SH script with more keys is too long ever to be spent.
MAX_COSIGNERS = 15
_DESCRIPTOR = re.compile(r"""["'`,;]*(((?:[a-z]+\()+)([^()]*)(\)+))(?:#(.{0,8}))?["'`,;]*""")
ONLY_CHANGE = "describes only change addresses; give the receive descriptor"
_UNSUPPORTED = (
    "is not a supported descriptor: use pkh, sh(wpkh), wpkh, tr with one key, "
    "or multi or sortedmulti inside sh, wsh or sh(wsh)"
)


@dataclass(frozen=True)
class Account:
    script_type: str
    descriptor: str


def _account(script_type: str, keys: list[Key], inside: str) -> Account:
    for key in keys:
        if key.prefix.script_type in MULTISIG_TYPES and script_type in SCRIPT_TYPES:
            raise refusal(COSIGNER)
        if key.prefix.script_type not in (None, script_type):
            raise refusal("a key's prefix contradicts the kind of address that the text gives")
    for function in reversed(script_type.split("-")):
        inside = f"{function}({inside})"
    return Account(script_type, add_checksum(inside))


def single_account(script_type: str, key: Key) -> Account:
    return _account(script_type, [key], str(key))


def multisig_account(script_type: str, function: str, threshold: str, keys: list[Key]) -> Account:
    if len(keys) > MAX_COSIGNERS:
        raise refusal(f"has more than {MAX_COSIGNERS} cosigners")
    if not re.fullmatch("[0-9]{1,2}", threshold) or not 1 <= int(threshold) <= len(keys):
        raise refusal("the threshold must be from 1 to the number of keys")
    if len({key.node.sec() for key in keys}) < len(keys):
        raise refusal("has the same cosigner's key twice")
    return _account(script_type, keys, f"{function}({int(threshold)},{','.join(map(str, keys))})")


def read_lone_key(expression: str, chain: Chain, script_type: str | None) -> Account:
    key, steps = read_key_and_steps(expression, chain)
    if steps and not receives(steps):
        raise refusal(ONLY_CHANGE)
    script_type = stated_type(key) or script_type
    depth, child = key.node.depth, key.node.child_number
    # BIP44 accounts are at depth 3. Electrum's are at m/0h, or for legacy addresses at m.
    if not (
        (depth == 3 and child >= HARDENED_INDEX)
        or (depth == 1 and child == HARDENED_INDEX)
        or (depth == 0 and script_type in (None, "pkh"))
    ):
        raise refusal(
            "is not an account's key but a master, cosigner or branch key; "
            "give the account's xpub, or the wallet's descriptor"
        )
    if script_type is None:
        raise refusal(
            f"this key does not show its kind of address; choose a script type ({CHOICES})"
        )
    return single_account(script_type, key)


def read_descriptors(content: str, chain: Chain, implied_steps: str = "") -> list[Account]:
    """The receive accounts of one or more descriptors in a row.

    `implied_steps` follow each key that has none, where the file's format says so.
    """
    accounts = []
    position = 0
    while position < len(content):
        match = _DESCRIPTOR.match(content, position)
        if not match or not (match[0].isascii() and match[0].isprintable()):
            raise refusal(f"is cut short, has other text joined to it, or {_UNSUPPORTED}")
        position = match.end()
        whole, opening, inside, closing, given_checksum = match.groups()
        if given_checksum not in (None, checksum(whole)):
            raise refusal("the descriptor has a wrong checksum, so it is mistyped or was edited")
        functions = opening.split("(")[:-1]
        if len(functions) != len(closing):
            raise refusal("the descriptor's brackets do not match")
        accounts += _descriptor(functions, inside.split(","), chain, implied_steps)
    return accounts


def _descriptor(
    functions: list[str], arguments: list[str], chain: Chain, implied_steps: str
) -> list[Account]:
    if functions == ["addr"]:
        raise refusal("is a single address; each payment needs its own, so give the xpub")
    is_multisig = functions[-1] in ("multi", "sortedmulti")
    script_type = "-".join(functions[:-1] if is_multisig else functions)
    if script_type not in (MULTISIG_TYPES if is_multisig else SCRIPT_TYPES):
        raise refusal(_UNSUPPORTED)
    if is_multisig:
        parts = [read_key_and_steps(each, chain) for each in arguments[1:]]
        account = multisig_account(
            script_type, functions[-1], arguments[0], [key for key, _ in parts]
        )
    elif len(arguments) == 1:
        parts = [read_key_and_steps(arguments[0], chain)]
        account = single_account(script_type, parts[0][0])
    else:
        raise refusal(_UNSUPPORTED)
    branches = {receives(steps or implied_steps) for _, steps in parts}
    if len(branches) > 1:
        raise refusal("mixes receive and change branches")
    return [account] if branches.pop() else []
