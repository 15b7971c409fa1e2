"""A converter's address, and the calls that it takes. No I/O."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction

from gateway.core.errors import Invalid
from gateway.networks.converting import SwapChoice
from gateway.networks.evm import addresses
from gateway.networks.evm.calls import WHOLE_BALANCE, Call, as_words

CODE = addresses.shipped_code("converter")
RELEASED_TOPIC = (
    "0x" + addresses.keccak(b"Released(address,uint256,uint256,address,uint256,uint256)").hex()
)
# The contract's own.
MAX_ROUTES = 64
RATE_BITS = 96
MEAN_SECONDS = 1800

# A chain's id, the token that is sold or None for the coin, the pool and the stablecoin.
Route = tuple[int, str | None, str, str]

# In bytes from the start of the terms.
_ROUTES_AT = 4 * 32
_DEPLOYING = "0x" + (addresses.DEPLOYMENT_SALT + CODE).hex()
_SIGNATURES = "swap_all(address,uint256)", "give_notice(address)", "pass_on(address,uint256)"
_SWAP, _GIVE_NOTICE, _PASS_ON = _SIGNATURES


def encode_terms(cold_wallet: str, choice: SwapChoice, routes: Sequence[Route]) -> str:
    """The constructor's arguments. The same choice gives the same address in any config's order."""
    if len(routes) > MAX_ROUTES:
        raise Invalid("stablecoin", f"has more than {MAX_ROUTES} pools in the config")
    head = cold_wallet, int(choice.band_percent * 100), choice.wait_seconds, _ROUTES_AT, len(routes)
    return "0x" + as_words(*head) + "".join(sorted(as_words(*route) for route in routes))


def address_of(terms: str) -> str:
    return addresses.checksummed(addresses.deployed_by_proxy(CODE + bytes.fromhex(terms[2:])))


def cold_wallet_of(terms: str) -> str:
    return addresses.checksummed(bytes.fromhex(terms[2:])[12:32])


def wait_of(terms: str) -> int:
    return words_of(terms)[2]


def described(terms: str) -> Iterator[str]:
    """From the bytes that make its address, so that an owner need not take a server's word."""
    _, band, wait, offset, count, *routes = words_of(terms)
    if offset != _ROUTES_AT or len(routes) != 4 * count:
        raise Invalid("the terms", "are not in the form that Tillwatch writes")
    yield (
        f"The converter {address_of(terms)} pays {cold_wallet_of(terms)}, "
        f"with a band of {band / 100:g}% and a wait of {wait / 60:g} minutes."
    )
    for first in range(0, len(routes), 4):
        chain_id, *named = routes[first : first + 4]
        sold, pool, bought = [addresses.checksummed(each.to_bytes(32)[12:]) for each in named]
        sold = sold if named[0] else "the coin"
        yield f"  On chain {chain_id} it sells {sold} for {bought} in the pool {pool}."


def deployment(terms: str) -> Call:
    return Call(addresses.DEPLOYMENT_PROXY, _DEPLOYING + terms[2:])


def swap(converter: str, token: str | None, least_rate: Fraction = Fraction(0)) -> Call:
    """The rate is in units paid for each unit sold. Here and below, no token means the coin."""
    return call_to(converter, _SWAP, token, int(least_rate * 2**RATE_BITS))


def give_notice(converter: str, token: str | None) -> Call:
    return call_to(converter, _GIVE_NOTICE, token)


def pass_on(converter: str, token: str | None, most: int = WHOLE_BALANCE) -> Call:
    return call_to(converter, _PASS_ON, token, most)


def standing(converter: str, token: str | None) -> Call:
    return call_to(converter, "standing(address)", token)


def only_uses_gas(call: Call) -> bool:
    """No token takes one of these calls for a transfer, wherever it is sent."""
    if call.to == addresses.DEPLOYMENT_PROXY:
        return call.value == 0 and call.data.startswith(_DEPLOYING)
    return call.value == 0 and call.data.startswith(tuple(map(_selector, _SIGNATURES)))


def call_to(contract: str, signature: str, *arguments: str | int | None) -> Call:
    return Call(contract, _selector(signature) + as_words(*arguments))


def words_of(data: str) -> list[int]:
    return [int(word, 16) for word in re.findall("[0-9a-fA-F]{64}", data[2:])]


def _selector(signature: str) -> str:
    return "0x" + addresses.keccak(signature.encode())[:4].hex()
