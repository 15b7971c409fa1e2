"""What the dashboard finds, changes and refuses. How it looks is in tests/browser."""

import csv
import io
import re
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from PIL import Image

from gateway.web.dashboard.routes import PAGES
from tests.support.dashboard import PASSWORD, add_person, secret_in, text_of
from tests.support.gateway import Gateway
from tests.support.outside.servers import Receiver
from tests.support.shop import pay, pay_and_confirm
from tests.support.waiting import eventually

NEW_WALLET = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
SETTINGS = {
    "name": "Tea",
    "currency": "usd",
    "time_to_pay": "30",
    "tolerance": "2 %",
    "asset:USDC": "on",
}


@pytest.fixture
def owner(gateway, shop):
    return add_person(gateway, shop)


def found(person, **query):
    return re.findall(
        r'class="lead" href="[^"]*/(pay_\w+)"', person.get("~/payments", **query).text
    )


def test_a_payment_is_found_by_whatever_the_merchant_has_at_hand(shop, owner, chain):
    payment = shop.quoted(invoice_id="A-1", customer_id="c 7", customer_email="Ann@Example.com")
    longer = shop.quoted(invoice_id="A-10")
    tx_hash = pay(chain, payment, "1")
    shop.wait_for_deposits(payment, "confirming")
    address, reference = payment["quote"]["address"], payment["reference_id"]
    for text in (
        *(reference.upper(), payment["url"], "c 7", "ann@example.COM"),
        *(address, address.lower(), tx_hash, tx_hash[2:], f"https://explorer.example/tx/{tx_hash}"),
    ):
        assert found(owner, q=text) == [reference], text
    assert found(owner, q="A-1", status="FILLED") == found(owner, q="%' OR '1'='1") == []
    days = {"from": payment["created_at"][:10], "to": longer["created_at"][:10]}
    assert found(owner, q=" A-1 ", **days) == [longer["reference_id"], reference]
    assert "Order A-1 has just this number" in owner.read("~/payments", q="#A-1")
    assert found(owner, to="2001-01-01") == []


def test_lists_page_and_an_export_holds_every_row_as_text(shop, owner):
    hostile = ["=1+1", "+1", "-1", "@SUM(A1)", "a;=1+1", 'ü,"x"\n=1']
    made = [shop.create(description=text, customer_id=f"c{n}") for n, text in enumerate(hostile)]
    made += [shop.create() for _ in range(50)]
    first_page = found(owner)
    assert first_page + found(owner, after=first_page[-1]) == [
        each["reference_id"] for each in made[::-1]
    ]

    export = owner.get("~/payments.csv")
    assert export.content.startswith("\ufeff".encode())
    rows = list(csv.DictReader(io.StringIO(export.content.decode("utf-8-sig"), newline="")))
    assert len(rows) == 56
    assert [row["description"] for row in rows[:-7:-1]] == [
        *("'=1+1", "'+1", "'-1", "'@SUM(A1)", "a;'=1+1", 'ü,"x"\n\'=1')
    ]
    assert len(owner.get("~/payments.csv", q="c3").text.splitlines()) == 2


def test_the_timeline_and_the_totals_follow_a_reorg(shop, receiver, owner, chain):
    payment = shop.quoted("100")
    shop.create()
    tx_hash = pay_and_confirm(chain, payment)
    shop.wait_for_delivery(payment, "payment.filled", "delivered")
    figures = "Sales {} USD Refunds 0.00 USD Paid payments {} Conversion {} %".format
    eventually(lambda: figures("100.00", 1, 50) in owner.read("~"))
    height = chain.height_of(tx_hash)
    chain.drop(tx_hash)
    chain.mine()
    shop.wait_for(payment, "CANCELLED")
    eventually(lambda: figures("0.00", 0, 0) in owner.read("~"))

    story = [
        *(
            "Created for 100.00 USD",
            "Quoted 100 USDC on Dev chain A",
            tx_hash,
            f"in block {height:,}",
        ),
        *(
            "Paid: 100.00 USD",
            "Webhook delivered",
            f"left block {height:,}",
            "dropped by the network",
        ),
        *("Reversed", "Follow-up opened: reversed"),
    ]
    assert re.search(
        ".*".join(map(re.escape, story)), owner.read(f"~/payments/{payment['reference_id']}")
    )


def test_a_follow_up_records_who_decided_and_why(gateway, shop, chain):
    operator = add_person(gateway, shop, "operator")
    payment = shop.quoted("100")
    pay_and_confirm(chain, payment, "90")
    shop.wait_for(payment, "PARTIALLY_FILLED")
    operator.submit(f"~/payments/{payment['reference_id']}/cancel")
    path = f"~/follow-ups/{shop.items('/follow-up')[0]['id']}"
    assert path[1:] in operator.get("~/to-do").text
    assert re.search(r"To do 2 .* Follow-ups 1 .* Unread alerts 1", operator.read("~/to-do"))
    assert "Reason: is required" in text_of(operator.post(path, accept="yes", reason=" "))
    accepted = operator.submit(path, accept="yes", reason="<b>Close enough</b>")
    assert "Accepted. The payment is now paid." in text_of(operator.follow(accepted))
    assert shop.read(payment)["status"] == "FILLED"
    assert f"Accepted by {operator.email}" in operator.read("~/follow-ups", status="accepted")
    assert "<b>Close" not in operator.get("~/follow-ups", status="accepted").text
    assert operator.post(path, reason="Twice").status_code == 409
    assert "90.00 USD · Short" not in operator.read("~/to-do")
    eventually(lambda: "at the latest prices 90.00 USD" in operator.read("~/balances"))


def test_an_attempt_shows_the_exact_request_and_failures_can_all_be_resent(gateway, shop, owner):
    with Receiver() as receiver:
        receiver.respond = lambda request: (503, b"<h1>Maintenance</h1>")
        url = receiver.url.replace("//", "//user:hunter2@")
        receiver.secret = secret_in(owner.submit("~/webhooks", url=url, **{"events:payment": "on"}))
        (endpoint,) = shop.items("/webhook-endpoint")
        owner.submit(f"~/webhooks/{endpoint['id']}/test")
        (delivery,) = eventually(lambda: shop.items("/delivery", status="failed"))

        shown, sent = owner.read(f"~/deliveries/{delivery['id']}"), receiver.requests[-1]
        assert all(
            f"{name}: {value}" in shown for name, value in sent.headers.items() if "webhook" in name
        )
        assert sent.body.decode() in shown
        assert "<h1>Maintenance</h1>" in shown
        assert "hunter2" not in endpoint["url"]
        assert "hunter2" not in shown + owner.read("~/webhooks") + owner.read("~/settings/audit")
        wanted = {"status": "failed", "endpoint": endpoint["id"], "event": "endpoint.test"}
        assert delivery["id"] in owner.get("~/deliveries", **wanted).text
        assert f"/deliveries/{delivery['id']}" in owner.get("~/to-do").text
        assert delivery["id"] not in owner.get("~/deliveries", event="payment.filled").text

        receiver.respond = lambda request: (200, b"")
        assert (
            "none-resent"
            in owner.post("~/deliveries/resend-failed", since="2999-01-01").headers["location"]
        )
        owner.submit("~/deliveries/resend-failed", since="2001-01-01")
        eventually(lambda: shop.items("/delivery", status="delivered"))
        assert len(receiver.events("endpoint.test")) == 4


def test_a_stores_settings_shape_its_new_payments(shop, owner, chain):
    hosts = "https://Shop.example/cart, other.example\r\n"
    owner.submit(
        "~/settings", **SETTINGS, return_hosts=hosts, colour="F0A", support="Help@shop.example"
    )
    elsewhere = {"amount": "1", "return_url": "https://shop.example.evil.example/"}
    eventually(lambda: shop.http.post("/payment", json=elsewhere).status_code == 400)
    assert shop.http.post(
        "/payment", json={"amount": "1", "network": "dev-a", "asset": "ETH"}
    ).is_error
    payment = shop.quoted("100", return_url="https://shop.example/thanks")
    assert int(payment["expires_at"][14:16]) == (int(payment["created_at"][14:16]) + 30) % 60
    pay_and_confirm(chain, payment, "98")
    shop.wait_for(payment, "FILLED")
    assert "Set colour to #ff00aa" in owner.read("~/settings/audit")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tolerance": "1,500"}, "could mean 1500 or 1.50"),
        ({"tolerance": "51"}, "between 0 and 50"),
        ({"time_to_pay": "0"}, "from 1 to"),
        ({"currency": "CHF"}, "no rate for CHF"),
        ({"colour": "red;}"}, "must look like"),
        ({"support": "javascript:alert(1)"}, "an email address, or a link"),
        ({"return_hosts": "*.example"}, "is not a host name"),
        ({"asset:USDC": ""}, "at least one"),
    ],
)
def test_a_refused_form_names_the_cause_and_keeps_what_was_typed(
    gateway, lasting_owner, change, message
):
    reply = lasting_owner.post("~/settings", **{**SETTINGS, "name": "Typed with care", **change})
    assert reply.status_code == 400
    assert message in text_of(reply)
    assert 'value="Typed with care"' in reply.text
    (marked,) = re.findall(r'name="([^":]+)[^"]*" aria-invalid', reply.text)
    assert next(iter(change)).startswith(marked)


@pytest.fixture(scope="module")
def lasting_owner(shared_gateway):
    return add_person(shared_gateway, shared_gateway.add_store())


@pytest.mark.parametrize("junk", ["", "x", "9" * 400, "\u202e<'\"%", "9999-12-31"], ids=len)
def test_junk_in_any_field_is_never_a_500(gateway, lasting_owner, junk):
    names = (
        "q status from to after days endpoint event payment since amount currency title url network"
    )
    fields = dict.fromkeys(
        f"{names} wallet start_index name scope email role up_to kind".split(), junk
    )
    for page in (
        each
        for each in PAGES
        if "{id}" not in each.path and each.access in ("viewer", "operator", "owner")
    ):
        ask = lasting_owner.get if page.method == "GET" else lasting_owner.post
        for given in (
            {**fields},
            {"after": junk, "q": junk},
            {"to": junk},
            {"network": "dev-a", "wallet": junk},
        ):
            if page.method == "GET" or ("team" not in page.path and "confirm" not in page.path):
                assert ask(f"~{page.path}", **given).status_code < 500, page.path


def test_a_logo_is_an_image_and_a_small_one(shop, owner):
    def upload(content):
        files = {"file": ("logo.png", content, "image/png")}
        terms = {"name": "Tea", "currency": "USD", "tolerance": "1", "time_to_pay": "60"}
        return owner.post("~/settings", files, colour="#123456", **terms, **{"asset:ETH": "on"})

    image = io.BytesIO()
    Image.new("RGB", (64, 64), "teal").save(image, "PNG")
    assert "cut short" in text_of(upload(image.getvalue()[:-30]))
    assert "must be a PNG" in text_of(upload(b"<svg onload='alert(1)'/>"))
    garbled = {"Content-Type": "multipart/form-data; boundary=x"}
    part = b'--x\r\nContent-Disposition: form-data; name="csrf"\r\n\r\n\xff\xfe\r\n--x--'
    assert (
        owner.http.post(owner.path("~/settings"), content=part, headers=garbled).status_code == 400
    )
    refused = upload(image.getvalue() + bytes(10**6))
    assert "must be under" in text_of(refused) and "#123456" in refused.text
    assert upload(image.getvalue()).status_code == 303
    assert "#123456" in owner.get("~/settings").text
    source = re.search(r'class="logo-preview" src="([^"]+)', owner.get("~/settings").text)[1]
    served = eventually(
        lambda: (reply := owner.http.get(owner.http.base_url.join(source))).is_success and reply
    )
    assert served.content == image.getvalue()


def pays(gateway, payment):
    sql = "SELECT derivation->>'cold_wallet' FROM deposit_address WHERE payment_id = %s"
    return gateway.sql(sql, payment["reference_id"])[0][0]


def test_changing_a_wallet_takes_the_password_is_audited_and_alerts(gateway, shop, owner, chain):
    before = shop.quoted()
    seed = 11 * "abandon " + "about"
    refused = owner.post("~/settings/wallets", network="dev-a", wallet=seed)
    assert (refused.status_code, "abandon" in refused.text) == (400, False)

    choice = {"network": "dev-a", "wallet": NEW_WALLET.lower()}
    assert f"{NEW_WALLET} This replaces your wallet" in text_of(
        owner.submit("~/settings/wallets", **choice)
    )
    assert owner.post("~/settings/wallets/confirm", **choice, password="wrong").status_code == 400
    assert [each["destination"] for each in shop.items("/wallet")] == [chain.wallet]

    owner.submit("~/settings/wallets/confirm", **choice, password=PASSWORD, **{"also:dev-b": "on"})
    assert shop.items("/wallet")[0]["networks"] == ["dev-a", "dev-b"]
    assert f"{owner.email} set the wallet" in owner.read("~/alerts")
    assert f"Set the wallet for Dev chain A, Dev chain B to {NEW_WALLET}" in owner.read(
        "~/settings/audit"
    )
    assert shop.read(before)["status"] == "PENDING"

    def pay_the_new_wallet():
        # A wallet is not offered until its watcher has checked it.
        reply = shop.http.post("/payment", json={"amount": "5", "network": "dev-a", "asset": "ETH"})
        assert reply.is_success or reply.json()["code"] == "network_unavailable"
        return (
            [reply.json()] if reply.is_success and pays(gateway, reply.json()) == NEW_WALLET else []
        )

    exposed = eventually(pay_the_new_wallet)
    back = {"network": "dev-a", "wallet": chain.wallet, "cancel_open": "on"}
    with ThreadPoolExecutor() as threads:
        saving = threads.submit(
            owner.submit, "~/settings/wallets/confirm", **back, password=PASSWORD
        )
        while not wait([saving], 0.05).done:
            exposed += pay_the_new_wallet()
    saving.result()
    exposed += pay_the_new_wallet()
    assert {shop.read(payment)["closed_reason"] for payment in exposed} == {"merchant"}
    eventually(lambda: not shop.network("dev-b")["offered"])
    pay_and_confirm(chain, before)
    shop.wait_for(before, "FILLED")


def test_behind_a_proxy_every_link_cookie_and_redirect_has_the_prefix(tmp_path, database_url):
    with Gateway(tmp_path, database_url, {}, public_url="https://shop.example/pay/") as gateway:
        shop = gateway.add_store()
        person = add_person(gateway, shop, signed_in=False)
        signed_in = person.sign_in()
        assert signed_in.headers["location"] == "/pay/dashboard"
        token, *attributes = signed_in.headers["set-cookie"].split("; ")
        assert {"Path=/pay/dashboard", "Secure"} <= set(attributes)

        person.http.headers["Cookie"] = token
        paths = [
            f"~{each.path}"
            for each in PAGES
            if each.method == "GET" and each.access == "owner" and ".csv" not in each.path
        ]
        for path in [
            "~",
            "~/payments",
            f"~/payments/{shop.create()['reference_id']}",
            "/account",
            *paths,
        ]:
            targets = re.findall(r'(?:href|src|action)="([^"?][^"]*)', person.get(path).text)
            assert targets
            assert all(
                each.startswith(("/pay/", "https://shop.example/pay/")) for each in targets
            ), path


def test_a_store_is_added_only_in_a_currency_that_has_a_price(owner):
    refused = owner.post("/new-store", name="Second", kind="test", currency="mnt")
    assert "no rate for MNT" in text_of(refused) and 'value="Second"' in refused.text
    assert owner.post("/new-store", name="Second", kind="test", currency="eur").status_code == 303
