"""Reads many balances in one call, as of one block."""

import re
from collections.abc import Mapping, Sequence

from gateway.networks.evm.addresses import shipped_code
from gateway.networks.evm.fields import Hex
from gateway.networks.json_rpc import RpcClient, RpcFault
from gateway.networks.treasury import Unreadable

# Under Glamsterdam that takes 5 million gas, or 20 if none is zero. A refused call is halved.
BALANCES_PER_CALL = 1500

_SCANNER = "0x" + shipped_code("balance_scanner").hex()
_COIN = "0x" + 40 * "0"
_TOO_MUCH = re.compile(r"gas|revert|size|too (large|big)", re.IGNORECASE)

# A block's hash as EIP-1898 names it, or its number, or "latest".
At = Mapping[str, str] | str
# Each holder's balances, in the order of the tokens. With None for a token, of the coin.
# A balance is None where the token gives none, which must not pass for an empty one.
Table = list[list[int | None]]
Tokens = Sequence[str | None]


def holders_per_call(tokens: int) -> int:
    return max(BALANCES_PER_CALL // tokens, 1)


async def read_balances(
    rpc: RpcClient, token: str | None, holders: Sequence[str], block_hash: str
) -> list[int]:
    table = await read_table(rpc, [token], holders, {"blockHash": block_hash})
    if len(found := [units for (units,) in table if units is not None]) < len(table):
        raise Unreadable(f"the token {token} does not tell its balances")
    return found


async def read_table(
    rpc: RpcClient, tokens: Tokens, holders: Sequence[str], at: At, size: int | None = None
) -> Table:
    size = size or holders_per_call(len(tokens))
    groups = [holders[first : first + size] for first in range(0, len(holders), size)]
    calls = [({"data": scanner_for(tokens, group)}, at) for group in groups]
    table: Table = []
    for group, answer in zip(groups, await rpc.try_each(Hex, "eth_call", calls), strict=True):
        if not isinstance(answer, RpcFault):
            table += _decoded(answer, len(group), len(tokens))
        elif len(group) > 1 and _TOO_MUCH.search(str(answer)):
            table += await read_table(rpc, tokens, group, at, (len(group) + 1) // 2)
        else:
            raise answer
    return table


def scanner_for(tokens: Tokens, holders: Sequence[str]) -> str:
    listed = "".join([each[2:] for each in (*holders, *(token or _COIN for token in tokens))])
    return f"{_SCANNER}{listed}{len(holders):04x}{len(tokens):04x}"


def _decoded(answer: str, holders: int, tokens: int) -> Table:
    malformed = RpcFault("eth_call: the answer is malformed", 0)
    if len(answer) % 2:
        raise malformed
    data, count = bytes.fromhex(answer[2:]), holders * tokens
    balances: list[int | None] = [0] * count
    at, end, last = 1, len(data) - 2, -1
    while at + 3 <= end:
        number, length = int.from_bytes(data[at : at + 2]), data[at + 2]
        if not last < number < count or length > 32:
            raise malformed
        balances[number] = int.from_bytes(data[at + 3 : at + 3 + length]) if length else None
        at, last = at + 3 + length, number
    if at != end or data[0] or int.from_bytes(data[end:]) != count:
        raise malformed
    return [balances[first : first + tokens] for first in range(0, count, tokens)]
