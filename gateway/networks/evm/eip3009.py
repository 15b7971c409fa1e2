"""The calls and logs of a token that takes signed transfers (EIP-3009). No I/O.

Every argument is one word, so the web role needs no library to encode them.
"""

from collections.abc import Collection

from gateway.networks.authorization import Authorization, Domain
from gateway.networks.evm.addresses import keccak
from gateway.networks.evm.calls import Call, as_words


def _hash(text: str) -> str:
    return "0x" + keccak(text.encode()).hex()


USED_TOPIC = _hash("AuthorizationUsed(address,bytes32)")
# Why Circle's tokens revert until a block is later than `valid_after`.
TOO_EARLY = "authorization is not yet valid"

_TRANSFER = _hash(
    "transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,uint8,bytes32,bytes32)"
)[:10]
_STATE = _hash("authorizationState(address,bytes32)")[:10]
_BALANCE = _hash("balanceOf(address)")[:10]
_SEPARATOR = _hash("DOMAIN_SEPARATOR()")[:10]
_DOMAIN = "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"
_TRANSFER_LENGTH = len(_TRANSFER) + 9 * 64


def transfer(token: str, signed: Authorization, deposit_address: str = "0x") -> Call:
    """The token ignores the address at the end. By it, a restored gateway finds the payment."""
    r, s, v = signed.signature[:66], "0x" + signed.signature[66:130], signed.signature[130:]
    # Some hardware wallets count from 0, and ecrecover from 27.
    recovery = {"00": 27, "01": 28}.get(v, int(v, 16))
    terms = signed.payer, signed.recipient, signed.units, signed.valid_after, signed.valid_before
    words = as_words(*terms, signed.nonce, recovery, r, s)
    return Call(token, _TRANSFER + words + deposit_address[2:])


def is_transfer(call: Call, tokens: Collection[str]) -> bool:
    """It moves only the money of whoever signed its arguments, and the worker signs none."""
    return not call.value and call.to.lower() in tokens and call.data.startswith(_TRANSFER)


def deposit_address_in(data: str) -> str | None:
    is_marked = data.startswith(_TRANSFER) and len(data) == _TRANSFER_LENGTH + 40
    return "0x" + data[_TRANSFER_LENGTH:].lower() if is_marked else None


def state_query(token: str, payer: str, nonce: str) -> dict[str, str]:
    """True once it is used or cancelled."""
    return {"to": token, "data": _STATE + as_words(payer, nonce)}


def balance_query(token: str, holder: str) -> dict[str, str]:
    return {"to": token, "data": _BALANCE + as_words(holder)}


def separator_query(token: str) -> dict[str, str]:
    return {"to": token, "data": _SEPARATOR}


def separator_of(domain: Domain, chain_id: int, token: str) -> str:
    """What the token answers, if that is its domain."""
    words = as_words(*map(_hash, (_DOMAIN, domain.name, domain.version)), chain_id, token)
    return "0x" + keccak(bytes.fromhex(words)).hex()
