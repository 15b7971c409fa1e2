import hmac
import re
import threading
from datetime import datetime, timedelta
from functools import partial

import pytest
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from gateway.core import clock
from gateway.infra.host.settings import WebhookSettings
from gateway.webhooks.overdue import report_overdue_deliveries
from tests.support.dashboard import add_person
from tests.support.gateway import Gateway, in_database, new_database
from tests.support.outside.servers import Receiver
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually


def fail(request):
    return 500, b"\x00\xff database is down" + 5000 * b"x"


def succeed(request):
    return 204, b""


def is_paid(request):
    return request.json["event"] == "payment.filled"


@pytest.fixture(scope="module")
def impatient(tmp_path_factory, cluster):
    """A gateway whose minute lasts two seconds, and that gives up after one retry of an hour."""
    webhooks = {
        "allow": ["127.0.0.0/8"],
        "retry_seconds": [3600],
        "early_retry_seconds": 2,
        "timeout_seconds": 3,
    }
    folder = tmp_path_factory.mktemp("impatient")
    with Gateway(folder, new_database(cluster), {}, webhooks=webhooks) as running:
        yield running


@pytest.mark.parametrize("status", [500, 404, 410, 302])
def test_anything_but_2xx_is_retried_on_the_schedule_with_the_same_id_and_bytes(
    shop, receiver, status
):
    receiver.respond = lambda request: (status, b"no", {"Location": "/elsewhere"})
    payment = shop.create()
    delivery = shop.wait_for_delivery(payment, "payment.created", "pending", attempts=3)

    moved = "Location: /elsewhere\n(Redirects are not followed.)\n\n" if status == 302 else ""
    assert [(each["status_code"], each["response"]) for each in delivery["attempts"]] == 3 * [
        (status, f"{moved}no")
    ]
    wait = datetime.fromisoformat(delivery["next_attempt_at"]) - datetime.fromisoformat(
        delivery["created_at"]
    )
    assert wait > timedelta(minutes=30)
    sent = {(each.path, each.headers["webhook-id"], each.body) for each in receiver.requests}
    assert sent == {("/hook", delivery["id"], receiver.requests[0].body)}
    assert len(receiver.events()) == 3


def gone(request):
    return 410, b""


def answer_an_hour_later(gateway, shop, receiver, respond):
    """To a new payment's event, by an endpoint whose first 410 was an hour ago."""
    receiver.respond = gone
    first = shop.create()
    shop.wait_for_delivery(first, "payment.created", attempts=3)
    assert shop.get(f"/webhook-endpoint/{receiver.endpoint_id}")["disabled_at"] is None
    receiver.respond = respond
    sql = "UPDATE endpoint SET gone_since = gone_since - interval '1 hour' WHERE id = %s"
    gateway.sql(sql, receiver.endpoint_id)
    second = shop.create()
    shop.wait_for_delivery(second, "payment.created", attempts=1)
    return first, second


@pytest.mark.parametrize("way", ["api", "dashboard", "new url"])
def test_an_hour_of_410_disables_an_endpoint_and_turning_it_on_sends_all_it_missed(
    gateway, shop, receiver, way
):
    path = f"/webhook-endpoint/{receiver.endpoint_id}"
    payments = [*answer_an_hour_later(gateway, shop, receiver, gone), shop.create()]
    assert shop.get(path)["disabled_at"]
    (alert,) = [each for each in shop.items("/event") if each["event"].startswith("alert.")]
    assert alert["event"] == "alert.endpoint_disabled"
    assert len(shop.items("/delivery", status="held")) == 4
    put_aside = "SELECT FROM work WHERE lane = %s AND scheduled_at > now() + interval '23 hours'"
    eventually(lambda: len(gateway.sql(put_aside, receiver.endpoint_id)) >= 3)
    assert receiver.events(payment=payments[-1]) == []

    receiver.respond = succeed
    if way == "api":
        assert shop.post(f"{path}/enable")["disabled_at"] is None
    elif way == "new url":
        assert shop.http.patch(path, json={"url": receiver.url}).json()["disabled_at"] is None
    else:
        operator = add_person(gateway, shop, "operator")
        assert "Turned off" in operator.read("~/webhooks")
        operator.submit(f"~/webhooks/{receiver.endpoint_id}/enable")
    for payment in payments:
        shop.wait_for_delivery(payment, "payment.created", "delivered")


def test_any_other_answer_starts_the_hour_of_410_again(gateway, shop, receiver):
    answer_an_hour_later(gateway, shop, receiver, fail)
    receiver.respond = gone
    shop.wait_for_delivery(shop.create(), "payment.created", "pending", attempts=3)
    assert shop.get(f"/webhook-endpoint/{receiver.endpoint_id}")["disabled_at"] is None


def test_progress_of_an_open_payment_is_given_up_soon_and_without_an_alert(shop, receiver):
    receiver.respond = fail
    payment = shop.create()
    shop.post(shop.path(payment, "/quote"), network="dev-a", asset="ETH")
    delivery = shop.wait_for_delivery(payment, "payment.progress", "failed")
    assert len(delivery["attempts"]) == 3
    assert delivery["attempts"][0]["response"].startswith("\ufffd database is down")
    assert len(delivery["attempts"][0]["response"]) <= 1024
    assert [each["event"] for each in shop.items("/event")] == [
        "payment.created",
        "payment.progress",
    ]


def test_late_money_is_retried_on_the_long_schedule(shop, receiver, chain):
    payment = shop.quoted()
    shop.post(shop.path(payment, "/cancel"))
    receiver.respond = fail
    pay_and_confirm(chain, payment)
    shop.wait_for_deposits(payment, "confirmed")
    assert shop.wait_for_delivery(payment, "payment.progress", attempts=3)["status"] == "pending"


def test_a_delivery_out_of_retries_raises_one_alert_and_can_be_resent(gateway, shop, receiver):
    receiver.respond = fail
    payment = shop.create()

    def skip_the_waiting():
        sql = (
            "UPDATE work SET due_at = now(), scheduled_at = now() WHERE lane = %s AND lease IS NULL"
        )
        gateway.sql(sql, receiver.endpoint_id)
        return len(shop.items("/delivery", status="failed")) == 2

    eventually(skip_the_waiting)
    failed = shop.delivery(payment, "payment.created")
    assert len(failed["attempts"]) == 5
    (_, alert) = shop.items("/event")
    assert (alert["event"], alert["delivery_id"]) == ("alert.delivery_failed", failed["id"])

    receiver.respond = succeed
    shop.post(f"/delivery/{failed['id']}/resend")
    shop.wait_for_delivery(payment, "payment.created", "delivered", attempts=6)


def test_a_resend_asked_for_during_an_attempt_is_not_lost(shop, receiver):
    release = threading.Event()
    receiver.respond = lambda request: release.wait(60) and (200, b"ok")
    payment = shop.create()
    receiver.wait_for("payment.created")
    shop.post(f"/delivery/{shop.delivery(payment, 'payment.created')['id']}/resend")
    release.set()
    shop.wait_for_delivery(payment, "payment.created", "delivered", attempts=2)


def test_early_attempts_leave_the_schedule_alone_and_recovery_sends_all_that_waits(impatient):
    shop = impatient.add_store()
    with Receiver() as receiver:
        shop.subscribe(receiver).respond = fail
        oldest, *others = [shop.create() for _ in range(3)]
        delivery = shop.wait_for_delivery(oldest, "payment.created", "pending", attempts=3)
        assert [each["early"] for each in delivery["attempts"][:3]] == [False, True, True]
        assert [len(shop.delivery(each, "payment.created")["attempts"]) for each in others] == [
            1,
            1,
        ]

        receiver.respond = succeed
        for payment in (oldest, *others):
            shop.wait_for_delivery(payment, "payment.created", "delivered")
        assert not shop.get(f"/webhook-endpoint/{receiver.endpoint_id}")["failing"]


def test_no_answer_in_time_is_a_failure(impatient):
    shop, release = impatient.add_store(), threading.Event()
    with Receiver() as receiver:
        shop.subscribe(receiver).respond = lambda request: release.wait(60) and (200, b"ok")
        payment = shop.create()
        try:
            first, *_ = shop.wait_for_delivery(payment, "payment.created", attempts=1)["attempts"]
        finally:
            release.set()
    assert (first["status_code"], first["error"]) == (None, "no answer within 3 seconds")


def test_a_hanging_endpoint_holds_up_no_other(shop, receiver):
    release = threading.Event()
    with Receiver() as hanging:
        shop.subscribe(hanging).respond = lambda request: release.wait(60) and (200, b"ok")
        for _ in range(100):
            shop.create()
        receiver.wait_for("payment.created", count=100)
        assert shop.items("/delivery", endpoint_id=hanging.endpoint_id, status="delivered") == []
        release.set()
        hanging.wait_for("payment.created", count=100)


def test_a_paid_event_passes_all_that_is_waiting_or_under_way(shop, receiver, chain):
    release = threading.Event()
    receiver.respond = lambda request: succeed(is_paid(request) or release.wait(60))
    try:
        for _ in range(40):
            shop.create()
        pay_and_confirm(chain, payment := shop.quoted())
        paid = shop.wait_for_delivery(payment, "payment.filled", "delivered")
        shop.post(f"/delivery/{paid['id']}/resend")
        shop.wait_for_delivery(payment, "payment.filled", "delivered", attempts=2)
        assert [each["id"] for each in shop.items("/delivery") if each["attempts"]] == [paid["id"]]
    finally:
        release.set()


def test_a_shop_that_refuses_only_paid_events_is_reported_and_can_be_sent_them_all(
    gateway, shop, receiver, chain
):
    receiver.respond = lambda request: (fail if is_paid(request) else succeed)(request)
    operator = add_person(gateway, shop, "operator")
    payments = [shop.quoted(invoice_id=f"order-{number}") for number in range(2)]
    for payment in payments:
        pay_and_confirm(chain, payment)
        shop.wait_for(payment, "FILLED")
    waiting, ended = [
        shop.wait_for_delivery(each, "payment.filled", attempts=3) for each in payments
    ]
    shop.wait_for_delivery(shop.create(), "payment.created", "delivered")

    report = partial(report_overdue_deliveries, settings=WebhookSettings(), now=clock.now())

    def alerts():
        return [each for each in shop.items("/event") if each["event"].startswith("alert.")]

    def alerts_after(seconds):
        sql = "UPDATE delivery SET created_at = now() - %s * interval '1s' WHERE store_id = %s"
        gateway.sql(sql, seconds, shop.store_id)
        in_database(gateway.database_url, report)
        return alerts()

    assert alerts_after(30) == []
    (alert,) = alerts_after(125)
    assert alert["event"] == "alert.delivery_overdue"
    assert re.search(
        "not accepted payment.filled for Order order-0, .* nor 1 more", alert["message"]
    )
    assert alert["link"] == f"/dashboard/{shop.store_id}/deliveries/{waiting['id']}"

    in_database(gateway.database_url, report)
    assert alerts() == [alert]

    # One has run out of retries today, days after its event, and the other waits for its next.
    sql = "UPDATE work SET due_at = now(), scheduled_at = now(), failures = 9 WHERE id = %s"
    eventually(
        lambda: gateway.sql(sql, ended["id"]) or shop.items("/delivery", status="failed") != []
    )
    sql = "UPDATE delivery SET created_at = now() - interval '4 days' WHERE id = %s"
    gateway.sql(sql, ended["id"])
    receiver.respond = succeed
    reply = operator.post("~/deliveries/resend-failed", since=ended["created_at"][:10])
    assert "all-resent" in reply.headers["location"]
    for payment in payments:
        shop.wait_for_delivery(payment, "payment.filled", "delivered")
    assert "none-resent" in operator.post("~/deliveries/resend-failed").headers["location"]


def test_a_payment_that_the_shop_chokes_on_holds_up_no_other(shop, receiver):
    receiver.respond = lambda request: (500 if request.json["invoice_id"] == "A" else 200, b"")
    poisoned = shop.create(invoice_id="A")
    shop.wait_for_delivery(poisoned, "payment.created", attempts=3)
    shop.wait_for_delivery(shop.create(invoice_id="B"), "payment.created", "delivered")
    assert shop.delivery(poisoned, "payment.created")["status"] == "pending"


def test_both_secrets_sign_during_a_rotation_and_only_the_new_one_after(gateway, shop, receiver):
    path = f"/webhook-endpoint/{receiver.endpoint_id}"
    old, receiver.secret = receiver.secret, shop.post(f"{path}/rotate")["secret"]
    shop.post(f"{path}/test")
    receiver.wait_for("endpoint.test")
    assert Webhook(old).verify(receiver.requests[0].body, receiver.requests[0].headers)

    gateway.sql(
        "UPDATE endpoint SET old_secret_expires_at = now() WHERE id = %s", receiver.endpoint_id
    )
    shop.post(f"{path}/test")
    receiver.wait_for("endpoint.test", count=2)
    with pytest.raises(WebhookVerificationError):
        Webhook(old).verify(receiver.requests[1].body, receiver.requests[1].headers)


def test_an_endpoint_can_be_narrowed_moved_and_deleted(shop, receiver):
    path = f"/webhook-endpoint/{receiver.endpoint_id}"
    change = {"events": [" Payment.Cancelled ", "follow_up.*"], "url": f"{receiver.url}/new"}
    assert shop.http.patch(path, json=change).json()["events"] == [
        "follow_up.*",
        "payment.cancelled",
    ]
    assert (
        "payment.paid" in shop.http.patch(path, json={"events": ["payment.paid"]}).json()["detail"]
    )
    receiver.respond = fail
    payment = shop.post(shop.path(shop.create(), "/cancel"))
    shop.wait_for_delivery(payment, "payment.cancelled", attempts=3)
    assert {(each.path, each.json["event"]) for each in receiver.requests} == {
        ("/new", "payment.cancelled")
    }

    assert len(shop.items("/delivery", status="pending")) == 1
    assert shop.items("/delivery", status="dropped") == []
    assert shop.http.delete(path).status_code == 204
    assert len(shop.items("/delivery", status="dropped")) == 1
    assert shop.items("/delivery", status="pending") == []
    assert shop.items("/webhook-endpoint") == []
    assert [each["status"] for each in shop.items("/delivery")] == ["dropped"]


def test_the_coldtill_format(shop, chain):
    with Receiver() as receiver:
        shop.subscribe(receiver, format="coldtill", events=["payment.created", "payment.filled"])
        tx_hash = pay_and_confirm(chain, shop.quoted("10", invoice_id="7"))
        eventually(lambda: len(receiver.requests) == 2)
    created, filled = sorted(receiver.requests, key=lambda request: request.json["sequence"])
    assert (created.json["status"], filled.json["status"]) == ("OPEN", "FILLED")
    assert filled.json["payment_info"] == [{"transaction_hash": tx_hash}]
    signed = filled.headers["x-coldtill-timestamp"].encode() + b"." + filled.body
    digest = hmac.digest(receiver.secret.encode(), signed, "sha256").hex()
    assert filled.headers["x-coldtill-signature-v2"] == f"sha256={digest}"
    assert filled.headers["x-coldtill-event"] == "payment.filled"


def test_by_default_nothing_is_sent_to_loopback(tmp_path, database_url):
    with Gateway(tmp_path, database_url, {}, webhooks={}) as gateway, Receiver() as receiver:
        shop = gateway.add_store()
        refused = shop.http.post("/webhook-endpoint", json={"url": receiver.url})
        assert "not a public address" in refused.json()["detail"]
        shop.post("/webhook-endpoint", url=f"http://localhost:{receiver.port}/")
        delivery = shop.wait_for_delivery(shop.create(), "payment.created", attempts=1)
        assert "not a public address" in delivery["attempts"][0]["error"]
        assert receiver.requests == []
