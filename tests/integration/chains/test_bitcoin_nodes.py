"""What is particular to one kind of source, and to the merchant's wallet."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from functools import partial

import httpx
import pytest
from bitcoin.rpc import RawProxy

from gateway.core import clock
from gateway.demo.run import free_port
from gateway.networks.bitcoin.addresses import derive
from gateway.networks.bitcoin.chains import CHAINS
from gateway.networks.bitcoin.wallet_text import read_wallet_text
from gateway.payments.reports.wallet_report import watch_gap_limits
from gateway.stores.stores import load_store
from gateway.stores.wallets import confirm_wallet
from tests.support.commands import tillwatch
from tests.support.dashboard import add_person
from tests.support.gateway import Gateway, in_database, new_database
from tests.support.nodes.esplora_server import EsploraServer
from tests.support.nodes.faulty_node import Fault, FaultyNode
from tests.support.nodes.regtest import Regtest, new_key, new_wallet, running_node, running_regtest
from tests.support.outside.servers import Receiver
from tests.support.shop import pay
from tests.support.waiting import eventually

NAME = "litecoin-regtest"


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    with running_regtest(tmp_path_factory.mktemp("node"), mweb=True) as running:
        yield running


@pytest.fixture(scope="module")
def node(chain):
    with FaultyNode(chain.url) as running:
        yield running


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory, cluster, node):
    networks = {NAME: {"rpc_url": node.url, "poll_seconds": 0.1}}
    with Gateway(tmp_path_factory.mktemp("gateway"), new_database(cluster), networks) as running:
        yield running


@pytest.fixture
def shop(gateway, node):
    yield gateway.add_store({NAME: new_wallet()})
    node.mend()


def order(shop, amount="100", **fields):
    return shop.quoted(amount, NAME, "LTC", **fields)


@pytest.mark.parametrize(
    "template",
    [
        "pkh({})",
        "sh(wpkh({}))",
        "wpkh({})",
        "wsh(sortedmulti(2,{},{},{}))",
        "sh(wsh(multi(1,{},{})))",
    ],
)
def test_addresses_are_those_that_the_node_derives(chain, template):
    text = template.format(*(f"{new_key()}/<0;1>/*" for _ in range(3)))
    descriptor = read_wallet_text(text, CHAINS[NAME])
    ours = [derive(descriptor, index, CHAINS[NAME])[0] for index in range(30)]
    assert ours == chain.rpc("deriveaddresses", descriptor, [0, 29])


def test_only_a_chosen_coin_uses_an_address_and_the_gap_limit_is_reported(gateway, shop, chain):
    for _ in range(40):
        shop.create()
    with ThreadPoolExecutor(5) as pool:
        chosen = list(pool.map(lambda _: order(shop), range(24)))
    chosen.append(last := order(shop, customer_id="c1"))
    pay(chain, last)
    shop.wait_for_deposits(last, "seen")
    refused = {"amount": "1", "customer_id": "c1", "network": NAME, "asset": "LTC"}
    assert shop.http.post("/payment", json=refused).status_code == 409
    chain.mine(3)
    shop.wait_for(last, "FILLED")
    chosen.append(order(shop))

    (wallet,) = shop.items("/wallet")
    first_26 = chain.rpc("deriveaddresses", wallet["destination"], [0, 25])
    assert {each["quote"]["address"] for each in chosen} == set(first_26)
    assert wallet["gap_limit"] == 25

    for _ in range(2):
        tomorrow = clock.now() + timedelta(days=1)
        in_database(
            gateway.database_url, partial(watch_gap_limits, catalog=gateway.catalog, now=tomorrow)
        )
    assert gateway.sql("SELECT measured_to FROM address_counter WHERE measured_gap = 25") == [(24,)]
    assert shop.items("/wallet") == [wallet]
    (alert,) = [each for each in shop.items("/event") if each["event"] == "alert.gap_limit"]
    assert "wallet to 40" in alert["message"]


def test_two_stores_that_share_a_key_share_its_counter(gateway):
    key = new_key()
    spellings = [f"wpkh({key}/0/*)", f"wpkh([0a0b0c0d/84h/1h/0h]{key}/<0;1>/*)"]
    shops = [gateway.add_store({NAME: text}) for text in spellings]
    assert len({order(shop)["quote"]["address"] for shop in 2 * shops}) == 4


def test_the_merchant_confirms_the_first_address_and_can_skip_used_ones(
    tmp_path, database_url, chain
):
    with Gateway(tmp_path, database_url, {NAME: {"rpc_url": chain.url}}) as gateway:
        shop, key = gateway.add_store({}), new_key()
        (tmp_path / "export.txt").write_text(f"\ufeff# From my wallet\r\n {key}\r\n")

        def wallet(*arguments):
            finished = tillwatch(tmp_path, "wallet", NAME, "--file", "export.txt", *arguments)
            return finished.stdout + finished.stderr

        assert "script type" in wallet().replace("-", " ").replace("_", " ")
        first = re.search(r"rltc1\w+", wallet("--script-type", "wpkh"))[0]
        assert "which is another" in wallet("--script-type", "pkh", "--first-address", first)
        assert shop.items("/wallet") == []

        confirmed = wallet(
            "--script-type", "wpkh", "--first-address", first, "--start-index", "105"
        )
        assert "a gap limit of 106" in confirmed
        eventually(lambda: shop.network(NAME)["offered"])
        descriptor = shop.items("/wallet")[0]["destination"]
        assert [order(shop)["quote"]["address"]] == chain.rpc(
            "deriveaddresses", descriptor, [105, 105]
        )


def test_a_mainnet_size_mempool_neither_delays_blocks_nor_is_read_twice(gateway, shop, chain, node):
    filler = chain.rpc("getrawtransaction", chain.pay(chain.rpc("getnewaddress"), "", Decimal(1)))
    strangers = [f"ffff{number:060x}" for number in range(100_000)]

    def crowded(method, params, ask):
        if method == "getrawtransaction" and params[0].startswith("ffff0000"):
            return filler
        return ask() + strangers if method == "getrawmempool" else ask()

    payment, read_before = order(shop), node.calls["getrawtransaction"]
    node.on_call = crowded
    node.wait_for_calls("getrawtransaction", 1000)
    pay(chain, payment)
    chain.mine(3)
    shop.wait_for(payment, "FILLED")
    assert node.calls["getrawtransaction"] - read_before < 100_000

    gateway.settle(chain)
    second = order(shop)
    pay(chain, second)
    shop.wait_for_deposits(second, "seen")
    assert 100_000 <= node.calls["getrawtransaction"] - read_before < 100_010


def test_money_broadcast_in_time_is_not_late_though_the_watcher_was_down(gateway, shop, chain):
    payment = order(shop)
    with gateway.killed(f"watch {NAME}"):
        pay(chain, payment)
        gateway.expire_now(payment)
    assert shop.wait_for_deposits(payment, "seen")["status"] == "PENDING"
    chain.mine(3)
    shop.wait_for(payment, "FILLED")


def test_a_hosted_node_needs_only_the_common_methods(tmp_path, database_url, chain):
    def hosted(method, params, ask):
        if method in ("getmempoolentry", "getmempoolinfo", "gettxoutproof"):
            raise Fault(f"Unsupported method: {method}", -32600)
        return ask()

    with FaultyNode(chain.url) as node:
        node.on_call = hosted
        section = {"rpc_url": node.url, "poll_seconds": 0.1}
        with Gateway(tmp_path, database_url, {NAME: section}) as gateway:
            shop = gateway.add_store({NAME: new_wallet()})
            payment = order(shop)
            with gateway.killed(f"watch {NAME}"):
                pay(chain, payment)
                gateway.expire_now(payment)
            shop.wait_for_deposits(payment, "seen")
            gateway.settle(chain)
            assert gateway.sql("SELECT unknown_since FROM transfer") == [(None,)]
            chain.mine(3)
            assert not shop.wait_for(payment, "FILLED")["deposits"][0]["late"]
        assert node.calls["getmempoolentry"] == 1


def test_a_tampered_or_pruned_block_is_never_passed(shop, chain, node):
    payment = order(shop)
    script = chain.rpc("validateaddress", payment["quote"]["address"])["scriptPubKey"]
    node.on_call = lambda method, params, ask: (
        ask().replace(script, "0014" + 40 * "0") if method == "getblock" else ask()
    )
    pay(chain, payment)
    chain.mine(3)
    eventually(lambda: "do not match its header" in (shop.network(NAME)["fault"] or ""))

    def pruned(method, params, ask):
        if method == "getblock":
            raise Fault("Block not available (pruned data)", -1)
        return ask()

    node.on_call = pruned
    eventually(lambda: shop.network(NAME)["halted"])
    node.mend()
    shop.wait_for(payment, "FILLED")


def test_mweb_blocks_are_read_and_a_peg_out_fills_after_six(gateway, shop, chain):
    def private(method, *params):
        return getattr(RawProxy(f"{chain.url}/wallet/private"), method)(*params)

    def payer(method, *params):
        return getattr(RawProxy(f"{chain.url}/wallet/payer"), method)(*params)

    chain.mine(431 - chain.height)
    miner = chain.rpc("getnewaddress")
    chain.rpc("createwallet", "private")
    try:
        # The first MWEB block needs a peg-in.
        payer("sendtoaddress", private("getnewaddress", "", "mweb"), "10")
        gateway.settle(chain)
        chain.rpc("generatetoaddress", 2, miner)
        payment = order(shop)
        eventually(lambda: private("getbalance"))
        private("sendtoaddress", payment["quote"]["address"], "1")
    finally:
        chain.rpc("unloadwallet", "private")
    gateway.settle(chain)
    chain.mine(5)
    gateway.settle(chain)
    (deposit,) = shop.read(payment)["deposits"]
    assert (deposit["status"], deposit["required_confirmations"]) == ("confirming", 6)
    chain.mine()
    shop.wait_for(payment, "FILLED")


def test_the_cookie_is_read_again_when_the_node_restarts(tmp_path, database_url):
    chain = Regtest(free_port())
    # With rpcauth instead of a password the node writes a cookie too. This is demo:demo.
    login = "-rpcauth=demo:00$f23288d3ac9ed572742b581a12ba248a12c1f74e2a9277ec06a239efe32f33a7"
    command = [
        each for each in chain.command(tmp_path) if not each.startswith(("-rpcuser", "-rpcpass"))
    ]
    cookie = tmp_path / NAME / "regtest/.cookie"
    section = {
        "rpc_url": f"http://127.0.0.1:{chain.port}",
        "cookie_file": str(cookie),
        "poll_seconds": 0.1,
    }
    with Gateway(tmp_path, database_url, {NAME: section}) as gateway:
        with running_node(chain, [*command, login]):
            chain.prepare()
            shop = gateway.add_store()
            payment = order(shop)
            pay(chain, payment)
            shop.wait_for_deposits(payment, "seen")
        with running_node(chain, [*command, login]):
            eventually(lambda: chain.rpc("getrawmempool"))
            chain.mine(3)
            shop.wait_for(payment, "FILLED")


def test_a_node_of_another_chain_stops_the_network(tmp_path, database_url, chain):
    with Gateway(tmp_path, database_url, {"litecoin-testnet": {"rpc_url": chain.url}}) as gateway:
        shop = gateway.add_store({})
        eventually(lambda: shop.network("litecoin-testnet")["halted"])
        assert "not on Litecoin testnet" in shop.network("litecoin-testnet")["fault"]


@pytest.mark.parametrize("backend", ["esplora", "electrum"])
def test_esplora_history_is_paged_through_to_find_what_was_missed(
    tmp_path, database_url, chain, backend
):
    with EsploraServer(chain) as esplora:
        esplora.backend = backend
        section = {
            "esplora_url": esplora.url + "/",
            "esplora_requests_per_hour": 10**7,
            "poll_seconds": 0.1,
        }
        with Gateway(
            tmp_path, database_url, {NAME: {**section, "reconcile_seconds": 0.1}}
        ) as gateway:
            shop = gateway.add_store({NAME: new_wallet()})
            payment = order(shop, "30")
            with gateway.killed("worker"):
                for _ in range(3):
                    for _ in range(10):
                        pay(chain, payment, "0.01")
                    chain.mine()
                chain.mine(2)
                eventually(lambda: shop.network(NAME)["height"] == chain.height)
                gateway.sql("DELETE FROM transfer")
            assert len(shop.wait_for(payment, "FILLED")["deposits"]) == 30
            assert httpx.get(payment["url"], trust_env=False).text.count("Confirmed") == 30


def test_a_node_that_is_catching_up_expires_nothing(gateway, shop, chain, node):
    payment = order(shop)
    node.on_call = lambda method, params, ask: (
        {**ask(), "headers": 10**6} if method == "getblockchaininfo" else ask()
    )
    eventually(lambda: "catching up" in (shop.network(NAME)["fault"] or ""))
    gateway.expire_now(payment)
    node.wait_for_calls("getblockchaininfo", 2)
    assert shop.read(payment)["status"] == "PENDING"
    node.mend()
    shop.wait_for(payment, "CANCELLED")


def test_a_quote_is_never_less_than_the_node_will_send(shop, chain):
    payment = shop.quoted("0.00000100", NAME, "LTC", currency="LTC")
    pay(chain, payment)
    chain.mine(3)
    shop.wait_for(payment, "FILLED")


def test_a_corrected_multisig_wallet_replaces_the_one_with_the_same_keys(gateway, chain):
    keys = f"{new_key()}/0/*,{new_key()}/0/*"
    shop = gateway.add_store({NAME: f"wsh(multi(2,{keys}))"})
    order(shop)
    network = gateway.catalog[NAME]
    corrected = network.read_wallet(f"wsh(sortedmulti(2,{keys}))")

    async def correct(unit):
        await confirm_wallet(
            unit, await load_store(unit, shop.store_id), network, corrected, clock.now()
        )

    in_database(gateway.database_url, correct)
    eventually(lambda: shop.items("/wallet")[0]["destination"] == corrected)
    issued = [order(shop)["quote"]["address"] for _ in range(8)]
    assert issued == chain.rpc("deriveaddresses", corrected, [1, 8])


def test_the_cookie_goes_to_one_node_only(tmp_path, database_url):
    (tmp_path / "cookie").write_text("__cookie__:secret")
    with Receiver() as own, Receiver() as provider:
        section = {"rpc_url": [own.url, provider.url], "cookie_file": str(tmp_path / "cookie")}
        with Gateway(tmp_path, database_url, {NAME: section}):
            eventually(lambda: provider.requests)
    assert ["authorization" in each.requests[0].headers for each in (own, provider)] == [
        True,
        False,
    ]


def test_esplora_dates_from_its_last_look_and_gets_past_a_failing_address(
    tmp_path, database_url, chain
):
    with EsploraServer(chain) as esplora:
        section = {
            "esplora_url": esplora.url,
            "esplora_requests_per_hour": 10**7,
            "poll_seconds": 0.1,
        }
        with Gateway(tmp_path, database_url, {NAME: section}) as gateway:
            shop = gateway.add_store({NAME: new_wallet()})
            esplora.failing = order(shop)["quote"]["address"]
            payment = order(shop)
            gateway.settle(chain)
            esplora.refusal = 503, b""
            eventually(lambda: shop.network(NAME)["fault"])
            pay(chain, payment)
            gateway.expire_now(payment)
            chain.rpc("setmocktime", int(time.time()) + 3600)
            chain.mine(3)
            chain.rpc("setmocktime", 0)
            esplora.refusal = None
            assert not shop.wait_for(payment, "FILLED")["deposits"][0]["late"]


def test_a_key_that_another_persons_store_uses_is_refused(gateway):
    wallet = new_wallet()
    gateway.add_store({NAME: wallet})
    stranger = add_person(gateway, gateway.add_store({}))
    refused = stranger.post("~/settings/wallets", network=NAME, wallet=wallet, start_index="999")
    assert "a store that you do not own" in refused.text
