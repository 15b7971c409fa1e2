"""Payments on real PostgreSQL and anvil, from creation to the signed webhook."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from gateway.demo.dev_chain import PAYER, TOKENS, call_data
from tests.support.shop import pay, pay_and_confirm
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("sent", "status"),
    [("99", "FILLED"), ("101", "FILLED"), ("98.99", "PARTIALLY_FILLED"), ("101.01", "OVER_FILLED")],
)
def test_tolerance_includes_its_bounds(shop, chain, sent, status):
    payment = shop.quoted("100")
    pay_and_confirm(chain, payment, sent)
    settled = shop.wait_for_deposits(payment, "confirmed")
    assert (settled["status"], Decimal(settled["filled_amount"])) == (status, Decimal(sent))
    assert settled["quote"]["amount"] == ("1.01" if status == "PARTIALLY_FILLED" else "0")


def test_a_store_can_cap_its_tolerance(gateway, chain):
    shop = gateway.add_store(tolerance_percent=Decimal(5), tolerance_cap=Decimal(2))
    short, enough = shop.quoted("80", currency="EUR"), shop.quoted("80", currency="EUR")
    pay(chain, short, "97.99")
    pay_and_confirm(chain, enough, "98")
    assert shop.wait_for(enough, "FILLED")["filled_amount_in_usd"] == "98.00"
    assert shop.wait_for(short, "PARTIALLY_FILLED")["filled_amount"] == "78.39"


def test_half_and_then_the_rest_in_another_asset_on_another_network(
    shop, receiver, chain, other_chain
):
    payment = shop.quoted("100")
    pay_and_confirm(chain, payment, "50")
    assert shop.wait_for(payment, "PARTIALLY_FILLED")["remaining_amount"] == "50.00"

    rest = shop.post(shop.path(payment, "/quote"), network="dev-b", asset="ETH")
    assert (rest["quote"]["address"], rest["quote"]["amount"]) == (
        payment["quote"]["address"],
        "0.025",
    )
    pay_and_confirm(other_chain, rest)
    paid = receiver.wait_for("payment.filled", payment)
    assert [each["network"] for each in paid["deposits"]] == ["dev-a", "dev-b"]


def test_an_asset_and_network_that_were_not_quoted_count(shop, other_chain):
    payment = shop.quoted("100", network="dev-a", asset="USDC")
    pay_and_confirm(other_chain, payment, "100", "USDT")
    assert shop.wait_for(payment, "FILLED")["deposits"][0]["asset"] == "USDT"


def test_overpayment_ships_and_opens_a_follow_up(shop, receiver, chain):
    payment = shop.quoted("100")
    pay_and_confirm(chain, payment, "150")
    assert receiver.wait_for("payment.over_filled", payment)["filled_amount"] == "150.00"
    assert shop.follow_ups(payment) == [("excess", 50)]
    announced = receiver.wait_for("follow_up.opened", payment)
    assert announced["follow_up"]["reason"] == "excess"
    assert "status" not in announced


def test_money_for_a_replaced_payment_does_not_fill_its_successor(shop, receiver, chain):
    old = shop.quoted("100", customer_id="c1")
    new = shop.quoted("100", customer_id="c1")
    assert receiver.wait_for("payment.replaced", old)["status"] == "REPLACED"
    assert new["quote"]["address"] != old["quote"]["address"]

    pay_and_confirm(chain, old, "100")
    booked = shop.wait_for_deposits(old, "confirmed")
    assert (booked["status"], booked["deposits"][0]["late"]) == ("REPLACED", True)
    assert shop.follow_ups(old) == [("late", 100)]
    assert shop.read(new) == new


def test_replacing_and_cancelling_wait_for_a_confirming_deposit(shop, chain):
    payment = shop.quoted("100", customer_id="c1")
    pay(chain, payment, "40")
    shop.wait_for_deposits(payment, "confirming")
    for refused in (
        shop.http.post("/payment", json={"amount": "5", "customer_id": "c1"}),
        shop.http.post(shop.path(payment, "/cancel")),
    ):
        assert (refused.status_code, refused.json()["code"]) == (409, "deposit_confirming")
        assert int(refused.headers["Retry-After"]) > 0
    assert len(shop.items("/payment")) == 1

    chain.mine(2)
    shop.wait_for(payment, "PARTIALLY_FILLED")
    shop.create("5", customer_id="c1")
    assert shop.read(payment)["status"] == "REPLACED"
    assert shop.follow_ups(payment) == [("short", 40)]


def test_fifty_concurrent_creations_leave_one_open_payment(shop):
    with ThreadPoolExecutor(50) as pool:
        created = list(pool.map(lambda _: shop.quoted(customer_id="c1"), range(50)))
    statuses = sorted(each["status"] for each in shop.items("/payment", customer_id="c1"))
    assert statuses == ["PENDING"] + 49 * ["REPLACED"]
    assert len({each["quote"]["address"] for each in created}) == 50
    assert len([each for each in shop.items("/event") if each["event"] == "payment.replaced"]) == 49


def test_payments_without_a_customer_replace_nothing(shop):
    for blank in (None, None, "", "  "):
        shop.create(customer_id=blank)
    assert [each["status"] for each in shop.items("/payment")] == 4 * ["PENDING"]


def test_what_is_not_money_for_this_store_never_counts(gateway, chain):
    shop = gateway.add_store(assets=["USDC", "ETH"])
    payment = shop.quoted("100")
    address = payment["quote"]["address"]
    impostor = chain.deploy("odd_token")
    chain.send({"to": impostor, "data": call_data("mint(address,uint256)", address, 10**8)})
    chain.pay(address, "USDC", Decimal(0))
    chain.pay(address, "ETH", Decimal(0))
    too_much = call_data("transfer(address,uint256)", address, 10**30)
    failed = chain.send({"to": TOKENS["USDC"], "data": too_much, "gas": 100_000})
    assert chain.receipt(failed)["status"] == 0
    # Code that reverts makes a plain transfer fail.
    chain.rpc("anvil_setCode", address, "0x5f5ffd")
    failed = chain.send({"from": PAYER, "to": address, "value": 10**18, "gas": 100_000})
    assert chain.receipt(failed)["status"] == 0

    chain.mine(2)
    gateway.settle(chain)
    assert shop.read(payment) == payment


def test_an_asset_that_is_switched_off_is_shown_and_fills_only_if_accepted(gateway, chain):
    shop = gateway.add_store(assets=["USDC", "ETH"])
    kept, cancelled = shop.quoted("100", invoice_id="1042"), shop.quoted("100")
    pay(chain, cancelled, "100", "USDT")
    pay_and_confirm(chain, kept, "100", "USDT")
    told = shop.wait_for_deposits(kept, "confirmed")
    assert (told["status"], told["filled_amount"]) == ("PENDING", "0.00")
    assert shop.events(kept)[-2]["deposits"][0]["asset_switched_off"]
    (follow_up,) = shop.items("/follow-up", reference_id=kept["reference_id"])
    assert (follow_up["reason"], follow_up["amount"]) == ("asset_switched_off", "100.00")
    (alert,) = [e for e in shop.items("/event") if e.get("follow_up_id") == follow_up["id"]]
    assert alert["message"].startswith("Order 1042: 100.00 USD came in an asset")
    assert alert["link"].endswith(f"/follow-ups/{follow_up['id']}")

    gateway.sql("UPDATE store SET assets = NULL WHERE id = %s", shop.store_id)
    assert shop.post(shop.path(cancelled, "/cancel"))["status"] == "CANCELLED"
    assert shop.follow_ups(cancelled) == [("asset_switched_off", 100)]
    shop.post(f"/follow-up/{follow_up['id']}/accept", note="A dollar is a dollar")
    paid = shop.read(kept)
    assert (paid["status"], paid["filled_amount"]) == ("FILLED", "100.00")
    assert not paid["deposits"][0]["asset_switched_off"]


def test_dust_is_booked_in_silence(gateway, shop, chain):
    payment = shop.quoted("100")
    pay(chain, payment, "0.009999")
    assert shop.wait_for_deposits(payment, "confirming")["deposits"][0]["dust"]
    shop.post(shop.path(payment, "/cancel"))
    chain.mine(2)
    shop.wait_for_deposits(payment, "confirmed")
    assert shop.event_names(payment) == ["payment.created", "payment.cancelled"]
    assert shop.follow_ups(payment) == []


def test_a_contract_wallet_is_used_only_where_it_has_code(gateway, chain, other_chain):
    wallet = chain.deploy("unpayable_wallet")
    other_chain.rpc("anvil_setCode", wallet, "0x")
    shop = gateway.add_store({"dev-a": wallet, "dev-b": wallet}, wait=False)
    gateway.settle(chain)
    gateway.settle(other_chain)
    refused = shop.http.post("/payment", json={"amount": "1", "network": "dev-b", "asset": "ETH"})
    assert (refused.status_code, refused.json()["code"]) == (400, "network_not_offered")

    payment = shop.quoted("100", network="dev-a")
    pay_and_confirm(other_chain, payment)
    gateway.settle(other_chain)
    assert shop.read(payment) == payment
    assert shop.follow_ups(payment) == [("unsupported_network", 100)]


def test_a_live_store_has_no_test_networks(gateway):
    shop = gateway.add_store({}, livemode=True)
    assert shop.items("/network") == []
    assert shop.create()["livemode"] is True
    refused = shop.http.post("/payment", json={"amount": "1", "network": "dev-a", "asset": "ETH"})
    assert refused.json()["code"] == "network_not_offered"


def test_a_flood_of_dust_holds_up_nothing_and_is_listed_only_in_part(shop, chain):
    payment, batcher = shop.quoted("100"), chain.deploy("batcher")
    chain.pay(batcher, "USDC", Decimal(1))
    flood = TOKENS["USDC"], 1000 * [payment["quote"]["address"]], 1
    data = call_data("pay_tokens(address,address[],uint256)", *flood)
    for _ in range(5):
        chain.send({"to": batcher, "data": data, "gas": 20_000_000})
    pay_and_confirm(chain, payment)
    paid = shop.wait_for(payment, "FILLED")
    assert [each["dust"] for each in paid["deposits"]].count(True) == 10


def test_a_payment_that_cannot_be_judged_holds_up_no_other(shared_gateway, chain):
    shop = shared_gateway.add_store()
    broken, sound = shop.quoted(), shop.quoted()
    shared_gateway.sql("UPDATE payment SET choice = '1' WHERE id = %s", broken["reference_id"])
    with shared_gateway.killed("worker"):
        pay(chain, broken)
        pay_and_confirm(chain, sound)
        eventually(lambda: shop.network("dev-a")["height"] == chain.height)
    shop.wait_for(sound, "FILLED")
    ((_, page),) = eventually(lambda: shop.alerts("payment_stuck"))
    assert page == f"/payments/{broken['reference_id']}"

    mend = "UPDATE payment SET choice = NULL, review_at = now() WHERE id = %s"
    shared_gateway.sql(mend, broken["reference_id"])
    shop.wait_for(broken, "FILLED")
