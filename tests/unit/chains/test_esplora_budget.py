"""An hour of polling a public server, on a simulated clock."""

import asyncio
import json
from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import httpx

from gateway.chain.addresses import Watched
from gateway.core.clock import EPOCH
from gateway.infra.net.outbound import Reply
from gateway.networks.catalog import Catalog
from gateway.networks.network import Payee
from watchers.bitcoin import esplora_client
from watchers.bitcoin.esplora import EsploraSource


class PublicServer:
    """It stands in for the HTTP client, the database and the clock."""

    def __init__(self, open_payments):
        self.seconds = 0
        self.paths = []
        self.payees = []
        self.open = [Watched(f"key{n}", f"open{n}", EPOCH) for n in range(open_payments)]

    async def sleep(self, seconds):
        self.seconds += seconds

    async def request(self, url, *_, **__):
        self.paths.append(url.removeprefix("http://esplora.example"))
        block = b'{"id": "%s", "height": 1, "timestamp": 1}' % (64 * b"a")
        body = 64 * b"a" if url.endswith("hash") else block if "/block/" in url else b"[]"
        return Reply(200, httpx.Headers(), body, True)

    async def active_addresses(self, tip):
        return self.open

    async def next_to_reconcile(self, count, after):
        return [Watched("old", "old", EPOCH)]

    async def record_reconciled(self, key):
        pass

    async def unsettled_payees(self):
        return self.payees

    async def add_unmined_outputs(self, seen):
        pass

    async def add_unmined(self, sightings):
        pass


def test_it_keeps_to_the_budget_and_spends_it_on_open_payments_first(monkeypatch):
    server = PublicServer(open_payments=30)
    monkeypatch.setattr(esplora_client, "time", SimpleNamespace(monotonic=lambda: server.seconds))
    monkeypatch.setattr(esplora_client, "asyncio", server)
    network = Catalog({"bitcoin": {"esplora_url": "http://esplora.example"}})["bitcoin"]
    source = EsploraSource(network, server, network.esplora_urls[0], server)

    async def an_hour():
        while server.seconds < 3600:
            now = EPOCH + timedelta(seconds=server.seconds)
            assert now - await source.read_mempool(None, now) < network.lag_after
            await source.head()
            if server.seconds % network.reconcile_seconds == 0:
                await source.reconcile(None)
            await server.sleep(source.min_poll_seconds)

    asyncio.run(an_hour())
    assert len(server.paths) < 700
    looks = [server.paths.count(f"/address/{each.address}/txs") for each in server.open]
    assert min(looks) >= 12
    assert 0 < server.paths.count("/address/old/txs/chain") <= 60


def test_many_payees_and_many_payments_do_not_starve_each_other(monkeypatch):
    server = PublicServer(open_payments=20)
    server.payees = [Payee(f"payee{n}", f"script{n}") for n in range(100)]
    monkeypatch.setattr(esplora_client, "time", SimpleNamespace(monotonic=lambda: server.seconds))
    monkeypatch.setattr(esplora_client, "asyncio", server)
    network = Catalog({"bitcoin": {"esplora_url": "http://esplora.example"}})["bitcoin"]
    source = EsploraSource(network, server, network.esplora_urls[0], server)

    async def an_hour():
        while server.seconds < 3600:
            await source.read_mempool(None, EPOCH + timedelta(seconds=server.seconds + 1))
            await source.head()
            await server.sleep(source.min_poll_seconds)

    asyncio.run(an_hour())
    looks = Counter(server.paths)
    assert min(looks[f"/address/{each.address}/txs"] for each in server.open) >= 12
    assert min(looks[f"/address/{each.address}/txs"] for each in server.payees) >= 1


def test_a_transaction_that_is_mined_during_the_answer_is_listed_once():
    unmined = {"txid": 64 * "a", "vin": [], "vout": [], "status": {"confirmed": False}}
    mined = {**unmined, "status": {"confirmed": True, "block_height": 7}}

    async def request(*_, **__):
        return Reply(200, httpx.Headers(), json.dumps([unmined, mined]).encode(), True)

    api = esplora_client.EsploraClient(SimpleNamespace(request=request), "", 600, Counter())
    (listed,) = asyncio.run(api.get_transactions("/address/any/txs"))
    assert listed.status.block_height == 7
