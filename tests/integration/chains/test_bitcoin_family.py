"""The same scenarios on a real regtest node, by its RPC and by way of Esplora's API."""

import re
from decimal import Decimal

import pytest

from tests.support.dashboard import add_person, facts_in, text_of
from tests.support.gateway import Gateway, new_database
from tests.support.nodes.esplora_server import EsploraServer
from tests.support.nodes.regtest import PROGRAMS, new_wallet, running_regtest
from tests.support.shop import pay
from tests.support.waiting import eventually

RATES = {
    "fixed": {"LTC/USD": "100", "BTC/USD": "100"},
    "sources": [],
}


@pytest.fixture(scope="module", params=PROGRAMS)
def chain(request, tmp_path_factory):
    with running_regtest(tmp_path_factory.mktemp("node"), request.param, "-prune=1") as running:
        yield running


@pytest.fixture(scope="module", params=["rpc", "esplora"])
def shared_gateway(request, tmp_path_factory, cluster, chain):
    section = {**chain.config_section(3, 1), "poll_seconds": 0.2, "reconcile_seconds": 3600}
    with EsploraServer(chain) as esplora:
        if request.param == "esplora":
            del section["rpc_url"]
            section.update(esplora_url=esplora.url, esplora_requests_per_hour=10**7)
        folder, networks = tmp_path_factory.mktemp("gateway"), {chain.name: section}
        with Gateway(folder, new_database(cluster), networks, rates=RATES) as running:
            yield running


@pytest.fixture
def shop(gateway, chain):
    shop = gateway.add_store({chain.name: new_wallet()})
    coin = gateway.catalog[chain.name].coin.symbol
    shop.order = lambda amount="100", **fields: shop.quoted(amount, chain.name, coin, **fields)
    yield shop
    chain.mine()
    # An Esplora watcher would go on asking about them.
    for payment in shop.items("/payment"):
        shop.http.post(shop.path(payment, "/cancel"))


def test_a_payment_is_seen_in_the_mempool_and_fills_after_three_blocks(
    gateway, shop, receiver, chain
):
    payment = shop.order("19.99")
    quote = payment["quote"]
    assert quote["uri"].endswith(f"coin:{quote['address']}?amount=0.1999")
    tx_hash = pay(chain, payment)
    seen = shop.wait_for_deposits(payment, "seen")
    assert (seen["confirming_amount"], seen["deposits"][0]["tx_hash"]) == ("19.99", tx_hash)
    spend = chain.rpc("getrawtransaction", tx_hash, True)["vin"][0]
    spent = chain.rpc("gettxout", spend["txid"], spend["vout"], False)["scriptPubKey"]["hex"]
    assert chain.rpc("validateaddress", seen["deposits"][0]["sender"])["scriptPubKey"] == spent
    assert shop.http.post(shop.path(payment, "/cancel")).status_code == 409

    chain.mine(2)
    gateway.settle(chain)
    assert shop.read(payment)["deposits"][0]["confirmations"] == 2
    chain.mine()
    (deposit,) = receiver.wait_for("payment.filled", payment)["deposits"]
    assert (deposit["id"], deposit["block_hash"]) == (
        seen["deposits"][0]["id"],
        chain.block_of(tx_hash),
    )


def test_a_fee_bump_counts_once_and_keeps_its_first_seen_time(gateway, shop, chain):
    payment = shop.order("1")
    first = pay(chain, payment)
    (before,) = shop.wait_for_deposits(payment, "seen")["deposits"]
    gateway.expire_now(payment)
    bumped = chain.rpc("bumpfee", first)["txid"]
    waiting = shop.wait_until(payment, lambda current: current["deposits"][0]["tx_hash"] == bumped)
    assert (waiting["status"], waiting["confirming_amount"]) == ("PENDING", "1.00")

    chain.mine(3)
    (after,) = shop.wait_for(payment, "FILLED")["deposits"]
    assert (after["id"], after["amount"], after["late"]) == (before["id"], "0.01", False)


def test_a_transfer_replaced_by_a_payment_to_self_restores_the_amount_due(gateway, shop, chain):
    payment = shop.order("1")
    tx_hash = pay(chain, payment)
    assert shop.wait_for_deposits(payment, "seen")["quote"]["amount"] == "0"
    chain.rpc("sendrawtransaction", chain.rival_of(tx_hash))
    chain.mine(2)
    gateway.settle(chain)
    assert shop.read(payment)["deposits"][0]["status"] == "seen"
    chain.mine()
    assert shop.wait_for_deposits(payment, "orphaned")["quote"]["amount"] == "0.01"
    assert set(shop.event_names(payment)) == {"payment.created", "payment.progress"}


def pay_from(chain, parent, payment):
    """With the one output of an unconfirmed transaction."""
    quote, inputs = payment["quote"], [{"txid": parent, "vout": 0}]
    draft = chain.rpc("createrawtransaction", inputs, {quote["address"]: quote["amount"]})
    funded = chain.rpc("fundrawtransaction", draft, {"changePosition": 0})["hex"]
    return chain.rpc("sendrawtransaction", chain.rpc("signrawtransactionwithwallet", funded)["hex"])


def test_a_transfer_falls_with_a_replaced_ancestor_and_outlives_one_that_is_mined(
    gateway, shop, chain
):
    lost, kept = shop.order("10"), shop.order("20")
    to_self = chain.rpc("createrawtransaction", [], {chain.rpc("getnewaddress"): "1"})
    funded = chain.rpc("fundrawtransaction", to_self, {"changePosition": 1})["hex"]
    signed = chain.rpc("signrawtransactionwithwallet", funded)["hex"]
    parent = chain.rpc("sendrawtransaction", signed)
    pay_from(chain, pay_from(chain, parent, lost), lost)
    shop.wait_for_deposits(lost, "seen", "seen")
    rival = chain.rpc("sendrawtransaction", chain.rival_of(parent))
    pay_from(chain, pay_from(chain, rival, {"quote": kept["quote"] | {"amount": "0.1"}}), kept)
    shop.wait_for_deposits(kept, "seen", "seen")
    chain.rpc("generateblock", chain.rpc("getnewaddress"), [rival])
    chain.mine_without_mempool(5)

    assert shop.wait_for_deposits(lost, "orphaned", "orphaned")["quote"]["amount"] == "0.1"
    assert 'data-situation="send"' in shop.http.get(lost["url"]).text
    assert shop.post(shop.path(lost, "/cancel"))["status"] == "CANCELLED"
    gateway.settle(chain)
    assert shop.wait_for_deposits(kept, "seen", "seen")["confirming_amount"] == "30.00"


def test_a_transaction_that_leaves_the_mempool_and_returns_counts_once(gateway, shop, chain):
    payment = shop.order()
    tx_hash = pay(chain, payment)
    raw = chain.rpc("getrawtransaction", tx_hash)
    shop.wait_for_deposits(payment, "seen")
    # A rival in a block pushes it out. That block goes, and the rival is too early to come back.
    first = chain.rpc("generateblock", chain.rpc("getnewaddress"), [])["hash"]
    rival = chain.rival_of(tx_hash, after_height=chain.height)
    chain.rpc("generateblock", chain.rpc("getnewaddress"), [rival])
    chain.rpc("invalidateblock", first)
    chain.mine_without_mempool(2)
    assert chain.rpc("getrawmempool") == []

    an_hour_passes = """
        UPDATE transfer SET unknown_since = unknown_since - interval '1 hour'
        WHERE tx_hash = %s AND unknown_since IS NOT NULL AND displaced_height IS NULL
        RETURNING payment_id
    """
    gateway.settle(chain)
    eventually(lambda: gateway.sql(an_hour_passes, tx_hash))
    gateway.sql("UPDATE payment SET review_at = now() WHERE id = %s", payment["reference_id"])
    shop.wait_for_deposits(payment, "orphaned")

    chain.rpc("sendrawtransaction", raw)
    shop.wait_for_deposits(payment, "seen")
    chain.mine(3)
    assert len(shop.wait_for(payment, "FILLED")["deposits"]) == 1


def test_one_transaction_pays_three_payments_one_of_them_in_two_halves(shop, chain):
    payments = [shop.order() for _ in range(3)]
    a, b, c = (
        chain.rpc("validateaddress", each["quote"]["address"])["scriptPubKey"] for each in payments
    )
    # The node's RPC will not put one address in twice, so a stand-in is swapped for it.
    stand_in = chain.rpc("validateaddress", chain.rpc("getnewaddress", "", "bech32"))
    outputs = [
        {each["quote"]["address"]: amount}
        for each, amount in zip(payments, ["1", "1", "0.5"], strict=True)
    ]
    draft = chain.rpc("createrawtransaction", [], [*outputs, {stand_in["address"]: "0.5"}])
    funded = chain.rpc("fundrawtransaction", draft)["hex"].replace(stand_in["scriptPubKey"], c)
    chain.rpc("sendrawtransaction", chain.rpc("signrawtransactionwithwallet", funded)["hex"])
    assert (funded.count(a), funded.count(b), funded.count(c)) == (1, 1, 2)
    shop.wait_for_deposits(payments[2], "seen", "seen")

    chain.mine(3)
    deposits = [
        each for payment in payments for each in shop.wait_for(payment, "FILLED")["deposits"]
    ]
    assert [each["amount"] for each in deposits] == ["1", "1", "0.5", "0.5"]
    assert len({each["id"] for each in deposits}) == 4


def test_a_reorg_that_moves_a_deposit_restarts_its_confirmations(gateway, shop, chain):
    payment = shop.order()
    tx_hash = pay(chain, payment)
    chain.mine(2)
    shop.wait_for_deposits(payment, "confirming")
    chain.rpc("invalidateblock", chain.block_of(tx_hash))
    chain.mine_without_mempool(6)
    gateway.settle(chain)
    # The node still has it, so no depth of the new branch orphans it.
    assert shop.read(payment)["deposits"][0]["status"] == "seen"
    chain.mine()
    assert shop.wait_for_deposits(payment, "confirming")["deposits"][0]["confirmations"] == 1
    chain.mine(2)
    assert len(shop.wait_for(payment, "FILLED")["deposits"]) == 1


def test_a_deposit_moved_far_along_the_new_branch_is_not_taken_for_lost(gateway, shop, chain):
    payment = shop.order()
    tx_hash = pay(chain, payment)
    chain.mine(3)
    shop.wait_for(payment, "FILLED")
    with gateway.killed(f"watch {chain.name}"):
        chain.rpc("invalidateblock", chain.block_of(tx_hash))
        chain.mine_without_mempool(30)
        chain.mine(3)
    gateway.settle(chain)
    assert shop.wait_for_deposits(payment, "confirmed")["status"] == "FILLED"


def test_a_double_spend_after_the_fill_reverses_the_payment(shop, receiver, chain):
    payment = shop.order()
    tx_hash = pay(chain, payment)
    chain.mine(3)
    receiver.wait_for("payment.filled", payment)
    chain.reorg_away(chain.block_of(tx_hash), tx_hash)
    assert receiver.wait_for("payment.reversed", payment)["filled_amount"] == "0.00"
    assert shop.follow_ups(payment) == [("reversed", 100)]


def test_a_coinbase_fills_only_once_it_is_mature(gateway, shop, chain):
    payment = shop.order("1")
    chain.rpc("generatetoaddress", 1, payment["quote"]["address"])
    chain.mine(98)
    gateway.settle(chain)
    (deposit,) = shop.read(payment)["deposits"]
    assert (deposit["status"], deposit["confirmations"], deposit["required_confirmations"]) == (
        "confirming",
        99,
        100,
    )
    chain.mine()
    shop.wait_for(payment, "OVER_FILLED")


def test_an_unpaid_payment_expires_and_money_long_after_is_booked_to_it(gateway, shop, chain):
    payment = shop.order(expires_in_seconds=1)
    shop.wait_for(payment, "CANCELLED")
    with gateway.killed(f"watch {chain.name}"):
        sql = "UPDATE payment SET expires_at = now() - interval '90 days' WHERE id = %s"
        gateway.sql(sql, payment["reference_id"])
    pay(chain, payment)
    chain.mine(3)
    assert shop.wait_for_deposits(payment, "confirmed")["deposits"][0]["late"]
    assert shop.follow_ups(payment) == [("late", 100)]


def test_a_missed_deposit_is_found_by_its_hash(gateway, shop, chain):
    payment = shop.order()
    with gateway.killed("worker"):
        tx_hash = pay(chain, payment)
        chain.mine(3)
        eventually(lambda: shop.network(chain.name)["height"] == chain.height)
        gateway.sql("DELETE FROM transfer WHERE payment_id = %s", payment["reference_id"])
    for _ in range(2):
        asked = shop.post("/transaction-check", network=chain.name, tx_hash=tx_hash)
    eventually(lambda: shop.get(f"/transaction-check/{asked['id']}")["status"] == "checked")
    assert shop.wait_for(payment, "FILLED")["filled_amount"] == "100.00"


def test_old_coins_never_fill_a_new_payment(gateway, shop, chain):
    (wallet,) = shop.items("/wallet")
    (address,) = chain.rpc("deriveaddresses", wallet["destination"], [0, 0])
    tx_hash = chain.pay(address, "", Decimal(1))
    chain.mine(3)
    gateway.settle(chain)

    payment = shop.order()
    assert payment["quote"]["address"] == address
    shop.post("/transaction-check", network=chain.name, tx_hash=tx_hash)
    assert eventually(lambda: shop.follow_ups(payment)) == [("predates_payment", 100)]
    assert shop.read(payment) == payment


class Refunding:
    """A payment of one coin, and the merchant who refunds parts of it from the node's wallet."""

    def __init__(self, gateway, shop, chain):
        self.shop, self.chain = shop, chain
        payment = shop.order()
        pay(chain, payment)
        chain.mine(3)
        self.reference_id = shop.wait_for(payment, "FILLED")["reference_id"]
        self.person = add_person(gateway, shop, "operator")
        self.until_books_have("1")

    def ask(self, amount, payer=None):
        order = {"amount": amount, "address": payer or self.chain.rpc("getnewaddress")}
        return self.shop.post("/refund", reference_id=self.reference_id, **order)

    def pay(self, refund):
        return self.chain.pay(refund["address"], "", Decimal(refund["amount"]))

    def until(self, refund, **wanted):
        def read():
            return self.shop.get(f"/refund/{refund['id']}")

        return eventually(lambda: (now := read()).items() >= wanted.items() and now, read)

    def until_books_have(self, amount):
        def booked():
            return [each["cold_wallet"] for each in self.shop.items("/balance")]

        eventually(lambda: booked() == [amount], booked)

    def assert_left(self, amount):
        order = {"reference_id": self.reference_id, "amount": "2"}
        assert f" {amount} " in self.shop.http.post("/refund", json=order).json()["detail"]

    def alerts(self, kind):
        return [each for each in self.shop.items("/event") if each["event"] == f"alert.{kind}"]

    def cancel(self, refund):
        return self.shop.http.post(f"/refund/{refund['id']}/cancel", json={})


@pytest.fixture
def refunding(gateway, shop, chain):
    return Refunding(gateway, shop, chain)


def test_a_refund_is_sent_from_the_mempool_on_and_follows_its_transaction(refunding, chain):
    refund = refunding.ask("0.1234")
    page = f"~/payouts/{refund['id']}"
    first = refunding.pay(refund)
    refunding.until(refund, state="SETTLING", tx_hash=first, uri=None)
    shown = refunding.person.read(page)
    assert "Sent" in shown and "amount=" not in shown and "Cancel it" not in shown
    assert refunding.cancel(refund).json()["code"] == "already_sent"

    bumped = chain.rpc("bumpfee", first)["txid"]
    eventually(lambda: bumped in refunding.person.read(page).partition("Details")[0])
    assert len(refunding.alerts("payout_waiting")) == 1

    chain.rpc("sendrawtransaction", chain.rival_of(bumped))
    dropped = refunding.until(refund, state="AWAITING_WALLET", tx_hash=None, uri=refund["uri"])
    assert f"{bumped} was dropped or replaced" in dropped["detail"]
    assert len(refunding.alerts("payout_waiting")) == 2

    chain.mine()
    last = refunding.pay(refund)
    chain.mine(3)
    refunding.until(refund, state="SUCCESS", tx_hash=last)
    refunding.until_books_have("0.8766")

    chain.reorg_away(chain.block_of(last), last)
    refunding.until(refund, state="SUCCESS", reorged=True, uri=refund["uri"])
    assert "No longer confirmed" in refunding.person.read(page)
    refunding.until_books_have("1")
    refunding.assert_left("0.8766")
    again = refunding.pay(refund)
    chain.mine(3)
    refunding.until(refund, reorged=False, tx_hash=again, uri=None)
    refunding.until_books_have("0.8766")
    assert refunding.alerts("payout_repeated") == []


def test_a_payment_that_one_node_has_denied_is_found_again(gateway, refunding):
    refund = refunding.ask("0.1")
    tx_hash = refunding.pay(refund)
    refunding.until(refund, state="SETTLING")
    gateway.sql("UPDATE seen_output SET unknown_since = now() WHERE tx_hash = %s", tx_hash)
    denied = "SELECT unknown_since FROM seen_output WHERE tx_hash = %s"
    eventually(lambda: gateway.sql(denied, tx_hash) == [(None,)])
    refunding.until(refund, state="SETTLING", tx_hash=tx_hash, uri=None)


def test_a_second_payment_of_nearly_the_amount_is_told_and_offered(refunding, chain):
    refund, person = refunding.ask("0.1234"), refunding.person
    refunding.until(refund, tx_hash=refunding.pay(refund))
    rounded = chain.pay(refund["address"], "", Decimal("0.1235"))
    (alert,) = eventually(lambda: refunding.alerts("payout_repeated"))
    assert f"may have been paid again: 0.1235 {refund['asset']}" in alert["message"]
    chain.mine(3)
    refunding.until_books_have("0.8766")
    page = f"~/payouts/{refund['id']}"
    assert rounded in person.read(page)
    person.submit(f"{page}/paid", tx_hash=rounded)
    refunding.until_books_have("0.7531")
    refunding.assert_left("0.7531")
    # The payment lists both, and each leads to the refund's page.
    listed = person.get(f"~/payments/{refund['reference_id']}").text
    assert re.findall(r'class="lead" href="[^"]*/payouts/(\w+)', listed) == [refund["id"]] * 2


def test_a_second_payment_and_one_of_a_cancelled_refund_are_told_and_booked(refunding, chain):
    twice, cancelled = refunding.ask("0.1"), refunding.ask("0.2")
    assert refunding.cancel(cancelled).json()["state"] == "FAILED"
    first = refunding.pay(twice)
    refunding.until(twice, tx_hash=first)
    second, stray = refunding.pay(twice), refunding.pay(cancelled)
    # Others may pay the payee too.
    chain.pay(twice["address"], "", Decimal("0.3"))
    chain.mine(3)
    refunding.until_books_have("0.6")
    refunding.assert_left("0.6")
    told = {each["payout_id"]: each["message"] for each in refunding.alerts("payout_repeated")}
    assert second in told.pop(twice["id"]) and stray in told.pop(cancelled["id"]) and not told

    person, page = refunding.person, f"~/payouts/{cancelled['id']}"
    repeat = re.search(r'name="payment" value="(\w+)"', person.get(page).text)[1]
    person.submit(f"{page}/disown", payment=repeat)
    refunding.until_books_have("0.8")
    refunding.assert_left("0.8")

    # The second payment was meant as another refund, which is entered only now.
    later = refunding.ask("0.1", twice["address"])
    assert "counts for" in text_of(person.post(f"~/payouts/{later['id']}/paid", tx_hash=first))
    person.submit(f"~/payouts/{later['id']}/paid", tx_hash=second)
    refunding.until(later, state="SUCCESS", tx_hash=second)
    refunding.until_books_have("0.8")
    refunding.assert_left("0.8")


def test_what_was_paid_before_it_was_entered_can_be_recorded(gateway, refunding, chain):
    person, payers = refunding.person, [chain.rpc("getnewaddress") for _ in range(2)]
    mined = chain.pay(payers[0], "", Decimal("0.1235"))
    chain.mine(3)
    height = chain.height - 2
    unmined = chain.pay(payers[1], "", Decimal("0.1235"))
    gateway.settle(chain)
    refunds = [refunding.ask("0.1234", payer) for payer in payers]

    def look_up(refund, tx_hash, outcome, **more):
        asked = person.post(f"~/payouts/{refund['id']}/paid", tx_hash=tx_hash, **more)
        if asked.is_redirect:
            eventually(lambda: outcome in text_of(person.follow(asked)))

    look_up(refunds[0], 64 * "a", "does not find that transaction")
    look_up(refunds[0], unmined, "no payment to this address")
    # Core finds a mined one by its hash only while one of its outputs is unspent.
    look_up(refunds[0], mined, "Is this its payment?", block_height=height)
    look_up(refunds[1], unmined, "Is this its payment?")
    for refund, tx_hash in zip(refunds, (mined, unmined), strict=True):
        question = person.post(f"~/payouts/{refund['id']}/paid", tx_hash=tx_hash)
        facts = facts_in(question)
        assert (facts["Amount"][:7], facts["To"]) == ("0.1235 ", refund["address"])
        person.confirm(question)
        refunding.until(refund, tx_hash=tx_hash, amount="0.1235", asked_amount="0.1234", uri=None)
    chain.mine(3)
    refunding.until_books_have("0.753")
    refunding.assert_left("0.753")
