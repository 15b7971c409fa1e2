"""Solana's feed, reading a node whose answers are given, as in `node_replies`."""

import asyncio
import json
from base64 import b64encode
from types import SimpleNamespace
from unittest.mock import patch

from gateway.chain.own_wallets import SharedWallet
from gateway.core import clock
from gateway.networks.catalog import Catalog
from gateway.networks.json_rpc import RpcClient
from gateway.networks.solana.addresses import SYSTEM_PROGRAM, encode
from tests.fuzz.node_replies import URL, _rpc_node, _take
from watchers.solana import history
from watchers.solana.feed import SolanaFeed

PAYER, WALLET, SIGNATURE = encode(b"p" * 32), encode(b"w" * 32), encode(b"s" * 64)
NETWORK = Catalog({"solana": {"rpc_url": URL, "max_head_age_seconds": 86_400}})["solana"]

_run = asyncio.Runner().run


class Records:
    async def shared_wallets(self):
        return [SharedWallet(id="wal", address=WALLET, match_key=WALLET, since=clock.EPOCH)]

    async def demand(self, most):
        return SimpleNamespace(is_requested=False)


def solana_node(data):
    """Returns how many transfers it found."""
    feed, found = SolanaFeed(NETWORK, RpcClient(_rpc_node(data), URL), Records()), []

    async def read():
        position = (await feed.read("")).position
        found.extend((await feed.read(position)).transactions)

    async def look_up():
        found.append(await feed.look_up(SIGNATURE))

    with patch.object(history, "CATCH_UP_PAUSES", ()):
        _run(_take([read, look_up, feed.final_until, feed.missing_methods]))
    sightings = [seen for each in filter(None, found) for seen in each.sightings]
    for seen in sightings:
        assert 0 < seen.units < 2**256
        assert f"{seen.tx_hash}{seen.match_key}{seen.sender}".isalnum()
    return len(sightings)


def _account(data):
    encoded = [b64encode(data).decode(), "base64"]
    return {"lamports": 9, "owner": SYSTEM_PROGRAM, "data": encoded, "executable": False}


def _held(amount):
    mint, owner = NETWORK.assets["USDC"].contract, WALLET
    return [{"accountIndex": 3, "mint": mint, "owner": owner, "uiTokenAmount": {"amount": amount}}]


_ANSWERS = {
    "getMultipleAccounts": {
        "context": {"slot": 7},
        "value": [_account(bytes(32) + (2**33).to_bytes(8, "little")), _account(b"")],
    },
    "getSignaturesForAddress": [
        {"signature": SIGNATURE, "slot": 6, "err": None, "confirmationStatus": "confirmed"}
    ],
    "getTransaction": {
        "slot": 6,
        "blockTime": 1_800_000_000,
        "meta": {
            "err": None,
            "preBalances": [9, 0, 1, 1],
            "postBalances": [0, 9, 1, 1],
            "preTokenBalances": _held("1"),
            "postTokenBalances": _held("5"),
            "loadedAddresses": {"writable": [encode(b"t" * 32)], "readonly": []},
        },
        "transaction": {
            "signatures": [SIGNATURE],
            "message": {
                "header": {"numRequiredSignatures": 1},
                "accountKeys": [PAYER, WALLET, SYSTEM_PROGRAM],
                "instructions": [
                    {"programIdIndex": 2, "accounts": [0, 1, 3], "data": encode(b"\2" + bytes(11))}
                ],
            },
        },
    },
    "getFirstAvailableBlock": 0,
    "getSlot": 5,
    "getBlockTime": 1_800_000_000,
}
ANSWERS = [json.dumps(_ANSWERS).encode()]
