"""The default EVM source, behind a free plan. Its idle polls never come, so each has a cause."""

from contextlib import ExitStack
from decimal import Decimal

import httpx
import pytest

from gateway.demo.dev_chain import TOKENS, call_data
from gateway.networks.evm import calls
from gateway.networks.evm.addresses import TRANSFER_TOPIC
from tests.support.commands import tillwatch
from tests.support.gateway import Gateway, new_database, section_for
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.faulty_node import Fault, FaultyNode
from tests.support.nodes.meter import ALCHEMY, Meter
from tests.support.nodes.metered_node import MeteredNode
from tests.support.shop import pay, pay_and_confirm
from tests.support.treasury import new_address
from tests.support.waiting import eventually
from watchers.evm.movements import COIN_LOGGER
from watchers.evm.search import MAX_BLOCKS_PER_PLACE, OTHER_TRAFFIC_BLOCKS


@pytest.fixture(scope="module")
def chain():
    with running_chain("dev-a", 31337) as running:
        running.send(calls.deployment().as_dict())
        yield running


@pytest.fixture(scope="module")
def batcher(chain):
    return chain.deploy("batcher")


@pytest.fixture(scope="module")
def node(chain):
    with MeteredNode(chain.url, Meter(ALCHEMY.scaled(10))) as running:
        yield running


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory, cluster, chain, other_chain, node):
    seldom = {"idle_poll_seconds": 3600, "recent_days": 1, "reconcile_seconds": 3600}
    networks = {
        "dev-a": section_for(chain, rpc_url=node.url, **seldom),
        "dev-b": section_for(other_chain, **seldom),
    }
    for section in networks.values():
        del section["ws_url"]
    folder = tmp_path_factory.mktemp("balances")
    with Gateway(folder, new_database(cluster), networks) as running:
        yield running


@pytest.fixture(autouse=True)
def _quiet(gateway, node):
    yield
    node.mend()
    node.state_depth = node.block_depth = None
    gateway.sql("DELETE FROM expected_transfer")


def poll(gateway, chain):
    """As the next idle poll would."""
    gateway.sql(
        """
        INSERT INTO poll_request VALUES ('dev-a', now() + interval '0.1 s')
        ON CONFLICT (network) DO UPDATE SET after = excluded.after
        """
    )
    waiting = "SELECT FROM tip JOIN poll_request USING (network) WHERE synced_at <= after"
    eventually(lambda: not gateway.sql(waiting))
    eventually(lambda: not gateway.sql("SELECT FROM chain_change"))


def make_old(gateway, shop, payment):
    shop.post(shop.path(payment, "/cancel"))
    sql = "UPDATE deposit_address SET issued_at = now() - interval '90 days' WHERE payment_id = %s"
    gateway.sql(sql, payment["reference_id"])


def sweep(gateway, chain, payment, **sender):
    sql = "SELECT derivation FROM deposit_address WHERE payment_id = %s"
    ((record,),) = gateway.sql(sql, payment["reference_id"])
    salts, tokens = [bytes.fromhex(record["salt"][2:])], {TOKENS["USDC"]: calls.WHOLE_BALANCE}
    chain.send(
        {**calls.sweep(record["cold_wallet"], salts, tokens).as_dict(), "gas": 10**6, **sender}
    )
    return record["cold_wallet"]


def deposits(shop, payment):
    return sorted((each["amount"], each["tx_hash"]) for each in shop.read(payment)["deposits"])


def is_expected(gateway, payment):
    sql = "SELECT FROM expected_transfer WHERE payment_id = %s AND until > now()"
    return bool(gateway.sql(sql, payment["reference_id"]))


def test_a_waiting_payer_costs_one_call_a_look_and_blocks_cost_nothing(gateway, shop, chain, node):
    payment = shop.quoted()
    poll(gateway, chain)
    node.wait_for_calls("eth_call", 2)
    before = node.calls.copy()
    chain.mine(300)
    node.wait_for_calls("eth_call", 3)
    assert set(node.calls - before) == {"eth_call"}

    tx_hash = pay_and_confirm(chain, payment)
    (deposit,) = shop.wait_for(payment, "FILLED")["deposits"]
    assert deposit["block_hash"] == chain.receipt(tx_hash)["blockHash"].to_0x_hex()
    assert deposit["tx_hash"] == tx_hash
    assert (node.calls - before)["eth_getLogs"] == 1
    assert not is_expected(gateway, payment)


def test_an_open_checkout_keeps_an_older_quote_watched(gateway, shop, chain):
    payment = shop.quoted(asset="ETH")
    gateway.sql("UPDATE expected_transfer SET until = now()")
    with httpx.stream("GET", f"{payment['url']}/events", trust_env=False, timeout=60):
        eventually(lambda: is_expected(gateway, payment))
        pay_and_confirm(chain, payment)
        shop.wait_for(payment, "FILLED")


def test_a_deadline_has_every_network_read_before_anything_expires(gateway, shop, chain):
    paid, astray, unpaid = shop.quoted(), shop.quoted(network="dev-b"), shop.quoted()
    gateway.sql("DELETE FROM expected_transfer")
    poll(gateway, chain)
    for payment in (astray, paid):
        pay_and_confirm(chain, payment)
        gateway.expire_now(payment)
        shop.wait_for(payment, "FILLED")
    gateway.expire_now(unpaid)
    assert shop.wait_for(unpaid, "CANCELLED")["closed_reason"] == "expired"


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("asset", ["USDC", "ETH"])
def test_money_that_a_stranger_sweeps_between_two_looks_is_booked(
    gateway, shop, chain, asset, is_old
):
    payment = shop.quoted(asset=asset)
    if is_old:
        make_old(gateway, shop, payment)
    gateway.sql("DELETE FROM expected_transfer")
    first = pay(chain, payment, "0.02")
    if is_old:
        poll(gateway, chain)
    chain.mine(9)
    sweep(gateway, chain, payment)
    chain.mine(9)
    second = pay(chain, payment, "0.03")
    chain.mine(9)
    poll(gateway, chain)
    assert deposits(shop, payment) == [("0.02", first), ("0.03", second)]
    sql = "SELECT count(*) FROM outflow WHERE payment_id = %s AND tx_hash IS NOT NULL"
    assert gateway.sql(sql, payment["reference_id"]) == [(1,)]


@pytest.mark.parametrize("asset", ["USDC", "ETH"])
def test_a_strangers_sweep_is_found_among_a_busy_cold_wallets_traffic(gateway, shop, chain, asset):
    payment = shop.quoted(asset=asset)
    gateway.sql("DELETE FROM expected_transfer")
    poll(gateway, chain)
    elsewhere = {"quote": {**payment["quote"], "address": chain.wallet}}
    for _ in range(OTHER_TRAFFIC_BLOCKS + 2):
        pay(chain, elsewhere, "0.01")
    tx_hash = pay(chain, payment, "0.02")
    sweep(gateway, chain, payment)
    for _ in range(OTHER_TRAFFIC_BLOCKS + 2):
        pay(chain, elsewhere, "0.01")
    poll(gateway, chain)
    assert deposits(shop, payment) == [("0.02", tx_hash)]


def test_the_audit_has_an_old_address_looked_at(gateway, shop, chain):
    payment = shop.quoted()
    make_old(gateway, shop, payment)
    tx_hash = pay_and_confirm(chain, payment)
    chain.mine(50)
    poll(gateway, chain)
    assert deposits(shop, payment) == []
    tillwatch(gateway.config.parent, "audit")
    shop.wait_for_deposits(payment, "confirmed")
    assert deposits(shop, payment) == [("100", tx_hash)]


def test_a_node_with_no_old_state_still_shows_the_transactions(gateway, shop, chain, node):
    in_token, in_coin, swept = shop.quoted(), shop.quoted(asset="ETH"), shop.quoted()
    with gateway.killed("watch dev-a"):
        hashes = [pay(chain, each) for each in (in_token, in_coin, swept)]
        sweep(gateway, chain, swept)
        chain.mine(60)
        node.state_depth = 8
    for payment, tx_hash in zip((in_token, in_coin, swept), hashes, strict=True):
        assert [each["tx_hash"] for each in shop.wait_for(payment, "FILLED")["deposits"]] == [
            tx_hash
        ]
    assert node.meter.refusals["range"] == 1


def test_swept_money_is_found_though_the_node_at_first_refuses_its_logs(gateway, shop, chain, node):
    payment, refusals = shop.quoted(), 2 * [Fault("pruned history unavailable", 4444)]

    def behind_a_balancer(method, params, ask):
        if method == "eth_getLogs" and "fromBlock" in params[0] and refusals:
            raise refusals.pop()
        return ask()

    with gateway.killed("watch dev-a"):
        tx_hash = pay(chain, payment)
        sweep(gateway, chain, payment)
        chain.mine(30)
        node.state_depth, node.on_call = 5, behind_a_balancer
    poll(gateway, chain)
    assert (deposits(shop, payment), refusals) == ([("100", tx_hash)], [])


def test_asking_again_for_logs_loses_no_sweep_that_balances_show(gateway, shop, chain, node):
    in_the_gap, recent = shop.quoted(), shop.quoted()
    for payment in (in_the_gap, recent):
        make_old(gateway, shop, payment)
    for _ in range(2):
        chain.mine(1)
        poll(gateway, chain)

    def without_ranges(method, params, ask):
        if method == "eth_getLogs" and "fromBlock" in params[0]:
            raise Fault("pruned history unavailable", 4444)
        return ask()

    node.state_depth, node.on_call = 8, without_ranges
    pay(chain, in_the_gap)
    sweep(gateway, chain, in_the_gap)
    chain.mine(30)
    # A new wallet, whose earlier balance the node cannot tell, costs none of the others theirs.
    gateway.add_store({"dev-a": new_address()}, wait=False)
    tx_hash = pay(chain, recent)
    sweep(gateway, chain, recent)
    poll(gateway, chain)
    assert deposits(shop, recent) == [("100", tx_hash)]


@pytest.mark.parametrize("source", ["balances", "blocks"])
def test_after_an_outage_that_the_node_has_forgotten_every_payment_is_right(
    gateway, shop, chain, node, source
):
    paid, short, unpaid, confirming, reorged = (shop.quoted() for _ in range(5))
    kept_hash, lost_hash = pay(chain, confirming), pay(chain, reorged)
    (before,) = shop.wait_for_deposits(confirming, "confirming")["deposits"]
    shop.wait_for_deposits(reorged, "confirming")
    with ExitStack() as stack:
        stack.enter_context(gateway.killed("watch dev-a"))
        gateway.settings["networks"]["dev-a"]["source"] = source
        gateway.save_settings()
        chain.drop(lost_hash)
        pay(chain, paid)
        pay(chain, short, "40")
        for payment in (paid, short, unpaid, confirming, reorged):
            gateway.expire_now(payment)
        chain.rpc("evm_increaseTime", 5)
        chain.mine(150)
        node.state_depth = node.block_depth = 20
    assert not shop.wait_for(paid, "FILLED")["deposits"][0]["late"]
    assert shop.wait_for(short, "CANCELLED")["filled_amount"] == "40.00"
    assert shop.wait_for(unpaid, "CANCELLED")["deposits"] == []
    (after,) = shop.wait_for(confirming, "FILLED")["deposits"]
    assert (after["id"], after["tx_hash"] in (kept_hash, None)) == (before["id"], True)
    assert shop.wait_for(reorged, "CANCELLED")["filled_amount"] == "0.00"
    if source == "blocks":
        with gateway.killed("watch dev-a"):
            gateway.settings["networks"]["dev-a"]["source"] = "balances"
            gateway.save_settings()


def test_dust_in_every_block_costs_a_bounded_search_and_loses_nothing(gateway, shop, chain, node):
    payment = shop.quoted()
    gateway.sql("DELETE FROM expected_transfer")
    poll(gateway, chain)
    before = node.calls.copy()
    node.is_down = True
    for _ in range(2 * MAX_BLOCKS_PER_PLACE):
        pay(chain, payment, "0.000001")
    pay_and_confirm(chain, payment)
    node.is_down = False
    poll(gateway, chain)
    chain.mine(2)
    shop.wait_for(payment, "FILLED")
    assert (node.calls - before)["eth_getLogs"] <= MAX_BLOCKS_PER_PLACE + 1
    sql = "SELECT sum(units) FROM transfer WHERE payment_id = %s"
    assert gateway.sql(sql, payment["reference_id"]) == [(10**8 + 2 * MAX_BLOCKS_PER_PLACE,)]


def test_a_node_that_shows_too_little_for_a_while_has_nothing_found_twice(
    gateway, shop, chain, node
):
    payment = shop.quoted()
    tx_hash = pay(chain, payment, "40")
    chain.mine(2)
    shop.wait_for(payment, "PARTIALLY_FILLED")
    node.on_call = lambda method, params, ask: (
        "0x00" + ask()[-4:] if method == "eth_call" else ask()
    )
    chain.mine()
    poll(gateway, chain)
    node.mend()
    chain.mine(3)
    poll(gateway, chain)
    assert deposits(shop, payment) == [("40", tx_hash)]


@pytest.mark.parametrize("really_sent", ["100", "1"])
def test_a_block_from_a_backend_on_a_dead_branch_does_not_stand(
    gateway, shop, chain, node, really_sent
):
    payment = shop.quoted()
    with (
        running_chain("dev-a", 31337, "--fork-url", chain.url, tokens=False) as dead_branch,
        FaultyNode(dead_branch.url) as backend,
    ):
        node.is_down = True
        dead = dead_branch.receipt(pay(dead_branch, payment))
        names = hex(dead["blockNumber"]), dead["blockHash"].to_0x_hex()
        chain.mine()
        real = chain.receipt(pay(chain, payment, really_sent))["blockHash"].to_0x_hex()
        node.on_call = lambda method, params, ask: (
            backend.ask(method, params) if any(name in str(params) for name in names) else ask()
        )
        node.is_down = False
        eventually(
            lambda: deposits(shop, payment) or "bear out" in (shop.network("dev-a")["fault"] or "")
        )
        node.mend()
    chain.mine(2)
    (deposit,) = shop.wait_for_deposits(payment, "confirmed")["deposits"]
    assert (deposit["amount"], deposit["block_hash"]) == (really_sent, real)


def test_a_sweep_shows_in_the_gas_wallet_when_the_cold_one_has_passed_the_money_on(
    gateway, shop, chain, node
):
    payment = shop.quoted()
    gas_wallet = eventually(lambda: shop.items("/balance")[0]["gas_wallet_address"])
    chain.pay(gas_wallet, "ETH", Decimal(1))
    chain.rpc("anvil_autoImpersonateAccount", True)
    poll(gateway, chain)
    node.is_down = True
    tx_hash = pay(chain, payment)
    cold_wallet = sweep(gateway, chain, payment, **{"from": gas_wallet})
    coin = hex(chain.web3.eth.get_balance(cold_wallet))
    chain.rpc("anvil_setBalance", cold_wallet, hex(10**18))
    passing_on = call_data("transfer(address,uint256)", gas_wallet, 10**8)
    chain.send({"from": cold_wallet, "to": TOKENS["USDC"], "data": passing_on})
    chain.rpc("anvil_setBalance", cold_wallet, coin)
    chain.mine(2)
    node.is_down = False
    poll(gateway, chain)
    assert deposits(shop, payment) == [("100", tx_hash)]


@pytest.mark.parametrize("has_blocks", [True, False])
def test_after_a_restore_the_blocks_stand_in_for_state_that_is_gone(
    gateway, shop, chain, node, has_blocks
):
    payment = shop.quoted()
    poll(gateway, chain)
    node.is_down = True
    tx_hash = pay(chain, payment)
    sweep(gateway, chain, payment)
    chain.mine(30)
    node.state_depth, node.block_depth = 8, None if has_blocks else 8
    node.on_call = lambda method, params, ask: [] if "fromBlock" in str(params) else ask()
    gateway.sql("UPDATE installation SET restored_at = now() + interval '1 hour'")
    node.is_down = False
    poll(gateway, chain)
    gateway.sql("UPDATE installation SET restored_at = NULL")
    is_alerted = "alert.history_missing" in [each["event"] for each in shop.items("/event")]
    found = [("100", tx_hash)] if has_blocks else []
    assert (deposits(shop, payment), is_alerted) == (found, not has_blocks)


def test_where_the_coin_has_logs_they_alone_count(gateway, shop, chain, node, batcher):
    """Anvil has no EIP-7708, so its logs are added to the answers."""
    direct, forwarded = shop.quoted("200", asset="ETH"), shop.quoted("200", asset="ETH")
    logs = {}

    def with_coin_log(tx_hash, payment):
        block_hash = chain.receipt(tx_hash)["blockHash"].to_0x_hex()
        parties = [
            "0x" + each[2:].lower().zfill(64) for each in (batcher, payment["quote"]["address"])
        ]
        logs[block_hash] = {
            "address": COIN_LOGGER,
            "blockHash": block_hash,
            "transactionHash": tx_hash,
            "topics": [TRANSFER_TOPIC, *parties],
            "data": f"0x{10**17:064x}",
        }
        return tx_hash

    gateway.sql("DELETE FROM expected_transfer")
    poll(gateway, chain)
    data = call_data("forward(address)", forwarded["quote"]["address"])
    hashes = [
        with_coin_log(pay(chain, direct), direct),
        with_coin_log(chain.send({"to": batcher, "value": 10**17, "data": data}), forwarded),
    ]
    node.on_call = lambda method, params, ask: (
        [logs[params[0]["blockHash"]]] if method == "eth_getLogs" else ask()
    )
    poll(gateway, chain)
    assert [deposits(shop, each) for each in (direct, forwarded)] == [
        [("0.1", each)] for each in hashes
    ]
    chain.mine(2)
    shop.wait_for(forwarded, "FILLED")


def test_an_exhausted_quota_is_named_and_loses_nothing(gateway, shop, chain, node):
    payment = shop.quoted()
    node.meter.exhaust()
    try:
        pay_and_confirm(chain, payment)
        # The count of refusals and the fault are stored apart, in either order.
        network = eventually(
            lambda: (now := shop.network("dev-a"))["quota_exhausted"] and now["fault"] and now
        )
        assert "quota" in network["fault"] and network["calls_a_day"] > 0
        assert "Node 1: the quota" in tillwatch(gateway.config.parent, "doctor").stdout
    finally:
        node.meter.renew()
    with gateway.killed("watch dev-a"):
        pass
    assert Decimal(shop.wait_for(payment, "FILLED")["filled_amount"]) == 100


def test_a_payout_is_looked_for_and_found_among_a_payees_other_traffic(gateway, shop, chain, node):
    payee = new_address()

    def ask(asset, amount):
        payment = shop.quoted(amount, asset=asset, currency=asset)
        pay_and_confirm(chain, payment)
        eventually(lambda: shop.items("/settlement", reference_id=payment["reference_id"]))
        order = {"network": "dev-a", "asset": asset, "amount": amount, "address": payee}
        return eventually(lambda: shop.http.post("/payout", json=order).json().get("id"))

    def until_seen(payout_id, tx_hash):
        eventually(lambda: tx_hash in (shop.get(f"/payout/{payout_id}")["detail"] or ""))

    in_coin, in_token = ask("ETH", "0.1"), ask("USDC", "50")
    until_seen(in_coin, chain.pay(payee, "ETH", Decimal("0.1")))

    with gateway.killed("watch dev-a"):
        for _ in range(2 * OTHER_TRAFFIC_BLOCKS):
            chain.pay(payee, "USDC", Decimal("0.01"))
        tx_hash = chain.pay(payee, "USDC", Decimal(50))
        chain.mine(20)
        node.state_depth = 4
    until_seen(in_token, tx_hash)
    for payout_id in (in_coin, in_token):
        shop.post(f"/payout/{payout_id}/cancel")
    gateway.sql("DELETE FROM awaited_output")
