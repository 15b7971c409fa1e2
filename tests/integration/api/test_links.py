import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.integration.api.test_api import problem


@pytest.fixture
def payer():
    with httpx.Client(trust_env=False, timeout=60) as client:
        yield client


def test_a_link_makes_a_payment_for_each_payer_and_none_for_a_preview(shop, payer):
    link = shop.post("/payment-link", title=" <b>Tea</b> ", amount=12.5, currency="eur")
    assert (link["title"], link["amount"], link["currency"]) == ("<b>Tea</b>", "12.50", "EUR")
    assert shop.items("/payment-link") == [shop.get(f"/payment-link/{link['id']}")] == [link]
    for _ in range(20):
        assert "&lt;b&gt;Tea" in payer.get(link["url"]).text
    assert shop.items("/payment") == shop.items("/event") == []

    replies = [payer.post(link["url"], data={"amount": "0.01"}) for _ in range(2)]
    payments = shop.items("/payment", invoice_id=link["id"])[::-1]
    assert [str(reply.next_request.url) for reply in replies] == [each["url"] for each in payments]
    assert {(each["amount"], each["description"]) for each in payments} == {
        ("12.50", link["title"])
    }


def test_an_open_link_takes_only_a_clear_amount_until_it_is_deactivated(shop, payer):
    link = shop.post("/payment-link", title="Tips")
    assert link["amount"] is None
    for typed in ("", "0", "-1", "0.001", "1e3", 20 * "9", '"><b>'):
        reply = payer.post(link["url"], data={"amount": typed}, follow_redirects=True)
        assert [each.status_code for each in reply.history] == [303]
        assert (reply.status_code, "above zero" in reply.text) == (400, True)
        assert "<b>" not in reply.text
    for language in ("de", "en"):
        headers = {"Accept-Language": language}
        reply = payer.post(
            link["url"], data={"amount": "1,500"}, headers=headers, follow_redirects=True
        )
        assert reply.status_code == 400 and " 1500 " in reply.text
    for typed in ("7,5", "1.234,56", "$1,234.56"):
        assert payer.post(link["url"], data={"amount": typed}).status_code == 303

    assert shop.post(f"/payment-link/{link['id']}/deactivate") == {**link, "active": False}
    assert payer.get(link["url"]).status_code == 410
    assert payer.post(link["url"], data={"amount": "5"}, follow_redirects=True).status_code == 410
    assert [each["amount"] for each in shop.items("/payment")] == ["1234.56", "1234.56", "7.50"]
    assert payer.get(link["url"] + "0").status_code == 404


def test_a_form_that_is_sent_again_leads_to_the_payment_that_it_made(shop, payer):
    link = shop.post("/payment-link", title="Tips")
    first, second = (re.search(r'"key" value="(\w+)', payer.get(link["url"]).text)[1] for _ in "12")

    def send(key=first, amount="5"):
        return payer.post(link["url"], data={"key": key, "amount": amount}).headers["location"]

    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda _: send(), range(4)))
    assert len({path, send(second), send(amount="6")}) == len(shop.items("/payment")) == 3
    shop.post(f"/payment-link/{link['id']}/deactivate")
    assert send() == path


def test_a_link_that_could_never_be_paid_is_refused(shop):
    for field, value in [("title", " "), ("amount", "0.001"), ("amount", []), ("currency", "XYZ")]:
        reply = shop.http.post("/payment-link", json={"title": "Tea", field: value})
        assert problem(reply, 400)["detail"].startswith(field)
    assert shop.items("/payment-link") == []


def test_a_burst_from_one_client_gets_exactly_its_allowance(gateway, shop, payer):
    link = shop.post("/payment-link", title="Tea", amount="5")

    def start(client="192.0.2.1"):
        return payer.post(link["url"], headers={"X-Forwarded-For": client}).status_code

    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda _: start(), range(40)))
    assert sorted(statuses) == 30 * [303] + 10 * [429]
    assert len(shop.items("/payment")) == 30
    assert start("192.0.2.2") == 303

    gateway.sql("UPDATE allowance SET renews_at = now() WHERE key = 'payments 192.0.2.1'")
    assert start() == 303
