"""The checkout on a shop's own page."""

from urllib.parse import parse_qs, urlencode

import pytest
from playwright.sync_api import expect

from gateway.web.btcpay.permissions import USUAL
from tests.browser.steps import press, sign_in
from tests.support.dashboard import PASSWORD, add_person
from tests.support.outside.btcpay_plugin import Plugin
from tests.support.outside.servers import LocalServer
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually


class Site(LocalServer):
    """Every path has the same page."""

    def __init__(self):
        self.body, self.requests = "", []
        super().__init__(self._answer)

    def _answer(self, request):
        self.requests.append(request)
        head = '<meta name="viewport" content="width=device-width"><title>Shop</title>'
        page = f'<!doctype html><html lang="en">{head}<h1>Shop</h1>{self.body}'
        return 200, page.encode(), {"Content-Type": "text/html; charset=utf-8"}


@pytest.fixture
def site():
    with Site() as running:
        yield running


def test_a_pasted_button_takes_a_payment_in_the_modal(gateway, shop, site, chain, open_page, shoot):
    add_person(gateway, shop).submit("~/settings/checkout", modal_origins=site.url)
    title, back = 20 * "Workshop ", site.url + "/thanks/{reference_id}"
    link = shop.post("/payment-link", title=title, amount=40, return_url=back, asks_email=True)
    path = f"/payment-link/{link['id']}"
    site.body = eventually(lambda: "<script" in (html := shop.get(path)["button_html"]) and html)
    page = open_page(site.url, 390)
    page.evaluate("""() => {
      window.heard = [];
      addEventListener("tillwatch:state", (event) => heard.push(event.detail.state));
      addEventListener("tillwatch:close", () => heard.push("close"));
    }""")
    modal, button = page.frame_locator("dialog iframe"), page.get_by_role("link", name="Pay with")

    button.click()
    modal.get_by_label("Your email address").fill("ann@example.com")
    shoot(page, "modal-link")
    modal.get_by_role("button", name="Continue").click()
    modal.get_by_role("link", name="USDC").click()
    modal.get_by_role("button", name="Dev chain A").click()
    copy = modal.get_by_role("button", name="Copy the address")
    expect(copy).to_be_visible()
    shoot(page, "modal-send")
    assert copy.bounding_box()["height"] >= 44 and copy.bounding_box()["y"] < 760
    (payment,) = shop.items("/payment")
    pay_and_confirm(chain, payment, "15")
    expect(modal.get_by_text("$25.00 is still to pay")).to_be_visible()
    modal.get_by_role("button", name="Close").click()
    expect(page.locator("dialog")).to_have_count(0)

    button.click()
    expect(modal.get_by_text("$25.00 is still to pay")).to_be_visible()
    pay_and_confirm(chain, payment, "25")
    page.wait_for_function("heard.includes('paid')")
    assert [each for each in page.evaluate("heard") if each != "confirming"] == (
        ["open", "close", "open", "paid"]
    )
    shoot(page, "modal-paid")
    with page.expect_popup() as opened:
        modal.get_by_role("link", name="Receipt").click()
    printing = opened.value.get_by_role("button", name="Print")
    expect(printing).to_be_visible()
    shoot(opened.value, "receipt").emulate_media(media="print")
    expect(printing).to_be_hidden()
    modal.get_by_role("link", name="Return to store").click()
    expect(page).to_have_url(back.format(**payment))


def test_on_a_site_that_is_not_listed_the_checkout_is_a_page(gateway, shop, site, browser):
    payment = shop.create()
    site.body = f'<script src="{gateway.url}/static/modal.js"></script>'
    with browser.new_page() as page:
        page.goto(site.url)
        page.evaluate("url => Tillwatch.open(url)", payment["url"])
        expect(page).to_have_url(payment["url"])


def test_a_btcpay_plugin_connects_by_a_click_and_shows_the_modal(
    gateway, shop, site, chain, open_page, shoot
):
    owner, back = add_person(gateway, shop, signed_in=False), f"{site.url}/?nonce={300 * 'f'}"
    query = {"permissions": USUAL, "applicationName": "WooCommerce", "redirect": back}
    page = open_page(f"{gateway.url}/btcpay/api-keys/authorize?{urlencode(query, True)}")
    sign_in(page, owner.email, "mistyped")
    sign_in(page, owner.email, PASSWORD)
    shoot(page, "btcpay-consent").get_by_label("Your password").fill(PASSWORD)
    site.body = f'<script src="{gateway.url}/btcpay/modal/btcpay.js?ver=2.8.0"></script>'
    press(page, "Connect")
    expect(page).to_have_url(back)
    (posted,) = [parse_qs(each.body.decode()) for each in site.requests if each.method == "POST"]
    assert posted["permissions[]"] == [f"{each}:{shop.store_id}" for each in USUAL]

    plugin = Plugin(gateway, shop, key=posted["apiKey"][0])
    invoice = plugin.invoice()
    payment = shop.post(f"/payment/reference/{invoice['id']}/quote", network="dev-a", asset="ETH")
    eventually(lambda: site.url in shop.http.get(payment["url"]).headers["content-security-policy"])
    page.wait_for_load_state()
    page.evaluate(
        """([server, id]) => {
          window.heard = [];
          btcpay.setApiUrlPrefix(server);
          btcpay.showInvoice(id);
          btcpay.onModalReceiveMessage((event) => heard.push(event.data));
        }""",
        [f"{gateway.url}/btcpay/", invoice["id"]],
    )
    page.wait_for_function("heard.length")
    pay_and_confirm(chain, payment)
    page.wait_for_function("heard.at(-1).status === 'Settled'")
    page.keyboard.press("Escape")
    page.wait_for_function("heard.at(-1) === 'close'")
    assert page.evaluate("heard[0]") == {"invoiceId": invoice["id"], "status": "New"}

    body = {"name": "Refund of order 1042; torn", "amount": "40", "currency": "USD"}
    asked = plugin.call("POST", "~/pull-payments", body)
    page.goto(asked["viewLink"])
    shoot(page, "btcpay-refund-link")
    page.goto(f"{gateway.url}/dashboard/{shop.store_id}/refund-requests/{asked['id']}")
    expect(shoot(page, "btcpay-refund").get_by_role("button", name="0.02 ETH")).to_be_visible()
