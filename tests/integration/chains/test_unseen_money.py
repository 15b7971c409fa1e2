"""Coin sent by a contract, and money that was missed, is found and counts once."""

from contextlib import contextmanager
from decimal import Decimal

import pytest

from gateway.demo.dev_chain import TOKENS, call_data
from gateway.networks.evm import addresses, calls
from tests.support.gateway import Gateway, new_database, section_for
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.faulty_node import Fault, FaultyNode
from tests.support.shop import pay, pay_and_confirm
from tests.support.waiting import eventually

TENTH = 10**17


@pytest.fixture(scope="module")
def chain():
    with running_chain("dev-a", 31337) as running:
        running.send(calls.deployment().as_dict())
        yield running


@pytest.fixture(scope="module")
def batcher(chain):
    return chain.deploy("batcher")


@pytest.fixture(scope="module", params=["blocks and traces", "balances and no traces"])
def node(request, chain):
    with FaultyNode(chain.url) as running:
        running.source, _, traces = request.param.partition(" and ")
        running.has_traces = traces == "traces"
        running.hidden = None
        running.oldest_state = 0

        def on_call(method, params, ask):
            if method.startswith("debug_") and not running.has_traces:
                raise Fault("the method does not exist", -32601)
            if method == "eth_call" and params[1] != "latest":
                block = {"number": params[1]}
                if isinstance(params[1], dict):
                    block = running.ask("eth_getBlockByHash", [params[1]["blockHash"], False])
                if block and int(block["number"], 16) < running.oldest_state:
                    raise Fault("missing trie node")
            if method == "eth_getLogs" and running.hidden:
                # A lie that no bloom filter can show: one log becomes somebody else's.
                return [{**log, "topics": log["topics"][:1]} for log in ask()]
            return ask()

        running.on_call = on_call
        yield running


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory, cluster, chain, node):
    section = section_for(chain, rpc_url=node.url, source=node.source, reconcile_seconds=3600)
    networks = {"dev-a": section}
    with Gateway(tmp_path_factory.mktemp("unseen"), new_database(cluster), networks) as running:
        yield running


def forward(chain, batcher, payment, wei, function="forward"):
    data = call_data(f"{function}(address)", payment["quote"]["address"])
    return chain.send({"to": batcher, "value": wei, "data": data, "gas": 200_000})


def sweep(gateway, chain, payment):
    chain.send({**sweep_of(gateway, payment), "gas": 10**6})


def sweep_of(gateway, payment):
    sql = "SELECT derivation FROM deposit_address WHERE payment_id = %s"
    ((record,),) = gateway.sql(sql, payment["reference_id"])
    tokens = {TOKENS["USDC"]: calls.WHOLE_BALANCE}
    return calls.sweep(record["cold_wallet"], [bytes.fromhex(record["salt"][2:])], tokens).as_dict()


@contextmanager
def in_one_block(chain):
    chain.rpc("evm_setAutomine", False)
    try:
        yield
        chain.mine()
    finally:
        chain.rpc("evm_setAutomine", True)


def amounts(shop, payment):
    return sorted(each["amount"] for each in shop.read(payment)["deposits"])


def check(shop, tx_hash, **fields):
    asked = shop.post("/transaction-check", network="dev-a", tx_hash=tx_hash, **fields)
    path = f"/transaction-check/{asked['id']}"
    return eventually(lambda: (found := shop.get(path))["status"] != "pending" and found)


def test_coin_forwarded_by_a_contract_counts_once_and_a_reverted_call_never(
    gateway, shop, chain, node, batcher
):
    payment = shop.quoted("600", asset="ETH")
    tx_hash = forward(chain, batcher, payment, TENTH)
    with in_one_block(chain):
        forward(chain, batcher, payment, 2 * TENTH, "forward_half_and_undo_half")
        pay(chain, payment, "0.1")
    chain.mine(2)
    paid = shop.wait_for(payment, "FILLED")
    assert amounts(shop, payment) == 3 * ["0.1"]
    first = min(paid["deposits"], key=lambda deposit: -deposit["confirmations"])
    assert first["block_hash"] == chain.receipt(tx_hash)["blockHash"].to_0x_hex()
    assert first["tx_hash"] == (tx_hash if node.has_traces else None)

    assert check(shop, tx_hash, reference_id=payment["reference_id"])["status"] == "checked"
    gateway.settle(chain)
    assert amounts(shop, payment) == 3 * ["0.1"]


def test_coin_that_is_swept_in_the_block_it_came_in_is_still_booked(gateway, shop, chain, batcher):
    payment = shop.quoted("400", asset="ETH")
    for _ in range(2):
        with in_one_block(chain):
            forward(chain, batcher, payment, TENTH)
            sweep(gateway, chain, payment)
        assert chain.web3.eth.get_balance(payment["quote"]["address"]) == 0
    assert chain.web3.eth.get_code(addresses.FACTORY)
    chain.mine(2)
    shop.wait_for(payment, "FILLED")
    assert amounts(shop, payment) == 2 * ["0.1"]


def test_forwarded_coin_follows_a_reorg_as_the_same_deposit(gateway, shop, chain, batcher):
    payment = shop.quoted("200", asset="ETH")
    tx_hash = forward(chain, batcher, payment, TENTH)
    (before,) = shop.wait_for_deposits(payment, "confirming")["deposits"]
    raw = chain.drop(tx_hash)
    shop.wait_for_deposits(payment, "seen")
    chain.mine(3)
    shop.wait_for_deposits(payment, "orphaned")
    chain.send_raw(raw)
    chain.mine(2)
    assert [each["id"] for each in shop.wait_for(payment, "FILLED")["deposits"]] == [before["id"]]


def test_two_forwards_that_a_reorg_puts_in_one_block_are_booked_once(gateway, shop, chain, batcher):
    payment = shop.quoted("400", asset="ETH")
    # So that both are first seen at once.
    with gateway.killed("watch dev-a"):
        hashes = [forward(chain, batcher, payment, TENTH) for _ in range(2)]
    shop.wait_for_deposits(payment, "confirming", "confirming")
    raws = [chain.rpc("eth_getRawTransactionByHash", each) for each in hashes]
    chain.drop(hashes[0])
    chain.rpc("evm_setAutomine", False)
    for raw in raws:
        chain.web3.eth.send_raw_transaction(raw)
    chain.mine(3)
    chain.rpc("evm_setAutomine", True)
    shop.wait_for(payment, "FILLED")
    entries = eventually(lambda: shop.items("/ledger-entry"))
    assert [(each["kind"], each["amount"]) for each in entries] == [("deposit", "0.1")] * 2


def test_coin_forwarded_in_time_fills_though_the_node_has_forgotten_when(
    gateway, shop, chain, node, batcher
):
    payment = shop.quoted("200", asset="ETH")
    with gateway.killed("watch dev-a"):
        forward(chain, batcher, payment, TENTH)
        gateway.expire_now(payment)
        chain.rpc("evm_increaseTime", 60)
        chain.mine(40)
        node.oldest_state = chain.height - 5
    assert not shop.wait_for(payment, "FILLED")["deposits"][0]["late"]


def test_coin_that_is_destroyed_with_the_forwarder_is_not_credited(gateway, shop, chain, batcher):
    payment = shop.quoted("200", asset="ETH")
    swept, address = sweep_of(gateway, payment), payment["quote"]["address"]
    data = call_data(
        "call_and_forward(address,bytes,address)",
        swept["to"],
        bytes.fromhex(swept["data"][2:]),
        address,
    )
    assert chain.receipt(chain.send({"to": batcher, "value": TENTH, "data": data, "gas": 10**6}))[
        "status"
    ]
    chain.mine(2)
    gateway.settle(chain)
    assert (chain.web3.eth.get_balance(address), amounts(shop, payment)) == (0, [])


def test_a_resync_leaves_alone_what_the_node_can_no_longer_show(
    gateway, shop, chain, node, batcher
):
    payment = shop.quoted("400", asset="ETH")
    for _ in range(2):
        forward(chain, batcher, payment, TENTH)
    chain.mine(10)
    paid = shop.wait_for(payment, "FILLED")
    node.oldest_state = chain.height - 2
    gateway.sql("UPDATE tip SET restart_height = 0")
    eventually(lambda: gateway.sql("SELECT true FROM tip WHERE restart_height IS NULL"))
    gateway.settle(chain)
    assert shop.read(payment)["sequence"] == paid["sequence"]


@pytest.mark.parametrize("has_traces", [True, False], ids=["traced first", "traced later"])
def test_coin_found_another_way_after_a_reorg_is_the_same_deposit(
    gateway, shop, chain, node, batcher, monkeypatch, has_traces
):
    payment = shop.quoted("200", asset="ETH")
    # A watcher remembers that its node has no traces.
    with gateway.killed("watch dev-a"):
        monkeypatch.setattr(node, "has_traces", has_traces)
        tx_hash = forward(chain, batcher, payment, TENTH)
    (before,) = shop.wait_for_deposits(payment, "confirming")["deposits"]
    gateway.expire_now(payment)
    with gateway.killed("watch dev-a"):
        monkeypatch.setattr(node, "has_traces", not has_traces)
        chain.send_raw(chain.drop(tx_hash))
        chain.mine(2)
    (after,) = shop.wait_for(payment, "FILLED")["deposits"]
    assert (after["id"], after["late"]) == (before["id"], False)


def miss(gateway, chain, node, payment):
    node.hidden = True
    tx_hash = pay_and_confirm(chain, payment)
    gateway.settle(chain)
    return tx_hash


def test_a_missed_deposit_whose_hash_is_pasted_twice_is_credited_once(gateway, shop, chain, node):
    payment = shop.quoted()
    tx_hash = miss(gateway, chain, node, payment)
    node.hidden = False
    # A balance shows the money whatever the logs say, but not its transaction.
    shown = [each["tx_hash"] for each in shop.read(payment)["deposits"]]
    assert shown == ([None] if node.source == "balances" else [])

    for pasted in (f" {tx_hash.upper()}\n", f"https://explorer.example/tx/{tx_hash}#logs"):
        assert check(shop, pasted)["reference_ids"] == [payment["reference_id"]]
    paid = shop.wait_until(payment, lambda now: now["paid"] and now["deposits"][0]["tx_hash"])
    assert (paid["filled_amount"], paid["deposits"][0]["tx_hash"]) == ("100.00", tx_hash)
    assert check(gateway.add_store(), tx_hash)["reference_ids"] == []
    assert check(shop, 64 * "a")["status"] == "not_found"
    assert (
        shop.http.post(
            "/transaction-check", json={"network": "dev-a", "tx_hash": "0x12"}
        ).status_code
        == 400
    )


def test_a_deposit_that_got_its_hash_later_is_the_same_after_a_reorg(gateway, shop, chain, node):
    payment = shop.quoted()
    tx_hash = miss(gateway, chain, node, payment)
    node.hidden = False
    check(shop, tx_hash)
    named = shop.wait_until(payment, lambda now: now["paid"] and now["deposits"][0]["tx_hash"])
    with gateway.killed("watch dev-a"):
        chain.send_raw(chain.drop(tx_hash))
        chain.mine(4)
    gateway.settle(chain)
    after = shop.read(payment)
    assert after["status"] == "FILLED"
    assert [each["id"] for each in after["deposits"]] == [named["deposits"][0]["id"]]


def test_reconciliation_finds_what_was_missed_at_any_address_and_nothing_twice(
    gateway, shop, chain, node
):
    healthy, swept, missed, hidden = (shop.quoted() for _ in range(4))
    for payment in (healthy, swept):
        pay_and_confirm(chain, payment)
    sweep(gateway, chain, swept)
    shop.post(shop.path(hidden, "/cancel"))
    gateway.settle(chain)
    before = gateway.sql("SELECT count(*) FROM transfer")[0][0]
    missed_hash = miss(gateway, chain, node, missed)
    hidden_hash = miss(gateway, chain, node, hidden)
    pay(chain, swept, "7")
    chain.mine(2)
    gateway.settle(chain)

    # The node goes on lying, so only the balances can tell.
    with gateway.killed("watch dev-a"):
        gateway.settings["networks"]["dev-a"]["reconcile_seconds"] = 0.2
        gateway.save_settings()
    assert shop.wait_for(missed, "FILLED")["deposits"][0]["tx_hash"] is None
    shop.wait_for_deposits(hidden, "confirmed")
    shop.wait_for_deposits(swept, "confirmed", "confirmed")
    assert shop.follow_ups(hidden) == [("late", Decimal(100))]

    node.hidden = False
    for tx_hash, payment in ((missed_hash, missed), (hidden_hash, hidden)):
        assert check(shop, tx_hash)["reference_ids"] == [payment["reference_id"]]
    named = shop.wait_until(missed, lambda now: now["deposits"][0]["tx_hash"])
    assert named["deposits"][0]["sender"] == chain.web3.eth.get_transaction(missed_hash)["from"]
    node.wait_for_calls("eth_call", 9)
    assert gateway.sql("SELECT count(*) FROM transfer") == [(before + 3,)]
    assert [amounts(shop, each) for each in (healthy, swept, missed)] == [
        ["100"],
        ["100", "7"],
        ["100"],
    ]
