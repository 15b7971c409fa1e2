"""Deposit addresses, derived from a descriptor that `read_wallet_text` gave."""

from functools import lru_cache

from embit.bip32 import HARDENED_INDEX
from embit.descriptor import Descriptor
from embit.descriptor.arguments import AllowedDerivation
from embit.descriptor.checksum import add_checksum
from embit.script import Script

from gateway.networks.bitcoin.chains import Chain


def derive(descriptor: str, index: int, chain: Chain) -> tuple[str, str]:
    """The address at `index`, and its scriptPubKey in hex."""
    if not 0 <= index < HARDENED_INDEX:
        raise ValueError("an address index must be from 0 to 2**31 - 1")
    script_hex: str = _parsed(descriptor).derive(index).script_pubkey().data.hex()
    return address_of(script_hex, chain), script_hex


def address_of(script_hex: str, chain: Chain) -> str:
    """Raises ValueError unless the script is P2PKH, P2SH, P2WPKH, P2WSH or P2TR."""
    address: str = Script(bytes.fromhex(script_hex)).address(
        {
            "p2pkh": chain.pubkey_hash_prefix,
            "p2sh": chain.script_hash_prefix,
            "bech32": chain.bech32_prefix,
        }
    )
    return address


@lru_cache(maxsize=1024)
def _parsed(descriptor: str) -> Descriptor:
    # embit ignores the checksum, and a damaged descriptor gives addresses that nobody watches.
    if add_checksum(descriptor) != descriptor:
        raise ValueError("the descriptor's checksum is missing or wrong")
    parsed = Descriptor.from_string(descriptor)
    for key in parsed.keys:
        # The steps before the wildcard are the same for every address, so take them once.
        key.key = key.key.derive(key.allowed_derivation.indexes[:-1])
        key.allowed_derivation = AllowedDerivation([None])
    return parsed
