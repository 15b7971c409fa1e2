"""Invoices, wallets and LND's secrets, as people and nodes write them, and when to look up."""

import json
import ssl
from base64 import b64encode, urlsafe_b64encode
from datetime import UTC, datetime, timedelta

import pytest

from gateway.core.errors import Invalid
from gateway.networks.catalog import Catalog
from gateway.networks.lightning.bolt11 import BadInvoice, read_invoice
from gateway.networks.lightning.network import LightningNetwork
from gateway.networks.lightning.wallet import Standing
from tests.support.nodes.lightning import INVOICE_MACAROON, new_certificate, new_macaroon
from tests.support.shared_data import shared_file
from watchers.lightning.watched import Watched, next_look

URL = "https://node.example:8080"
SPENDS = new_macaroon({"offchain": "write"}).hex()


def network(**section):
    return Catalog({"lightning": section})["lightning"]


def test_the_specifications_invoices_are_read_or_refused():
    vectors = json.loads(shared_file("lightning/bolt11_vectors.json").read_text())
    valid = [read_invoice(each["invoice"]) for each in vectors if each["valid"]]
    assert [each.msat for each in valid] == [
        *(None, 250_000_000, 250_000_000, *6 * [2_000_000_000], 967_878_534),
        *(*3 * [2_500_000_000], 1_000_000_000, None),
    ]
    assert [each.prefix for each in valid] == [*4 * ["bc"], "tb", *10 * ["bc"]]
    assert valid[12].payment_hash == 3 * "00010203040506070809" + "0102"
    made = datetime.fromtimestamp(1496314658, UTC)
    assert [each.expires_at - made for each in valid[:2]] == [timedelta(minutes=n) for n in (60, 1)]

    causes = "feature mistyped short short signature short short fraction secret signature"
    invalid = [each["invoice"] for each in vectors if not each["valid"]]
    for text, cause in zip(invalid, causes.split(), strict=True):
        with pytest.raises(BadInvoice, match=cause):
            read_invoice(text)

    coffee = valid[1]
    for pasted in (f" lightning:{coffee.text.upper()}\n", f"bitcoin:?lightning={coffee.text}"):
        assert network().read_payee(pasted).address == coffee.text
    with pytest.raises(Invalid, match="another network"):
        network().read_payee(valid[4].text)


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        (" Shop@Example.COM\n", "shop@example.com"),
        ("lightning:a.b+c@pay.example.com", "a.b+c@pay.example.com"),
        ("⚡️ shop@example.com", "shop@example.com"),
        ("shop@example", "must be a Lightning address"),
        ("shop@example.com/path", "must be a Lightning address"),
        ("shop@@example.com", "must be a Lightning address"),
        ("shop@hidden.onion", "does not use Tor"),
        ("lnbc1" + 200 * "q", "is an invoice or an LNURL"),
        ("bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4", "another network"),
        ("0x" + 40 * "a", "another network"),
        ("zpub" + 107 * "a", "another network"),
        ("xprv" + 107 * "a", "private key"),
        ("K" + 51 * "a", "private key"),
        (64 * "a", "private key"),
        (23 * "abandon " + "art", "seed phrase"),
        ("lndconnect://node.example:8080?macaroon=abc", "is a secret"),
        ("0201036c6e64" + 200 * "a", "is a secret"),
        ("lnd", "names no LND node"),
    ],
)
def test_a_wallet_is_read_or_refused_with_its_cause(text, outcome):
    if "@" in outcome:
        assert network().read_wallet(text) == outcome
        return
    with pytest.raises(Invalid, match=outcome) as refusal:
        network().read_wallet(text)
    assert text not in refusal.value.detail


def test_a_macaroon_and_a_certificate_are_taken_in_each_form(tmp_path):
    macaroon, file = new_macaroon(), new_certificate(tmp_path)
    (tmp_path / "invoice.macaroon").write_bytes(macaroon)
    (tmp_path / "macaroon.txt").write_text(macaroon.hex() + "\n")
    pem = file.read_text()
    der = ssl.PEM_cert_to_DER_cert(pem)
    in_url = [urlsafe_b64encode(each).decode().rstrip("=") for each in (der, macaroon)]
    forms = [
        (URL, str(tmp_path / "invoice.macaroon"), str(file)),
        (URL, str(tmp_path / "macaroon.txt"), pem),
        (URL, macaroon.hex().upper(), pem.encode().hex()),
        (f"{URL}/", b64encode(macaroon).decode(), b64encode(pem.encode()).decode()),
        ("lndconnect://node.example:8080?cert={}&macaroon={}".format(*in_url), "", ""),
    ]
    for url, given, certificate in forms:
        login = network(rpc_url=url, macaroon=given, tls_cert=certificate).lnd
        assert (login.url, login.macaroon, login.certificate) == (URL, macaroon.hex(), der)
        assert macaroon.hex() not in repr(login)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"macaroon": INVOICE_MACAROON | {"offchain": "read write"}}, "able to spend"),
        ({"macaroon": INVOICE_MACAROON | {"onchain": "read write"}}, "able to spend"),
        ({"macaroon": INVOICE_MACAROON | {"macaroon": "generate"}}, "able to spend"),
        ({"macaroon": INVOICE_MACAROON | {"signer": "generate"}}, "able to spend"),
        ({"macaroon": INVOICE_MACAROON | {"uri": "/lnrpc.Lightning/SendCoins"}}, "able to spend"),
        ({"macaroon": {"invoices": "read", "offchain": "read"}}, "cannot both make and read"),
        ({"macaroon": "0201036c6e640258" + 40 * "a"}, "not an LND macaroon"),
        ({"macaroon": "/no/such/invoice.macaroon"}, "not an LND macaroon"),
        ({"macaroon": ""}, "is needed"),
        ({"tls_cert": "/no/such/tls.cert"}, "not a certificate"),
        ({"rpc_url": "lndconnect://node.example:10009"}, "REST port"),
        ({"rpc_url": f"lndconnect://node.example:8080?macaroon={SPENDS}"}, "able to spend"),
    ],
)
def test_a_login_that_can_spend_or_cannot_work_is_refused(changes, cause):
    section = {"rpc_url": URL, "macaroon": INVOICE_MACAROON} | changes
    if isinstance(section["macaroon"], dict):
        section["macaroon"] = new_macaroon(section["macaroon"]).hex()
    with pytest.raises(Invalid, match=cause) as refusal:
        network(**section)
    assert "0201036c" not in refusal.value.detail


@pytest.mark.parametrize(("state", "days", "most"), [("open", 1, 125), ("unknown", 30, 145)])
def test_an_unpaid_invoice_is_looked_up_at_each_deadline_and_past_its_end(state, days, most):
    made = datetime(2030, 1, 1, tzinfo=UTC)
    deadlines, end = [made + timedelta(minutes=n) for n in (15, 60)], made + timedelta(days=days)
    invoice = Watched("", {}, made, end, made, "", "", "", "", False, True, deadlines)
    looks = []
    while invoice.due_at:
        looks.append(invoice.due_at)
        invoice.is_awaited = invoice.due_at < deadlines[-1]
        invoice.due_at = next_look(invoice, Standing(state), looks[-1] + timedelta(seconds=1))
    assert set(deadlines) < set(looks)
    assert (looks[-1] - end, len(looks) <= most) == (timedelta(days=14), True)


def test_the_settings_that_set_up_writes_need_no_file_that_a_backup_lacks(tmp_path):
    macaroon = new_macaroon()
    (tmp_path / "invoice.macaroon").write_bytes(macaroon)
    files = [tmp_path / "invoice.macaroon", new_certificate(tmp_path)]
    answers = map(str, files)
    section = LightningNetwork.ask_for_nodes(lambda _: URL, lambda _: next(answers))
    for file in files:
        file.unlink()
    login = Catalog({"lightning": section})["lightning"].lnd
    assert login.macaroon == macaroon.hex() and login.certificate
