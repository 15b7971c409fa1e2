"""No single node can get an order shipped."""

from decimal import Decimal

import pytest

from tests.support.gateway import Gateway, new_database, section_for
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.faulty_node import Fault, FaultyNode
from tests.support.nodes.regtest import running_regtest
from tests.support.shop import pay, pay_and_confirm
from tests.support.waiting import eventually

LITECOIN = "litecoin-regtest"


@pytest.fixture(scope="module")
def chain():
    with running_chain("dev-a", 31337) as running:
        yield running


@pytest.fixture(scope="module")
def litecoin(tmp_path_factory):
    with running_regtest(tmp_path_factory.mktemp("litecoin")) as running:
        yield running


@pytest.fixture(scope="module")
def nodes(chain, litecoin):
    with (
        FaultyNode(chain.url) as first,
        FaultyNode(chain.url) as second,
        FaultyNode(litecoin.url) as core,
    ):
        yield first, second, core


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory, cluster, chain, litecoin, nodes):
    first, second, core = nodes
    networks = {
        "dev-a": section_for(chain, rpc_url=[first.url, second.url], require_second_opinion=True),
        LITECOIN: section_for(
            litecoin, rpc_url=[litecoin.url, core.url], second_opinion_seconds=0.5
        ),
    }
    with Gateway(tmp_path_factory.mktemp("opinions"), new_database(cluster), networks) as running:
        yield running


@pytest.fixture(autouse=True)
def _mended(nodes):
    yield
    for node in nodes:
        node.mend()


def opinions(gateway, payment):
    sql = "SELECT second_opinion, held_from FROM transfer WHERE payment_id = %s"
    return gateway.sql(sql, payment["reference_id"])


def inventing(node, chain, real, invented, with_log):
    """It shows a real transfer of USDC, and the balance, at another address."""
    real, invented = (each["quote"]["address"][2:].lower() for each in (real, invented))

    def on_call(method, params, ask):
        if method == "eth_call" and "to" not in params[0]:
            data = params[0]["data"].replace(real, 40 * "1").replace(invented, real)
            return node.ask(method, [{"data": data}, params[1]])
        if method == "eth_getLogs":
            swapped = "0x" + (invented if with_log else 40 * "1").zfill(64)
            return [{**log, "topics": [*log["topics"][:2], swapped]} for log in ask()]
        return ask()

    node.on_call = on_call


@pytest.mark.parametrize("with_log", [True, False])
def test_an_invented_deposit_is_stopped_with_an_alert_and_struck_out_once_nobody_shows_it(
    gateway, chain, nodes, with_log
):
    shop = gateway.add_store(fast_up_to_usd=Decimal(1000))
    real, invented = shop.quoted(), shop.quoted()
    inventing(nodes[0], chain, real, invented, with_log)
    pay_and_confirm(chain, real)
    eventually(lambda: opinions(gateway, invented) == [("contradicts", "fast")])
    if with_log:
        alert = eventually(
            lambda: [e for e in shop.items("/event") if e["event"] == "alert.nodes_disagree"]
        )
        assert [each["payment_id"] for each in alert] == [invented["reference_id"]]
    assert [each["status"] for each in shop.read(invented)["deposits"]] == ["confirming"]

    nodes[0].mend()
    chain.mine()
    shop.wait_for_deposits(invented, "orphaned")
    shop.wait_for(real, "FILLED")
    assert "payment.filled" not in shop.event_names(invented)


def test_invented_money_that_seemed_to_be_swept_does_not_come_back_as_a_surplus(
    gateway, shop, chain, nodes
):
    real, invented = shop.quoted(), shop.quoted()
    inventing(nodes[0], chain, real, invented, with_log=True)
    pay_and_confirm(chain, real)
    eventually(lambda: opinions(gateway, invented) == [("contradicts", "fast")])

    def honest_and_forgetful(method, params, ask):
        if method == "eth_call" and str(params[1]).startswith("0x"):
            raise Fault("missing trie node")
        return ask()

    nodes[1].on_request = lambda request: (503, b"")
    nodes[0].on_call = honest_and_forgetful
    chain.mine(2)
    outflows = "SELECT FROM outflow WHERE payment_id = %s"
    eventually(lambda: gateway.sql(outflows, invented["reference_id"]))
    for node in nodes:
        node.mend()
    shop.wait_for_deposits(invented, "orphaned")
    chain.mine(3)
    gateway.settle(chain)
    assert not gateway.sql(outflows, invented["reference_id"])
    assert [each["status"] for each in shop.read(invented)["deposits"]] == ["orphaned"]


def test_later_money_does_not_bear_out_an_invented_deposit(gateway, shop, chain, nodes):
    real, invented = shop.quoted(), shop.quoted()
    inventing(nodes[0], chain, real, invented, with_log=False)
    pay_and_confirm(chain, real, "50")
    eventually(lambda: opinions(gateway, invented) == [("contradicts", "fast")])
    pay_and_confirm(chain, invented, "50")
    head, refused = chain.rpc("eth_getBlockByNumber", "latest", False)["hash"], []

    def pruned(method, params, ask):
        if method == "eth_call" and params[1] not in ("latest", {"blockHash": head}):
            refused.append(params)
            raise Fault("missing trie node")
        return ask()

    nodes[1].on_call = pruned
    eventually(lambda: len(refused) > 2)
    assert opinions(gateway, invented) == [("contradicts", "fast")]
    for node in nodes:
        node.mend()
    chain.mine(3)
    shop.wait_for(invented, "PARTIALLY_FILLED")


def refuse_all(node):
    refused = []
    node.on_request = lambda request: refused.append(request) or (503, b"")
    return refused


def test_an_operator_can_demand_the_second_nodes_word(gateway, shop, chain, nodes):
    payment, refused = shop.quoted(), refuse_all(nodes[1])
    pay_and_confirm(chain, payment)
    eventually(lambda: len(refused) > 6)
    shop.wait_for_deposits(payment, "confirming")

    nodes[1].mend()
    nodes[1].on_call = lambda method, params, ask: (
        {**ask(), "hash": "0x" + 64 * "f", "transactions": [], "gasUsed": "0x0"}
        if method == "eth_getBlockByNumber" and params[1]
        else ask()
    )
    eventually(lambda: opinions(gateway, payment) == [("contradicts", "fast")])
    nodes[1].mend()
    shop.wait_for(payment, "FILLED")
    assert opinions(gateway, payment) == [("agrees", None)]


def test_silence_only_delays_a_deposit_and_takes_no_contradiction_back(
    gateway, shop, litecoin, nodes
):
    passed, stopped, later = (shop.quoted(network=LITECOIN, asset="LTC") for _ in range(3))
    refused = refuse_all(nodes[2])
    for payment in (passed, stopped):
        pay(litecoin, payment)
    litecoin.mine(3)
    shop.wait_for(passed, "FILLED")
    assert refused and opinions(gateway, passed) == [(None, None)]

    # No real node would deny it. Its reporter is in doubt from then on.
    eventually(lambda: opinions(gateway, stopped) == [(None, None)])
    gateway.sql(
        """
        UPDATE transfer SET second_opinion = 'contradicts', held_from = 'fast'
        WHERE payment_id = %s
        """,
        stopped["reference_id"],
    )
    pay(litecoin, later)
    litecoin.mine(3)
    shop.wait_for_deposits(later, "confirming")
    refused.clear()
    eventually(lambda: len(refused) > 15)
    assert opinions(gateway, stopped) == [("contradicts", "fast")]
    assert shop.read(later)["status"] == "PENDING"
    nodes[2].mend()
    shop.wait_for(later, "FILLED")
    eventually(lambda: opinions(gateway, stopped) == [("agrees", None)])
