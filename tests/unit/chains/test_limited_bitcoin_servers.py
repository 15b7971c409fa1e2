"""Nodes that lack a method, and Esplora servers that cannot give a history."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from gateway.chain.addresses import Watched
from gateway.chain.unmined import Unmined
from gateway.core.clock import EPOCH
from gateway.infra.net.outbound import Reply
from gateway.networks import json_rpc
from gateway.networks.catalog import Catalog
from gateway.networks.node import NodeError
from watchers.bitcoin.core import CoreSource
from watchers.bitcoin.esplora import EsploraSource

URL, HASH = "http://node.example", 64 * "a"
INFO = {"blocks": 5, "headers": 5, "bestblockhash": HASH, "initialblockdownload": False}


def reply(status, body):
    return Reply(status, httpx.Headers(), json.dumps(body).encode() if body != "" else b"", True)


def error(code):
    return {"id": 0, "error": {"code": code, "message": "no"}}


class Node:
    """It stands in for the HTTP client. A method with no answer gets the refusal."""

    def __init__(self, refusal, **answers):
        self.refusal, self.asked = refusal, []
        self.answers = {"getblockchaininfo": INFO, "getblockheader": 160 * "0", **answers}

    async def request(self, url, body, *_, **__):
        method = json.loads(body)["method"]
        self.asked.append(method)
        if method in self.answers:
            return reply(200, {"id": 0, "result": self.answers[method]})
        return reply(*self.refusal)

    def source(self, **section):
        network = Catalog({"bitcoin": {"rpc_url": URL, **section}})["bitcoin"]
        return CoreSource(network, self, URL, None)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(json_rpc, "FIRST_PAUSE_SECONDS", 0)


@pytest.mark.parametrize(
    "refusal", [(200, error(-32601)), (400, error(-32600)), (403, ""), (405, "Not allowed")]
)
def test_a_node_without_uptime_is_followed_and_not_asked_each_time(refusal):
    node = Node(refusal)
    source = node.source()
    assert asyncio.run(source.head()).height == 5
    assert source.is_up_to_date()
    node.asked.clear()
    asyncio.run(source.head())
    assert node.asked == ["getblockchaininfo", "getblockheader"]


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (Node((503, "")), "HTTP 503"),
        (Node((500, error(-28))), "-28"),
        (Node((403, ""), getconnectioncount=0), "no peers"),
        (Node((403, ""), uptime=3), "starting up"),
        (Node((403, ""), getblockchaininfo=INFO | {"initialblockdownload": True}), "starting up"),
    ],
)
def test_a_failing_or_unready_node_is_still_a_fault(node, cause):
    source = node.source()
    with pytest.raises(NodeError, match=cause):
        asyncio.run(source.head())
        source.is_up_to_date()


@pytest.mark.parametrize(("found", "is_known"), [({}, True), ({"blockhash": HASH}, False)])
def test_without_getmempoolentry_a_transaction_of_a_lost_block_is_not_in_the_mempool(
    found, is_known
):
    source = Node((403, ""), getrawtransaction=found, getbestblockhash=HASH).source()
    transfer = Unmined("", "", HASH, (), False)
    assert asyncio.run(source.known([transfer], SimpleNamespace(hash=HASH))) == [is_known]


def test_without_gettxoutproof_a_transaction_is_found_by_the_index():
    placed = {"height": 4, "confirmations": 2}
    node = Node((403, ""), getrawtransaction={"blockhash": HASH}, getblockheader=placed)
    assert asyncio.run(node.source().height_of(HASH)) == 4


def test_a_cookie_that_only_the_node_may_read_is_explained(monkeypatch):
    def forbidden(_):
        raise PermissionError

    source = Node((403, "")).source(cookie_file="cookie")
    # No file's mode would stop a test that runs as root.
    monkeypatch.setattr(Path, "read_bytes", forbidden)
    with pytest.raises(NodeError, match="rpccookieperms=group"):
        asyncio.run(source.head())


class Server:
    """It stands in for the HTTP client and the database, which has the addresses a, b and c."""

    def __init__(self, answer):
        self.answer, self.paths, self.recorded = answer, [], [""]
        network = Catalog({"bitcoin": {"esplora_url": URL, "esplora_requests_per_hour": 10**7}})
        self.source = EsploraSource(network["bitcoin"], self, URL, self)

    async def request(self, url, *_, **__):
        self.paths.append(url.removeprefix(f"{URL}/address/"))
        return reply(*self.answer(self.paths[-1]))

    async def next_to_reconcile(self, count, after):
        keys = [key for key in "abc" if key > (after or self.recorded[-1])]
        return [Watched(key, key, EPOCH) for key in keys[:count]]

    async def record_reconciled(self, key):
        self.recorded.append(key)

    def reconcile(self, times):
        for _ in range(times):
            asyncio.run(self.source.reconcile(None))
        return self.recorded[1:]


def test_an_address_that_fails_is_not_recorded_and_keeps_no_other_from_its_turn():
    server = Server(lambda path: (500, "") if path.startswith("b") else (200, []))
    assert server.reconcile(4) == ["a", ""]
    assert server.paths == ["a/txs/chain", "b/txs/chain", "c/txs/chain"]
    server.answer = lambda path: (200, [])
    assert server.reconcile(3) == ["a", "", "a", "b", "c"]


def test_a_server_that_gives_no_history_or_only_its_first_page_reconciles_nothing(caplog):
    assert Server(lambda path: (404, "")).reconcile(3) == []

    unmined = {"vin": [], "vout": [], "status": {"confirmed": False}}
    page = [{"txid": f"{number:064x}", **unmined} for number in range(10)]
    assert Server(lambda path: (404, "") if "chain" in path else (200, page)).reconcile(6) == []
    assert "only the first page" in caplog.text

    server = Server(lambda path: (404 if "chain" in path else 405, ""))
    with pytest.raises(NodeError, match="cannot look up addresses"):
        server.reconcile(1)
    assert server.recorded == [""]
