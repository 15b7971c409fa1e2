"""Reads many balances in one call, as of one block."""

from collections.abc import Sequence

from gateway.networks.evm.addresses import shipped_code
from gateway.networks.evm.fields import Hex
from gateway.networks.json_rpc import RpcClient, RpcFault

HOLDERS_PER_CALL = 400

_READER = "0x" + shipped_code("balance_reader").hex()


async def read_balances(
    rpc: RpcClient, token: str | None, holders: Sequence[str], block_hash: str
) -> list[int]:
    """With no token, of the network's coin."""
    groups = [
        holders[at : at + HOLDERS_PER_CALL] for at in range(0, len(holders), HOLDERS_PER_CALL)
    ]
    calls = [({"data": reader_for(token, group)}, {"blockHash": block_hash}) for group in groups]
    balances = []
    for group, code in zip(groups, await rpc.each(Hex, "eth_call", calls), strict=True):
        start = len(code) - 64 * HOLDERS_PER_CALL
        if start < 2:
            raise RpcFault("eth_call: the answer is too short", 0)
        balances += [
            int(code[at : at + 64], 16) for at in range(start, start + 64 * len(group), 64)
        ]
    return balances


def reader_for(token: str | None, holders: Sequence[str]) -> str:
    """The arguments are the token, then where the list begins, its length and its entries."""
    words = [token or "0x0", hex(64), hex(len(holders)), *holders]
    return _READER + "".join([word[2:].rjust(64, "0") for word in words])
