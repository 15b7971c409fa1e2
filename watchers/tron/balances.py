"""A wallet's balances. While they stand still, no block has brought it anything."""

import re

from gateway.networks.tron.addresses import PREFIX
from gateway.networks.tron.api import TronApi
from watchers.tron.replies import Account, CallResult

Balances = tuple[Account, int]

_NOBODY = PREFIX + "00" * 20


async def balances_of(api: TronApi, wallet: str, usdt: str) -> Balances | None:
    """At the head. None if the node runs no calls. Both addresses are in hexadecimal."""
    account = await api.post(Account, "wallet/getaccount", address=wallet)
    call = await api.post(
        CallResult,
        "wallet/triggerconstantcontract",
        owner_address=_NOBODY,
        contract_address=usdt,
        function_selector="balanceOf(address)",
        parameter=wallet.removeprefix(PREFIX).zfill(64),
    )
    word = "".join(call.constant_result)
    return (account, int(word, 16)) if re.fullmatch("[0-9a-f]{64}", word) else None
