"""Reads what a merchant pastes from their wallet, and gives its receive descriptor.

The text may hold a secret by mistake. So no message quotes it, and nothing is raised inside an
`except` block, where a library's message would travel along as the context.
"""

import re

from gateway.networks.bitcoin.accounts import ONLY_CHANGE, Account, read_descriptors, read_lone_key
from gateway.networks.bitcoin.chains import Chain
from gateway.networks.bitcoin.exports import read_export
from gateway.networks.bitcoin.keys import (
    BASE58,
    CHOICES,
    KEY_EXPRESSION,
    PUBLIC_PREFIX,
    SCRIPT_TYPES,
    refusal,
)
from gateway.networks.bitcoin.pasted_text import content_of, normalised, refuse_secrets
from gateway.networks.bitcoin.setup_files import read_setup_file

MAX_CHARACTERS = 20_000
_ADDRESS = re.compile(
    rf"(?i:bitcoin:|litecoin:)?(?:[123LMQmn]{BASE58}{{25,34}}"
    r"|(?i:(?:bc|tb|bcrt|[tr]?ltc|ltcmweb|tmweb)1[0-9a-z]{11,}))(?:\?.*)?"
)


def read_wallet_text(text: str, chain: Chain, script_type: str | None = None) -> str:
    """The one receive descriptor that `text` stands for, with its checksum. Raises `Invalid`."""
    # "BIE1" or "BIE2", in Base64.
    if normalised(text[:100]).lstrip().startswith(("QklFMQ", "QklFMg")):
        raise refusal(
            "is an Electrum wallet file that is encrypted with a password. Never share that; in "
            "Electrum, copy the master public key from Wallet, Information"
        )
    if len(text) > MAX_CHARACTERS:
        raise refusal(f"is longer than {MAX_CHARACTERS:,} characters")
    text = normalised(text)
    refuse_secrets(text)
    if script_type is not None and script_type not in SCRIPT_TYPES:
        raise refusal(f"the script type must be one of {CHOICES}")
    in_file = read_setup_file(text, chain)
    accounts = set(_accounts(content_of(text), chain, script_type) if in_file is None else in_file)
    if not accounts:
        raise refusal(ONLY_CHANGE)
    chosen = [each for each in accounts if script_type in (None, each.script_type)]
    if not chosen:
        raise refusal("the script type contradicts the text, which is for another kind of address")
    if len({each.script_type for each in chosen}) > 1:
        raise refusal(f"holds several accounts; choose one by its script type ({CHOICES})")
    if len(chosen) > 1:
        raise refusal("holds several accounts of the same kind; give only one")
    return chosen[0].descriptor


def _accounts(content: str, chain: Chain, script_type: str | None) -> list[Account]:
    if not content:
        raise refusal("is empty; give the account's xpub or descriptor")
    if content.startswith(("{", "[{")):
        return read_export(content, chain)
    if re.match(r"""["'`]*[a-z_]+\(""", content):
        return read_descriptors(content, chain)
    if _ADDRESS.fullmatch(content):
        raise refusal("is a single address; each payment needs its own, so give the xpub")
    if len(re.findall(f"{PUBLIC_PREFIX}{BASE58}{{107}}", content)) > 1:
        raise refusal("holds several keys; give one, or the descriptor of a multisig wallet")
    if KEY_EXPRESSION.fullmatch(content):
        return [read_lone_key(content, chain, script_type)]
    raise refusal("is not an extended public key, a descriptor or a known wallet export")
