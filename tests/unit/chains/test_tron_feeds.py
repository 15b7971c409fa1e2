"""Both ways to read Tron, over HTTP against the stand-in, with no database."""

import asyncio
from datetime import timedelta
from itertools import count
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from gateway.core import clock
from gateway.core.errors import Invalid, Unavailable
from gateway.demo.tron_node import PAYER, coin_transfer, token_transfer
from gateway.infra.net.outbound import HttpClient
from gateway.networks.catalog import Catalog
from gateway.networks.node import NodeError, QuotaExhausted, Throttled, WrongNode
from gateway.networks.tron import api
from gateway.networks.tron.addresses import hex_of, spell
from tests.support.nodes.tron import (
    OTHER_CONTRACT,
    Tron,
    new_address,
    out_of_energy,
    sent_by_contract,
    trc10_transfer,
)
from watchers.tron import node as node_feed
from watchers.tron import trongrid
from watchers.tron.sources import sources_of

KEY = "0b5e7c1a-the-key"
both = pytest.mark.parametrize("kind", ["node", "trongrid"])


class Watch:
    """Stands for the watcher: it keeps the position, and the last word on each transaction."""

    def __init__(self, tron, runner, client):
        self.tron, self.run, self._client = tron, runner.run, client
        self.wallets, self.is_eager, self.is_requested = [], False, False
        self.position, self.told = "", {}
        self.ours = hex_of(new_address())
        self.add_wallet(self.ours)

    def add_wallet(self, in_hex):
        since = clock.now() - timedelta(days=3)
        self.wallets.append(SimpleNamespace(address=spell(in_hex), since=since))

    async def shared_wallets(self):
        return self.wallets

    async def demand(self, most):
        return SimpleNamespace(
            is_eager=self.is_eager, is_requested=self.is_requested, expected=self.is_eager * ["a"]
        )

    def start(self, kind, **changes):
        section = self.tron.chain.config_section(3, 1) | {"idle_poll_seconds": 1e-9}
        section |= {"rpc_url": f"{self.tron.url}/node", "trongrid_key": KEY, **changes}
        self.network = Catalog({"tron-dev": section})["tron-dev"]
        own, grid = sources_of(self.network, self._client).values()
        self.feed = (own if kind == "node" else grid)(self)
        return self

    def read(self):
        news = self.run(self.feed.read(self.position))
        assert self.feed.has_backlog == (news.as_of is None)
        self.position = news.position
        self.told |= {each.tx_hash: each for each in news.transactions if each.sightings}
        return news

    def catch_up(self):
        reads = 1
        while self.read().as_of is None:
            reads += 1
            assert reads < 100
        return reads

    def settle(self):
        """Until the balances have stood still for as long as a block takes to become final."""
        self.read()
        self.mine(then=9)
        self.read()

    def calls_of_a_read(self):
        self.tron.calls.clear()
        self.read()
        return self.tron.calls.total()

    def statuses(self, *entries):
        return [getattr(self.told.get(each["info"]["id"]), "status", None) for each in entries]

    def mine(self, *entries, then=0):
        self.tron.mine(*entries)
        for _ in range(then):
            self.tron.mine()
        return entries


@pytest.fixture
def watch():
    with Tron() as tron, asyncio.Runner() as runner:

        async def open_client():
            return await HttpClient().__aenter__()

        client = runner.run(open_client())
        yield Watch(tron, runner, client)
        runner.run(client.__aexit__(None, None, None))


@pytest.mark.parametrize(("kind", "is_eager"), [("node", 0), ("trongrid", 0), ("trongrid", 1)])
def test_only_real_money_is_told_at_once_and_is_final_when_solidified(watch, kind, is_eager):
    watch.start(kind).is_eager, ours = is_eager, watch.ours
    watch.read()
    real = watch.mine(
        coin_transfer(PAYER, ours, 1),
        token_transfer(PAYER, ours, 2),
        sent_by_contract(ours, 3),
        token_transfer(ours, PAYER, 4),
    )
    watch.mine(
        out_of_energy(ours, 5),
        trc10_transfer(ours, 6),
        token_transfer(PAYER, ours, 7, OTHER_CONTRACT),
        token_transfer(PAYER, ours, 0),
        token_transfer(ours, ours, 8),
        token_transfer(PAYER, OTHER_CONTRACT, 9),
        sent_by_contract(ours, 10, rejected=True),
        sent_by_contract(ours, 11, token="1005119"),
        sent_by_contract(ours, 12, note="delegateResourceOfEnergy"),
    )
    watch.read()
    assert watch.statuses(*real) == 4 * ["seen"]
    watch.mine()
    watch.read()
    assert watch.statuses(*real) == 4 * ["final"]
    moves = [seen for each in watch.told.values() for seen in each.sightings]
    assert sorted((m.units, m.asset, hex_of(m.sender), hex_of(m.match_key)) for m in moves) == [
        (1, "TRX", PAYER, ours),
        (2, "USDT", PAYER, ours),
        (3, "TRX", OTHER_CONTRACT, ours),
        (4, "USDT", ours, PAYER),
    ]
    assert all(each.sender_key == each.sender for each in moves)
    assert watch.read().transactions == []
    for tx_hash, told in watch.told.items():
        assert watch.run(watch.feed.look_up(tx_hash)) == told
    assert watch.run(watch.feed.look_up("0" * 64)) is None
    assert watch.run(watch.feed.final_until()) == told.time
    assert watch.tron.keys == {(True, None) if kind == "node" else (False, KEY)}


@both
def test_what_a_fork_drops_never_becomes_final_and_what_it_keeps_does(watch, kind):
    watch.start(kind)
    dropped, kept = watch.mine(*(token_transfer(PAYER, watch.ours, n) for n in (1, 2)))
    watch.read()
    watch.tron.lose(dropped["info"]["id"])
    watch.read()
    (new,) = watch.mine(coin_transfer(PAYER, watch.ours, 3), then=2)
    watch.read()
    assert watch.statuses(dropped, kept, new) == ["seen", "final", "final"]
    assert watch.read().transactions == []


@both
def test_news_that_was_not_stored_is_told_again(watch, kind):
    watch.start(kind).read()
    paid = watch.mine(token_transfer(PAYER, watch.ours, 1), then=2)
    assert watch.run(watch.feed.read(watch.position)).transactions
    watch.read()
    assert watch.statuses(*paid) == ["final"]


@pytest.mark.parametrize(("kind", "other"), [("node", "trongrid"), ("trongrid", "node")])
def test_a_long_outage_is_read_in_parts_through_faults_and_changes_of_node(
    watch, kind, other, monkeypatch
):
    monkeypatch.setattr(trongrid, "ROWS_PER_PAGE", 2)
    monkeypatch.setattr(trongrid, "LONGEST_READ_GAP", 0)
    monkeypatch.setattr(node_feed, "BLOCKS_PER_READ", 6)
    tron, late_wallet, paid = watch.tron, hex_of(new_address()), []
    tron.behind_seconds = 2 * 86_400
    early = watch.mine(coin_transfer(PAYER, late_wallet, 1), then=3)
    watch.start(kind).catch_up()
    for hour in range(20, 0, -1):
        tron.behind_seconds = hour * 3600
        # One block holds more than all the pages of a reading.
        many = 13 if hour == 15 else 1
        make = coin_transfer if hour % 3 == 0 else token_transfer
        paid += watch.mine(*(make(PAYER, watch.ours, 1) for _ in range(many)))
    tron.behind_seconds = 0
    watch.mine(then=2)

    assert watch.read().as_of is None
    asked = count()
    tron.meddle = lambda path: "transactioninfo" in path and next(asked) == 2 and (502, b"")
    with pytest.raises(NodeError):
        watch.catch_up()
    tron.meddle = lambda path: None
    watch.read()
    watch.start(other).catch_up()
    assert set(watch.statuses(*paid)) == {"final"}
    assert len(watch.told) == len(paid)

    watch.add_wallet(late_wallet)
    watch.catch_up()
    assert watch.statuses(*early) == ["final"]


@both
@pytest.mark.parametrize("make", [coin_transfer, token_transfer, None])
def test_no_deadline_passes_over_money_that_only_a_balance_shows(watch, kind, make):
    watch.mine(then=2)
    watch.start(kind, max_head_age_seconds=600, trongrid_calls_per_second=20).settle()
    watch.tron.unindexed = watch.tron.entries
    watch.mine(then=11)
    paid = make(PAYER, watch.ours, 1) if make else sent_by_contract(watch.ours, 1)
    watch.mine(paid, then=2)
    watch.catch_up()
    assert watch.statuses(paid) == ["final"]


def test_after_an_outage_the_last_blocks_are_read_and_the_index_is_asked_again(watch, monkeypatch):
    tron = watch.tron
    tron.behind_seconds = 7200
    (hours_old,) = watch.mine(token_transfer(PAYER, watch.ours, 1))
    tron.behind_seconds = 901
    watch.mine(then=400)
    tron.behind_seconds = 0
    (recent,) = watch.mine(token_transfer(PAYER, watch.ours, 2), then=2)
    tron.unindexed = set(tron.entries)
    watch.start("trongrid").catch_up()
    assert watch.statuses(hours_old, recent) == [None, "final"]

    tron.unindexed = set()
    monkeypatch.setattr(trongrid, "FIRST_DEEP_SECONDS", 0)
    watch.start("trongrid").read()
    assert watch.statuses(hours_old) == ["final"]


@both
def test_money_that_is_passed_on_at_once_is_found_before_a_deadline(watch, kind):
    watch.start(kind).settle()
    there_and_back = token_transfer(PAYER, watch.ours, 1), token_transfer(watch.ours, PAYER, 1)
    watch.mine(*there_and_back, then=2)
    watch.is_requested = True
    watch.read()
    assert watch.statuses(*there_and_back) == ["final", "final"]


@pytest.mark.parametrize(("kind", "idle_calls"), [("node", 4), ("trongrid", 3)])
def test_a_read_without_news_takes_few_calls(watch, kind, idle_calls):
    watch.start(kind).settle()
    watch.mine(then=40)
    assert watch.calls_of_a_read() == idle_calls

    refusal = 200, {"result": {"code": "CONTRACT_VALIDATE_ERROR"}}
    watch.tron.meddle = lambda path: "constant" in path and refusal
    watch.settle()
    watch.mine(then=40)
    assert watch.calls_of_a_read() > 40


def test_an_open_checkout_costs_trongrid_only_the_newest_blocks(watch):
    watch.mine(then=9)
    watch.start("trongrid", idle_poll_seconds=120).is_eager = True
    watch.read()
    assert watch.calls_of_a_read() == 1
    watch.mine(coin_transfer(PAYER, OTHER_CONTRACT, 1))
    assert watch.calls_of_a_read() == 2

    watch.start("trongrid").read()
    for _ in range(5):
        watch.mine(token_transfer(PAYER, watch.ours, 1))
        watch.calls_of_a_read()
    assert "getblockbynum" not in watch.tron.calls


SUSPENDED = "The key exceeds the frequency limit(15), and the query server is suspended for 30s"
USED_UP = "Exceed the user daily usage (100000), the maximum query frequency is 1 time per second"


@pytest.mark.parametrize(
    ("kind", "part", "reply", "error", "words"),
    [
        ("trongrid", "v1", (403, {"Error": SUSPENDED}), Throttled, "fewer calls"),
        ("trongrid", "v1", (429, {"Error": USED_UP}), QuotaExhausted, "quota"),
        ("trongrid", "", (401, {"Error": f"{KEY} is unknown"}), NodeError, "refuses the"),
        ("trongrid", "v1", (200, {"error": f"bad {KEY}"}), NodeError, "bad ..."),
        ("trongrid", "trc20", (200, {"success": False, "data": []}), NodeError, "its index"),
        ("trongrid", "bynum", (200, {"message": "busy"}), NodeError, "not one of Tron's"),
        ("node", "blocknum", (200, []), NodeError, "does not have the receipts"),
        ("node", "bynum", (200, {}), NodeError, "does not have block"),
        ("node", "bynum", (200, b"this API is closed because"), NodeError, "lite node"),
        ("node", "", (200, b"<html>"), NodeError, "not one of Tron's"),
    ],
)
def test_a_refusal_never_passes_for_no_news(watch, kind, part, reply, error, words):
    paid = watch.start(kind).mine(token_transfer(PAYER, watch.ours, 1), then=2)
    watch.tron.meddle = lambda path: part in path and reply
    with pytest.raises(error, match=words) as raised:
        watch.read()
    assert KEY not in str(raised.value)
    assert error is not Throttled or raised.value.retry_after_seconds == 30
    watch.tron.meddle = lambda path: None
    watch.catch_up()
    assert watch.statuses(*paid) == ["final"]


def test_trongrid_is_never_asked_faster_than_it_allows(watch, monkeypatch):
    sleep = AsyncMock()
    monkeypatch.setattr(api, "time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(api, "asyncio", SimpleNamespace(sleep=sleep))
    watch.start("trongrid", trongrid_calls_per_second=2).read()
    assert [call.args[0] for call in sleep.call_args_list[:5]] == [0, 0, 1, 1, 2]


@both
def test_a_node_on_another_chain_or_far_behind_is_refused(watch, kind):
    with pytest.raises(WrongNode, match=r"it is on Tron dev, not Tron$"):
        watch.run(watch.start(kind, chain="tron").feed.verify())
    watch.tron.behind_seconds = 600
    watch.mine(then=3)
    watch.start(kind, max_head_age_seconds=60)
    for attempt in (watch.feed.verify(), watch.feed.read("")):
        with pytest.raises(NodeError, match="too old"):
            watch.run(attempt)
    watch.tron.behind_seconds = 30
    watch.mine(then=3)
    assert watch.read().as_of < clock.now() - timedelta(seconds=25)


def test_a_node_that_keeps_no_internal_transactions_is_found_out(watch):
    feed = watch.start("node").feed
    watch.mine(*(token_transfer(PAYER, OTHER_CONTRACT, 1) for _ in range(1000)), then=2)
    assert "saveInternalTx" in watch.run(feed.missing_methods())[0]
    watch.mine(sent_by_contract(PAYER, 1), then=2)
    assert watch.run(feed.missing_methods()) == []


def test_a_contract_is_refused_as_a_wallet(watch):
    watch.start("node").mine(token_transfer(PAYER, watch.ours, 1, OTHER_CONTRACT))
    watch.run(watch.network.check_wallet(spell(watch.ours), None))
    with pytest.raises(Invalid, match="is a contract"):
        watch.run(watch.network.check_wallet(spell(OTHER_CONTRACT), None))
    watch.tron.meddle = lambda path: (503, b"")
    with pytest.raises(Unavailable):
        watch.run(watch.network.check_wallet(spell(watch.ours), None))
