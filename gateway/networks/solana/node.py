"""What both the set-up and the watcher ask of a node."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from gateway.core.errors import Unavailable
from gateway.infra.net.outbound import HttpClient
from gateway.networks.json_rpc import RpcClient
from gateway.networks.node import NodeError, WrongNode
from gateway.networks.solana.presets import SOLANA_PRESETS

ACCOUNTS_PER_CALL = 100
# Up to the end of a token account's balance, which takes in a mint's decimals and the clock too.
_BEGINNING = {"offset": 0, "length": 72}


class Account(Struct, frozen=True):
    lamports: int
    owner: str
    # It comes with the name of its encoding.
    data: tuple[bytes, str]
    executable: bool


class _Context(Struct):
    slot: Annotated[int, Meta(ge=0, le=2**63 - 1)]


class _Accounts(Struct):
    context: _Context
    value: list[Account | None]


async def require_cluster(rpc: RpcClient, genesis_hash: str, title: str) -> None:
    if (found := await rpc.call(str, "getGenesisHash")) != genesis_hash:
        known = (each["title"] for each in SOLANA_PRESETS.values() if each["genesis_hash"] == found)
        raise WrongNode(f"it is on {next(known, 'another cluster')}, not on {title}")


async def read_accounts(
    rpc: RpcClient, addresses: Sequence[str]
) -> tuple[int, dict[str, Account | None]]:
    """As they are confirmed, and a slot that none of them is older than."""
    options = {"commitment": "confirmed", "encoding": "base64", "dataSlice": _BEGINNING}
    starts = range(0, len(addresses), ACCOUNTS_PER_CALL)
    calls = [(addresses[start : start + ACCOUNTS_PER_CALL], options) for start in starts]
    replies = await rpc.each(_Accounts, "getMultipleAccounts", calls)
    accounts = [account for reply in replies for account in reply.value]
    if len(accounts) != len(addresses):
        raise NodeError("getMultipleAccounts: it answered for other accounts than were asked for")
    slot = min(reply.context.slot for reply in replies)
    return slot, dict(zip(addresses, accounts, strict=True))


async def find_account(
    urls: Sequence[str], genesis_hash: str, title: str, address: str
) -> Account | None:
    """By the first node that answers."""
    async with HttpClient() as client:
        for url in urls:
            try:
                await require_cluster(rpc := RpcClient(client, url), genesis_hash, title)
                return (await read_accounts(rpc, [address]))[1][address]
            except NodeError as error:
                cause = str(error)
    raise Unavailable("network_unavailable", f"The wallet could not be checked. The node: {cause}")
