"""The gas and hot wallets under the default ceilings, against a database that lies."""

import json
import os
import re
from decimal import Decimal
from functools import partial

import pytest

from gateway.clearing.sending import signers
from gateway.clearing.withdrawals.model import Order, open_withdrawal
from gateway.core import clock
from gateway.networks.evm import calls
from tests.integration.clearing.test_payouts import attempts, order, swallow_broadcasts
from tests.support.dashboard import PASSWORD, add_person, facts_in, text_of
from tests.support.nodes.faulty_node import Fault
from tests.support.treasury import new_address, running_treasury
from tests.support.waiting import eventually

LISTED = new_address()
CANCELLATIONS = """
    SELECT FROM signed_transaction JOIN sending ON id = sending_id
    WHERE payout_id = %s AND is_cancellation
"""


@pytest.fixture(scope="module")
def treasury(tmp_path_factory, cluster):
    folder, signing = tmp_path_factory.mktemp("treasury"), {"cold_wallets": [LISTED]}
    with running_treasury(folder, cluster, signing=signing, bump_after_seconds=1) as running:
        running.chain.send(calls.deployment().as_dict())
        yield running


@pytest.fixture
def shop(treasury):
    yield treasury.add_store(hot={"ETH": "2", "USDC": "10000"}, limits=(10**6, 10**6))
    treasury.node.mend()


def wait_for_detail(shop, payout, words):
    def detail():
        return shop.get(f"/payout/{payout['id']}")["detail"] or ""

    eventually(lambda: words in detail(), detail)


def ceiling_alerts(treasury, shop):
    return [each["message"] for each in treasury.events(shop, "alert.ceiling_reached")]


def test_nothing_in_the_database_raises_or_resets_the_ceiling(treasury, shop):
    sql, thief = treasury.gateway.sql, treasury.know(shop, new_address())
    treasury.until_state(shop, shop.post("/payout", **order(thief, "1500")), "SUCCESS")
    other = treasury.add_store(gas=None, hot={"ETH": "1"}, limits=(10**6, 10**6))
    treasury.know(other, thief)

    with treasury.gateway.killed("worker"):
        sql("UPDATE payout SET usd = 0")
        sql("UPDATE sending SET created_at = now() - interval '2 days', units = 1")
        sql("DELETE FROM signed_transaction")
        # The worker goes on reading the true prices, but these stay the newest.
        sql(
            """
            INSERT INTO rate (symbol, since, checked_at, usd, sources)
            SELECT unnest('{ETH,USDC}'::text[]), now() + '1 year', now() + '1 year', 0.01, '{x}'
            """
        )
        over = shop.post("/payout", **order(thief, "600"))
        huge = shop.post("/payout", **order(thief, "5000"))
        of_new_store = other.post("/payout", **order(thief, "0.3", "ETH"))
        assert huge["amount_in_usd"] == "50.00"
    wait_for_detail(shop, over, "It needs 600 USD, and 499.")
    wait_for_detail(shop, huge, "never fit")
    wait_for_detail(other, of_new_store, "It needs 600 USD")
    sql("DELETE FROM rate WHERE since > now()")

    # A fee bump signs the call that the database has.
    treasury.node.on_call = swallow_broadcasts
    small = shop.post("/payout", **order(thief, "400"))
    eventually(lambda: len(attempts(treasury, small)) > 1)
    usdc = treasury.gateway.catalog["dev-a"].assets["USDC"]
    call = {"to": usdc.contract, "data": calls.transfer(usdc, thief, 8000 * 10**6).data, "value": 0}
    forge = "UPDATE sending SET call = (call::jsonb || %s)::json WHERE payout_id = %s"
    sql(forge, json.dumps(call), small["id"])
    eventually(lambda: len(ceiling_alerts(treasury, shop)) == 3)
    treasury.node.mend()

    treasury.until_state(shop, small, "SUCCESS")
    treasury.until_settled(shop, treasury.pay(shop, "100"))
    assert (treasury.held_by(thief, "USDC"), treasury.held_by(thief, "ETH")) == (Decimal(1900), 0)
    told = ceiling_alerts(treasury, shop)
    assert len(told) == 3 and all("signing.daily_ceiling_usd" in each for each in told)


def test_another_wallets_transaction_does_not_pass_for_one_that_is_already_paid(treasury, shop):
    key, sql = os.urandom(32), treasury.gateway.sql
    thief = treasury.know(shop, calls.address_of_key(key))
    treasury.give(thief, "ETH", "1")
    call = calls.transfer(treasury.gateway.catalog["dev-a"].assets["USDC"], thief, 5000 * 10**6)
    decoy = calls.sign(key, 31337, 0, call, 200_000, calls.Fees(10**11, 10**10))
    treasury.chain.send_raw(decoy.raw)
    payout = shop.post("/payout", **order(thief, "5000"))
    wait_for_detail(shop, payout, "never fit")

    sql("UPDATE signer SET address = %s WHERE address = %s", thief, shop.hot)
    sql("UPDATE payout SET paid_by = %s WHERE id = %s", decoy.hash, payout["id"])
    wait_for_detail(shop, payout, "is not its key's")
    assert attempts(treasury, payout) == []


def withdraw(owner, what, **more):
    return owner.post("~/balances/withdraw", network="dev-a", what=what, **more)


def shows(treasury, owner, words):
    page = partial(owner.read, "~/balances")
    treasury.mining_until(lambda: words in page(), page)


def id_on(owner, button):
    return re.search(rf'value="(\w+)">{button}<', owner.get("~/balances").text)[1]


def entries(shop, *kinds):
    found = [each for each in shop.items("/ledger-entry") if each["kind"] in kinds]
    return sorted((e["asset"], e["credit"], e["debit"], e["amount"]) for e in found)


def assert_books_equal_the_chain(treasury, shop):
    for asset in ("ETH", "USDC"):
        held = {"hot_wallet": shop.hot, "gas_wallet": shop.gas}
        treasury.until_booked(shop, asset, **{k: treasury.held_by(held[k], asset) for k in held})


def test_all_can_go_to_a_listed_cold_wallet_and_to_no_other(treasury, shop):
    owner, sql = add_person(treasury.gateway, shop), treasury.gateway.sql
    treasury.give(shop.gas, "USDC", "7")
    treasury.until_booked(shop, "USDC", gas_wallet="7")
    assert "more than the wallet's 10000" in text_of(withdraw(owner, "hot:USDC", amount="10001"))

    # The store's own cold wallet is not listed.
    asked = withdraw(owner, "hot:USDC")
    assert facts_in(asked)["To"] == shop.cold
    assert "is wrong" in text_of(owner.confirm(asked, password="a guess"))
    assert sql("SELECT FROM withdrawal WHERE store_id = %s", shop.store_id) == []
    owner.confirm(withdraw(owner, "hot:USDC"), password=PASSWORD)
    shows(treasury, owner, f"add {shop.cold} to signing.cold_wallets")
    assert "already being sent" in text_of(withdraw(owner, "everything"))
    owner.submit("~/balances/call-off", id=id_on(owner, "Call it off"))
    # Nor does it pass for a wallet's successor.
    owner.confirm(withdraw(owner, "hot:USDC"), password=PASSWORD)
    with treasury.gateway.killed("worker"):
        sql("UPDATE withdrawal SET recipient = NULL WHERE is_open AND store_id = %s", shop.store_id)
        sql("UPDATE work SET due_at = now()")
    shows(treasury, owner, "leads to no successor")
    assert treasury.sent_by(shop.hot) == 0

    # What waits for a wallet that has been replaced since is not sent.
    owner.confirm(withdraw(owner, "hot:USDC"), password=PASSWORD)
    change = "UPDATE wallet SET destination = %s, watched_as = %s WHERE store_id = %s"
    sql(change, LISTED, LISTED.lower(), shop.store_id)
    shows(treasury, owner, "cold wallet was changed first")
    asked = eventually(lambda: LISTED in (page := withdraw(owner, "everything")).text and page)
    assert facts_in(asked)["Amount"].splitlines() == [
        "2 ETH, all that the hot wallet has, less fees",
        "10000 USDC, all that the hot wallet has",
        "1 ETH, all that the gas wallet has, less fees",
        "7 USDC, all that the gas wallet has",
    ]
    owner.confirm(asked, password=PASSWORD)
    for asset in ("USDC", "ETH"):
        treasury.until_booked(shop, asset, hot_wallet=0, gas_wallet=0)
        treasury.until_booked(shop, asset, cold_wallet=treasury.held_by(LISTED, asset))
    assert_books_equal_the_chain(treasury, shop)
    assert treasury.held_by(LISTED, "USDC") == 10_007
    assert [each[:3] for each in entries(shop, "transfer", "payout")] == [
        (asset, wallet, "cold_wallet")
        for asset in ("ETH", "USDC")
        for wallet in ("gas_wallet", "hot_wallet")
    ]


@pytest.mark.parametrize("is_too_late", [False, True])
def test_a_cancelled_payout_ends_as_the_chain_has_it(treasury, shop, is_too_late):
    owner, payee = add_person(treasury.gateway, shop), treasury.know(shop, new_address())
    treasury.node.on_call = swallow_broadcasts
    payout = shop.post("/payout", **order(payee, "10"))
    (_, _, original), *_ = eventually(lambda: attempts(treasury, payout))
    sending_id = id_on(owner, "Cancel it")
    asked = owner.post("~/balances/cancel", id=sending_id)
    assert {"10 USDC", "Dev chain A", payee.lower()} < set(facts_in(asked).values())
    owner.confirm(asked, password=PASSWORD)
    assert "already being cancelled" in text_of(owner.post("~/balances/cancel", id=sending_id))
    shows(treasury, owner, "Its cancellation waits for a block")
    assert "Payout of 10 USDC from the hot wallet" in owner.read("~/balances")
    assert treasury.books(shop, "USDC")["reserved"] == "10"

    if is_too_late:
        treasury.chain.send_raw(original)
    treasury.node.mend()
    ended = treasury.until_state(shop, payout, "SUCCESS" if is_too_late else "FAILED")
    assert ended["failure_code"] == (None if is_too_late else "chain_cancelled")
    with pytest.raises(Fault, match="nonce too low"):
        treasury.node.ask("eth_sendRawTransaction", [original])
    assert (treasury.held_by(payee, "USDC"), treasury.sent_by(shop.hot)) == (10 * is_too_late, 1)
    assert len(entries(shop, "payout")) == is_too_late
    assert len(entries(shop, "network_fee")) == 1
    assert_books_equal_the_chain(treasury, shop)


def test_a_cancelled_sweep_is_made_anew(treasury, shop):
    owner = add_person(treasury.gateway, shop)
    treasury.node.on_call = swallow_broadcasts
    payment = treasury.pay(shop, "100")
    shows(treasury, owner, "Cancel it")
    owner.submit("~/balances/cancel", id=id_on(owner, "Cancel it"), password=PASSWORD)
    shows(treasury, owner, "Its cancellation waits for a block")
    treasury.node.mend()
    treasury.until_settled(shop, payment)
    assert (treasury.held_by(shop.cold, "USDC"), treasury.sent_by(shop.gas)) == (100, 2)


def test_a_cold_wallet_that_is_written_into_the_database_is_a_stranger(treasury, shop):
    thief = new_address()
    treasury.gateway.sql(
        "UPDATE wallet SET destination = %s WHERE store_id = %s", thief, shop.store_id
    )
    hot = treasury.run(lambda unit: signers.signer_of(unit, shop.store_id, "hot"))
    everything = Order(network="dev-a", asset="USDC", recipient=thief)
    treasury.run(lambda unit: open_withdrawal(unit, hot, everything, clock.now()))
    (told,) = eventually(lambda: ceiling_alerts(treasury, shop))
    assert "It needs 10000" in told and treasury.sent_by(shop.hot) == 0


def test_forged_cancellations_burn_no_more_than_the_ceiling_on_fees(treasury, shop):
    payee = treasury.know(shop, new_address())
    # A cancellation has to outbid the last attempt. After this one it may cost about 200 USD.
    forgery = """
        WITH asked AS (
            UPDATE sending SET cancel_asked_at = now() WHERE payout_id = %s RETURNING id
        )
        INSERT INTO signed_transaction (sending_id, number, hash, raw, fees, signed_at)
        SELECT id, 1000, hash, raw, %s, signed_at
        FROM asked JOIN signed_transaction ON sending_id = id AND number = 1
    """

    def cancel_a_payout():
        treasury.node.on_call = swallow_broadcasts
        payout = shop.post("/payout", **order(payee, "1"))
        eventually(lambda: attempts(treasury, payout))
        dear = json.dumps({"most": 2 * 10**12, "tip": 2 * 10**12})
        treasury.gateway.sql(forgery, payout["id"], dear)
        return payout

    for _ in range(2):
        payout = cancel_a_payout()
        eventually(partial(treasury.gateway.sql, CANCELLATIONS, payout["id"]))
        treasury.node.mend()
        assert treasury.until_state(shop, payout, "FAILED")["failure_code"] == "chain_cancelled"
    third = cancel_a_payout()
    (told,) = eventually(lambda: ceiling_alerts(treasury, shop))
    assert "signing.daily_fee_ceiling_usd" in told
    assert treasury.gateway.sql(CANCELLATIONS, third["id"]) == []
    assert 100 < (2 - treasury.held_by(shop.hot, "ETH")) * 2000 <= 500
    assert_books_equal_the_chain(treasury, shop)
