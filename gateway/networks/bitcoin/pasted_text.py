"""Cleans up pasted text, and refuses any that holds a secret."""

import re
import unicodedata

from embit.wordlists.bip39 import WORDLIST
from embit.wordlists.slip39 import SLIP39_WORDS

from gateway.networks.bitcoin.keys import BASE58, PUBLIC_PREFIX, base58_payload, refusal

_LABEL = re.compile(
    r"^(?:(?:(?:receive and change|receive|change|output) )?descriptor|receive|change"
    r"|[xyztuv]pub|(?:master|extended) public key)\s*:",
    re.I,
)
# Editors and chat programs put these in place of plain quotes.
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u2032\u201c\u201d\u201e", "'''\"\"\"")
# Metal backups keep only the first four letters, which are unique.
_SEED_WORDS = {form for word in (*WORDLIST, *SLIP39_WORDS) for form in (word, word[:4])}

_PRIVATE = "holds a private key, or something shaped like one. Never share that; give the xpub"
_SEED = "holds a seed phrase. Never share that; give the account's xpub or descriptor"


def normalised(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).translate(_PLAIN_QUOTES)
    # Category Cf is the invisible ones: byte order mark, zero-width space, soft hyphen.
    return "".join(each for each in text if unicodedata.category(each) != "Cf")


def refuse_secrets(text: str) -> None:
    text = re.sub(r"\\[nrt]", " ", text)
    words = re.findall(r"[^\W\d_]+", re.sub(r"\w{20,}", "x", text.lower()))
    known = [word in _SEED_WORDS for word in words]
    # Eleven of twelve, since a phrase with one slip is as good as the phrase.
    if any(sum(known[start : start + 12]) >= 11 for start in range(len(known))):
        raise refusal(_SEED)
    # The word lists are English, but phrases in other languages have this shape too.
    if re.fullmatch(r"\s*(?:[^\W\d_]{1,12}\s+){11,32}[^\W\d_]{1,12}\s*", text):
        raise refusal("looks like a seed phrase. Never share that; give the account's xpub")

    def without_public_key(match: re.Match[str]) -> str:
        payload = base58_payload(match[0])
        if payload[45:46] == b"\0":
            raise refusal(_PRIVATE)
        return " " if payload else match[0]

    # Sound public keys go first, since by chance one may hold the patterns below.
    rest = re.sub(f"{PUBLIC_PREFIX}{BASE58}{{107}}", without_public_key, "".join(text.split()))
    starts = re.findall(f"(?=([5679KLTc]{BASE58}{{50,51}}))", rest)
    hex_runs = re.findall(r"[0-9a-fA-F]{64,}", rest)
    if (
        re.search(f"(?:[xyztuvYZUV]prv|[LMt]tpv)[1-9A]{BASE58}{{15}}", rest)
        or any(base58_payload(each) or base58_payload(each[:51]) for each in starts)
        # A mistyped WIF, or one that BIP38 encrypts.
        or re.search(rf"\b(?:[5679KLTc]{BASE58}{{50,51}}|6P{BASE58}{{56}})\b", rest)
        or any(len(run) != 66 or run[:2] not in ("02", "03") for run in hex_runs)
        # Electrum keeps these encrypted when the wallet has a password.
        or re.search(r'"(?:xprv|seed)":"[^"]', rest)
    ):
        raise refusal(_PRIVATE)


def content_of(text: str) -> str:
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
