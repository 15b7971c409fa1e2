import io
import re

import zxingcpp
from PIL import Image
from playwright.sync_api import expect

from tests.support.shop import pay, pay_and_confirm
from tests.support.waiting import eventually


def scan(page):
    (code,) = zxingcpp.read_barcodes(Image.open(io.BytesIO(page.screenshot(full_page=True))))
    return code.text


def heading(page):
    return page.locator("#live h2")


def answer_of(page, name):
    """Presses a button, and gives what it then says, which it does only for a moment."""
    button = page.get_by_role("button", name=name)
    button.evaluate("""button => new MutationObserver(() => (window.said ??= button.innerText))
      .observe(button, { childList: true })""")
    button.click()
    return eventually(lambda: page.evaluate("window.said"))


def test_from_choosing_a_coin_to_paid(demo, open_page, shoot):
    private = {
        "customer_email": "ann@example.com",
        "customer_id": "c-77",
        "metadata": {"k": "v-88"},
    }
    back = demo.info["shop_url"] + "/"
    payment = demo.shop.create("24", description="House blend, 1 kg", return_url=back, **private)
    page = open_page(payment["url"], 1280, permissions=["clipboard-read", "clipboard-write"])
    shoot(page, "choose-coin")
    page.get_by_role("link", name="ETH Ether").click()
    shoot(page, "choose-network")
    assert demo.shop.read(payment) == payment
    page.get_by_role("button", name="Dev chain B").click()

    expect(page.locator("#amount")).to_have_text("0.012")
    payment = demo.shop.read(payment)
    quote = payment["quote"]
    assert (
        scan(shoot(page, "send"))
        == quote["uri"]
        == f"ethereum:{quote['address']}@31338?value={12 * 10**15}"
    )
    assert answer_of(page, "Copy the address") == "Copied"
    assert page.evaluate("navigator.clipboard.readText()") == quote["address"]
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"14:\d\d"))
    assert not re.search("ann@|c-77|v-88", page.content())

    chain = demo.chain("dev-b")
    pay(chain, payment)
    expect(heading(page)).to_have_text("Confirming your payment")
    shoot(page, "confirming")
    chain.mine(2)
    expect(heading(page)).to_have_text("Paid")
    shoot(page, "paid")

    events = demo.shop.events(payment)
    page.get_by_role("link", name="Return to store").click()
    expect(page).to_have_url(back)
    assert demo.shop.events(payment) == events


def test_a_short_payment_asks_for_the_rest_on_a_dark_phone(demo, open_page, shoot):
    payment = demo.shop.quoted("100", description="<script>alert(1)</script>")
    page = open_page(payment["url"], width=360, color_scheme="dark")
    expect(page.get_by_text("<script>alert(1)</script>")).to_be_visible()
    pay_and_confirm(demo.chain("dev-a"), payment, "98.99")
    expect(page.locator("#amount")).to_have_text("1.01")
    # Some wallets would pay a token's contract if given the URI.
    assert scan(shoot(page, "short-dark")) == payment["quote"]["address"]


def test_it_works_without_javascript(demo, open_page):
    payment = demo.shop.create("5")
    page = open_page(payment["url"], java_script_enabled=False)
    page.get_by_role("link", name="USDT").click()
    page.get_by_role("button", name="Dev chain A").click()
    expect(page.locator("#amount")).to_have_text("5")
    pay_and_confirm(demo.chain("dev-a"), demo.shop.read(payment))
    expect(heading(page)).to_have_text("Paid")


def test_it_stops_asking_for_money_once_the_payment_has_closed(demo, open_page, shoot):
    payment = demo.shop.quoted(customer_id="returning")
    page = open_page(payment["url"])
    page.context.set_offline(True)
    newer = demo.shop.quoted(customer_id="returning", expires_in_seconds=1)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.get_by_role("alert")).to_contain_text("The connection is lost")
    page.context.set_offline(False)
    expect(heading(page)).to_have_text("A newer payment has replaced this one")
    assert payment["quote"]["address"] not in page.content()

    page.goto(newer["url"])
    expect(heading(page)).to_have_text("This payment has expired")
    shoot(page, "expired")
    pay_and_confirm(demo.chain("dev-a"), newer)
    expect(heading(page)).to_have_text("Your money arrived late")
    shoot(page, "late")
    assert page.goto(payment["url"] + "0").status == 404
    shoot(page, "not-found")


def test_too_much_is_seen_in_the_mempool_and_then_overpays(demo, open_page, shoot):
    payment, chain = (
        demo.shop.quoted("1", "litecoin-regtest", "LTC"),
        demo.chain("litecoin-regtest"),
    )
    page = open_page(payment["url"], 360)
    pay(chain, payment, "0.5")
    expect(heading(page)).to_have_text("Your transfer is on its way")
    shoot(page, "seen")
    chain.mine(3)
    expect(page.get_by_text("$49.00 more than was due")).to_be_visible()
    shoot(page, "overpaid")


def test_a_reorg_takes_paid_back(demo, open_page, shoot):
    payment, chain = demo.shop.quoted(), demo.chain("dev-a")
    tx_hash = pay_and_confirm(chain, payment)
    page = open_page(payment["url"], 360)
    expect(heading(page)).to_have_text("Paid")
    raw = chain.drop(tx_hash)
    expect(heading(page)).to_have_text("Your transfer has to confirm again")
    shoot(page, "reorged")
    chain.mine(3)
    expect(heading(page)).to_have_text("The network dropped your transfer")
    shoot(page, "reversed")
    chain.send_raw(raw)
    expect(heading(page)).to_have_text("Your transfer is back on the network")
    shoot(page, "returned")
