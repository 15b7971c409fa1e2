"""The checkout on a shop's own page."""

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import add_person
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
