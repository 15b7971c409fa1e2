"""Reads an address that money is to be sent to."""

import re

from embit import base58, bech32

from gateway.core.errors import Invalid
from gateway.networks.bitcoin.addresses import address_of
from gateway.networks.bitcoin.chains import CHAINS, Chain
from gateway.networks.network import Payee, as_pasted

# Witness version and program length. Coins sent to any other can be taken by anyone.
_SPENDABLE = {(0, 20), (0, 32), (1, 32)}
_MISTYPED = "has a wrong checksum, so a character is mistyped"


def read_payee(text: str, chain: Chain) -> Payee:
    text = as_pasted(text)
    if uri := re.fullmatch(r"([a-zA-Z]+):(\w*)(\?.*)?", text):
        if uri[1].lower() != chain.uri_scheme:
            raise _of_another_network(chain)
        text = uri[2]
    if re.fullmatch(r"0x[0-9a-f]{40}", text, re.IGNORECASE):
        raise _of_another_network(chain)
    if not re.fullmatch("[0-9a-zA-Z]{25,130}", text):
        raise Invalid("address", f"is not a {chain.title} address")
    prefix = text.lower().rpartition("1")[0]
    if prefix.endswith("mweb"):
        raise Invalid("address", "is an MWEB address, where a payment could not be seen")
    is_segwit = any(prefix == each.bech32_prefix for each in CHAINS.values())
    script = _segwit_script(text, prefix, chain) if is_segwit else _base58_script(text, chain)
    return Payee(address_of(script.hex(), chain), script.hex())


def _segwit_script(text: str, prefix: str, chain: Chain) -> bytes:
    if prefix != chain.bech32_prefix:
        raise _of_another_network(chain)
    version, program = bech32.decode(prefix, text.lower())
    if version is None:
        raise Invalid("address", _MISTYPED)
    if (version, len(program)) not in _SPENDABLE:
        raise Invalid("address", "is of a kind that no wallet can spend from yet")
    return bytes([version and 0x50 + version, len(program), *program])


def _base58_script(text: str, chain: Chain) -> bytes:
    try:
        decoded: bytes = base58.decode_check(text)
    except ValueError:
        raise Invalid("address", _MISTYPED) from None
    kind, digest = decoded[:1], decoded[1:]
    if len(digest) != 20:
        raise Invalid("address", "is a key and not an address. Never share a private key")
    if kind == chain.pubkey_hash_prefix:
        return b"\x76\xa9\x14" + digest + b"\x88\xac"
    if kind == chain.script_hash_prefix:
        return b"\xa9\x14" + digest + b"\x87"
    raise _of_another_network(chain)


def _of_another_network(chain: Chain) -> Invalid:
    return Invalid("address", f"is another network's, not one of {chain.title}")
