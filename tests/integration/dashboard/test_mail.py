"""Alerts by mail, through a real SMTP server."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from email.message import EmailMessage

import pytest
import uvloop

from gateway.core import clock
from gateway.demo.run import free_port
from gateway.infra.events.alerts import raise_alert
from gateway.infra.host.settings import SmtpSettings
from gateway.infra.net import mail
from tests.support.dashboard import add_person, text_of
from tests.support.gateway import Gateway, in_database, new_database, section_for
from tests.support.outside.mail import MailServer, write_certificate
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "mail.pem"))
    return write_certificate(tmp_path / "mail.pem")


def send(settings, **changes):
    message = EmailMessage()
    message["From"], message["To"] = settings["sender"], "owner@example.com"
    message.set_content("Thé")
    sending = mail.send_mail(SmtpSettings(**settings | changes), message)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(uvloop.run, sending).result()


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_mail_needs_the_right_password(certificate, security):
    with MailServer(security, certificate) as server:
        with pytest.raises(mail.MailFailed, match="refused the username or the password") as error:
            send(server.settings, password="hunter2")
        send(server.settings)
    assert "hunter2" not in str(error.value)
    assert [each.get_content().strip() for each in server.mails] == ["Thé"]


@pytest.mark.parametrize("security", ["starttls", "tls"])
@pytest.mark.parametrize(
    ("name", "flaw", "cause"),
    [
        ("unknown.pem", {}, "self.signed"),
        ("mail.pem", {"address": "127.0.0.2"}, "mismatch"),
        ("mail.pem", {"days_left": -1}, "expired"),
    ],
)
def test_a_server_with_a_bad_certificate_is_not_given_the_password(
    certificate, security, name, flaw, cause
):
    with (
        MailServer(security, write_certificate(certificate.with_name(name), **flaw)) as server,
        pytest.raises(mail.MailFailed, match=f"certificate is not trusted.*{cause}"),
    ):
        send(server.settings)
    assert server.logins == server.mails == []


@pytest.mark.parametrize(("security", "cause"), [("starttls", "STARTTLS"), ("tls", "handshake")])
def test_mail_never_falls_back_to_plain_text(security, cause):
    with MailServer() as server, pytest.raises(mail.MailFailed, match=cause):
        send(server.settings, security=security, username="gateway", password="hunter2")
    assert server.logins == server.mails == []


def test_the_default_port_suits_the_security():
    ports = [SmtpSettings("mail", "a@b", security=each).port_in_use for each in ("starttls", "tls")]
    assert ports == [587, 465]


def test_a_server_that_hangs_is_given_up_but_a_mail_that_it_took_counts_as_sent(monkeypatch):
    monkeypatch.setattr(mail, "GOODBYE_SECONDS", 0.05)
    with MailServer(hangs_at="DATA") as server, socket.create_server(("127.0.0.1", 0)) as mute:
        silent = {"port": mute.getsockname()[1]}
        for changes in ({}, silent, silent | {"security": "tls"}):
            with pytest.raises(mail.MailFailed, match=r"no answer within 0\.1 seconds"):
                send(server.settings, timeout_seconds=0.1, **changes)
    with MailServer(hangs_at="QUIT") as server:
        send(server.settings)
    assert len(server.mails) == 1


@pytest.fixture(scope="module")
def mailing(tmp_path_factory, cluster, chain):
    folder = tmp_path_factory.mktemp("mailing")
    certificate = write_certificate(folder / "mail.pem")
    webhooks = {"allow": ["127.0.0.1"], "alert_after_seconds": 0.1, "early_retry_seconds": 0.3}
    with MailServer("starttls", certificate) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(certificate))
        smtp = server.settings | {"gather_seconds": 0.2}
        networks = {"dev-a": section_for(chain)}
        with Gateway(
            folder, new_database(cluster), networks, smtp=smtp, webhooks=webhooks
        ) as gateway:
            gateway.mail_server = server
            yield gateway


def mails_to(gateway, person, count):
    def found():
        mails = [each for each in gateway.mail_server.mails if person.email in each["To"]]
        return len(mails) >= count and mails

    return eventually(found, lambda: gateway.log)


def test_a_failing_endpoint_is_mailed_once_to_owners_and_operators(mailing):
    shop = mailing.add_store(name="Thé\u202e\r\nBcc: =?utf-8?q?=0d=0aX:_1?=")
    people = [add_person(mailing, shop, role) for role in ("owner", "operator", "viewer")]
    mailing.mail_server.is_full = True
    endpoint = shop.post(
        "/webhook-endpoint", url=f"http://127.0.0.1:{free_port()}/hook?key=hunter2"
    )
    payment = shop.create()
    eventually(lambda: mailing.sql("SELECT true FROM work WHERE kind = 'mail' AND failures = 1"))
    mailing.mail_server.is_full = False
    mailing.sql("UPDATE work SET due_at = now() WHERE kind = 'mail'")
    eventually(lambda: mailing.sql("SELECT true FROM alert WHERE is_mailed"))
    attempts = len(shop.delivery(payment, "payment.created")["attempts"])
    shop.wait_for_delivery(payment, "payment.created", attempts=attempts + 2)
    assert "1 webhook endpoint is failing" in people[2].read("~")
    shop.http.delete(f"/webhook-endpoint/{endpoint['id']}")

    _, sent = mails_to(mailing, people[0], 2)
    assert {each.addr_spec for each in sent["To"].addresses} == {each.email for each in people[:2]}
    assert sent["Subject"] == "Thé Bcc: = ?utf-8?q?=0d=0aX:_1?=: endpoint failing"
    assert "/hook?key=*** have been failing" in sent.get_content()
    assert "hunter2" not in sent.get_content()
    (link,) = re.findall(rf"{mailing.url}/dashboard(\S+)", sent.get_content())
    assert "payment.created" in people[0].http.get(link).text


def test_money_that_needs_a_decision_is_mailed_with_a_link_to_it(mailing, chain):
    shop = mailing.add_store()
    owner = add_person(mailing, shop)
    payment = shop.quoted("100", invoice_id="1042")
    tx_hash = pay_and_confirm(chain, payment, "130")
    (sent,) = mails_to(mailing, owner, 1)
    assert "Order 1042 got 30.00 USD more than the 100.00 USD that was due." in sent.get_content()
    (link,) = re.findall(rf"{mailing.url}/dashboard(\S+)", sent.get_content())
    assert "30.00 USD Excess" in text_of(owner.http.get(link))

    chain.drop(tx_hash)
    shop.wait_for_deposits(payment, "seen")
    chain.mine()
    sent = mails_to(mailing, owner, 2)[1]
    assert sent["Subject"] == "Test Shop: payment reversed"
    (link,) = re.findall(rf"{mailing.url}/dashboard(\S+)", sent.get_content())
    assert "Reversed" in text_of(owner.http.get(link))


def test_a_flood_is_one_message_and_buries_nothing(mailing):
    shop = mailing.add_store()
    owner = add_person(mailing, shop)

    def alert(shop, *kinds):
        async def raise_all(unit):
            for kind in kinds:
                message = f"A {kind}." + ("\u202e\r\nForged" if kind == "gas_low" else "")
                raise_alert(unit, shop.store_id, False, kind, message, clock.now(), link="/links")

        in_database(mailing.database_url, raise_all)

    alert(shop, "wallet_changed", *300 * ["step_failed"], "gas_low")
    (sent,) = mails_to(mailing, owner, 1)
    assert sent["Subject"] == "Test Shop: wallet changed, gas low, step failed (300)"
    text, page = sent.get_content(), owner.read("~/alerts")
    assert (text.count("A step_failed."), page.count("A step_failed.")) == (5, 3)
    assert "And 295 more" in text
    assert "A gas_low. Forged" in text
    assert "300 unread" in page
    assert re.search("A wallet_changed.*A gas_low.*A step_failed", page)
    assert owner.read("~/alerts", kind="step_failed").count("A step_failed.") == 50
    assert shop.items("/event")[0]["link"] == f"/dashboard/{shop.store_id}/links"

    # A mail is recorded after it has gone, and until then its alerts can queue another round.
    unfinished = """
        SELECT FROM alert WHERE store_id = %s AND NOT is_mailed
        UNION ALL SELECT FROM work WHERE id = %s
    """
    eventually(lambda: not mailing.sql(unfinished, shop.store_id, f"mail_{shop.store_id}"))
    # More of the flood starts no mail, as a round that mails another store shows. All else does.
    alert(shop, "step_failed")
    other = mailing.add_store()
    witness = add_person(mailing, other, signed_in=False)
    alert(other, "gas_low")
    mails_to(mailing, witness, 1)
    alert(shop, "team_changed")
    assert mails_to(mailing, owner, 2)[1]["Subject"] == "Test Shop: team changed, step failed"

    owner.submit("~/alerts/read", up_to=shop.items("/event")[-1]["event_id"], kind="step_failed")
    assert owner.read("~/alerts").count(" unread") == 3


def test_a_payer_is_mailed_one_receipt_in_their_language(mailing, chain):
    shop = mailing.add_store(name="Tea & <Co>")
    unwanted = shop.quoted(customer_email="bob@example.com")
    (owner := add_person(mailing, shop)).submit("~/settings/checkout", mails_receipts="on")
    # The web process remembers a store for a second.
    locale = "SELECT receipt_locale FROM payment WHERE id = %s"

    def create(email):
        payment = shop.create(customer_email=email, invoice_id="1042")
        return mailing.sql(locale, payment["reference_id"])[0][0] and payment

    wanted, odd = eventually(lambda: create(owner.email)), create("a@b.c, bob@example.com")
    stranger = create("ann@example.com")
    shop.post(f"/payment/reference/{stranger['reference_id']}/simulate", outcome="paid")
    for payment in (wanted, odd):
        choice, german = {"network": "dev-a", "asset": "USDC"}, {"Accept-Language": "de-DE"}
        shop.http.post(payment["url"], data=choice, headers=german)
    hashes = [pay_and_confirm(chain, shop.read(each), "100") for each in (unwanted, odd, wanted)]
    shop.wait_for(wanted, "FILLED")
    pay_and_confirm(chain, wanted := shop.read(wanted), "100")
    shop.wait_for_deposits(wanted, "confirmed", "confirmed")
    eventually(lambda: not mailing.sql("SELECT true FROM work WHERE kind = 'receipt'"))

    (sent,) = [each for each in mailing.mail_server.mails if "Tea & <Co>" in each.get_content()]
    assert (sent["To"], sent["Subject"]) == (owner.email, "Beleg von Tea & <Co> (Testmodus)")
    said = ("100,00\xa0$", "Bestellung: 1042", hashes[2], f"{wanted['url']}/receipt")
    assert all(each in sent.get_content() for each in said), sent.get_content()
