"""A payer's signed leave to move a token, which anyone may submit and the token takes once."""

import hashlib
from typing import Literal

from msgspec import Struct

# Why a node says that it would not go through.
Flaw = Literal["already_used", "insufficient_funds", "invalid_signature", "not_yet_valid"]


class Domain(Struct, frozen=True):
    """What a signature names beside the token's contract, so that it is good nowhere else."""

    # As CAIP-2 has it, such as eip155:8453.
    chain: str
    name: str
    version: str


class Authorization(Struct, frozen=True, kw_only=True):
    """Addresses and the nonce are as a watcher finds them, and times in Unix seconds."""

    asset: str
    payer: str
    recipient: str
    units: int
    valid_after: int
    valid_before: int
    nonce: str
    signature: str


def authorization_id(chain_key: str, asset_key: str, payer: str, nonce: str) -> str:
    """Of all that have one id, the token takes one at most."""
    what = f"{chain_key} {asset_key} {payer} {nonce}"
    return "aut_" + hashlib.sha256(what.encode()).hexdigest()[:32]
