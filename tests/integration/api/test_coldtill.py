"""The adapter, driven by a stand-in that does what Coldtill's plugins are known to do."""

import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx
import pytest

from gateway.webhooks.signing import body_for
from tests.support.outside.servers import LocalServer
from tests.support.shop import pay, pay_and_confirm
from tests.support.waiting import eventually


class Plugin:
    def __init__(self, gateway, api_key):
        self.http = httpx.Client(
            base_url=f"{gateway.url}/coldtill/api/v1",
            headers={"API-Key": api_key},
            trust_env=False,
            verify=False,
            timeout=60,
        )
        self.secret = None
        self.heard = []

    def post(self, headers=None, **changes):
        order = {"customerID": "", "customerEmail": "", "amountInUSD": 10, "invoiceID": "7"}
        return self.http.post("/payment", json={**order, **changes}, headers=headers)

    def create(self, **fields):
        reply = self.post(**fields)
        if reply.status_code == 400 and "returnURL" in reply.json()["error"]:
            del fields["returnURL"]
            reply = self.post(**fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def read(self, created):
        return self.http.get(f"/payment/reference/{created['reference_id']}").json()

    def receive(self, request):
        timestamp = request.headers["x-coldtill-timestamp"]
        digest = hmac.digest(
            self.secret.encode(), f"{timestamp}.".encode() + request.body, "sha256"
        )
        is_signed = request.headers["x-coldtill-signature-v2"] == f"sha256={digest.hex()}"
        if not is_signed or abs(time.time() - int(timestamp)) > 300:
            return 401, b""
        body = request.json
        assert request.headers["x-coldtill-event"] == body["event"]
        hashes = [each["transaction_hash"] for each in body["payment_info"][:1]]
        names = ("event", "reference_id", "invoice_id", "status", "amount")
        self.heard.append((*[body[name] for name in names], *hashes))
        return 200, b""


@pytest.fixture
def plugin(gateway, shop):
    return Plugin(gateway, shop.api_key)


@pytest.fixture(scope="module")
def module_shop(shared_gateway):
    return shared_gateway.add_store({})


@pytest.fixture
def module_plugin(gateway, module_shop):
    return Plugin(gateway, module_shop.api_key)


def error(reply, status):
    assert (reply.status_code, list(reply.json())) == (status, ["error"]), reply.text
    assert reply.headers["content-type"] == "application/json"
    return reply.json()["error"]


def quote(shop, created):
    return shop.post(shop.path(created, "/quote"), network="dev-a", asset="USDC")


def test_an_order_goes_from_creation_to_a_paid_webhook(gateway, shop, plugin, chain):
    with LocalServer(plugin.receive) as server:
        endpoint = shop.post("/webhook-endpoint", url=server.url, format="coldtill")
        plugin.secret = endpoint["secret"]
        created = plugin.create(customerID=5, invoiceID=1042, amountInUSD=19.990000000000002)
        reference = created["reference_id"]
        assert (created["url"], created["host"]) == (f"{gateway.url}/pay/{reference}", gateway.url)
        assert plugin.read(created)["paymentState"] == "OPEN"

        # The excess opens a follow-up, whose event would make the plugin fail.
        tx_hash = pay_and_confirm(chain, quote(shop, created), "25")
        shop.wait_for_delivery(created, "payment.over_filled", "delivered")
        eventually(lambda: {each["status"] for each in shop.items("/delivery")} == {"delivered"})

    assert ("payment.created", reference, "1042", "OPEN", "19.99") in plugin.heard
    paid = ("payment.over_filled", reference, "1042", "OVER_FILLED", "19.99", tx_hash)
    assert paid in plugin.heard
    assert "follow_up.opened" in [each["event"] for each in shop.events(created)]
    assert shop.delivery(created, "follow_up.opened") is None
    assert plugin.read(created) == {
        "referenceID": reference,
        "invoiceID": "1042",
        "customerID": "5",
        "amountInUSD": "19.99",
        "paymentState": "OVER_FILLED",
        "deposits": [{"transactionHash": tx_hash}],
    }


@pytest.mark.parametrize(
    ("written", "amount"),
    [
        ("19.989999999999998", "19.99"),
        ("19.989999999999998436805981327779591083526611328125", "19.99"),
        ('" 19.99000000 "', "19.99"),
        ('"10.005"', "10.01"),
        ("10.004", "10.00"),
        ("1.0e+3", "1000.00"),
        ("20", "20.00"),
    ],
)
def test_an_amount_goes_to_the_nearest_cent(module_plugin, written, amount):
    created = module_plugin.http.post("/payment", content=f'{{"amountInUSD": {written}}}').json()
    assert module_plugin.read(created)["amountInUSD"] == amount


def test_what_php_sends_for_nothing_is_absent_and_other_fields_are_ignored(
    module_plugin, module_shop
):
    created = module_plugin.create(
        invoiceID=12.0, customerEmail=False, returnURL=[], currency="JPY", amount=1, items=[{}]
    )
    payment = module_shop.read(created)
    names = ("invoice_id", "customer_id", "customer_email", "return_url", "amount", "currency")
    assert [payment[name] for name in names] == ["12", None, None, None, "10.00", "USD"]
    path = f"/payment/reference/{created['reference_id']}?_=1"
    assert module_plugin.http.get(path).json()["invoiceID"] == "12"


def test_the_amount_is_in_dollars_whatever_the_stores_currency(gateway):
    shop = gateway.add_store({}, currency="JPY")
    plugin = Plugin(gateway, shop.api_key)
    assert shop.read(plugin.create())["currency"] == "USD"

    in_yen = shop.create("1500")
    assert plugin.read(in_yen)["amountInUSD"] is None
    body = json.loads(body_for("coldtill", json.dumps(shop.events(in_yen)[0])))
    assert (body["amount"], body["amount_in_currency"]) == (None, "1500")


@pytest.mark.parametrize("guest", [0, "0", 0.0, "", " ", None, False, -1, "Guest", "guest_0"])
def test_guests_do_not_replace_each_other(module_plugin, guest):
    first = module_plugin.create(customerID=guest, invoiceID="1")
    module_plugin.create(customerID=guest, invoiceID="2")
    assert module_plugin.read(first)["paymentState"] == "OPEN"


def test_a_customers_new_payment_replaces_the_old_unless_money_is_on_its_way(shop, plugin, chain):
    first, second = plugin.create(customerID=10), plugin.create(customerID="10")
    assert plugin.read(first)["paymentState"] == "REPLACED"
    pay(chain, quote(shop, second))
    shop.wait_for_deposits(second, "confirming")
    refused = plugin.post(customerID=10)
    assert error(refused, 409)
    assert int(refused.headers["retry-after"]) > 0


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("amountInUSD", "1,50"),
        ("amountInUSD", ""),
        ("amountInUSD", None),
        ("amountInUSD", True),
        ("amountInUSD", 0.004),
        ("amountInUSD", -5),
        ("amountInUSD", 1e300),
        ("customerID", {"id": 1}),
        ("customerID", True),
        ("invoiceID", 256 * "x"),
        ("customerEmail", "a\0b"),
        ("returnURL", "/thanks"),
        ("returnURL", "https://shop.example/a b"),
        ("returnURL", "https://shop.example/" + 2000 * "x"),
        ("returnURL", 5),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_an_error_names_the_field_as_the_plugin_does(module_plugin, field, value):
    assert error(module_plugin.post(**{field: value}), 400).startswith(f"{field}: ")


def test_a_return_url_that_is_not_allowed_is_dropped_by_the_plugins_second_try(gateway):
    shop = gateway.add_store({}, wait=False)
    gateway.sql("UPDATE store SET return_hosts = '{shop.example}' WHERE id = %s", shop.store_id)
    plugin = Plugin(gateway, shop.api_key)
    kept = plugin.create(returnURL="https://shop.example/thanks")
    dropped = plugin.create(returnURL="https://other.example/", headers={"Idempotency-Key": "k"})
    assert shop.read(kept)["return_url"] == "https://shop.example/thanks"
    assert shop.read(dropped)["return_url"] is None


def test_repeats_with_an_idempotency_key_make_one_payment(shop, plugin):
    key = {"Idempotency-Key": "k"}
    with ThreadPoolExecutor(5) as pool:
        replies = list(pool.map(lambda _: plugin.create(headers=key, customerID=1), range(5)))
    assert {each["url"] for each in replies} == {each["url"] for each in shop.items("/payment")}
    assert len(shop.items("/payment")) == 1
    assert "Idempotency-Key" in error(plugin.post(key, amountInUSD=11), 409)


def test_a_key_is_needed_and_shows_only_its_own_stores_payments(gateway, module_plugin, plugin):
    path = f"/payment/reference/{module_plugin.create()['reference_id']}"
    assert error(plugin.http.get(path), 404) == "There is no such payment."
    assert error(Plugin(gateway, "").post(), 401) == "API-Key: is required"
    assert error(Plugin(gateway, "tw_test_unknown").http.get(path), 401).startswith("API-Key: ")
    assert error(plugin.post(note=70_000 * "x"), 413).startswith("body: ")


def test_a_base_url_may_end_in_a_slash(gateway, module_plugin):
    url = f"{gateway.url}/coldtill//api/v1/payment"
    assert module_plugin.http.post(url, json={"amountInUSD": 1}).status_code == 200


def test_a_payment_is_open_while_a_reorg_has_its_money(gateway, chain):
    shop = gateway.add_store(fast_up_to_usd=Decimal(10))
    plugin = Plugin(gateway, shop.api_key)
    created = plugin.create()
    tx_hash = pay(chain, quote(shop, created))
    shop.wait_for(created, "FILLED")
    assert plugin.read(created)["paymentState"] == "FILLED"

    raw = chain.drop(tx_hash)
    assert shop.wait_until(created, lambda now: not now["paid"])["status"] == "FILLED"
    assert plugin.read(created)["paymentState"] == "OPEN"
    last_event = json.dumps(shop.events(created)[-1])
    assert json.loads(body_for("coldtill", last_event))["status"] == "OPEN"

    chain.send_raw(raw)
    eventually(lambda: plugin.read(created)["paymentState"] == "FILLED")


def test_the_first_transaction_in_a_webhook_is_one_that_paid():
    deposits = [
        {"tx_hash": "orphan", "status": "orphaned", "dust": False},
        {"tx_hash": "dust", "status": "confirmed", "dust": True},
        {"tx_hash": "stuck", "status": "seen", "dust": False},
        {"tx_hash": None, "status": "confirmed", "dust": False},
        {"tx_hash": "paid", "status": "confirmed", "dust": False},
    ]
    event = {"event": "payment.filled", "status": "FILLED", "amount": "1.00", "currency": "USD"}
    body = json.loads(body_for("coldtill", json.dumps({**event, "deposits": deposits})))
    assert [each["transaction_hash"] for each in body["payment_info"]] == ["paid", "", "stuck"]
