"""Refunds and payouts, from the request to the chain."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from decimal import Decimal

import httpx
import pytest

from gateway.clearing.audit.chains import Report
from gateway.clearing.audit.payments import payment_faults
from gateway.clearing.audit.wallet_payouts import audit_wallet_payouts
from gateway.clearing.payouts import own_wallet
from gateway.clearing.sending import signers
from gateway.core import clock
from gateway.demo.dev_chain import call_data
from gateway.infra.host.settings import Settings
from gateway.infra.net.outbound import HttpClient
from gateway.networks.evm import calls
from gateway.payments.service import Payments
from gateway.stores.stores import load_store
from tests.support.dashboard import PASSWORD, add_person, facts_in, secret_in, text_of
from tests.support.nodes.faulty_node import Fault
from tests.support.shop import Shop, pay
from tests.support.treasury import LITECOIN, new_address, running_treasury
from tests.support.waiting import eventually
from watchers.bitcoin.core import CoreSource

FLOAT = {"ETH": "1", "USDC": "1000"}


@pytest.fixture(scope="module")
def treasury(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("treasury")
    section = {"bump_after_seconds": 1, "sweep_threshold_usd": 10**9}
    with running_treasury(folder, cluster, litecoin=True, **section) as running:
        yield running


@pytest.fixture(autouse=True)
def _mended(treasury):
    yield
    treasury.node.mend()


@pytest.fixture
def shop(treasury):
    return treasury.add_store(gas=None, hot=FLOAT)


def order(address, amount="100", asset="USDC", network="dev-a"):
    return {"network": network, "asset": asset, "amount": amount, "address": address}


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def refusal(shop, path, **body):
    reply = shop.http.post(path, json=body)
    assert reply.is_client_error, reply.text
    return f"{reply.json()['code']}: {reply.json()['detail']}"


def claim(refund, address):
    return httpx.post(
        refund["claim_url"], data={"address": address}, trust_env=False, follow_redirects=True
    )


def attempts(treasury, payout):
    sql = """
        SELECT serial, hash, raw FROM sending JOIN signed_transaction ON sending_id = sending.id
        WHERE payout_id = %s ORDER BY number
    """
    return treasury.gateway.sql(sql, payout["id"])


def send_as_hot_wallet(treasury, shop, call, nonce):
    """As a gateway that was lost would have, or a thief."""
    signer = treasury.run(lambda unit: signers.signer_of(unit, shop.store_id, "hot"))
    key = signers.key_of(signer, treasury.vault("signing"))
    signed = calls.sign(key, 31337, nonce, call, 200_000, calls.Fees(10**11, 10**10))
    treasury.chain.send_raw(signed.raw)
    return signed.hash


def swallow_broadcasts(method, params, ask):
    return "0x" if method == "eth_sendRawTransaction" else ask()


def test_two_approvals_a_lost_reply_a_kill_and_a_fee_bump_pay_once(treasury, shop):
    payee, seen = new_address(), []
    payout = shop.post("/payout", **order(payee, "600"))
    assert (payout["state"], payout["amount_in_usd"]) == ("AWAITING_APPROVAL", "600.00")

    def lose_the_reply(method, params, ask):
        if method != "eth_sendRawTransaction":
            return ask()
        seen.append(params[0] in [raw for *_, raw in attempts(treasury, payout)])
        ask()
        raise Fault("upstream connection reset")

    treasury.node.on_call = lose_the_reply
    people = [treasury.approver(shop), treasury.approver(shop)]
    with treasury.not_mining():
        path = f"~/payouts/{payout['id']}/approve"
        asked = [(person, person.post(path)) for person in people]
        assert facts_in(asked[0][1])["Amount"] == "600 USDC"
        replies = at_once(*[lambda p=p, q=q: p.confirm(q, code=p.totp.now()) for p, q in asked])
        assert sorted(reply.status_code for reply in replies) == [303, 409]
        eventually(lambda: seen)
        with treasury.gateway.killed("worker"):
            before = len(attempts(treasury, payout))
        eventually(lambda: len(attempts(treasury, payout)) > before)
        assert "already_sent" in refusal(shop, f"/payout/{payout['id']}/cancel")
    paid = treasury.until_state(shop, payout, "SUCCESS")

    assert all(seen), "bytes were broadcast before they were stored"
    assert {nonce for nonce, *_ in attempts(treasury, payout)} == {0}
    assert paid["tx_hash"] in [tx_hash for _, tx_hash, _ in attempts(treasury, payout)]
    assert (treasury.held_by(payee, "USDC"), treasury.sent_by(shop.hot)) == (600, 1)
    assert treasury.books(shop, "USDC")["hot_wallet"] == "400"
    assert Decimal(treasury.books(shop, "ETH")["hot_wallet"]) == treasury.held_by(shop.hot, "ETH")
    told = treasury.events(shop, "payout.")
    assert [(each["event"][7:], each["payout"]["sequence"]) for each in told] == [
        *[("created", 1), ("awaiting_approval", 1)],
        *[("progress", 2), ("progress", 3), ("progress", 4), ("succeeded", 5)],
    ]


def test_approval_takes_a_second_person_with_a_fresh_code(treasury, shop):
    asker, other = treasury.approver(shop, "owner"), treasury.approver(shop)
    place = {"place": "dev-a USDC", "amount": "1", "address": new_address()}
    own = asker.submit("~/payouts/new", **place).headers["location"].split("/")[-1].split("?")[0]
    path = f"~/payouts/{own}/approve"
    assert "did not ask for it" in text_of(asker.post(path, code=asker.totp.now()))
    assert other.confirm(other.post(path), code="000000").status_code == 401
    assert "Turn on two-step" in text_of(add_person(treasury.gateway, shop).post(path))

    treasury.gateway.sql(
        "UPDATE api_key SET created_by = %s WHERE store_id = %s", other.email, shop.store_id
    )
    by_key = shop.post("/payout", **order(new_address(), "1"))
    reply = other.post(f"~/payouts/{by_key['id']}/approve", code=other.totp.now())
    assert "did not ask for it" in text_of(reply)

    other.submit(f"~/payouts/{own}/cancel", reason="Not ours")
    assert shop.get(f"/payout/{own}")["failure_code"] == "rejected"
    assert (treasury.books(shop, "USDC")["reserved"], treasury.sent_by(shop.hot)) == ("1", 0)


def test_a_bad_payout_gets_a_clear_refusal_and_reserves_nothing(treasury, shop):
    good = treasury.know(shop, "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed")
    litecoin = treasury.litecoin.rpc("getnewaddress", "", "bech32")
    deposit_address = shop.quoted()["quote"]["address"]
    mistyped = litecoin[:-1] + ("q" if litecoin[-1] != "q" else "p")
    cases = [
        (order(good.replace("aA", "AA")), "wrong checksum"),
        (order(litecoin), "another network's"),
        (order(f"ethereum:{good}@1"), "is for chain 1"),
        (order(treasury.tokens["USDT"]), "contract of USDT"),
        (order("0x" + 40 * "0"), "nobody can spend"),
        (order(deposit_address), "gateway's own"),
        (order(shop.gas), "gateway's own"),
        (order(good, "0.999999999", "ETH"), "to pay the fee"),
        (order(good, "1000.01"), "insufficient_balance: The hot wallet has 1000 USDC"),
        (order(good, "1200"), f"Send 200 USDC to {shop.hot}, or pay from your own"),
        (order(litecoin, "1", "LTC", LITECOIN) | {"paid_from": "hot_wallet"}, "no hot wallet on"),
        (order(good) | {"paid_from": "own_wallet"}, "your wallet has 0 USDC"),
        (order(shop.cold) | {"paid_from": "own_wallet"}, "the store's own wallet"),
        (order(good, "1", "ETH"), "too little ETH on Dev chain A to pay the fee"),
        (order(good, "0.0000001"), "6 decimal places"),
        (order(good, "1,5"), "comma"),
        (order(good, "1", "LTC"), "asset: must be one of"),
        (order(good, "1", "LTC", LITECOIN), "another network's"),
        (order("bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4", "1", "LTC", LITECOIN), "another net"),
        (order(mistyped, "1", "LTC", LITECOIN), "wrong checksum"),
        (order(litecoin, "1", "LTC", LITECOIN), "insufficient_balance"),
    ]
    # The funds are booked a moment before the node is asked what a payout costs.
    known = """
        SELECT 1 FROM signer_state JOIN signer ON signer.id = signer_id
        WHERE address = %s AND usual_fee_units > 0
    """
    eventually(lambda: treasury.gateway.sql(known, shop.hot))
    for body, cause in cases:
        assert cause in refusal(shop, "/payout", **body), body
    from_hot = order(good) | {"paid_from": "hot_wallet"}
    assert "no_hot_wallet" in refusal(treasury.add_store(gas=None), "/payout", **from_hot)
    assert shop.items("/payout") == []
    assert {each["reserved"] for each in shop.items("/balance")} == {"0"}

    untidy = shop.post("/payout", **order(f" \u200e{good.lower()}\n", 1.50, " usdc", "DEV-A "))
    assert (untidy["address"], untidy["amount"], untidy["state"]) == (good, "1.5", "APPROVED")


def test_payouts_asked_for_at_once_share_the_balance_and_the_daily_limit(treasury, shop):
    payee = treasury.know(shop, new_address())

    def ask(amount):
        asking = 6 * [lambda: shop.http.post("/payout", json=order(payee, amount)).json()]
        return at_once(*asking)

    made = [each for each in ask("300") if "id" in each]
    assert len(made) == 3
    for payout in made:
        treasury.until_state(shop, payout, "SUCCESS")
    treasury.set_limits(shop, 925, 500)
    answers = ask("10")
    assert sorted(each.get("code", "made") for each in answers) == 4 * ["daily_limit"] + 2 * [
        "made"
    ]
    treasury.mining_until(lambda: treasury.held_by(payee, "USDC") == 920)
    assert treasury.sent_by(shop.hot) == 5


def test_the_daily_limit_also_binds_what_is_approved_later(treasury, shop):
    payout, person = shop.post("/payout", **order(new_address())), treasury.approver(shop)
    treasury.set_limits(shop, 50, 500)
    person.submit(f"~/payouts/{payout['id']}/approve", code=person.totp.now())
    eventually(lambda: "daily limit" in shop.get(f"/payout/{payout['id']}")["detail"])
    owner = add_person(treasury.gateway, shop)
    owner.submit("~/settings/payouts", daily_limit="100", approval_above="0", password=PASSWORD)
    treasury.until_state(shop, payout, "SUCCESS")
    assert len(treasury.events(shop, "alert.payouts_changed")) == 1


def test_a_payout_is_judged_by_what_reached_the_payee(treasury):
    shop = treasury.add_store(gas=None, hot={"ETH": "1", "ODD": "100", "FEE": "100", "HID": "100"})
    treasury.call("ODD", "set_quirk(string)", "refuses")
    treasury.call("FEE", "set_quirk(string)", "takes a fee")
    treasury.call("HID", "freeze(address)", shop.hot)
    payee = treasury.know(shop, new_address())
    refused, charged, frozen = [
        shop.post("/payout", **order(payee, "100", asset)) for asset in ("ODD", "FEE", "HID")
    ]
    assert treasury.until_state(shop, refused, "FAILED")["failure_code"] == "chain_not_transferred"
    assert treasury.until_state(shop, frozen, "FAILED")["failure_code"] == "would_revert"
    treasury.until_state(shop, charged, "SUCCESS")

    assert (treasury.sent_by(shop.hot), treasury.held_by(payee, "FEE")) == (2, 99)
    booked = {(each["kind"], each["amount"]) for each in shop.items("/ledger-entry")}
    assert {("payout", "99"), ("token_fee", "1")} < booked
    assert [treasury.books(shop, "ODD")[key] for key in ("hot_wallet", "reserved")] == ["100", "0"]


def test_a_payee_that_burns_gas_is_not_paid_and_holds_up_nobody(treasury, shop):
    burner, other = treasury.know(shop, new_address()), treasury.know(shop, new_address())
    # It writes a word 1 MB into memory, which costs two million gas.
    treasury.chain.rpc("anvil_setCode", burner, "0x60016210000052")
    greedy, plain = [shop.post("/payout", **order(to, "0.01", "ETH")) for to in (burner, other)]
    assert "gas, and 300,000 are allowed" in treasury.until_state(shop, greedy, "FAILED")["detail"]
    treasury.until_state(shop, plain, "SUCCESS")
    assert treasury.sent_by(shop.hot) == 1


def test_a_payout_that_waits_for_gas_asks_the_node_nothing_until_the_wallet_is_funded(
    treasury, shop
):
    payee, asked = treasury.know(shop, new_address()), []

    def dear(method, params, ask):
        if method == "eth_estimateGas" and params[0]["to"] == payee:
            asked.append(params)
        return hex(4000 * 10**9) if method == "eth_maxPriorityFeePerGas" else ask()

    with treasury.gateway.killed("worker"):
        left = Decimal(treasury.books(shop, "ETH")["hot_wallet"]) - Decimal("0.01")
        treasury.set_limits(shop, 10**6, 10**6)
        payout = shop.post("/payout", **order(payee, str(left), "ETH"))
        sql = "UPDATE flow SET changed_at = now() - interval '1 day' WHERE id = %s"
        treasury.gateway.sql(sql, payout["id"])
        treasury.node.on_call = dear
    eventually(lambda: treasury.events(shop, "alert.gas_low"))
    treasury.give(shop.hot, "ETH", "1")
    treasury.until_state(shop, payout, "SUCCESS")
    assert len(asked) == 2


def test_a_payout_that_a_deep_reorg_takes_is_mined_again_and_reported_once(treasury, shop):
    payee = treasury.know(shop, new_address())
    paid = treasury.until_state(shop, shop.post("/payout", **order(payee, "0.1", "ETH")), "SUCCESS")
    treasury.chain.drop(paid["tx_hash"])

    def booked():
        return [e["is_reversal"] for e in shop.items("/ledger-entry") if e["kind"] == "payout"]

    treasury.mining_until(lambda: booked() == [False, True, False], booked)
    assert (treasury.held_by(payee, "ETH"), treasury.sent_by(shop.hot)) == (Decimal("0.1"), 1)
    treasury.until_booked(shop, "ETH", hot_wallet=treasury.held_by(shop.hot, "ETH"))
    assert len(treasury.events(shop, "payout.succeeded")) == 1


@pytest.mark.parametrize(("is_the_same", "state"), [(True, "SUCCESS"), (False, "FAILED")])
def test_a_used_nonce_is_settled_by_what_the_chain_has_there(treasury, shop, is_the_same, state):
    treasury.node.on_call = swallow_broadcasts
    payee = treasury.know(shop, new_address())
    payout = shop.post("/payout", **order(payee, "0.1", "ETH"))
    eventually(lambda: attempts(treasury, payout))
    call = calls.Call(payee, value=10**17 if is_the_same else 1)
    tx_hash = send_as_hot_wallet(treasury, shop, call, nonce=0)
    treasury.node.mend()
    ended = treasury.until_state(shop, payout, state)
    assert (ended["tx_hash"], treasury.sent_by(shop.hot)) == (tx_hash, 1)
    assert ended["failure_code"] == (None if is_the_same else "chain_nonce_taken")


def test_a_node_that_hides_a_mined_payout_is_waited_for_before_a_person_is_asked(treasury, shop):
    def hide(method, params, ask):
        if method == "eth_getBlockByHash" and params[1]:
            return {**ask(), "transactions": []}
        return None if method == "eth_getTransactionReceipt" else ask()

    with treasury.not_mining():
        payout = shop.post("/payout", **order(treasury.know(shop, new_address()), "0.1", "ETH"))
        eventually(lambda: attempts(treasury, payout))
        eventually(lambda: treasury.chain.web3.eth.get_transaction_count(shop.hot, "pending"))
        treasury.node.on_call = hide
    sql, its_work = treasury.gateway.sql, "id = (SELECT id FROM sending WHERE payout_id = %s)"
    missed = f"SELECT FROM work WHERE failures > 0 AND {its_work}"
    treasury.mining_until(lambda: sql(missed, payout["id"]))
    assert treasury.failures(shop) == []

    skip_the_wait = f"UPDATE work SET failures = 14, due_at = now() WHERE {its_work}"
    eventually(lambda: treasury.failures(shop) or sql(skip_the_wait, payout["id"]))
    ((failure_id, _, error),) = treasury.failures(shop)
    assert error == "outcome_unknown"
    add_person(treasury.gateway, shop).submit(f"~/failures/{failure_id}/close", reason="Seen it")
    with treasury.gateway.killed("worker"):
        sql(f"DELETE FROM work WHERE {its_work}", payout["id"])
        treasury.node.mend()
    treasury.until_state(shop, payout, "SUCCESS")
    assert (treasury.failures(shop), treasury.sent_by(shop.hot)) == ([], 1)


def test_unknown_transactions_freeze_payouts_and_the_unsent_ones_then_need_a_look(treasury, shop):
    payee, person = new_address(), treasury.approver(shop, "owner")
    payout = shop.post("/payout", **order(payee, "0.1", "ETH"))
    treasury.run(lambda unit: signers.freeze_payouts(unit, clock.now()))
    eventually(lambda: not treasury.books(shop, "ETH")["payouts_frozen"])

    paid = shop.post("/payout", **order(shop.cold, "0.2", "ETH"))
    lost = send_as_hot_wallet(treasury, shop, calls.Call(shop.cold, value=2 * 10**17), nonce=0)
    # That is booked from the chain, and must not count again once it is recorded.
    treasury.until_booked(shop, "ETH", cold_wallet="0.2")
    for each, approver in (payout, person), (paid, treasury.approver(shop)):
        approver.submit(f"~/payouts/{each['id']}/approve", code=approver.totp.now())
    eventually(lambda: "frozen" in shop.get(f"/payout/{payout['id']}")["detail"])
    assert "payouts_frozen" in refusal(shop, "/payout", **order(payee))
    assert len(treasury.events(shop, "alert.payouts_frozen")) == 1

    mined = "SELECT seen_serial FROM signer_state JOIN signer ON id = signer_id WHERE address = %s"
    eventually(lambda: treasury.gateway.sql(mined, shop.hot) == [(1,)])
    person.submit("~/balances/resume", network="dev-a", password=PASSWORD)
    eventually(
        lambda: [error for *_, error in treasury.failures(shop)] == 2 * ["may_have_been_paid"]
    )
    person.submit(f"~/payouts/{paid['id']}/paid", tx_hash=64 * "a")
    eventually(lambda: "not_that_transaction" in str(treasury.failures(shop)))
    person.submit(f"~/payouts/{paid['id']}/paid", tx_hash=lost)
    assert treasury.until_state(shop, paid, "SUCCESS")["tx_hash"] == lost

    ((failure_id, *_),) = treasury.failures(shop)
    person.submit(f"~/failures/{failure_id}/close", reason="Too soon")
    assert treasury.held_by(payee, "ETH") == 0
    question = person.post(f"~/failures/{failure_id}/retry")
    assert {"0.1 ETH", "Dev chain A", payee} <= set(facts_in(question).values())
    person.confirm(question)
    treasury.until_state(shop, payout, "SUCCESS")
    assert (treasury.held_by(payee, "ETH"), treasury.failures(shop)) == (Decimal("0.1"), [])
    hot = treasury.held_by(shop.hot, "ETH")
    treasury.until_booked(shop, "ETH", hot_wallet=hot, cold_wallet="0.2")


def test_of_two_full_refunds_of_a_short_payment_one_is_made_to_the_payers_address(treasury):
    shop, litecoin = treasury.add_store(gas=None), treasury.litecoin
    payment = shop.quoted("0.00027585", LITECOIN, "LTC", currency="LTC")
    pay(litecoin, payment, "0.00023152")
    treasury.until_settled(shop, payment, chain=litecoin)
    whole = {"reference_id": payment["reference_id"]}
    assert "payment_open" in refusal(shop, "/refund", **whole)
    treasury.gateway.expire_now(payment)
    shop.wait_for(payment, "CANCELLED")
    treasury.move_price("LTC", 130)

    answers = at_once(*2 * [lambda: shop.http.post("/refund", json=whole).json()])
    (refund,) = [each for each in answers if "id" in each]
    assert (refund["amount"], refund["address"], refund["uri"]) == ("0.00023152", None, None)
    assert shop.get(f"/refund/{refund['id']}")["claim_url"] is None
    assert refund["claim_url"][-48:] not in str(shop.items("/event"))
    (follow_up,) = shop.items("/follow-up")
    assert "money_refunded" in refusal(shop, f"/follow-up/{follow_up['id']}/accept", note="x")

    payer = litecoin.rpc("getnewaddress", "", "bech32")
    assert "another network" in text_of(claim(refund, new_address()))
    assert payer in claim(refund, f" litecoin:{payer.upper()} ").text
    assert "given before yours" in claim(refund, litecoin.rpc("getnewaddress")).text
    assert shop.get(f"/refund/{refund['id']}")["uri"] == f"litecoin:{payer}?amount=0.00023152"

    litecoin.pay(payer, "LTC", Decimal("0.0002"))
    tx_hash = litecoin.pay(payer, "LTC", Decimal("0.00023152"))
    litecoin.mine()
    eventually(lambda: shop.get(f"/refund/{refund['id']}")["tx_hash"] == tx_hash)
    assert shop.get(f"/refund/{refund['id']}")["uri"] is None
    assert "already_sent" in refusal(shop, f"/refund/{refund['id']}/cancel")
    treasury.until_state(shop, refund, "SUCCESS", litecoin)
    assert shop.items("/follow-up")[0]["status"] == "refunded"
    assert treasury.books(shop, "LTC", LITECOIN)["cold_wallet"] == "0"


def test_twin_litecoin_payouts_each_need_an_output_and_survive_a_reorg(treasury):
    shop, litecoin = treasury.add_store(gas=None), treasury.litecoin
    payment = shop.quoted("1", LITECOIN, "LTC", currency="LTC")
    pay(litecoin, payment)
    treasury.until_settled(shop, payment, chain=litecoin)
    litecoin.mine()
    treasury.gateway.settle(litecoin)
    payee = litecoin.rpc("getnewaddress", "", "legacy")
    for _ in range(2):
        shop.post("/payout", **order(payee, "0.25", "LTC", LITECOIN))

    def states():
        return sorted(each["state"] for each in shop.items("/payout"))

    # So that it is mined at a height that had been read before it was asked for.
    litecoin.rpc("invalidateblock", litecoin.rpc("getbestblockhash"))
    tx_hash = litecoin.pay(payee, "LTC", Decimal("0.25"))
    treasury.mining_until(lambda: states() == ["AWAITING_WALLET", "SUCCESS"], states, litecoin)
    eventually(lambda: any(each["uri"] for each in shop.items("/payout")))
    second = litecoin.pay(payee, "LTC", Decimal("0.25"))
    treasury.mining_until(lambda: states() == ["SUCCESS", "SUCCESS"], states, litecoin)

    def booked():
        return [each for each in shop.items("/ledger-entry") if each["kind"] == "payout"]

    height = litecoin.height
    litecoin.rpc("invalidateblock", litecoin.block_of(tx_hash))
    litecoin.mine_without_mempool(height - litecoin.height + 1)
    for each in (tx_hash, second):
        litecoin.rpc("sendrawtransaction", litecoin.rpc("gettransaction", each)["hex"])
    treasury.mining_until(lambda: len(booked()) == 6, booked, litecoin)
    assert treasury.books(shop, "LTC", LITECOIN)["cold_wallet"] == "0.5"


def paid_in_litecoin(treasury, shop):
    payment = shop.quoted("1", LITECOIN, "LTC", currency="LTC")
    pay(treasury.litecoin, payment)
    treasury.until_settled(shop, payment, chain=treasury.litecoin)
    return payment["reference_id"]


def alerts_about(treasury, shop, payout):
    sql = "SELECT kind FROM alert WHERE store_id = %s AND link = %s ORDER BY id"
    link = f"/dashboard/{shop.store_id}/payouts/{payout['id']}"
    return [kind for (kind,) in treasury.gateway.sql(sql, shop.store_id, link)]


def test_a_refund_follows_what_the_wallet_paid_and_the_audit_holds_it_against_the_node(treasury):
    shop, litecoin = treasury.add_store(gas=None), treasury.litecoin
    order = {"reference_id": paid_in_litecoin(treasury, shop)}
    person, payer = add_person(treasury.gateway, shop, "operator"), litecoin.rpc("getnewaddress")

    def paid_with(paid, **asked):
        refund = shop.post("/refund", address=payer, **order, **asked)
        tx_hash = litecoin.pay(payer, "LTC", Decimal(paid))
        eventually(lambda: tx_hash in (shop.get(f"/refund/{refund['id']}")["detail"] or ""))
        person.submit(f"~/payouts/{refund['id']}/paid", tx_hash=tx_hash)
        return refund, treasury.until_state(shop, refund, "SUCCESS", litecoin)

    first, less = paid_with("0.4", amount="0.5")
    assert (less["amount"], less["asked_amount"]) == ("0.4", "0.5")
    assert Decimal(less["amount_in_usd"]) == Decimal(first["amount_in_usd"]) * 4 / 5
    assert alerts_about(treasury, shop, first) == ["payout_waiting", "payout_waiting"]
    rest, more = paid_with("0.6001")
    assert (rest["amount"], more["amount"]) == ("0.6", "0.6001")
    assert treasury.books(shop, "LTC", LITECOIN)["cold_wallet"] == "-0.0001"
    assert "nothing_to_refund" in refusal(shop, "/refund", **order)
    assert [e["amount"] for e in treasury.events(shop, "alert.refund_uncovered")] == ["0.0001"]

    def faults(depth):
        async def audit(unit):
            network, database = treasury.gateway.catalog[LITECOIN], OneUnit(unit)
            payments = Payments(Settings(), treasury.gateway.catalog)
            assert await payment_faults(unit, payments, [*order.values()], clock.now()) == []
            async with HttpClient() as client:
                source = CoreSource(network, client, network.rpc_urls[0], None)
                report = Report(await source.head())
                reading = source.outputs_to, source.headers
                await audit_wallet_payouts(database, network, report, depth, *reading)
            return report.faults

        return treasury.run(audit)

    litecoin.mine()
    assert faults(20) == faults(1) == []
    change = "UPDATE sending SET tx_hash = %s WHERE payout_id = %s"
    treasury.gateway.sql(change, 64 * "a", first["id"])
    try:
        assert faults(20) == faults(1)
        assert f"{first['id']} is booked as paid with 0.4 LTC" in treasury.audit().stdout
    finally:
        treasury.gateway.sql(change, less["tx_hash"], first["id"])
    exact = shop.quoted("1", LITECOIN, "LTC", currency="LTC")
    pay(litecoin, exact)
    treasury.until_settled(shop, exact, chain=litecoin)
    shop.post("/refund", reference_id=exact["reference_id"], amount="0.7", address=payer)
    with treasury.gateway.killed("worker"):
        unbooked = litecoin.pay(payer, "LTC", Decimal("0.7"))
        litecoin.mine(3)
        eventually(lambda: shop.network(LITECOIN)["height"] == litecoin.height)
        assert [unbooked in each and "is not booked" in each for each in faults(20)] == [True]


def paid_on_evm(treasury, shop, amount, asset):
    payment = treasury.pay(shop, amount, asset, currency=asset)
    treasury.until_booked(shop, asset, unswept=amount)
    shop.wait_for(payment, "FILLED")
    return payment["reference_id"]


def test_a_store_with_no_hot_wallet_refunds_from_its_own_and_a_reorg_reports_nothing_twice(
    treasury,
):
    shop, payer = treasury.add_store(gas=None), new_address()
    refund = shop.post("/refund", reference_id=paid_on_evm(treasury, shop, "0.2", "ETH"))
    claim(refund, payer)

    def read():
        return shop.get(f"/refund/{refund['id']}")

    assert (read()["state"], read()["paid_from"]) == ("AWAITING_WALLET", "own_wallet")
    assert read()["uri"] == f"ethereum:{payer}@31337?value={2 * 10**17}"
    treasury.send_from(shop.cold, payer, "ETH", "0.2")
    treasury.chain.reorg_from(
        treasury.chain.height_of(treasury.until_state(shop, refund, "SUCCESS")["tx_hash"])
    )
    treasury.mining_until(lambda: read()["reorged"] and read()["uri"], read)
    treasury.until_booked(shop, "ETH", cold_wallet=0, reserved="0.2")

    again = treasury.send_from(shop.cold, payer, "ETH", "0.2")
    treasury.until_booked(shop, "ETH", cold_wallet="-0.2", reserved=0)
    assert eventually(lambda: not read()["reorged"] and read())["tx_hash"] == again
    assert len(treasury.events(shop, "refund.succeeded")) == 1


def test_only_a_known_wallet_pays_a_payout_and_the_hot_wallet_never_pays_it_too(treasury, shop):
    paid_on_evm(treasury, shop, "400", "USDC")
    payee, wallet = treasury.know(shop, new_address()), new_address()
    person, own = add_person(treasury.gateway, shop), order(payee) | {"paid_from": "own_wallet"}

    def read(payout):
        return shop.get(f"/payout/{payout['id']}")

    first = shop.post("/payout", **own)
    treasury.until_state(shop, shop.post("/payout", **order(payee)), "SUCCESS")
    tx_hash = treasury.send_from(wallet, payee, "USDC", "100")
    treasury.mining_until(lambda: "not yet known as your wallet" in (read(first)["detail"] or ""))
    assert tx_hash in read(first)["detail"] and read(first)["state"] == "AWAITING_WALLET"
    assert read(first)["uri"] is None
    person.submit(f"~/payouts/{first['id']}/paid", tx_hash=tx_hash)
    assert treasury.until_state(shop, first, "SUCCESS")["tx_hash"] == tx_hash

    second = shop.post("/payout", **own)
    tx_hash = treasury.send_from(wallet, payee, "USDC", "100")
    assert treasury.until_state(shop, second, "SUCCESS")["tx_hash"] == tx_hash

    # It is sent, cancelled before it has a block, and asked of the hot wallet.
    third = shop.post("/payout", **own | {"amount": "7"})
    treasury.give(wallet, "USDC", "7")
    with treasury.not_mining():
        data = call_data("transfer(address,uint256)", payee, 7 * 10**6)
        sent = {"from": wallet, "to": treasury.tokens["USDC"], "data": data}
        treasury.chain.web3.eth.send_transaction(sent)
        shop.post(f"/payout/{third['id']}/cancel")
        instead = shop.post("/payout", **order(payee, "7"))
        # A retry for another cause says nothing about this one.
        treasury.gateway.sql("UPDATE flow SET retries = 1 WHERE id = %s", instead["id"])
        eventually(lambda: "pending transaction" in (read(instead)["detail"] or ""))
    ((failure_id, _, error),) = treasury.mining_until(lambda: treasury.failures(shop))
    assert error == "may_have_been_paid"
    treasury.until_booked(shop, "USDC", cold_wallet=-207, hot_wallet=900)
    assert alerts_about(treasury, shop, third)[-1] == "payout_repeated"

    person.submit(f"~/failures/{failure_id}/close", reason="I paid it")
    assert "until you retry it, or cancel it" in person.read(f"~/payouts/{instead['id']}")
    assert (treasury.held_by(payee, "USDC"), treasury.sent_by(shop.hot)) == (307, 1)
    person.submit(f"~/failures/{failure_id}/retry")
    treasury.until_state(shop, instead, "SUCCESS")


def test_after_a_restore_the_hot_wallet_waits_for_an_owner_if_their_wallet_has_paid(treasury, shop):
    paid_on_evm(treasury, shop, "100", "USDC")
    owner, payee = treasury.approver(shop, "owner"), new_address()
    own = shop.post("/payout", **order(new_address()), paid_from="own_wallet")
    hot = shop.post("/payout", **order(payee))

    async def restore(unit):
        store, network = await load_store(unit, shop.store_id), treasury.gateway.catalog["dev-a"]
        assert await own_wallet.may_have_paid(unit, store, network)
        await own_wallet.freeze(unit, store, network, clock.now(), clock.now())

    treasury.run(restore)
    owner.submit(f"~/payouts/{hot['id']}/approve", code=owner.totp.now())
    eventually(lambda: "before the restore" in (shop.get(f"/payout/{hot['id']}")["detail"] or ""))
    assert (shop.get(f"/payout/{own['id']}")["uri"], treasury.sent_by(shop.hot)) == (None, 0)
    treasury.gateway.settle(treasury.chain)
    owner.submit("~/balances/resume", network="dev-a", password=PASSWORD)
    treasury.until_state(shop, hot, "SUCCESS")
    assert shop.get(f"/payout/{own['id']}")["uri"]


def test_a_transfer_that_fails_when_a_reorg_runs_it_again_is_asked_for_again(treasury):
    shop, payer, chain = treasury.add_store(gas=None), new_address(), treasury.chain
    reference_id = paid_on_evm(treasury, shop, "30", "USDC")
    refund = shop.post("/refund", reference_id=reference_id, address=payer)
    wallet = chain.web3.eth.account.create()
    treasury.give(wallet.address, "ETH", "1")
    treasury.give(wallet.address, "USDC", "30")
    call = calls.Call(
        treasury.tokens["USDC"], data=call_data("transfer(address,uint256)", payer, 30 * 10**6)
    )
    signed = calls.sign(bytes(wallet.key), 31337, 0, call, 200_000, calls.Fees(10**11, 10**10))
    chain.send_raw(signed.raw)
    tx_hash = signed.hash
    eventually(lambda: tx_hash in (shop.get(f"/refund/{refund['id']}")["detail"] or ""))
    add_person(treasury.gateway, shop).submit(f"~/payouts/{refund['id']}/paid", tx_hash=tx_hash)
    eventually(lambda: shop.get(f"/refund/{refund['id']}")["state"] == "SETTLING")

    # The block before it gave the wallet its tokens.
    chain.rpc("anvil_reorg", 2, [[signed.raw, 0]])
    chain.set_clock()
    assert chain.web3.eth.get_transaction_receipt(tx_hash)["status"] == 0
    assert treasury.until_state(shop, refund, "AWAITING_WALLET")["uri"]


@pytest.mark.parametrize("has_traces", [True, False])
def test_coin_that_a_contract_wallet_sends_pays_a_refund(treasury, has_traces):
    shop, payer = treasury.add_store(gas=None), new_address()
    safe, person = treasury.chain.deploy("batcher"), add_person(treasury.gateway, shop)
    reference_id = paid_on_evm(treasury, shop, "0.1", "ETH")
    refund = shop.post("/refund", reference_id=reference_id, address=payer)
    page, query = f"~/payouts/{refund['id']}", {}

    def refuse_traces(method, params, ask):
        if method.startswith("debug_") and not has_traces:
            raise Fault("the method does not exist", -32601)
        return ask()

    treasury.node.on_call = refuse_traces
    data = call_data("forward(address)", payer)
    tx_hash = treasury.chain.send({"to": safe, "value": 10**17, "data": data})
    if not has_traces:
        query["check"] = (
            person.post(f"{page}/paid", tx_hash=tx_hash).headers["location"].split("=")[1]
        )
    eventually(lambda: "Is this its payment?" in person.get(page, **query).text)
    person.submit(f"{page}/paid", tx_hash=tx_hash)
    paid = treasury.until_state(shop, refund, "SUCCESS")
    assert (paid["tx_hash"], paid["amount"]) == (tx_hash, "0.1")


def test_one_list_pays_several_litecoin_payouts_and_holds_only_the_unpaid(treasury):
    shop, litecoin = treasury.add_store(gas=None), treasury.litecoin
    paid_in_litecoin(treasury, shop)
    person, (ann, bob) = (
        add_person(treasury.gateway, shop),
        [litecoin.rpc("getnewaddress") for _ in "ab"],
    )
    asked = [(ann, "0.1"), (bob, "0.00009"), (ann, "0.3")]
    payouts = [shop.post("/payout", **order(*each, "LTC", LITECOIN)) for each in asked]

    def listed():
        return person.get("~/payouts/batch.csv", network=LITECOIN).text

    assert "Pay several at once" in person.read("~/payouts")
    assert "0.10009 LTC" in person.read("~/payouts/batch")
    assert listed() == f"{ann},0.1\n{bob},0.00009\n"
    tx_hash = litecoin.rpc("sendmany", "", dict(line.split(",") for line in listed().split()))
    for payout in payouts[:2]:
        assert treasury.until_state(shop, payout, "SUCCESS", litecoin)["tx_hash"] == tx_hash
    assert listed() == f"{ann},0.3\n"


class OneUnit:
    def __init__(self, unit):
        self.unit = lambda: nullcontext(unit)


def test_what_someone_asked_for_needs_approval_once_they_may_no_longer_ask(treasury, shop):
    payment = treasury.pay(shop, "100")
    treasury.until_settled(shop, payment, "CLEARING")
    owner, operator = add_person(treasury.gateway, shop), treasury.approver(shop)
    made = owner.submit("~/settings/keys", name="stolen", scope="full", password=PASSWORD)
    thief = Shop(treasury.gateway.url, secret_in(made))
    assert "amount:" in refusal(thief, "/refund", reference_id=payment["reference_id"], amount=" ")
    by_key = thief.post("/refund", reference_id=payment["reference_id"], amount="10")
    in_litecoin = thief.post("/refund", reference_id=paid_in_litecoin(treasury, shop))
    by_operator = shop.post("/refund", reference_id=payment["reference_id"], amount="10")
    by_operator["claim_url"] = secret_in(operator.submit(f"~/payouts/{by_operator['id']}/link"))

    owner.submit(f"~/settings/keys/{by_key['requested_by']}/revoke")
    owner.submit(f"~/settings/team/{operator.id}/role", role="viewer", password=PASSWORD)
    payer = treasury.litecoin.rpc("getnewaddress")
    for refund in (by_key, by_operator, in_litecoin):
        claim(refund, payer if refund is in_litecoin else new_address())
        assert treasury.until_state(shop, refund, "AWAITING_APPROVAL")["uri"] is None
        assert alerts_about(treasury, shop, refund) == ["payout_waiting"]

    second = treasury.approver(shop)
    second.submit(f"~/payouts/{in_litecoin['id']}/approve", code=second.totp.now())
    assert shop.get(f"/refund/{in_litecoin['id']}")["uri"] == f"litecoin:{payer}?amount=1"

    treasury.set_limits(shop, 0, 500)
    third = treasury.approver(shop)
    approved = third.submit(f"~/payouts/{by_key['id']}/approve", code=third.totp.now())
    eventually(lambda: "above the daily limit" in text_of(third.follow(approved)))
    assert "being sent" not in text_of(third.follow(approved))
    assert alerts_about(treasury, shop, by_key) == ["payout_waiting", "payout_waiting"]
    owner.submit(f"~/settings/team/{third.id}/remove", password=PASSWORD)
    owner.submit("~/settings/payouts", daily_limit="500", approval_above="500", password=PASSWORD)
    treasury.until_state(shop, by_key, "AWAITING_APPROVAL")
    assert treasury.sent_by(shop.hot) == 0


def test_the_ledger_names_the_payee_of_a_payout(treasury, shop):
    payout = shop.post("/payout", **order(treasury.know(shop, new_address())))
    treasury.until_state(shop, payout, "SUCCESS")
    ((label,),) = treasury.gateway.sql("SELECT label FROM payee WHERE store_id = %s", shop.store_id)

    page = add_person(treasury.gateway, shop, "viewer").read("~/ledger", line="payouts")

    assert f"{label} Hot wallet → Payouts 100 USDC" in page


def test_removing_a_payee_and_inviting_someone_take_a_password_and_raise_an_alert(treasury):
    shop = treasury.add_store(gas=None)
    owner, address = add_person(treasury.gateway, shop), treasury.know(shop, new_address())
    ((payee_id,),) = treasury.gateway.sql("SELECT id FROM payee WHERE address = %s", address)
    question = owner.post(f"~/settings/payees/{payee_id}/remove")
    assert facts_in(question)["Address"] == address
    assert owner.confirm(question, password="wrong").status_code == 400
    assert address in owner.read("~/settings/payouts")
    assert treasury.events(shop, "alert.payouts_changed") == []
    assert owner.confirm(question, password=PASSWORD).status_code == 303
    assert address not in owner.read("~/settings/payouts")
    (alert,) = treasury.events(shop, "alert.payouts_changed")
    assert f"removed {address}" in alert["message"]

    owner.submit("~/settings/team", email="new@example.com", role="owner", password=PASSWORD)
    (alert,) = treasury.events(shop, "alert.team_changed")
    assert "invited new@example.com as owner" in alert["message"]


def test_the_excess_goes_back_once_and_settles_its_follow_up(treasury, shop):
    payment, payer = treasury.pay(shop, "80", paid="130", currency="EUR"), new_address()
    treasury.until_settled(shop, payment, "CLEARING")
    (follow_up,) = shop.items("/follow-up")
    body = {"reference_id": payment["reference_id"], "follow_up_id": follow_up["id"]}
    withdrawn = shop.post("/refund", **body)
    assert "already_refunded" in refusal(shop, "/refund", **body)
    assert "nothing_to_refund" in refusal(
        shop, "/refund", reference_id=body["reference_id"], portion="excess"
    )
    assert "At most 100 USDC" in refusal(
        shop, "/refund", reference_id=body["reference_id"], amount=101
    )
    assert shop.post(f"/refund/{withdrawn['id']}/cancel")["failure_code"] == "cancelled"
    claim(withdrawn, payer)
    assert shop.items("/follow-up")[0]["outstanding_amount"] == "24.00"

    # A part from the payment's page, and the rest by the API, with no word of the follow-up.
    person, form = add_person(treasury.gateway, shop), f"~/payments/{body['reference_id']}/refund"
    assert "choose what to refund" in text_of(person.post(form, address=payer))
    asked = person.post(form, address=payer, amount="10")
    assert facts_in(asked).items() >= {("Amount", "10 USDC"), ("Network", "Dev chain A")}
    assert (facts_in(asked)["To"], len(shop.items("/refund"))) == (payer, 1)
    person.confirm(asked)
    assert shop.items("/follow-up")[0]["outstanding_amount"] == "16.00"
    shop.post("/refund", reference_id=body["reference_id"], address=payer, portion="excess")
    for refund in shop.items("/refund")[:2]:
        treasury.until_state(shop, refund, "SUCCESS")
    assert "already refunded" in person.read(form, follow_up=follow_up["id"])
    assert "already_resolved" in refusal(shop, "/refund", portion="full", **body)
    assert treasury.held_by(payer, "USDC") == 30
    assert shop.items("/follow-up")[0]["status"] == "refunded"
    assert shop.read(payment)["status"] == "OVER_FILLED"


def test_a_refund_is_the_coins_that_came_however_the_price_has_moved(treasury, shop):
    payment, payer = treasury.pay(shop, "100", "ETH", paid="0.065"), new_address()
    treasury.until_settled(shop, payment, "CLEARING")
    reference = {"reference_id": payment["reference_id"]}
    (follow_up,) = shop.items("/follow-up", **reference)
    try:
        treasury.move_price("ETH", 2400)
        refund = shop.post("/refund", follow_up_id=follow_up["id"], address=payer, **reference)
        assert Decimal(refund["amount_in_usd"]) == 36
        treasury.until_state(shop, refund, "SUCCESS")
        assert treasury.held_by(payer, "ETH") == Decimal("0.015")
        ended = shop.get(f"/follow-up/{follow_up['id']}")
        assert (ended["status"], ended["amount"]) == ("refunded", "30.00")
        assert "At most 0.05 ETH" in refusal(shop, "/refund", amount="0.051", **reference)
    finally:
        treasury.move_price("ETH", 2000)


@pytest.mark.parametrize(("portion", "left"), [("full", "0.00"), ("excess", "100.00")])
def test_a_refund_is_not_sent_once_a_reorg_has_taken_its_deposit(treasury, shop, portion, left):
    payment = treasury.pay(shop, "100")
    second = treasury.give(payment["quote"]["address"], "USDC", "100")
    treasury.mining_until(lambda: shop.follow_ups(payment) == [("excess", 100)])
    refund = shop.post("/refund", reference_id=payment["reference_id"], portion=portion)
    treasury.chain.drop(payment["tx_hash"] if portion == "full" else second)
    treasury.mining_until(lambda: shop.read(payment)["filled_amount"] == left)
    claim(refund, new_address())
    assert treasury.until_state(shop, refund, "FAILED")["failure_code"] == "deposit_reversed"
    assert treasury.sent_by(shop.hot) == 0


def test_signed_refunds_whose_deposit_is_reorged_are_reported_as_a_loss(treasury, shop):
    payment, sql = treasury.pay(shop, "100"), treasury.gateway.sql
    treasury.until_settled(shop, payment, "CLEARING")
    reference_id, payments = payment["reference_id"], Payments(Settings(), treasury.gateway.catalog)

    def refund(amount):
        return shop.post("/refund", reference_id=reference_id, address=new_address(), amount=amount)

    def told():
        alerts = treasury.events(shop, "alert.refund_uncovered")
        return [(each["payment_id"], each["amount"], each["asset"]) for each in alerts]

    def faults():
        treasury.gateway.settle(treasury.chain)
        found = treasury.run(
            lambda unit: payment_faults(unit, payments, [reference_id], clock.now())
        )
        return [each.removeprefix(f"{reference_id}: its refunds are ")[:8] for each in found]

    treasury.until_state(shop, refund("10"), "SUCCESS")
    treasury.node.on_call = swallow_broadcasts
    unmined = treasury.until_state(shop, refund("30"), "SETTLING")
    deposit = treasury.chain.drop(payment["tx_hash"])
    treasury.mining_until(told)
    assert (told(), faults()) == ([(reference_id, "10", "USDC")], [])
    treasury.node.mend()
    treasury.until_state(shop, unmined, "SUCCESS")
    treasury.until_booked(shop, "USDC", hot_wallet=960, reserved=0)
    assert (told()[1:], faults()) == ([(reference_id, "40", "USDC")], [])

    # The reorg excuses neither more than it took, nor a loss that nobody was told of.
    hold = "INSERT INTO refund_hold VALUES ('extra', %s, 'dev-a', 'USDC', 61, NULL, false)"
    sql(hold, reference_id)
    assert faults() == ["101 USDC"]
    sql("DELETE FROM refund_hold WHERE id = 'extra'")
    mark = "UPDATE standing_alert SET condition = replace(condition, %s, %s)"
    sql(mark, f"{reference_id}:", f"{reference_id}?")
    assert faults() == ["40 USDC "]
    sql(mark, f"{reference_id}?", f"{reference_id}:")

    treasury.chain.send_raw(deposit)
    shop.wait_until(payment, lambda now: now["deposits"][0]["confirmations"])
    assert faults() == []
    treasury.mining_until(lambda: shop.read(payment)["filled_amount"] == "100.00")
    treasury.chain.drop(payment["tx_hash"])
    assert treasury.mining_until(lambda: told()[2:]) == [(reference_id, "40", "USDC")]
