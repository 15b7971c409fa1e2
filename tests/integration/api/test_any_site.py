"""What a shop can ask of the checkout: ways back, coins, frames, receipts and open invoices."""

import html
import re

import httpx
import pytest

from tests.integration.api.test_api import problem
from tests.support.dashboard import add_person, text_of
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually


@pytest.fixture
def payer():
    with httpx.Client(trust_env=False, timeout=60, follow_redirects=True) as client:
        yield client


def way_back(payer, payment):
    return html.unescape(
        re.search(r'id="way-back" href="(.*?)"', payer.get(payment["url"]).text)[1]
    )


def test_the_stores_sites_decide_where_a_payer_may_return_and_who_may_frame(gateway, shop, payer):
    owner, in_app = add_person(gateway, shop), {"amount": 1, "cancel_url": "MyShop://cart"}
    assert problem(shop.http.post("/payment", json=in_app), 400)["detail"].startswith("cancel_url")
    for field, typed in [
        ("return_schemes", "javascript:"),
        ("return_schemes", "https://"),
        ("modal_origins", "*"),
        ("modal_origins", "straße.example"),
        ("modal_origins", "https://a.example'self'"),
        ("modal_origins", "a.example:99999"),
        ("return_url", "other://x"),
        ("mails_receipts", "on"),
    ]:
        reply = owner.post("~/settings/checkout", **{field: typed})
        assert reply.status_code == 400 and field.replace("_", " ") in text_of(reply).lower()
    owner.submit(
        "~/settings/checkout",
        return_url="com.shop:/paid/{reference_id}",
        return_schemes="myshop://, com.shop",
        modal_origins="Bücher.example\nhttp://localhost:3000/cart https://b.example:443",
    )
    payment = eventually(lambda: (r := shop.http.post("/payment", json=in_app)).is_success and r)
    payment = payment.json()
    assert payment["return_url"] == f"com.shop:/paid/{payment['reference_id']}"
    assert way_back(payer, payment) == "MyShop://cart"

    def framed_by(url):
        return payer.get(url).headers["content-security-policy"].partition("frame-ancestors ")[2]

    listed = "http://localhost:3000 https://b.example https://xn--bcher-kva.example"
    link = shop.post("/payment-link", title="Tea")
    assert [framed_by(payment["url"]), framed_by(link["url"])] == [listed, listed]
    assert framed_by(f"{gateway.url}/dashboard") == "'none'"


def test_only_who_has_paid_gets_the_return_url_and_a_receipt(gateway, shop, payer, chain):
    paid, expired = (
        shop.quoted(
            invoice_id="<1042>",
            customer_email="ann@example.com",
            return_url="https://shop.example/thanks?id={reference_id}",
            cancel_url="https://shop.example/cart/%7Breference_id%7D",
        )
        for _ in range(2)
    )
    assert way_back(payer, paid) == f"https://shop.example/cart/{paid['reference_id']}"
    tx_hash = pay_and_confirm(chain, paid)
    gateway.expire_now(expired)
    shop.wait_for(paid, "FILLED"), shop.wait_for(expired, "CANCELLED")
    assert way_back(payer, paid) == f"https://shop.example/thanks?id={paid['reference_id']}"
    assert "thanks" not in payer.get(expired["url"]).text

    receipt = text_of(payer.get(f"{paid['url']}/receipt"))
    assert all(each in receipt for each in ("Receipt from Test Shop", "$100.00", "<1042>", tx_hash))
    assert "ann@" not in receipt
    assert payer.get(f"{expired['url']}/receipt").url == expired["url"]


def test_a_payment_offers_only_its_own_coins(shop, payer):
    payment = shop.create(assets=["eth", " usdc@DEV-B", "ETH"])
    assert payment["assets"] == ["ETH", "USDC@dev-b"]
    assert re.findall(r'id="asset-(\w+)"', payer.get(payment["url"]).text) == ["ETH", "USDC"]
    for network, asset, status in [("dev-a", "USDC", 400), ("dev-b", "USDC", 200)]:
        choice = {"network": network, "asset": asset}
        assert shop.http.post(shop.path(payment, "/quote"), json=choice).status_code == status
    for assets in ([], ["DOGE"], ["ETH@nowhere"], "ETH"):
        reply = shop.http.post("/payment", json={"amount": 1, "assets": assets})
        assert problem(reply, 400)["detail"].startswith("assets")


def test_a_payment_that_replaces_none_is_not_replaced_either(shop):
    made = [shop.create(customer_id="c", replace_open=each) for each in (None, False, False, True)]
    assert [shop.read(each)["status"] for each in made] == ["REPLACED", *3 * ["PENDING"]]


def test_a_link_asks_for_an_email_and_takes_its_payer_back_to_what_they_began(shop, payer, chain):
    back = "https://shop.example/{reference_id}"
    link = shop.post("/payment-link", title="Tips", return_url=back, asks_email=True)
    refused = payer.post(link["url"], data={"amount": "40", "email": "ann"})
    assert refused.status_code == 400
    assert all(each in refused.text for each in ('value="40"', 'value="ann"', "name@example.com"))

    typed = {"amount": "40", "email": " Ann@example.com"}
    payer.post(payer.post(link["url"], data=typed).url, data={"network": "dev-a", "asset": "USDC"})
    (payment,) = shop.items("/payment")
    assert payment["customer_email"] == "ann@example.com"
    assert payment["return_url"] == back.format(**payment)
    assert payer.get(link["url"]).url == link["url"]

    pay_and_confirm(chain, payment, "15")
    shop.wait_for(payment, "PARTIALLY_FILLED")
    for again in (payer.get(link["url"]), payer.post(link["url"], data=typed)):
        assert again.url == payment["url"] and "$25.00 is still to pay" in again.text
    pay_and_confirm(chain, payment, "25")
    shop.wait_for(payment, "FILLED")
    assert payer.get(link["url"]).url == link["url"]
