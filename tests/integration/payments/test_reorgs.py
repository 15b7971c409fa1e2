from decimal import Decimal

from gateway.demo.dev_chain import PAYER, TOKENS, call_data
from tests.support.shop import pay, pay_and_confirm


def test_a_moved_deposit_starts_again_and_counts_once(gateway, shop, receiver, chain):
    payment = shop.quoted("100")
    tx_hash = pay(chain, payment)
    chain.mine()
    (before,) = shop.wait_for_deposits(payment, "confirming")["deposits"]

    raw = chain.drop(tx_hash)
    assert shop.wait_for_deposits(payment, "seen")["deposits"][0]["confirmations"] == 0
    chain.send_raw(raw)
    (after,) = shop.wait_for_deposits(payment, "confirming")["deposits"]
    assert (after["id"], after["confirmations"]) == (before["id"], 1)
    assert after["block_hash"] != before["block_hash"]

    chain.mine(2)
    assert receiver.wait_for("payment.filled", payment)["filled_amount"] == "100.00"
    assert shop.event_names(payment).count("payment.filled") == 1


def test_a_dropped_deposit_is_orphaned_three_blocks_past_its_height(gateway, shop, chain):
    payment = shop.quoted("100", asset="ETH")
    tx_hash = pay(chain, payment)
    shop.wait_for_deposits(payment, "confirming")
    raw = chain.drop(tx_hash)
    chain.mine(2)
    gateway.settle(chain)
    assert shop.read(payment)["deposits"][0]["status"] == "seen"

    chain.mine()
    orphaned = shop.wait_for_deposits(payment, "orphaned")
    assert (orphaned["status"], orphaned["quote"]["amount"]) == ("PENDING", "0.05")
    assert set(shop.event_names(payment)) == {"payment.created", "payment.progress"}

    chain.send_raw(raw)
    chain.mine(2)
    assert len(shop.wait_for(payment, "FILLED")["deposits"]) == 1


def listed(shop, status):
    found = shop.items("/delivery", status=status)
    assert all(each["status"] == status for each in found)
    return [each["id"] for each in found]


def test_a_deposit_dropped_after_the_fill_reverses_the_payment_for_good(shop, receiver, chain):
    payment = shop.quoted("100", invoice_id="1042")
    tx_hash = pay_and_confirm(chain, payment)
    receiver.wait_for("payment.filled", payment)

    raw = chain.drop(tx_hash)
    shaken = shop.wait_for_deposits(payment, "seen")
    assert (shaken["status"], shaken["filled_amount"]) == ("FILLED", "0.00")
    paid = shop.wait_for_delivery(payment, "payment.filled", "delivered")
    assert shop.post(f"/delivery/{paid['id']}/resend")["status"] == "held"
    assert paid["id"] in listed(shop, "held")
    assert paid["id"] not in listed(shop, "pending")

    chain.mine()
    reversal = receiver.wait_for("payment.reversed", payment)
    assert (reversal["status"], reversal["closed_reason"]) == ("CANCELLED", "reversed")
    assert shop.follow_ups(payment) == [("reversed", 100)]
    (alert,) = [each for each in shop.items("/event") if each["event"] == "alert.payment_reversed"]
    assert alert["message"].startswith("Order 1042 is no longer paid: a reorg took back 100.00 USD")
    assert alert["link"].endswith(f"/follow-ups/{shop.items('/follow-up')[0]['id']}")
    shop.wait_for_delivery(payment, "payment.filled", "dropped")
    assert paid["id"] in listed(shop, "dropped")
    assert listed(shop, "held") == []

    chain.send_raw(raw)
    chain.mine(2)
    assert shop.wait_for_deposits(payment, "confirmed")["status"] == "CANCELLED"
    (returned,) = shop.items("/follow-up", reason="late")
    refused = shop.http.post(f"/follow-up/{returned['id']}/accept", json={"note": "It is back"})
    assert (refused.status_code, refused.json()["code"]) == (409, "already_paid_once")
    assert [each["event"] for each in receiver.events() if each.get("status") == "FILLED"] == [
        "payment.filled"
    ]


def test_a_held_paid_webhook_goes_out_when_the_deposit_confirms_again(shop, receiver, chain):
    receiver.respond = lambda request: (500, b"down")
    payment = shop.quoted("100")
    tx_hash = pay_and_confirm(chain, payment)
    paid = shop.wait_for_delivery(payment, "payment.filled", attempts=3)
    raw = chain.drop(tx_hash)
    shop.wait_for_delivery(payment, "payment.filled", "held")

    receiver.respond = lambda request: (200, b"ok")
    shop.post(f"/delivery/{paid['id']}/resend")
    shop.post(f"/webhook-endpoint/{receiver.endpoint_id}/test")
    shop.wait_for_delivery(payment, "payment.created", "delivered")
    assert len(shop.delivery(payment, "payment.filled")["attempts"]) == 3

    chain.send_raw(raw)
    chain.mine(2)
    shop.wait_for_delivery(payment, "payment.filled", "delivered")
    assert shop.event_names(payment).count("payment.filled") == 1


def test_a_conflicting_transaction_orphans_the_deposit_when_it_confirms(gateway, shop, chain):
    payment = shop.quoted("100")
    tx_hash = pay(chain, payment)
    shop.wait_for_deposits(payment, "confirming")
    # The rival takes the same nonce and the same height, one block before "unknown" would decide.
    chain.rpc("anvil_rollback", 1)
    chain.send({"to": PAYER, "value": 1})
    chain.mine()
    gateway.settle(chain)
    assert shop.read(payment)["deposits"][0]["status"] == "seen"
    chain.mine()
    assert shop.wait_for_deposits(payment, "orphaned")["deposits"][0]["tx_hash"] == tx_hash


def test_a_transaction_sent_again_with_the_same_nonce_is_the_same_deposit(shop, chain):
    payment = shop.quoted("100")
    first = pay(chain, payment)
    (before,) = shop.wait_for_deposits(payment, "confirming")["deposits"]
    chain.drop(first)
    data = call_data("transfer(address,uint256)", payment["quote"]["address"], 10**8)
    second = chain.send({"to": TOKENS["USDC"], "data": data, "gas": 99_999})
    chain.mine(2)
    (after,) = shop.wait_for(payment, "FILLED")["deposits"]
    assert (after["id"], after["tx_hash"]) == (before["id"], second)
    assert second != first


def test_equal_transfers_in_one_transaction_count_once_each_at_any_log_position(shop, chain):
    batcher = chain.deploy("batcher")
    chain.pay(batcher, "USDC", Decimal(1000))
    payment = shop.quoted("100")
    address = payment["quote"]["address"]
    data = call_data(
        "pay_tokens(address,address[],uint256)", TOKENS["USDC"], 2 * [address], 5 * 10**7
    )
    tx_hash = chain.send({"to": batcher, "data": data})
    before = shop.wait_for_deposits(payment, "confirming", "confirming")["deposits"]

    raw = chain.drop(tx_hash)
    chain.rpc("evm_setAutomine", False)
    try:
        mint = call_data("mint(address,uint256)", PAYER, 1)
        stranger = chain.web3.eth.accounts[2]
        tip = {"maxPriorityFeePerGas": 10**11, "maxFeePerGas": 10**12}
        chain.send({"from": stranger, "to": TOKENS["USDC"], "data": mint, **tip})
        chain.web3.eth.send_raw_transaction(raw)
        chain.mine(3)
    finally:
        chain.rpc("evm_setAutomine", True)
    assert chain.receipt(tx_hash)["logs"][0]["logIndex"] == 1

    paid = shop.wait_for(payment, "FILLED")
    assert paid["filled_amount"] == "100.00"
    assert {each["id"] for each in paid["deposits"]} == {each["id"] for each in before}
    assert len(before) == 2


def test_a_deep_reorg_during_an_outage_finds_the_new_branchs_deposit(gateway, shop, chain):
    lost, found = shop.quoted("100"), shop.quoted("100")
    tx_hash = pay(chain, lost)
    chain.mine(50)
    shop.wait_for(lost, "FILLED")
    with gateway.killed("watch dev-a"):
        chain.rpc("anvil_rollback", 51)
        chain.set_clock()
        pay(chain, found)
        chain.mine(60)
    shop.wait_for(found, "FILLED")
    assert shop.wait_for(lost, "CANCELLED")["deposits"][0]["tx_hash"] == tx_hash


def test_a_shorter_branch_is_followed_once_the_node_insists(shop, chain):
    payment = shop.quoted("100")
    pay_and_confirm(chain, payment)
    shop.wait_for(payment, "FILLED")
    chain.rpc("anvil_rollback", 3)
    chain.set_clock()
    chain.mine()
    assert shop.wait_for_deposits(payment, "seen")["filled_amount"] == "0.00"


def test_follow_ups_never_speak_of_money_that_a_reorg_took(shop, chain):
    def still_open():
        return [
            (each["reason"], each["amount"]) for each in shop.items("/follow-up", status="open")
        ]

    payment = shop.quoted("100")
    pay(chain, payment, "120")
    tx_hash = pay_and_confirm(chain, payment, "30")
    shop.wait_for_deposits(payment, "confirmed", "confirmed")
    assert sum(Decimal(amount) for _, amount in still_open()) == 50

    raw = chain.drop(tx_hash)
    chain.mine()
    shop.wait_for_deposits(payment, "confirmed", "orphaned")
    assert still_open() == [("excess", "20.00")]
    chain.send_raw(raw)
    chain.mine(2)
    shop.wait_for_deposits(payment, "confirmed", "confirmed")
    assert still_open() == [("excess", "50.00")]
