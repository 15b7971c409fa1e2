"""Nodes that lag, lie and throttle never lose a deposit or fake a reorg."""

import random
from decimal import Decimal

import pytest

from gateway.demo.dev_chain import TOKENS, call_data
from tests.support.commands import tillwatch
from tests.support.gateway import Gateway, new_database, section_for
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.faulty_node import KEY, Fault, FaultyNode
from tests.support.shop import pay, pay_and_confirm
from tests.support.waiting import eventually

ONE_PAYMENTS_EVENTS = ["payment.created", "payment.progress", "payment.filled"]
# Longer than a busy machine stalls. No alert comes before the worker has run for as long.
LAG_SECONDS = 15


@pytest.fixture(scope="module")
def chain():
    with running_chain("dev-a", 31337) as running:
        yield running


@pytest.fixture(scope="module")
def node(chain):
    with FaultyNode(chain.url) as running:
        yield running


def through(chain, *nodes, **changes):
    section = section_for(chain, rpc_url=[node.url for node in nodes], **changes)
    del section["ws_url"]
    return {chain.name: section}


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory, cluster, chain, node):
    networks = through(
        chain, node, lag_after_seconds=LAG_SECONDS, keep_blocks=50, reconcile_seconds=3600
    )
    with Gateway(tmp_path_factory.mktemp("faulty"), new_database(cluster), networks) as running:
        yield running


@pytest.fixture(autouse=True)
def _mended(node):
    yield
    node.mend()


def wait_for_fault(shop, words):
    return eventually(lambda: words in ((found := shop.network("dev-a"))["fault"] or "") and found)


def assert_filled_once(shop, payment):
    assert [each["amount"] for each in shop.wait_for(payment, "FILLED")["deposits"]] == [
        payment["quote"]["amount"]
    ]
    assert shop.event_names(payment).count("payment.filled") == 1


def lie_about_logs(method, params, ask):
    if method == "eth_getTransactionReceipt":
        return {**ask(), "logs": []}
    return [] if method in ("eth_getLogs", "eth_getBlockReceipts") else ask()


def have_no_blocks(method, params, ask):
    return None if method == "eth_getBlockByNumber" and params[1] else ask()


def have_no_transactions(method, params, ask):
    return {**ask(), "transactions": []} if method == "eth_getBlockByNumber" else ask()


def have_no_receipts(method, params, ask):
    return None if method == "eth_getTransactionReceipt" else ask()


def repeat_the_key(method, params, ask):
    if method in ("eth_getLogs", "eth_getBlockReceipts", "eth_getTransactionReceipt"):
        raise Fault(f"unknown block, says {KEY}")
    return ask()


@pytest.mark.parametrize(
    ("fault", "asset", "words"),
    [
        (lie_about_logs, "USDC", "no logs for a block"),
        (have_no_blocks, "USDC", "the answer is null"),
        (have_no_transactions, "ETH", "without its transactions"),
        (have_no_receipts, "ETH", "the answer is null"),
        (repeat_the_key, "USDC", "unknown block"),
    ],
)
def test_the_cursor_never_passes_a_block_that_was_not_provably_read(
    gateway, shop, chain, node, fault, asset, words
):
    payment = shop.quoted(asset=asset)
    node.on_call = fault
    height = chain.height_of(pay_and_confirm(chain, payment))
    stuck = wait_for_fault(shop, words)
    assert stuck["height"] < height
    assert KEY not in stuck["fault"] + gateway.log
    node.mend()
    assert_filled_once(shop, payment)


@pytest.mark.parametrize("has_block_receipts", [True, False])
def test_a_false_empty_answer_is_seen_through_by_the_receipts(
    shop, chain, node, has_block_receipts
):
    def on_call(method, params, ask):
        if method == "eth_getBlockReceipts" and not has_block_receipts:
            raise Fault("the method does not exist", -32601)
        return [] if method == "eth_getLogs" else ask()

    node.on_call = on_call
    payment = shop.quoted()
    pay_and_confirm(chain, payment)
    assert_filled_once(shop, payment)


def test_a_head_that_steps_back_is_no_reorg(gateway, shop, chain, node):
    payment = shop.quoted()
    before = hex(chain.height_of(pay(chain, payment)) - 1)
    shop.wait_for_deposits(payment, "confirming")
    node.on_call = lambda method, params, ask: (
        node.ask(method, [before, False]) if params[:1] == ["latest"] else ask()
    )
    wait_for_fault(shop, "behind ours")
    chain.mine(2)
    node.mend()
    shop.wait_for(payment, "FILLED")
    assert shop.event_names(payment) == ONE_PAYMENTS_EVENTS


def batch_limit_of_geth(request):
    if isinstance(request, list) and len(request) > 10:
        return 200, [
            {"id": request[0]["id"], "error": {"code": -32600, "message": "batch too large"}}
        ]
    return None


def no_batches_at_all(request):
    refusal = {"id": None, "error": {"code": -32600, "message": "not on the free plan"}}
    return (400, refusal) if isinstance(request, list) else None


def no_batches_at_the_proxy(request):
    return (403, b"<html>Forbidden</html>") if isinstance(request, list) else None


@pytest.mark.parametrize(
    ("limit", "blocks"),
    [(no_batches_at_the_proxy, 10), (batch_limit_of_geth, 1000), (no_batches_at_all, 60)],
)
def test_an_outage_is_caught_up_within_the_nodes_batch_limit(shop, chain, node, limit, blocks):
    payment = shop.quoted()
    node.on_request = lambda request: (502, b"<html>Bad gateway</html>")
    wait_for_fault(shop, "HTTP 502")
    chain.mine(blocks // 2)
    pay(chain, payment)
    chain.mine(blocks // 2)
    node.on_request = limit
    assert_filled_once(shop, payment)
    eventually(lambda: shop.network("dev-a")["height"] == chain.height)


def test_every_payment_gets_through_a_node_that_fails_at_random(gateway, shop, chain, node):
    payments = [shop.quoted(asset=asset) for asset in 3 * ["ETH", "USDC", "USDT"]]
    dice = random.Random(1)
    answers = [(429, b"slow down"), (200, b'{"jsonrpc": "2.0", "resu'), (503, b""), *12 * [None]]

    def flaky(method, params, ask):
        match dice.randrange(25):
            case 0:
                raise Fault("request rate exceeded", -32005)
            case 1:
                raise Fault("header not found")
            case 2:
                return None
        return ask()

    node.on_request, node.on_call = lambda request: dice.choice(answers), flaky
    start = len(gateway.log)
    for payment in payments:
        pay_and_confirm(chain, payment)
    for payment in payments:
        assert_filled_once(shop, payment)
    assert "Reorg" not in gateway.log[start:]


def test_an_odd_block_does_not_stop_detection(shop, chain, node):
    payment, whale = shop.quoted(), shop.quoted()
    topic_of_whale = "0x" + whale["quote"]["address"][2:].lower().rjust(64, "0")

    def odd(method, params, ask):
        result = ask()
        if method == "eth_getBlockByNumber" and params[1] and result["transactions"]:
            result["transactions"].append({"type": "0x7e", "hash": "0x" + 64 * "1", "mint": "0x1"})
        if method == "eth_getLogs" and result:
            log = {**result[0], "topics": [*result[0]["topics"][:2], topic_of_whale]}
            nft = {**log, "topics": [*log["topics"], topic_of_whale], "data": "0x"}
            broken = [
                {**log, "data": "0x12"},
                {**log, "data": "0x" + 64 * "z"},
                {**log, "topics": None},
            ]
            result += [nft, *broken]
        return result

    node.on_call = odd
    most = call_data("mint(address,uint256)", whale["quote"]["address"], 2**256 - 1)
    chain.send({"to": TOKENS["USDC"], "data": most})
    pay_and_confirm(chain, payment)
    assert_filled_once(shop, payment)
    (deposit,) = shop.wait_for(whale, "OVER_FILLED")["deposits"]
    assert Decimal(deposit["amount"]) * 10**6 == 2**256 - 1


def test_a_lagging_network_is_hidden_alerts_once_and_loses_no_timely_payment(
    gateway, shop, chain, node
):
    payment = shop.quoted(customer_id="c1")
    node.on_request = lambda request: (503, b"")
    wait_for_fault(shop, "HTTP 503")
    gateway.sql("UPDATE tip SET synced_at = synced_at - %s * interval '1 second'", LAG_SECONDS)
    pay_and_confirm(chain, payment)
    gateway.expire_now(payment)

    def alerts():
        return [each for each in shop.items("/event") if each["event"] == "alert.network_lagging"]

    assert eventually(alerts)[0]["network"] == "dev-a"
    # The API remembers the tip for a second.
    network = eventually(lambda: not (now := shop.network("dev-a"))["offered"] and now)
    assert network["lagging"]
    quote = shop.http.post("/payment", json={"amount": "1", "network": "dev-a", "asset": "ETH"})
    assert (quote.status_code, quote.json()["code"]) == (503, "network_unavailable")
    assert "No network is available" in shop.http.get(shop.create()["url"]).text
    assert shop.http.post("/payment", json={"amount": "1", "customer_id": "c1"}).status_code == 409

    node.mend()
    assert_filled_once(shop, payment)
    assert "payment.cancelled" not in shop.event_names(payment)
    eventually(lambda: shop.network("dev-a")["offered"])
    assert len(alerts()) == 1


def test_a_fork_below_the_window_halts_the_network_until_it_is_resynced(gateway, shop, chain):
    kept, lost, found = shop.quoted(), shop.quoted(), shop.quoted()
    pay(chain, kept)
    fork_height = chain.height_of(pay(chain, lost))
    # The blocks before it are dropped only by a later poll than the one that stored it.
    shop.wait_for_deposits(lost, "confirming")
    chain.mine(60)
    shop.wait_for(lost, "FILLED")
    gateway.settle(chain)
    chain.rpc("anvil_rollback", chain.height - fork_height + 1)
    chain.set_clock()
    pay(chain, found)
    chain.mine(70)

    assert wait_for_fault(shop, "tillwatch resync dev-a")["halted"]
    eventually(lambda: "alert.network_halted" in [each["event"] for each in shop.items("/event")])
    assert shop.read(found)["deposits"] == []

    folder = gateway.config.parent
    assert "no block may be skipped" in tillwatch(folder, "resync", "dev-a", str(10**9)).stderr
    # Far above the fork, but the deposits' own blocks show where it is.
    assert tillwatch(folder, "resync", "dev-a", str(fork_height + 40)).returncode == 0
    assert_filled_once(shop, found)
    assert shop.wait_for(lost, "CANCELLED")["closed_reason"] == "reversed"
    assert_filled_once(shop, kept)
    assert not shop.network("dev-a")["halted"]


def test_the_next_node_takes_over_from_one_that_is_wrong_or_down(
    tmp_path, database_url, chain, node
):
    with FaultyNode(chain.url) as wrong, FaultyNode(chain.url) as first:
        wrong.on_call = lambda method, params, ask: "0x1" if method == "eth_chainId" else ask()
        with Gateway(tmp_path, database_url, through(chain, wrong, first, node)) as gateway:
            shop = gateway.add_store()
            payment = shop.quoted()
            pay(chain, payment)
            shop.wait_for_deposits(payment, "confirming")
            first.on_request = lambda request: (429, b"", {"Retry-After": "300"})
            chain.mine(2)
            assert_filled_once(shop, payment)
            assert shop.network("dev-a")["fault"] is None
        assert set(wrong.calls) == {"eth_chainId"}


def test_settings_that_do_not_fit_the_chain_stop_the_network(gateway, shop, chain, node):
    section = gateway.settings["networks"]["dev-a"]

    def restart_with(networks):
        with gateway.killed("watch dev-a", "web"):
            gateway.settings["networks"] = networks
            gateway.save_settings()

    try:
        wrong_decimals = {"USDC": {"contract": TOKENS["USDC"], "decimals": 18}}
        restart_with({"dev-a": {**section, "lag_after_seconds": 3600, "tokens": wrong_decimals}})
        assert not shop.network("dev-a")["offered"]
        assert wait_for_fault(shop, "USDC has 6 decimals, but is set to 18")["halted"]

        node.on_call = lambda method, params, ask: "0x" if method == "eth_getCode" else ask()
        wait_for_fault(shop, "lacks the deployment proxy")
        node.on_call = lambda method, params, ask: "0x1" if method == "eth_chainId" else ask()
        wait_for_fault(shop, "it is on chain 1, but chain_id is 31337")
        node.on_call = lambda method, params, ask: (
            node.ask(method, [params[0], "latest"]) if method == "eth_call" else ask()
        )
        wait_for_fault(shop, "ignores the block")
        node.on_call = lambda method, params, ask: "0x" if method == "eth_call" else ask()
        assert not wait_for_fault(shop, "the answer is empty")["halted"]
        node.mend()

        gateway.settings["networks"] = {"dev-a": {**section, "chain_id": 5}, "renamed": section}
        gateway.save_settings()
        gateway.start("watch renamed")
        eventually(lambda: "has been followed as dev-a" in gateway.log)
        gateway.kill("watch renamed")
    finally:
        restart_with({"dev-a": section})


def test_under_a_finality_tag_the_tag_decides(tmp_path, database_url, chain, node):
    final = {"height": chain.height}
    node.on_call = lambda method, params, ask: (
        node.ask(method, [hex(final["height"]), False]) if params[:1] == ["finalized"] else ask()
    )
    networks = through(chain, node, confirmations="finalized", finality_seconds=5)
    with Gateway(tmp_path, database_url, networks) as gateway:
        shop = gateway.add_store()
        payment = shop.quoted()
        height = chain.height_of(pay(chain, payment))
        chain.mine(20)
        final["height"] = height - 1
        gateway.settle(chain)
        (deposit,) = shop.read(payment)["deposits"]
        assert (deposit["status"], deposit["confirmations"], deposit["required_confirmations"]) == (
            "confirming",
            21,
            5,
        )
        final["height"] = height
        assert_filled_once(shop, payment)

        chain.rpc("anvil_rollback", chain.height - height + 2)
        chain.set_clock()
        chain.pay(chain.wallet, "ETH", Decimal(1))
        final["height"] = height - 2
        wait_for_fault(shop, "behind our finalized block")
        node.wait_for_calls("eth_getBlockByNumber", 10)
        assert shop.read(payment)["paid"]
    chain.mine(25)


def test_a_node_that_is_stuck_expires_nothing_and_gives_way(tmp_path, database_url, chain, node):
    chain.set_clock()
    chain.mine()
    stuck_at = hex(chain.height)
    with FaultyNode(chain.url) as stuck:
        stuck.on_call = lambda method, params, ask: (
            stuck.ask(method, [stuck_at, False]) if params[:1] == ["latest"] else ask()
        )
        networks = through(chain, stuck, node, max_head_age_seconds=600, second_opinion_seconds=0.5)
        with Gateway(tmp_path, database_url, networks) as gateway:
            shop = gateway.add_store()
            payment = shop.quoted()
            pay_and_confirm(chain, payment)
            gateway.expire_now(payment)
            stuck.wait_for_calls("eth_getBlockByNumber", 10)
            assert shop.read(payment)["status"] == "PENDING"

            stuck.on_call = lambda method, params, ask: (
                {**stuck.ask(method, [stuck_at, False]), "timestamp": "0x1"}
                if params[:1] == ["latest"]
                else ask()
            )
            assert_filled_once(shop, payment)
