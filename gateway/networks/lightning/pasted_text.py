"""Reads a wallet or an invoice that a person pasted. No refusal repeats it, as it may be a key."""

import re

from gateway.core.errors import Invalid
from gateway.networks.network import as_pasted

_ADDRESS = re.compile(
    r"[a-z0-9_.+-]{1,100}@(?=.{4,253}$)([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z0-9-]+(:[0-9]{1,5})?"
)
_MISTAKES = (
    (
        r"^(lndconnect|nostr\+walletconnect|lndhub):|^0201036c6e64|^AgEDbG5k",
        "is a secret that opens a wallet. Only an LND invoice macaroon is taken, in the settings",
    ),
    (
        r"^([a-z]prv|nsec1)\w{50,}$|^[59KLc]\w{50,51}$|^(0x)?[0-9a-f]{64}$|^(\w+[\s,]+){11,}\w+$",
        "looks like a private key or a seed phrase. Never share that",
    ),
    (
        r"^(bitcoin:|(bc|tb|bcrt|ltc)1\w{20,}$|0x\w{40}$|[a-z]pub\w{100,}|(?!ln)\w{26,44}$)",
        "belongs to another network, and not to Lightning",
    ),
)


def read_address(text: str) -> str:
    text = _bare("wallet", text).lower()
    if text.endswith(".onion"):
        raise Invalid("wallet", "is an onion address, and the gateway does not use Tor")
    if not _ADDRESS.fullmatch(text):
        is_code = re.fullmatch(r"ln\w{50,}", text)
        what = "is an invoice or an LNURL. Give" if is_code else "must be"
        raise Invalid("wallet", f"{what} a Lightning address, such as name@example.com")
    return text


def invoice_text(text: str) -> str:
    if carried := re.search(r"[?&]lightning=(\w+)", text, re.IGNORECASE):
        return carried[1]
    text = "".join(_bare("address", text).split())
    if "@" in text or text.lower().startswith(("lnurl", "lno1")):
        raise Invalid("address", "must be an invoice. Only a claim link takes a Lightning address")
    return text


def _bare(field: str, text: str) -> str:
    text = re.sub(r"(?i)^(lightning:(//)?|[\u26a1\ufe0f\s]+)", "", as_pasted(text[:5000]))
    for pattern, cause in _MISTAKES:
        if re.search(pattern, text, re.IGNORECASE):
            raise Invalid(field, cause)
    return text
