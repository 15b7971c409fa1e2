"""Branding, languages, links and limits, on a second web process behind a proxy under /pay/."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from gateway.infra.db.cache import LIFETIME_SECONDS
from gateway.infra.db.cluster import PrivateCluster
from gateway.stores.logos import set_logo
from gateway.stores.stores import store_ids
from tests.browser.test_checkout import answer_of, heading, scan
from tests.support.commands import another_web
from tests.support.gateway import in_database
from tests.support.outside.proxy import PrefixProxy
from tests.support.shop import Shop, pay, pay_and_confirm
from tests.support.waiting import eventually

SETTINGS = {
    "TILLWATCH_CHECKOUT__CLIENT_REQUESTS_PER_MINUTE": "20",
    "TILLWATCH_CHECKOUT__LINK_PAYMENTS_PER_HOUR": "5",
    "TILLWATCH_CHECKOUT__CLIENT_ADDRESSES_PER_DAY": "2",
    "TILLWATCH_CHECKOUT__LINK_ADDRESSES_PER_DAY": "3",
    "TILLWATCH_NETWORKS__DEV_B__EXPLORER_TX_URL": "https://explorer.example/tx/",
}


@pytest.fixture(scope="module")
def proxy():
    with PrefixProxy("/pay") as running:
        yield running


@pytest.fixture(scope="module")
def web(demo, proxy):
    with another_web(demo.info["config"], TILLWATCH_PUBLIC_URL=proxy.url, **SETTINGS) as running:
        proxy.upstream_port = running.port
        yield running


@pytest.fixture
def shop(demo, proxy, web):
    yield Shop(proxy.url, demo.info["api_key"])
    assert proxy.strays == []


@pytest.fixture(scope="module")
def in_demo_database(demo):
    cluster = PrivateCluster(Path(demo.info["config"]).parent)
    # Playwright has this thread's event loop.
    with cluster.in_use() as url, ThreadPoolExecutor(1) as thread:
        yield lambda work: thread.submit(in_database, url, work).result()


@pytest.fixture(scope="module", autouse=True)
def branding(in_demo_database):
    def brand(colour, support, logo):
        async def change(unit):
            await set_logo(unit, (await store_ids(unit))[0], logo)
            sql = "UPDATE store SET colour = %(colour)s, support = %(support)s"
            await unit.execute(sql, colour=colour, support=support)

        in_demo_database(change)

    image, file = Image.new("RGB", (96, 96), "#5a3a26"), io.BytesIO()
    ImageDraw.Draw(image).ellipse((30, 20, 66, 76), fill="#ffd400")
    image.save(file, "PNG")
    # Yellow, as white text cannot be read on it, nor it on white.
    brand("#ffd400", "help@example.com", file.getvalue())
    yield
    brand(None, None, None)


def test_an_open_link_is_paid_in_german_in_the_stores_colours(demo, shop, proxy, open_page, shoot):
    link = shop.post("/payment-link", title="Kaffeekasse", currency="EUR")
    assert link["url"].startswith(f"{proxy.url}/link/")
    page = open_page(link["url"], 360, locale="de-DE", permissions=["clipboard-read"])
    page.get_by_label("Betrag in EUR").fill("1.500")
    page.get_by_role("button", name="Weiter").click()
    expect(page.get_by_role("alert")).to_contain_text(
        "1500 ein, wenn Sie Tausender meinen, oder 1,50"
    )
    shoot(page, "link-german")
    assert page.locator("img.logo").evaluate("logo => logo.naturalWidth") == 96
    expect(page.get_by_role("button")).to_have_css("background-color", "rgb(255, 212, 0)")
    support = page.get_by_role("link", name="Support kontaktieren")
    expect(support).to_have_attribute("href", "mailto:help@example.com")

    page.get_by_label("Betrag in EUR").fill("0,02")
    page.get_by_role("button", name="Weiter").dblclick()
    expect(page.locator("h1")).to_have_text("0,02 €")
    page.get_by_role("link", name="ETH Ether").click()
    page.get_by_role("button", name="Dev chain B").click()
    expect(heading(page)).to_have_text("0,0000125 ETH senden")
    (payment,) = shop.items("/payment", invoice_id=link["id"])
    assert page.url == payment["url"]
    assert scan(shoot(page, "send-german")) == payment["quote"]["uri"]
    assert answer_of(page, "Betrag kopieren") == "Kopiert"
    assert page.evaluate("navigator.clipboard.readText()") == "0.0000125"

    tx_hash = pay(demo.chain("dev-b"), payment)
    explorer = page.get_by_role("link", name="Im Explorer ansehen")
    expect(explorer).to_have_attribute("href", f"https://explorer.example/tx/{tx_hash}")
    # The stream came through the proxy too.
    eventually(lambda: page.evaluate("heardAt"))


def test_it_catches_up_where_streams_cannot_pass(demo, shop, proxy, open_page, shoot, monkeypatch):
    monkeypatch.setattr(proxy, "refuses_streams", True)
    payment = shop.quoted("1280", description="咖啡豆 1 公斤")
    page = open_page(payment["url"], 1280, locale="zh-CN", color_scheme="dark")
    assert scan(shoot(page, "send-chinese-dark")) == payment["quote"]["address"]
    page.get_by_role("link", name="含金额").click()
    expect(page.get_by_role("link", name="含金额")).to_have_attribute("aria-current", "true")
    page.wait_for_load_state()
    assert scan(page) == payment["quote"]["uri"]
    pay_and_confirm(demo.chain("dev-a"), payment, "1500")
    expect(page.get_by_text("您多付了")).to_be_visible()


def test_the_rate_runs_out_on_a_part_paid_page_and_is_renewed(
    demo, shop, in_demo_database, open_page, shoot
):
    payment = shop.quoted("100", asset="ETH")
    pay_and_confirm(demo.chain("dev-a"), payment, "0.03")
    shop.wait_for(payment, "PARTIALLY_FILLED")
    sql = "UPDATE quote SET expires_at = now() + interval '2 seconds' WHERE payment_id = %(id)s"
    in_demo_database(lambda unit: unit.execute(sql, id=payment["reference_id"]))
    page = open_page(payment["url"], 1280)
    expect(heading(page)).to_have_text("The rate has expired")
    expect(page.get_by_text("$40.00 is still to pay")).to_be_visible()
    shoot(page, "rate-expired")
    page.get_by_role("button", name="Get a new amount").click()
    expect(page.locator("#address")).to_have_text(payment["quote"]["address"])
    expect(page.locator("#amount")).to_have_text("0.02")


def test_a_page_with_nothing_to_offer_carries_on_by_itself(
    shop, in_demo_database, open_page, shoot
):
    def accept(assets):
        sql = "UPDATE store SET assets = %(assets)s"
        in_demo_database(lambda unit: unit.execute(sql, assets=assets))

    payment = shop.create()
    accept(["BTC"])
    try:
        page = open_page(payment["url"], 360)
        # The web process remembers a store for a moment.
        page.wait_for_timeout(1000 * LIFETIME_SECONDS)
        page.reload()
        expect(heading(page)).to_have_text("No network is available just now")
        shoot(page, "unavailable")
    finally:
        accept(None)
    expect(heading(page)).to_have_text("Choose a coin")


def send(url, client, **form):
    method, headers = "POST" if form else "GET", {"X-Forwarded-For": client}
    return httpx.request(method, url, data=form, headers=headers, trust_env=False, verify=False)


def test_all_clients_and_processes_share_a_links_limit(demo, web, proxy, open_page, shoot):
    link = demo.shop.post("/payment-link", title="Tea")
    for number in range(5):
        assert send(link["url"], f"192.0.2.{number}", amount="5").status_code == 303
    refused = send(f"{web.url}/link/{link['id']}", "192.0.2.9", amount="5")
    assert refused.status_code == 429 and 0 < int(refused.headers["retry-after"]) <= 3600
    assert len(demo.shop.items("/payment", invoice_id=link["id"])) == 5

    page = open_page(f"{proxy.url}/link/{link['id']}", 360, locale="fr")
    page.get_by_label("Montant en USD").fill("5")
    page.get_by_role("button").click()
    expect(page.get_by_role("heading")).to_have_text("Trop de requêtes")
    shoot(page, "throttled-french")


def test_strangers_cannot_burn_addresses(shop, web):
    link = shop.post("/payment-link", title="Tea")
    paths = [
        send(f"{web.url}/link/{link['id']}", "198.51.100.1", amount="5").headers["location"]
        for _ in range(4)
    ]

    def choose(number, client, network="litecoin-regtest", asset="LTC"):
        url = web.url + paths[number].removeprefix("/pay")
        return send(url, f"198.51.100.{client}", network=network, asset=asset).status_code

    assert [choose(number, client=1) for number in range(3)] == [303, 303, 429]
    assert [choose(number, client=2) for number in (2, 3)] == [303, 429]
    last = web.url + paths[3].removeprefix("/pay")
    refused = send(last, "198.51.100.2", network="litecoin-regtest", asset="LTC")
    assert "Pick another" in refused.text and 'id="asset-ETH"' in refused.text
    # Neither an address that is already issued nor another family's uses one up.
    assert [choose(0, 1), choose(3, 1, "dev-a", "ETH")] == [303, 303]
    quotes = [each["quote"] for each in shop.items("/payment", invoice_id=link["id"])]
    assert [quote["asset"] for quote in quotes] == ["ETH", "LTC", "LTC", "LTC"]


def test_a_flood_of_requests_stops_only_its_sender(shop, web):
    url = f"{web.url}/pay/{shop.create()['reference_id']}"
    refusal = eventually(lambda: (reply := send(url, "203.0.113.1")).status_code != 200 and reply)
    assert (refusal.status_code, "Too many requests" in refusal.text) == (429, True)
    reply = send(url, "203.0.113.2")
    assert (reply.status_code, reply.headers["content-encoding"]) == (200, "gzip")
