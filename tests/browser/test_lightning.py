import pytest
from playwright.sync_api import expect

from gateway.demo.lightning_channel import LightningChannel
from tests.browser.test_checkout import scan
from tests.browser.test_demo import press
from tests.support.commands import running_demo


def test_an_invoice_is_scanned_and_paid_and_outlasts_a_restart(tmp_path, open_page, shoot):
    if lack := LightningChannel(0).missing():
        pytest.skip(lack)
    with running_demo(tmp_path, networks=[LightningChannel.name]) as demo:
        order = open_page(demo.info["shop_url"], width=1000)
        order.get_by_role("button", name="Buy with crypto").click()
        press(order, "Pay half")
        expect(order.get_by_role("alert")).to_contain_text("only be paid with its very amount")
        checkout = open_page(order.get_by_text("Open the checkout").get_attribute("href"))
        invoice = checkout.locator("#invoice")
        assert (
            scan(shoot(checkout, "send-lightning")).lower() == f"lightning:{invoice.inner_text()}"
        )

        unpaid = demo.shop.quoted("5", LightningChannel.name, "BTC")

        press(order, "Pay")
        expect(order.get_by_text("Paid and shipped")).to_be_visible()
        expect(invoice).to_have_count(0)

    with running_demo(tmp_path, networks=[LightningChannel.name]) as demo:
        demo.chain(LightningChannel.name).settle("payer", unpaid["quote"]["address"])
        demo.shop.wait_for(unpaid, "FILLED")
