"""Lightning over a real channel, behind a Lightning address and behind LND's interface."""

import asyncio
import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from embit import bech32

from gateway.core import clock
from gateway.core.errors import Invalid, Unavailable
from gateway.networks.bitcoin.chains import CHAINS
from gateway.networks.catalog import Catalog
from gateway.web.payer.public_limits import CHOICES_PER_PAYMENT
from tests.support.commands import tillwatch
from tests.support.dashboard import add_person, text_of
from tests.support.gateway import Gateway, new_database, section_for
from tests.support.nodes.faulty_node import FaultyNode
from tests.support.nodes.lightning import (
    LndFront,
    Provider,
    changing,
    failing,
    new_certificate,
    new_macaroon,
    the_channel,
)
from tests.support.nodes.regtest import new_wallet, running_regtest
from tests.support.outside.servers import LocalServer
from tests.support.shared_data import shared_file
from tests.support.waiting import eventually

NAME, ON_CHAIN = "lightning-regtest", "bitcoin-regtest"
LOOPBACK = {"allow": ["127.0.0.1"]}


@pytest.fixture(scope="module")
def channel():
    return the_channel()


@pytest.fixture(scope="module")
def provider(channel):
    with Provider(channel) as running:
        yield running


@pytest.fixture(scope="module")
def lnd(channel, tmp_path_factory):
    with LndFront(channel, tmp_path_factory.mktemp("lnd")) as running:
        yield running


@pytest.fixture(scope="module")
def regtest(tmp_path_factory):
    with running_regtest(tmp_path_factory.mktemp("regtest")) as running:
        yield running


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory, cluster, lnd, regtest):
    def as_bitcoin(method, params, ask):
        is_genesis = (method, params) == ("getblockhash", [0])
        return CHAINS[ON_CHAIN].genesis_hash if is_genesis else ask()

    with FaultyNode(regtest.url) as node:
        node.on_call = as_bitcoin
        networks = {
            NAME: LOOPBACK | lnd.section() | {"poll_seconds": 0.2},
            ON_CHAIN: section_for(regtest, rpc_url=node.url),
        }
        with Gateway(
            tmp_path_factory.mktemp("gateway"), new_database(cluster), networks
        ) as running:
            yield running
            assert lnd.macaroon.hex() not in running.log


def order(shop, usd="100", **more):
    return shop.quoted(usd, NAME, "BTC", **more)


def requote(shop, payment, network=NAME):
    return shop.post(shop.path(payment, "/quote"), network=network, asset="BTC")


def end_quote(gateway, payment):
    sql = "UPDATE quote SET expires_at = now() WHERE payment_id = %s"
    gateway.sql(sql, payment["reference_id"])


def choose_on_checkout(payment):
    form = {"network": NAME, "asset": "BTC"}
    return httpx.post(payment["url"], data=form, follow_redirects=True, trust_env=False, timeout=60)


def issue(destination, section=LOOPBACK, memo=""):
    network = Catalog({NAME: section})[NAME]
    asked = destination, network.coin, Decimal("0.00001"), clock.now(), memo
    return asyncio.run(network.issue(*asked))


def test_what_a_provider_gives_is_checked(channel, provider):
    vectors = json.loads(shared_file("lightning/bolt11_vectors.json").read_text())
    good = channel.new_invoice("merchant", 10**6)
    with LocalServer(lambda request: (200, {}), host="127.0.0.2") as private:
        inside = f"https://127.0.0.2:{private.port}/"
        for fault, cause in [
            (changing("callback", pr=channel.new_invoice("merchant", 10**6 + 1)), "another amount"),
            (changing("callback", pr=channel.new_invoice("merchant", 0)), "another amount"),
            (changing("callback", pr=channel.new_invoice("merchant", 10**6, 5)), "has expired"),
            (changing("callback", pr=vectors[1]["invoice"]), "another network's"),
            (changing("callback", pr=good[:-9] + good[-8:]), "a missing character"),
            (changing("callback", verify=None), "no verify link"),
            (changing("callback", verify="http://127.0.0.2/"), "not https"),
            (changing("callback", status="ERROR", reason="No\nroute"), 'says "Noroute"'),
            (changing("terms", callback=inside), "not a public address"),
            (lambda *_: (302, b"", {"Location": inside}), "not a public address"),
            (lambda *_: (302, b"", {"Location": "#again"}), "redirects too often"),
            (changing("terms", metadata=300_000 * "x"), "too large"),
            (lambda *_: (200, b"<html>"), "does not answer as"),
            (failing, "HTTP 502"),
        ]:
            with pytest.raises(Unavailable, match=cause):
                issue(provider.new_address(fault))

    moved = f"{channel.url}/.well-known/lnurlp/shop"
    assert issue(provider.new_address(lambda *_: (301, b"", {"Location": moved}))).address
    address = provider.new_address()
    with pytest.raises(Unavailable, match="not a public address"):
        issue(address, {})
    assert provider.count(address, "terms") == 0


def test_lnd_is_asked_only_under_its_own_certificate(lnd, tmp_path):
    for changes, cause in [
        ({"tls_cert": ""}, "certificate is not trusted"),
        ({"tls_cert": str(new_certificate(tmp_path))}, "certificate is not trusted"),
        ({"macaroon": new_macaroon().hex()}, "verification failed"),
    ]:
        with pytest.raises(Unavailable, match=cause):
            issue("lnd", lnd.section() | changes)
    mainnet = Catalog({"lightning": lnd.section()})["lightning"]
    with pytest.raises(Invalid, match="another network's: it begins with lnbcrt"):
        asyncio.run(mainnet.check_wallet("lnd", None))


@pytest.mark.parametrize("kind", ["address", "lnd"])
def test_an_invoice_that_was_replaced_still_counts(gateway, channel, provider, kind):
    shop = gateway.add_store({NAME: provider.new_address() if kind == "address" else "lnd"})
    payment = order(shop, invoice_id="order-1")
    first = payment["quote"]["address"]
    assert (first[:9], payment["quote"]["uri"]) == ("lnbcrt2m1", f"lightning:{first}")
    assert requote(shop, payment) == payment
    end_quote(gateway, payment)
    second = requote(shop, payment)["quote"]["address"]
    assert second != first

    paid = channel.settle("payer", first)
    (deposit,) = shop.wait_for(payment, "FILLED")["deposits"]
    assert (deposit["tx_hash"], deposit["amount"], deposit["final"]) == (
        paid["hash"],
        "0.002",
        True,
    )
    # The payer shows the preimage of the second, which is no longer looked up often.
    preimage = channel.settle("payer", second)["preimage"]
    shop.post("/transaction-check", network=NAME, tx_hash=preimage)
    shop.wait_for_deposits(payment, "confirmed", "confirmed")
    eventually(lambda: [amount for _, amount in shop.follow_ups(payment)] == [100])


def test_one_invoice_never_serves_two_payments(gateway, channel, provider):
    shop = gateway.add_store({NAME: (address := provider.new_address())})
    provider.set_fault(address, changing("callback", pr=order(shop)["quote"]["address"]))
    refused = shop.http.post("/payment", json={"amount": "100", "network": NAME, "asset": "BTC"})
    assert (refused.status_code, refused.json()["code"]) == (503, "wallet_unavailable")
    assert "the same invoice twice" in shop.alerts("wallet_failing")[0][0]


def test_a_provider_is_not_believed_without_the_preimage(gateway, channel, provider):
    address = provider.new_address(changing("verify", settled=True, preimage=64 * "0"))
    shop = gateway.add_store({NAME: address})
    payments = order(shop), order(shop)
    eventually(lambda: len(shop.alerts("wallet_failing")) == len(payments))
    assert [shop.read(each)["deposits"] for each in payments] == [[], []]


@pytest.mark.parametrize("status", [502, 404])
def test_an_outage_holds_up_its_own_payment_and_does_not_make_it_late(
    gateway, channel, provider, status
):
    shop = gateway.add_store({NAME: (address := provider.new_address())})
    other = gateway.add_store({NAME: provider.new_address()})
    provider.set_fault(address, lambda step, answer: (status, b"") if step == "verify" else answer)
    payment = order(shop, expires_in_seconds=1)
    channel.settle("payer", payment["quote"]["address"])
    other.wait_for(order(other, expires_in_seconds=2), "CANCELLED")
    assert shop.read(payment)["status"] == "PENDING"

    provider.set_fault(address, None)
    assert not shop.wait_for(payment, "FILLED")["deposits"][0]["late"]


def test_a_payer_is_told_why_and_cannot_ask_without_end(gateway, provider):
    shop = gateway.add_store({NAME: (address := provider.new_address())})
    payment = shop.create()
    for fault, words in [
        (changing("terms", minSendable=10**9), "too small to be paid that way"),
        (changing("terms", maxSendable=10**6), "too large to be paid that way"),
        (failing, "Lightning wallet is not answering"),
    ]:
        provider.set_fault(address, fault)
        assert words in text_of(choose_on_checkout(payment))
    with httpx.Client(trust_env=False, verify=False) as client:
        for _ in range(CHOICES_PER_PAYMENT):
            last = client.post(payment["url"], data={"network": NAME, "asset": "BTC"})
    assert (last.status_code, provider.count(address, "terms")) == (429, CHOICES_PER_PAYMENT)


def test_no_lock_is_held_while_the_wallet_is_asked(gateway, provider):
    may_answer = threading.Event()
    address = provider.new_address(lambda step, answer: may_answer.wait(30) and answer)
    shop = gateway.add_store({NAME: address})
    payment = shop.create()
    with ThreadPoolExecutor(1) as thread:
        page = thread.submit(choose_on_checkout, payment)
        eventually(lambda: provider.count(address, "terms"))
        assert shop.post(shop.path(payment, "/cancel"))["status"] == "CANCELLED"
        assert not page.done()
        may_answer.set()
        assert "lnbcrt" not in page.result().text
    assert shop.read(payment)["quote"] is None


def test_one_code_carries_both_ways_and_paying_both_is_too_much(
    gateway, channel, provider, regtest
):
    shop = gateway.add_store({NAME: (address := provider.new_address()), ON_CHAIN: new_wallet()})

    def invoice_in(payment):
        (invoice,) = parse_qs(urlsplit(payment["quote"]["uri"]).query).get("lightning", [None])
        return invoice and invoice.lower()

    def pay_on_chain(payment, amount):
        script = bech32.decode("bcrt", payment["quote"]["address"])
        regtest.pay(bech32.encode("rltc", *script), "BTC", Decimal(amount))
        regtest.mine(3)

    payment = shop.quoted("100", ON_CHAIN, "BTC")
    assert payment["quote"]["uri"].startswith(
        f"bitcoin:{payment['quote']['address']}?amount=0.002&"
    )
    assert invoice_in(payment) in httpx.get(payment["url"], trust_env=False).text
    channel.settle("payer", invoice_in(payment))
    shop.wait_for(payment, "FILLED")
    pay_on_chain(payment, "0.002")
    eventually(lambda: [amount for _, amount in shop.follow_ups(payment)] == [100])

    # Once a part is paid, the invoice for the whole is withdrawn, and one for the rest is made.
    payment = shop.quoted("100", ON_CHAIN, "BTC")
    pay_on_chain(payment, "0.0005")
    assert invoice_in(shop.wait_for(payment, "PARTIALLY_FILLED")) is None
    rest = invoice_in(requote(shop, payment, ON_CHAIN))
    assert rest.startswith("lnbcrt1500u1")
    channel.settle("payer", rest)
    assert shop.wait_for(payment, "FILLED")["filled_amount"] == "100.00"

    provider.set_fault(address, failing)
    assert invoice_in(shop.quoted("100", ON_CHAIN, "BTC")) is None


def test_a_refund_is_proved_by_its_preimage(gateway, channel, provider):
    shop = gateway.add_store({NAME: (address := provider.new_address())})
    owner, payment = add_person(gateway, shop), order(shop)
    channel.settle("payer", payment["quote"]["address"])

    def balance():
        return next(b["cold_wallet"] for b in shop.items("/balance") if b["id"] == f"{NAME}:BTC")

    eventually(lambda: shop.read(payment)["paid"] and balance() == "0.002")
    refund = shop.post("/refund", reference_id=payment["reference_id"], amount="0.0008")
    invoice, path = channel.new_invoice("payer", 8 * 10**7), f"/refund/{refund['id']}"
    too_much = channel.new_invoice("payer", 9 * 10**7)
    # A payee's provider needs no LUD-21.
    payees_address = provider.new_address(changing("callback", pr=invoice, verify=None))
    for given, words in [
        (provider.new_address(failing), "address gave no invoice"),
        (provider.new_address(changing("callback", pr=too_much)), "address gave no invoice"),
        (too_much, "not a Lightning invoice for exactly"),
        (channel.new_invoice("payer", 0), "not a Lightning invoice for exactly"),
        (channel.new_invoice("payer", 8 * 10**7, 60), "Make one that lasts longer"),
        (payees_address, "Your refund is being prepared"),
        (too_much, "Your refund is being prepared"),
    ]:
        page = httpx.post(
            refund["claim_url"], data={"address": given}, follow_redirects=True, trust_env=False
        )
        assert words in text_of(page)
    assert shop.get(path)["uri"] == f"lightning:{invoice}"

    paid = channel.settle("merchant", invoice)
    assert hashlib.sha256(bytes.fromhex(paid["preimage"])).hexdigest() == paid["hash"]
    checking = owner.submit(f"~/payouts/{refund['id']}/paid", tx_hash=paid["hash"])
    eventually(lambda: "not this invoice's preimage" in text_of(owner.follow(checking)))
    assert shop.get(path)["state"] == "AWAITING_WALLET"
    for _ in range(2):
        shop.post("/transaction-check", network=NAME, tx_hash=paid["preimage"])
    eventually(lambda: shop.get(path)["state"] == "SUCCESS")
    assert (shop.get(path)["tx_hash"], balance()) == (paid["preimage"], "0.0012")

    # The audit goes by the preimages that were kept, where a provider has forgotten an invoice.
    provider.set_fault(address, changing("verify", status="ERROR", reason="Not found"))
    audit = tillwatch(gateway.config.parent, "audit", "--depth", "10")
    assert audit.returncode == 0, audit.stdout + audit.stderr
    doctor = tillwatch(gateway.config.parent, "doctor").stdout
    assert f"{address} cannot be used: it does not know the invoice" in doctor


def test_a_live_payee_cannot_name_a_host_that_the_operator_allows(provider):
    network, address = Catalog({"lightning": LOOPBACK})["lightning"], provider.new_address()
    with pytest.raises(Invalid, match="not a public address"):
        asyncio.run(network.address_from(address, Decimal("0.001")))


def test_what_lnd_issued_after_the_backup_is_found(gateway, channel, lnd):
    shop = gateway.add_store({NAME: "lnd"}, name=(name := "Tea"))
    known = order(shop, "0.50")
    memos = f"{name}, order-2", f"{name} and Sons", name
    paid, anothers, unpaid = [issue("lnd", lnd.section(), memo).address for memo in memos]
    for invoice in paid, anothers:
        channel.settle("payer", invoice)
    with gateway.killed(*gateway.roles):
        restored = tillwatch(gateway.config.parent, "after-restore", "--skip", "1")
        assert "the watcher will ask it" in restored.stdout, restored.stderr

    (found,) = eventually(lambda: shop.items("/unmatched-deposit"))
    assert (found["address"], found["amount"]) == (paid, "0.00001")
    shop.post(f"/unmatched-deposit/{found['id']}/assign", reference_id=known["reference_id"])
    shop.wait_for(known, "FILLED")
    preimage = channel.settle("payer", unpaid)["preimage"]
    shop.post("/transaction-check", network=NAME, tx_hash=preimage)
    eventually(lambda: unpaid in [each["address"] for each in shop.items("/unmatched-deposit")])


def test_a_wallet_is_tried_before_it_is_taken(gateway, provider):
    owner = add_person(gateway, gateway.add_store({}))
    for wallet, words in [
        (f"mistyped@127.0.0.1:{provider.port}", "knows no such Lightning address"),
        (provider.new_address(changing("callback", verify=None)), "no verify link (LUD-21)"),
    ]:
        assert words in text_of(owner.post("~/settings/wallets", network=NAME, wallet=wallet))
