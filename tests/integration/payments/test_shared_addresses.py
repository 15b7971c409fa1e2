"""Payments to the merchant's own address, on the small test family."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest

from gateway.core import clock
from tests.support.nodes.tills import TillBank
from tests.support.treasury import running_treasury
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def bank():
    with TillBank() as running:
        yield running


@pytest.fixture(scope="module")
def treasury(tmp_path_factory, cluster, bank):
    folder, more = tmp_path_factory.mktemp("shared"), {bank.name: bank.section()}
    with running_treasury(folder, cluster, more_networks=more) as running:
        yield running
        running.chain.mine(3)
        running.gateway.settle(running.chain)
        running.gateway.settle(bank)
        audit = running.audit()
        assert audit.returncode == 0, audit.stdout + audit.stderr


def open_shop(treasury, address, **options):
    shop = treasury.gateway.add_store({"tills": address}, **options)
    shop.address = address
    shop.order = lambda usd="25", asset="USDC", **more: shop.quoted(usd, "tills", asset, **more)
    shop.cold = lambda: Decimal(treasury.books(shop, "USDC", "tills")["cold_wallet"])
    return shop


@pytest.fixture
def shop(treasury, bank):
    return open_shop(treasury, bank.new_address(), tolerance_percent=Decimal(0))


def asked(payment):
    return Decimal(payment["quote"]["amount"])


def send(bank, payment, amount=None, **more):
    quote = payment["quote"]
    tx_hash = bank.pay(quote["address"], quote["asset"], amount or asked(payment), **more)
    bank.mine()
    return tx_hash


def requote(shop, payment, asset="USDC"):
    return shop.post(shop.path(payment, "/quote"), network="tills", asset=asset)


def test_orders_of_one_price_are_told_apart_even_across_stores(treasury, bank, shop):
    other = open_shop(treasury, shop.address)
    with ThreadPoolExecutor(8) as pool:
        orders = list(pool.map(lambda each: each.order(), 30 * [shop, other]))
    amounts = set(map(asked, orders))
    assert len(amounts) == 60
    assert all(25 < each < Decimal("25.01") for each in amounts)

    mine, theirs = orders[:2]
    assert (mine["quote"]["address"], mine["quote"]["exact"]) == (shop.address, True)
    assert requote(shop, mine) == mine
    requote(shop, mine, "ETH")
    assert asked(requote(shop, mine)) == asked(mine)
    tx_hash = send(bank, mine)
    send(bank, theirs)
    (deposit,) = shop.wait_for(mine, "FILLED")["deposits"]
    assert (deposit["tx_hash"], deposit["sender"]) == (tx_hash, "ThePayer")
    assert (deposit["block_height"], deposit["block_hash"]) == (None, None)
    other.wait_for(theirs, "FILLED")
    assert len(shop.items("/payment", status="PENDING")) == 29

    # The amount stays the payment's after it has closed.
    send(bank, mine)
    eventually(lambda: shop.follow_ups(mine) == [("excess", 25)], lambda: shop.follow_ups(mine))
    eventually(lambda: shop.cold() == 2 * asked(mine))


def test_a_reference_comes_first_and_what_is_left_gets_an_amount_of_its_own(bank, shop):
    payment, small = shop.order(), shop.order("10")
    reference = payment["quote"]["reference"]
    assert reference in payment["quote"]["uri"]
    send(bank, payment, asked(small), references=["Another", reference, reference])
    short = shop.wait_for(payment, "PARTIALLY_FILLED")
    assert 25 <= asked(short) + asked(small) < Decimal("25.01")
    assert shop.read(small) == small
    send(bank, short)
    assert len(shop.wait_for(payment, "FILLED")["deposits"]) == 2


def test_what_matches_nothing_is_booked_and_fills_nothing(treasury, bank, shop):
    payment, other = shop.order(), shop.order()
    both = [each["quote"]["reference"] for each in (payment, other)]
    treasury.gateway.sql(
        "UPDATE wallet_confirmation SET confirmed_at = now() - interval '1 day' FROM wallet "
        "WHERE id = wallet_id AND store_id = %s",
        shop.store_id,
    )
    unmatched = [
        send(bank, payment, "25"),
        send(bank, payment, time=clock.now() - timedelta(minutes=2)),
        send(bank, payment, "50", references=both),
    ]
    send(bank, payment, "7", time=clock.now() - timedelta(days=2))
    send(bank, payment, "7", sender=shop.address)
    for _ in range(20):
        send(bank, payment, "0.009", references=both[:1])
    eventually(lambda: shop.cold() == 75 + asked(payment), shop.cold)
    treasury.gateway.settle(bank)
    assert {each["tx_hash"] for each in shop.items("/unmatched-deposit")} == set(unmatched)
    assert [shop.read(payment), shop.read(other)] == [payment, other]
