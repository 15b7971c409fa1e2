"""Any process may die at any moment, and recovery is the normal path run again."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psycopg
import pytest

from gateway.demo.orders import add_order, open_orders
from gateway.demo.receiver import receive
from tests.support.outside.servers import Receiver
from tests.support.shop import pay, pay_and_confirm
from tests.support.waiting import eventually

ONE_PAYMENTS_EVENTS = ["payment.created", "payment.progress", "payment.filled"]


@pytest.mark.parametrize("role", ["web", "worker", "watch dev-a"])
def test_a_role_killed_mid_payment_loses_and_repeats_nothing(gateway, shop, receiver, chain, role):
    payment = shop.quoted("100")
    pay(chain, payment)
    shop.wait_for_deposits(payment, "confirming")
    with gateway.killed(role):
        chain.mine(2)
    assert receiver.wait_for("payment.filled", payment)["filled_amount"] == "100.00"
    assert shop.event_names(payment) == ONE_PAYMENTS_EVENTS


def wait_until_blocked(gateway):
    eventually(lambda: gateway.sql("SELECT true FROM pg_locks WHERE NOT granted"))


@pytest.mark.parametrize(("role", "table"), [("watch dev-a", "transfer"), ("worker", "deposit")])
def test_a_role_killed_inside_its_transaction_leaves_no_half(gateway, shop, chain, role, table):
    payment = shop.quoted("100")
    with closing(psycopg.connect(gateway.database_url)) as blocker:
        blocker.execute(f"LOCK {table} IN SHARE MODE")
        with gateway.killed("worker" if role != "worker" else "web"):
            pay(chain, payment)
            wait_until_blocked(gateway)
            gateway.kill(role)
    gateway.start(role)
    shop.wait_for_deposits(payment, "confirming")
    chain.mine(2)
    shop.wait_for(payment, "FILLED")
    assert shop.event_names(payment) == ONE_PAYMENTS_EVENTS


def test_a_creation_cut_off_by_a_kill_is_safe_to_repeat(gateway, shop):
    request = {"json": {"amount": "1"}, "headers": {"Idempotency-Key": "k"}}
    with closing(psycopg.connect(gateway.database_url)) as blocker, ThreadPoolExecutor() as pool:
        blocker.execute("LOCK idempotent_answer IN SHARE MODE")
        cut_off = pool.submit(shop.http.post, "/payment", **request)
        wait_until_blocked(gateway)
        with gateway.killed("web"):
            blocker.rollback()
        assert isinstance(cut_off.exception(), httpx.TransportError)
    assert [shop.http.post("/payment", **request).json()] == shop.items("/payment")


def test_a_worker_killed_during_a_delivery_sends_the_same_one_again(gateway, shop, receiver):
    release = threading.Event()
    receiver.respond = lambda request: release.wait(60) and (200, b"ok")
    payment = shop.create()
    receiver.wait_for("payment.created")
    with gateway.killed("worker"):
        release.set()
    shop.wait_for_delivery(payment, "payment.created", "delivered")
    first, second = receiver.requests
    assert (first.headers["webhook-id"], first.body) == (second.headers["webhook-id"], second.body)


def test_money_sent_in_time_fills_though_the_watcher_was_down_past_the_deadline(
    gateway, shop, chain
):
    payment = shop.quoted("100")
    with gateway.killed("watch dev-a"):
        pay_and_confirm(chain, payment)
        version = "SELECT version FROM payment WHERE id = %s"
        gateway.expire_now(payment)
        eventually(lambda: gateway.sql(version, payment["reference_id"]) > [(1,)])
        assert shop.read(payment)["status"] == "PENDING"
    assert not shop.wait_for(payment, "FILLED")["deposits"][0]["late"]


def test_a_second_watcher_takes_over_from_a_frozen_one(gateway, shop, chain):
    gateway.settle(chain)
    frozen = gateway.processes["watch dev-a"]
    frozen.send_signal(signal.SIGSTOP)
    try:
        gateway.start("watch dev-a")
        payment = shop.quoted("100")
        pay(chain, payment)
        shop.wait_for_deposits(payment, "confirming")
        frozen.send_signal(signal.SIGCONT)
        chain.mine(2)
        shop.wait_for(payment, "FILLED")
        assert frozen.poll() is None
    finally:
        frozen.kill()
        frozen.wait()
    assert shop.event_names(payment) == ONE_PAYMENTS_EVENTS


def test_a_shop_that_was_down_and_gets_resends_fulfils_once(gateway, shop, chain, tmp_path):
    database = tmp_path / "shop.sqlite"

    def sample_shop(request):
        with open_orders(database) as db:
            receive(db, down.secret, request.headers, request.body)
        return 200, b"ok"

    with Receiver() as down:
        shop.subscribe(down)
    payment = shop.quoted("100")
    with open_orders(database) as db:
        add_order(db, "1", payment["reference_id"], payment["url"])
    pay_and_confirm(chain, payment)
    paid = shop.wait_for_delivery(payment, "payment.filled", attempts=3)
    assert paid["attempts"][0]["error"] == "could not connect"

    with Receiver(down.port) as back:
        back.respond = sample_shop
        # A second transfer sends more bodies with a paid status, and shows the shop to be back.
        pay_and_confirm(chain, payment, "7")
        shop.wait_for_deposits(payment, "confirmed", "confirmed")
        shop.wait_for_delivery(payment, "payment.filled", "delivered")
        for delivery in shop.items("/delivery"):
            shop.post(f"/delivery/{delivery['id']}/resend")
        eventually(lambda: {each["status"] for each in shop.items("/delivery")} == {"delivered"})
    assert [each.json["event"] for each in back.requests].count("payment.filled") == 2
    with open_orders(database) as db:
        assert len(db.execute("SELECT * FROM shipments").fetchall()) == 1
        order = db.execute("SELECT status, set_aside FROM orders").fetchone()
        assert tuple(order) == ("FILLED", "7.00")
