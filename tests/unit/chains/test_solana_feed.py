"""The feed on LiteSVM, behind nodes that are honest and nodes that are not."""

import asyncio
import time
from base64 import b64encode
from datetime import timedelta
from types import SimpleNamespace

import pytest
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from gateway.chain.own_wallets import SharedWallet
from gateway.core import clock
from gateway.demo.solana.rpc import Refused
from gateway.demo.solana.wallet import PAYER, USDC, paying
from gateway.infra.net.outbound import HttpClient
from gateway.networks.catalog import Catalog
from gateway.networks.node import NodeError, WrongNode
from tests.support.nodes.solana import SolanaNode
from watchers.solana import history
from watchers.solana.feed import sources_of

SOL = 10**9


class Watch:
    """A merchant's wallet, and the little that the feed asks of the database."""

    def __init__(self, node, client):
        self.node, self._client, self.key = node, client, Keypair()
        self.address, self.position, self.is_requested = str(self.key.pubkey()), "", False
        self._since = clock.now()

    async def shared_wallets(self):
        return [
            SharedWallet(id="wal", address=self.address, match_key=self.address, since=self._since)
        ]

    async def demand(self, most):
        return SimpleNamespace(is_requested=self.is_requested)

    async def start(self, **changes):
        network = Catalog({"dev": self.node.section(**changes)})["dev"]
        (make,) = sources_of(network, self._client).values()
        self.feed = make(self)
        await self.feed.verify()

    def pay(self, units, mint=None, version="legacy", references=()):
        steps = paying(PAYER.pubkey(), self.key.pubkey(), mint, units, references)
        return self.node.send(steps, version)

    def finalize(self):
        self.node.rpc.answer({"method": "dev_step", "params": [3]})

    async def read(self):
        self.node.calls.clear()
        self.news = await self.feed.read(self.position)
        self.position = self.news.position
        return [
            (each.status, seen.asset, seen.units)
            for each in self.news.transactions
            for seen in each.sightings
            if seen.match_key == self.address
        ]


def scenario(test):
    async def run():
        with SolanaNode() as node:
            async with HttpClient() as client:
                watch = Watch(node, client)
                await watch.start()
                await watch.read()
                await test(watch)

    return lambda: asyncio.run(run())


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(history, "CATCH_UP_PAUSES", (0, 0))


@scenario
async def test_every_version_is_seen_and_then_final_with_its_reference(watch):
    paid, reference = [], Pubkey.new_unique()
    for version in ("legacy", 0, 1):
        for asset, mint in (("SOL", None), ("USDC", USDC)):
            paid.append((asset, SOL + len(paid)))
            watch.pay(paid[-1][1], mint, version, [reference])
    assert await watch.read() == [("seen", *each) for each in paid]
    watch.finalize()
    assert await watch.read() == [("final", *each) for each in paid]
    for each in watch.news.transactions:
        assert each.references == [str(reference)]
        assert [seen.sender for seen in each.sightings] == [str(PAYER.pubkey())]
        assert await watch.feed.look_up(each.tx_hash) == each
    assert await watch.read() == []


@scenario
async def test_history_is_asked_for_only_when_it_can_tell_more(watch):
    position = watch.position
    await watch.read()
    assert (watch.node.calls, watch.position) == ({"getMultipleAccounts": 1}, position)
    watch.pay(SOL)
    await watch.read()
    assert watch.node.calls["getSignaturesForAddress"] == watch.node.calls["getTransaction"] == 1
    await watch.read()
    assert watch.node.calls == {"getMultipleAccounts": 1, "getSlot": 1}


@scenario
async def test_what_failed_or_lost_its_fork_pays_nothing(watch):
    under_the_rent = watch.pay(890_879)
    watch.pay(10**18, USDC)
    dropped = watch.pay(890_880)
    assert await watch.read() == [("seen", "SOL", 890_880)]
    assert watch.node.calls["getTransaction"] == 1
    assert not (await watch.feed.look_up(under_the_rent)).sightings
    watch.node.chain.lose(dropped)
    assert (await watch.read(), await watch.feed.look_up(dropped)) == ([], None)
    assert watch.news.as_of


@scenario
async def test_money_that_is_passed_on_at_once_is_found_without_a_change_of_balance(watch):
    watch.pay(SOL), watch.pay(1, USDC), watch.finalize()
    await watch.read()
    onward = paying(watch.key.pubkey(), PAYER.pubkey(), USDC, 7, [])
    watch.pay(7, USDC), watch.node.send(onward, signers=[watch.key]), watch.finalize()
    assert await watch.read() == [("final", "USDC", 7)]
    (refund,) = watch.news.transactions[-1].sightings
    assert (refund.match_key, refund.sender_key) == (str(PAYER.pubkey()), watch.address)

    # With the fee paid by another, only the look before a deadline or the periodic one shows it.
    watch.pay(7, USDC), watch.node.send(onward, signers=[PAYER, watch.key])
    watch.is_requested = True
    assert await watch.read() == [("seen", "USDC", 7)]


def test_a_long_outage_is_read_in_order_through_spam_restarts_and_pages(monkeypatch):
    for name, size in (("FIRST_PAGE", 5), ("PAGE", 30), ("MOST_KEPT", 70)):
        monkeypatch.setattr(history, name, size)

    async def outage(watch):
        paid = [("final", "SOL", SOL)]
        watch.pay(SOL)
        for units in range(1, 121):
            watch.pay(units, mint := None if units % 2 else USDC)
            paid.append(("final", "USDC" if mint else "SOL", units))
            if units % 5 == 0:
                watch.pay(10**18)
        watch.finalize()
        told = await watch.read()
        assert (watch.news.as_of, watch.feed.has_backlog) == (None, True)
        await watch.start()
        while not watch.news.as_of:
            told += await watch.read()
        assert (told, watch.feed.has_backlog) == (paid, False)

    scenario(outage)()


@scenario
async def test_nodes_that_lag_behind_one_address_lose_nothing(watch):
    def once(name, answer):
        def instead(method, *params):
            del watch.node.instead[name]
            return answer(*params)

        watch.node.instead[name] = instead

    def not_there_yet(address, options):
        assert options["minContextSlot"] == watch.node.rpc.ledger.journal.slot
        raise Refused(-32016, "Minimum context slot has not been reached")

    watch.pay(SOL)
    once("getSignaturesForAddress", not_there_yet)
    once("getTransaction", lambda *_: None)
    assert await watch.read() == [("seen", "SOL", SOL)]

    # An index that is far behind, and does not say so.
    watch.node.instead["getSignaturesForAddress"] = lambda *_: []
    watch.pay(5, USDC), watch.finalize()
    await watch.read()
    assert watch.news.as_of is None
    for followed in watch.feed._followed.values():
        followed.changed_at -= 1800
    await watch.feed.verify()
    await watch.read()
    assert watch.news.as_of is None
    watch.node.instead.clear()
    await watch.start()
    assert await watch.read() == [("final", "SOL", SOL), ("final", "USDC", 5)]

    watch.pay(6, USDC), watch.finalize()
    watch.node.instead["getTransaction"] = lambda *_: None
    with pytest.raises(NodeError, match="lists a transaction that it does not have"):
        await watch.read()
    watch.node.instead.clear()
    assert await watch.read() == [("final", "USDC", 6)]


@scenario
async def test_a_node_that_has_forgotten_part_of_an_outage_is_not_followed(watch):
    node = watch.node
    watch.pay(SOL), watch.finalize()
    await watch.read()
    watch.pay(2 * SOL)
    node.rpc.ledger.journal.slot += history.LONG_GAP_SLOTS
    watch.finalize()
    node.instead["getSignaturesForAddress"] = lambda *_: []
    # The next call reaches a node that has it all.
    with pytest.raises(NodeError, match="lists less"):
        await watch.read()
    node.instead["getFirstAvailableBlock"] = lambda _: node.rpc.ledger.final_slot
    with pytest.raises(NodeError, match="has no history before slot"):
        await watch.read()
    node.instead.clear()
    assert await watch.read() == [("final", "SOL", 2 * SOL)]


@scenario
async def test_a_version_that_is_not_yet_known_stops_nothing(watch):
    watch.node.rpc.ledger.transactions[watch.pay(SOL, version=1)]["version"] = 2
    assert await watch.read() == [("seen", "SOL", SOL)]


@scenario
async def test_a_node_must_be_on_the_cluster_have_its_tokens_and_be_up_to_date(watch):
    for changes, cause in (
        ({"genesis_hash": str(USDC)}, "it is on another cluster, not on Solana dev"),
        ({"tokens": {"USDC": {"mint": str(USDC), "decimals": 9}}}, "not have 9 decimals"),
        ({"tokens": {"USDC": {"mint": watch.address, "decimals": 6}}}, "no token at the mint"),
    ):
        with pytest.raises(WrongNode, match=cause):
            await watch.start(**changes)

    def behind(seconds):
        def instead(method, *params):
            reply, moment = method(*params), int(time.time()) - seconds
            reply["value"][0]["data"][0] = b64encode(
                bytes(32) + moment.to_bytes(8, "little")
            ).decode()
            return reply

        watch.node.instead["getMultipleAccounts"] = instead

    await watch.start(max_head_age_seconds=600)
    assert not await watch.feed.missing_methods()
    behind(300)
    await watch.read()
    assert watch.news.as_of < clock.now() - timedelta(seconds=290)
    behind(700)
    with pytest.raises(NodeError, match="it is behind"):
        await watch.read()
