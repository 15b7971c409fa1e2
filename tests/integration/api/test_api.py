"""The merchant API's manners: input, errors, lists, idempotency and what a key may see."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import psycopg
import pytest
from openapi_spec_validator import validate

from tests.support.diagrams.processes import switch_on
from tests.support.shop import pay


def problem(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.json()["status"] == status
    return reply.json()


def test_a_payment_reads_back_as_it_was_created(gateway, shop):
    body = """{
        "amount": 12.5, "currency": "EUR", "invoice_id": "ü-1", "customer_id": 42,
        "customer_email": "a@example.com", "description": "<b>Tea</b>",
        "metadata": {"z": 0.10000000000000000001, "a": [null, 123456789012345678901234567890]},
        "return_url": "https://example.com/done?x=1", "expires_in_seconds": 600,
        "network": "dev-a", "asset": "ETH"
    }"""
    created = shop.http.post("/payment", content=body.encode())
    assert created.status_code == 201
    payment = created.json()
    assert shop.http.get(shop.path(payment)).text == created.text
    assert (
        '"metadata":{"z":0.10000000000000000001,"a":[null,123456789012345678901234567890]}'
        in created.text
    )
    assert (payment["amount"], payment["customer_id"], payment["livemode"]) == (
        "12.50",
        "42",
        False,
    )
    assert payment["url"] == f"{gateway.url}/pay/{payment['reference_id']}"
    assert payment["created_at"].endswith("Z")
    quote = payment["quote"]
    assert (quote["amount"], quote["rate"]) == ("0.007813", "1600")
    assert quote["uri"] == f"ethereum:{quote['address']}@31337?value=7813000000000000"
    assert quote["expires_at"] == payment["expires_at"]


@pytest.mark.parametrize(
    ("body", "amount", "currency"),
    [
        ('{"amount": " 19.9900 ", "currency": " usd "}', "19.99", "USD"),
        ('{"amount": 19.99, "currency": null, "metadata": null, "asset": null}', "19.99", "USD"),
        ('\ufeff{"amount": 1.999e1}\r\n', "19.99", "USD"),
        ('{"amount": 1500, "currency": "jpy"}', "1500", "JPY"),
        ('{"amount": 0.123456789012345678, "currency": "eth"}', "0.123456789012345678", "ETH"),
        ('{"amount": 1e-7, "currency": "ETH"}', "0.0000001", "ETH"),
    ],
)
def test_an_amount_is_read_exactly_however_it_is_written(shop, body, amount, currency):
    payment = shop.http.post("/payment", content=body.encode()).json()
    assert (payment["amount"], payment["currency"]) == (amount, currency)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"amount": "1,50"}', "amount: a comma"),
        ('{"amount": "1.005"}', "amount: USD has 2 decimal places"),
        ('{"amount": "1.5", "currency": "JPY"}', "amount: JPY has 0"),
        ('{"amount": 0}', "amount: must be greater than zero"),
        ('{"amount": "-1"}', "amount: must be greater than zero"),
        ('{"amount": "NaN"}', "amount: must be a decimal number"),
        ('{"amount": true}', "amount: must be a decimal number"),
        ('{"amount": 1e400}', "amount: must be less than"),
        ('{"amount": 1e99999999999999999999}', "body: has a number that is out of range"),
        ("{}", "amount: is required"),
        ('{"amount": 1, "ammount": 1}', "ammount: unknown field"),
        ('{"amount": 1, "description": "a\\u0000b"}', "description: must not contain a NUL"),
        ('{"amount": 1, "metadata": {"\\u0000": 1}}', "metadata: must not contain a NUL"),
        ('{"amount": 1, "description": "\\ud800"}', "body: must be JSON"),
        ('{"amount": 1, "metadata": [1]}', "metadata: expected object"),
        ('{"amount": 1, "metadata": ' + 40 * '{"a":' + "1" + 41 * "}", "metadata: is nested"),
        (30_000 * "[", "body: is nested"),
        ('{"amount": 1, "return_url": "javascript:alert(1)"}', "return_url: must be a URL"),
        ('{"amount": 1, "currency": "XYZ"}', "currency: is neither"),
        ('{"amount": 1, "currency": "CHF"}', "currency: there is no rate"),
        ('{"amount": 1, "expires_in_seconds": 0}', "expires_in_seconds: expected int >= 1"),
        ('{"amount": 1, "expires_in_seconds": 2592001}', "expires_in_seconds: expected int <="),
        ('{"amount": 1, "network": "dev-a"}', "asset: give both"),
        ('{"amount": 1, "network": "nope", "asset": "ETH"}', "network: must be one of: dev-a"),
        ('{"amount": 1, "network": "dev-a", "asset": "DOGE"}', "asset: on dev-a it must be"),
        ("amount=1", "body: must be JSON"),
        ("[]", "body: must be a JSON object"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_input_gets_a_400_that_names_the_cause(gateway, module_shop, body, cause):
    assert problem(module_shop.http.post("/payment", content=body), 400)["detail"].startswith(cause)
    assert module_shop.items("/event") == []


@pytest.fixture(scope="module")
def module_shop(shared_gateway):
    return shared_gateway.add_store()


def test_a_body_over_64_kib_gets_413(shop):
    def body(size):
        return b'{"amount": 1, "metadata": {"a": "%s"}}' % ((size - 36) * b"x")

    assert len(body(65_536)) == 65_536
    assert shop.http.post("/payment", content=body(65_536)).status_code == 201
    assert (
        problem(shop.http.post("/payment", content=body(65_537)), 413)["code"] == "body_too_large"
    )
    problem(shop.http.post("/payment", content=iter([body(65_537)])), 413)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/payment?limit=0", 400),
        ("/payment?limit=x", 400),
        ("/payment?status=DONE", 400),
        ("/payment?customer=1", 400),
        ("/payment?invoice_id=%00", 400),
        ("/payment?created_from=yesterday", 400),
        ("/event?after=nope", 400),
        ("/payment/reference/%00", 404),
        ("/nothing", 404),
    ],
)
def test_a_bad_query_or_path_gets_a_problem_document(gateway, module_shop, path, status):
    problem(module_shop.http.get(path), status)


def test_a_quote_stays_the_same_until_it_expires(gateway, shop):
    payment = shop.create("100")
    assert payment["quote"] is None
    first = shop.post(shop.path(payment, "/quote"), network=" DEV-A ", asset="eth")
    assert shop.post(shop.path(payment, "/quote"), network="dev-a", asset="ETH") == first
    elsewhere = shop.post(shop.path(payment, "/quote"), network="dev-b", asset="ETH")
    assert elsewhere["quote"]["expires_at"] == first["quote"]["expires_at"]
    assert elsewhere["sequence"] == 3

    gateway.sql(
        "UPDATE quote SET expires_at = now() WHERE payment_id = %s", payment["reference_id"]
    )
    renewed = shop.post(shop.path(payment, "/quote"), network="dev-b", asset="ETH")
    assert renewed["quote"]["expires_at"] > first["quote"]["expires_at"]

    cancelled = shop.post(shop.path(payment, "/cancel"))
    assert shop.post(shop.path(payment, "/cancel")) == cancelled
    closed = shop.http.post(shop.path(payment, "/quote"), json={"network": "dev-a", "asset": "ETH"})
    assert problem(closed, 409)["code"] == "payment_closed"


def test_payments_are_listed_newest_first_in_pages_and_by_filter(shop):
    made = [shop.create(invoice_id=f"i{n % 2}", customer_id=f"c{n}") for n in range(5)]
    shop.post(shop.path(made[1], "/cancel"))

    def numbers(**filters):
        return [int(each["customer_id"][1]) for each in shop.get("/payment", **filters)["items"]]

    first = shop.get("/payment", limit=3)
    assert numbers(limit=3) == [4, 3, 2]
    assert numbers(limit=3, after=first["next"]) == [1, 0]
    assert shop.get("/payment", limit=5)["next"] is None
    assert numbers(status="cancelled") == [1]
    assert numbers(invoice_id="i0") == [4, 2, 0]
    assert numbers(customer_id="c3", invoice_id="") == [3]
    assert numbers(created_from=made[2]["created_at"], created_before=made[4]["created_at"]) == [
        3,
        2,
    ]
    assert numbers(created_before="2001-01-01") == []


def test_a_list_that_is_read_again_shows_what_has_changed(gateway, shop, chain):
    paid, cancelled = shop.quoted(metadata={"a": 1}), shop.create()
    for change in (
        lambda: None,
        lambda: shop.post(shop.path(cancelled, "/cancel")),
        lambda: pay(chain, paid),
        # One more confirmation, which is not written.
        chain.mine,
    ):
        change()
        gateway.settle(chain)
        assert shop.items("/payment") == [shop.read(cancelled), shop.read(paid)]


def test_quotes_and_a_cancel_that_race_for_one_payment_take_turns(shop):
    payment = shop.create()
    choices = product(("dev-a", "dev-b"), ("ETH", "USDC"), range(5))
    calls = [("/quote", {"network": network, "asset": asset}) for network, asset, _ in choices]
    calls.insert(15, ("/cancel", {}))

    def call(action, body):
        return shop.http.post(shop.path(payment, action), json=body)

    with ThreadPoolExecutor(len(calls)) as pool:
        replies = list(pool.map(call, *zip(*calls, strict=True)))
    assert {reply.status_code for reply in replies} <= {200, 409}
    events = {each["sequence"]: each for each in shop.events(payment)}
    assert sorted(events) == list(range(1, len(events) + 1))
    assert shop.read(payment) == replies[15].json()
    assert events[len(events)]["event"] == "payment.cancelled"
    answers = [reply.json() for reply in replies if reply.is_success]
    assert all(each["quote"] == events[each["sequence"]]["quote"] for each in answers)
    assert len({each["quote"]["address"] for each in answers if each["quote"]}) <= 1


def test_a_poller_gets_an_event_that_commits_after_a_newer_one(gateway, shop):
    with psycopg.connect(gateway.database_url) as slow:
        slow.execute(
            "INSERT INTO event (id, store_id, type, body) VALUES ('evt_0', %s, 'slow', %s)",
            [shop.store_id, json.dumps({"event_id": "evt_0"})],
        )
        shop.create()
        (newer,) = shop.items("/event")
    assert shop.items("/event", after=newer["event_id"]) == [{"event_id": "evt_0"}]


def test_a_poller_beside_busy_writers_sees_each_event_once(shop):
    seen = []

    def poll():
        after = {"after": seen[-1]["event_id"]} if seen else {}
        seen.extend(items := shop.get("/event", limit=7, **after)["items"])
        return items

    with ThreadPoolExecutor(8) as pool:
        jobs = [
            pool.submit(lambda: shop.post(shop.path(shop.create(), "/cancel"))) for _ in range(60)
        ]
        while not all(job.done() for job in jobs):
            poll()
    while poll():
        pass
    assert len(seen) == 120
    for job in jobs:
        events = [each for each in seen if each["reference_id"] == job.result()["reference_id"]]
        assert [each["sequence"] for each in events] == [1, 2]
        assert events[0]["timestamp_ms"] < events[1]["timestamp_ms"]


def post_with_key(shop, key, path="/payment", **body):
    return shop.http.post(path, json=body, headers={"Idempotency-Key": key})


@pytest.mark.parametrize("customer_id", [None, "c1"])
def test_concurrent_repeats_all_get_the_first_answer(shop, customer_id):
    body = {"amount": "5", "customer_id": customer_id, "network": "dev-a", "asset": "ETH"}
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda _: post_with_key(shop, "k", **body), range(20)))
    assert len({(reply.status_code, reply.text) for reply in replies}) == 1
    assert replies[0].status_code == 201
    assert [each["event"] for each in shop.items("/event")] == ["payment.created"]


def test_a_repeat_gets_the_first_answer_even_where_a_new_request_is_refused(shop, chain):
    body = {"amount": "5", "customer_id": "c1", "network": "dev-a", "asset": "USDC"}
    first = post_with_key(shop, "k", **body)
    pay(chain, first.json())
    shop.wait_for_deposits(first.json(), "confirming")
    assert post_with_key(shop, "k", **dict(reversed(body.items()))).text == first.text


def test_a_key_belongs_to_one_request_of_one_store_for_a_day(gateway, shop):
    problem(post_with_key(shop, "k", amount="0"), 400)
    first = post_with_key(shop, "k", amount="5").json()
    assert problem(post_with_key(shop, "k", amount="6"), 409)["code"] == "idempotency_key_reused"
    problem(post_with_key(shop, "k", shop.path(first, "/cancel")), 409)
    assert shop.read(first)["status"] == "PENDING"
    assert post_with_key(gateway.add_store(), "k", amount="6").status_code == 201

    gateway.sql(
        "UPDATE idempotent_answer SET expires_at = now() WHERE store_id = %s", shop.store_id
    )
    assert post_with_key(shop, "k", amount="6").json()["amount"] == "6.00"
    assert len(shop.items("/payment")) == 2


def test_no_secret_is_stored_in_clear(gateway, shop):
    create = {
        "path": "/webhook-endpoint",
        "url": "http://127.0.0.1:1/",
        "events": ["endpoint.test"],
    }
    endpoint = post_with_key(shop, "k", **create).json()
    assert post_with_key(shop, "k", **create).json() == endpoint
    assert "secret" not in shop.get(f"/webhook-endpoint/{endpoint['id']}")
    assert len(shop.items("/webhook-endpoint")) == 1

    tables = gateway.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    dump = str([gateway.sql(f"SELECT row::text FROM {name} AS row") for (name,) in tables])
    assert endpoint["id"] in dump
    assert endpoint["secret"].removeprefix("whsec_") not in dump
    assert shop.api_key.removeprefix("tw_test_") not in dump


def test_the_openapi_document_is_valid_and_matches_an_answer(shop):
    document = shop.get("/openapi.json")
    validate(document)
    assert document["openapi"].startswith("3.1")
    described = document["components"]["schemas"]["PaymentObject"]["properties"]
    assert list(described) == list(shop.quoted())


def test_every_filter_of_every_list_can_be_used(gateway, shop, receiver):
    payment = switch_on(gateway, shop).create()
    test_event = shop.post(f"/webhook-endpoint/{receiver.endpoint_id}/test")
    assert [each["event"] for each in shop.items("/delivery", **test_event)] == ["endpoint.test"]
    for path, entry in shop.get("/openapi.json")["paths"].items():
        for parameter in entry.get("get", {}).get("parameters", []):
            if parameter["in"] == "query" and "{id}" not in path:
                value = parameter["schema"].get("enum", ["1"])[0]
                reply = shop.http.get(
                    path.removeprefix("/api/v1").replace("{reference_id}", payment["reference_id"]),
                    params={parameter["name"]: value},
                )
                assert reply.status_code in (200, 400), (path, parameter["name"])


def test_requests_that_come_to_nothing_leave_no_gap_in_the_addresses(gateway, shop):
    for _ in range(5):
        post_with_key(shop, "k", amount="5", network="dev-a", asset="ETH")
    index = "SELECT index FROM deposit_address WHERE payment_id = %s"
    assert gateway.sql(index, shop.quoted()["reference_id"]) == [(1,)]


@pytest.mark.parametrize("name", ["%00", 300 * "x", "..%2Frender.py"], ids=len)
def test_a_static_file_that_is_not_there_is_a_404(gateway, module_shop, name):
    problem(module_shop.http.get(f"{gateway.url}/static/{name}"), 404)
