import pyotp
import pytest
from playwright.sync_api import expect

from gateway.demo.run import free_port
from tests.browser.steps import agree, go, press, sign_in
from tests.browser.test_checkout import scan
from tests.support.nodes.regtest import new_key
from tests.support.shop import pay, pay_and_confirm
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def busy_store(demo):
    """Gives the payment with the longest story."""
    shop, chain = demo.shop, demo.chain("dev-a")
    broken = shop.post(
        "/webhook-endpoint",
        url=f"http://127.0.0.1:{free_port()}/hook",
        events=["payment.over_filled"],
    )
    for amount, asset in (("120", "ETH"), ("64.50", "USDT"), ("310", "USDC")):
        pay(chain, shop.quoted(amount, asset=asset, invoice_id=f"Order of {amount}"))
    for _ in range(22):
        shop.post(shop.path(shop.quoted("3", "litecoin-regtest", "LTC"), "/cancel"))
    short = shop.quoted("80", invoice_id="1041", customer_email="buyer@example.com")
    pay(chain, short, "70")
    payment = shop.quoted(
        "49.90", invoice_id="1042", description="Espresso cups", metadata={"cart": 7}
    )
    tx_hash = pay(chain, payment, "60")
    shop.wait_for_deposits(payment, "confirming")
    raw = chain.drop(tx_hash)
    shop.wait_for_deposits(payment, "seen")
    chain.send_raw(raw)
    chain.mine(2)
    shop.wait_for_delivery(payment, "payment.over_filled", attempts=1)
    shop.post(shop.path(short, "/cancel"))
    shop.post("/payment-link", title="Gift card", amount="25")
    yield payment
    shop.http.delete(f"/webhook-endpoint/{broken['id']}")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_every_page_of_a_busy_store(busy_store, open_dashboard, shoot, width, scheme):
    page = open_dashboard(width=width, color_scheme=scheme)

    def look(name):
        shoot(page, f"dashboard-{name}-{scheme}")

    expect(page.get_by_text("Set the gap limit of your Litecoin regtest wallet")).to_be_visible()
    look("overview")
    go(page, "To do")
    look("to-do")
    go(page, "70.00 USD · Short")
    expect(page.get_by_role("link", name="Order 1041")).to_be_visible()
    go(page, "Payments")
    look("payments")
    page.get_by_label("Search").fill(busy_store["quote"]["address"])
    press(page, "Find")
    go(page, "49.90 USD")
    expect(page.get_by_text("Reorg: 60 USDC left block")).to_be_visible()
    look("payment")
    go(page, "Webhook pending")
    expect(page.get_by_text("could not connect").first).to_be_visible()
    look("delivery")
    work = ("Balances", "Webhooks", "Deliveries", "Follow-ups", "Payment links", "Alerts")
    for name in (*work, "Settings", "Wallets", "API keys", "Team", "Audit log"):
        go(page, name)
        look(name.lower().replace(" ", "-"))


def test_the_checklist_leads_a_new_store_to_its_first_payment(demo, open_dashboard, shoot):
    page, password = open_dashboard(), demo.info["dashboard"]["password"]
    page.locator(".switcher summary").click()
    go(page, "Add a store")
    page.locator("[name=name]").fill("Tea House")
    press(page, "Add store")
    shoot(page, "dashboard-first-run")
    go(page, "To do")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    go(page, "Balances")

    go(page, "Add a wallet")
    page.get_by_label("Network").first.select_option("litecoin-regtest")
    page.locator("textarea").fill(key := new_key())
    press(page, "Continue")
    expect(page.get_by_role("alert")).to_contain_text("choose a script type")
    shoot(page, "dashboard-wallet-refused")
    page.locator("textarea").fill(key)
    page.get_by_label("Script type").select_option("wpkh")
    press(page, "Continue")
    first_address = page.locator("#address").inner_text()
    shoot(page, "dashboard-wallet-confirm")
    page.get_by_label("Your password").fill(password)
    press(page, "It matches")

    go(page, "Overview", "Decide on fast confirmation")
    page.get_by_label("Limit").first.fill("$20")
    press(page, "Set the limit")
    shoot(page, "dashboard-fast")

    go(page, "Overview", "Create an API key")
    page.locator("[name=name]").fill("The shop")
    page.get_by_label("Your password").fill(password)
    press(page, "Create key")
    expect(page.locator("#secret")).to_contain_text("tw_test_")
    shoot(page, "dashboard-key")
    go(page, "Overview", "Create a payment")
    page.get_by_label("Amount").fill("1,500")
    press(page, "Create payment")
    expect(page.get_by_role("alert")).to_contain_text("could mean 1500 or 1.50")
    expect(page.get_by_label("Amount")).to_be_focused()
    shoot(page, "dashboard-refused")
    page.get_by_label("Amount").fill("1,50")
    press(page, "Create payment")

    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open checkout").click()
    checkout, chain = opened.value, demo.chain("litecoin-regtest")
    checkout.get_by_role("link", name="Litecoin").click()
    checkout.get_by_role("button", name="Litecoin regtest").click()
    expect(checkout.locator("#address")).to_have_text(first_address)
    pay_and_confirm(chain, {"quote": {"address": first_address, "asset": "LTC", "amount": "0.015"}})
    chain.mine()
    expect(checkout.locator("#live h2")).to_have_text("Paid")
    go(page, "Overview")
    eventually(lambda: page.reload() and not page.get_by_text("Get to your first payment").count())
    with page.expect_download() as download:
        go(page, "Payments")
        page.get_by_role("button", name="Export CSV").click()
    assert first_address in download.value.path().read_text()


def test_someone_is_invited_joins_and_sets_up_two_steps(demo, open_dashboard, open_page, shoot):
    owner, password = open_dashboard(), "a password of my own"
    go(owner, "Settings", "Team")
    owner.get_by_label("Their email").fill("helper@example.com")
    owner.get_by_label("Your password").last.fill(demo.info["dashboard"]["password"])
    press(owner, "Make an invitation link")

    page = open_page(owner.locator("#secret").inner_text(), width=1000)
    shoot(page, "dashboard-join")
    page.get_by_label("Choose a password").fill(password)
    page.get_by_label("The same again").fill(password)
    press(page, "Join")
    sign_in(page, "helper@example.com", "not my password")
    shoot(page, "dashboard-sign-in")
    sign_in(page, "helper@example.com", password)
    expect(page.get_by_role("link", name="Settings")).to_have_count(0)
    assert page.goto(page.url + "/settings").status == 403
    shoot(page, "dashboard-forbidden")

    page.goto(demo.info["dashboard"]["url"] + "/account")
    shoot(page, "dashboard-account")
    go(page, "Set up")
    totp = pyotp.parse_uri(scan(shoot(page, "dashboard-two-step")))
    page.get_by_label("The code that it shows").fill(totp.now())
    page.get_by_label("Your password").fill(password)
    press(page, "Turn on")
    recovery_code = page.locator("#secret").inner_text().split()[0]
    page.locator(".switcher summary").click()
    press(page, "Sign out")
    sign_in(page, "helper@example.com", password)
    shoot(page, "dashboard-code")
    page.get_by_label("Code").fill(recovery_code)
    press(page, "Continue")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()


def test_a_payments_page_keeps_up_and_cancels_only_after_a_yes(demo, open_dashboard, shoot):
    payment, page = demo.shop.quoted("40", invoice_id="1043"), open_dashboard(width=360)
    page.goto(f"{page.url}/payments/{payment['reference_id']}")
    page.get_by_text("Look for a missing transaction").click()
    page.get_by_label("Transaction hash").fill(32 * "a")
    pay_and_confirm(demo.chain("dev-a"), payment, "15")
    expect(page.get_by_text("Partly paid").first).to_be_visible()
    page.keyboard.type(32 * "a")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("was not found on Dev chain A")

    press(page, "Cancel payment")
    page.reload()
    expect(page.locator("#facts")).to_contain_text("15.00 USD")
    shoot(page, "dashboard-confirmation")
    assert demo.shop.read(payment)["status"] == "PARTIALLY_FILLED"
    page.get_by_role("button", name="Cancel the payment").dblclick()
    expect(page.get_by_text("The payment is cancelled")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("has been sent and carried out since")).to_be_visible()


def test_simulated_money_is_followed_up_in_bulk_on_a_phone(demo, open_dashboard, shoot):
    page, shop = open_dashboard(width=360), demo.shop
    payments = [shop.create("40", invoice_id=f"ORD-2027-2048{number}") for number in range(2)]
    for number in "20480", "20481":
        go(page, "Payments")
        page.get_by_label("Search").fill(f"Order #{number}")
        press(page, "Find")
        go(page, "40.00 USD")
        press(page, "Late")
    shoot(page, "dashboard-simulated")
    page.get_by_role("button", name="Menu").click()
    shoot(page, "dashboard-menu")
    go(page, "Follow-ups")
    for payment in payments:
        page.get_by_label(f"Tick Order {payment['invoice_id']}").check()
    page.get_by_label("Reason for those that you tick").fill("Slow exchange")
    shoot(page, "dashboard-ticked")
    agree(page, "Accept ticked")
    assert [shop.read(each)["status"] for each in payments] == ["FILLED", "FILLED"]
