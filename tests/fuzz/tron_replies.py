"""Tron's feeds, reading a node whose answers are given, as in `node_replies`."""

import asyncio
import json
from types import SimpleNamespace

import httpx

from gateway.core import clock
from gateway.demo.tron_node import PAYER, TronNode, coin_transfer, token_transfer
from gateway.infra.net.outbound import Reply
from gateway.networks.catalog import Catalog
from gateway.networks.tron.addresses import hex_of, spell
from tests.fuzz.node_replies import URL, _take
from tests.support.nodes.tron import sent_by_contract
from watchers.tron.sources import sources_of

WALLET = spell("41" + "ad" * 20)
_SECTION = {"preset": "tron-nile", "chain": "tron-dev", "max_head_age_seconds": 0}
_NODES = {"rpc_url": URL, "trongrid_url": f"{URL}/grid", "trongrid_calls_per_second": 10_000}
NETWORK = Catalog({"tron-dev": _SECTION | _NODES})["tron-dev"]

_run = asyncio.Runner().run


class Records:
    async def shared_wallets(self):
        return [SimpleNamespace(address=WALLET, since=clock.from_unix_seconds(60))]

    async def demand(self, most):
        return SimpleNamespace(is_eager=True, is_requested=True, expected=[])


class Client:
    def __init__(self, answer):
        self._answer = answer

    async def request(self, url, body, headers, **_):
        answer = self._answer(url.removeprefix(URL).removeprefix("/grid"), body or b"")
        return Reply(200, httpx.Headers(), answer, complete=True)


def _sightings(answer):
    found = []

    def steps(feed):
        async def read():
            found.extend((await feed.read("")).transactions)

        return [feed.verify, read, feed.final_until, feed.missing_methods]

    for make in sources_of(NETWORK, Client(answer)).values():
        _run(_take(steps(make(Records()))))
    return [seen for each in found for seen in each.sightings]


def _question(target, body):
    return f"{target.partition('?')[0]} {body.decode()}"


def tron_node(data):
    """Returns how many transfers it found."""
    try:
        answers = dict(json.loads(data))
    except (ValueError, TypeError, RecursionError):
        sightings = _sightings(lambda *_: data)
    else:
        sightings = _sightings(lambda *asked: json.dumps(answers.get(_question(*asked))).encode())
    for seen in sightings:
        assert 0 < seen.units < 2**256
        assert (len(seen.tx_hash), len(seen.match_key), len(seen.sender)) == (64, 34, 34)
    return len(sightings)


def _sound_answers():
    node, ours, answers = TronNode(), hex_of(WALLET), {}
    node.blocks_to_solidify = 1
    node.mine(coin_transfer(PAYER, ours, 1), sent_by_contract(ours, 2))
    node.mine(token_transfer(PAYER, ours, 3))

    def answer(target, body):
        _, reply = node.answer(target, body)
        answers[_question(target, body)] = json.loads(reply)
        return reply

    _sightings(answer)
    return json.dumps(answers).encode()


ANSWERS = [_sound_answers()]
