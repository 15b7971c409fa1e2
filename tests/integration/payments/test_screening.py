"""Screening on a chain, as the shop, the payer and the team see it."""

import httpx

from gateway.core.clock import now
from gateway.demo.dev_chain import call_data
from gateway.payments.screening.holds import restart_deadlines
from gateway.processes.triggers.stragglers import take_up_stragglers
from gateway.stores.store_settings import set_screening
from gateway.stores.stores import ScreeningPolicy
from tests.support.dashboard import add_person, facts_in, text_of
from tests.support.diagrams.bpmn import diagram, human
from tests.support.diagrams.processes import publish, switch_on
from tests.support.gateway import in_database
from tests.support.outside.btcpay_plugin import Plugin
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually

STRANGER = "0x8589427373D6D84E98730D7795D8f6f8731FDA16"


def screen(gateway, shop, *policy):
    in_database(
        gateway.database_url,
        lambda unit: set_screening(unit, shop.store_id, ScreeningPolicy(*policy)),
    )


def simulated(shop, **fields):
    return shop.post(shop.path(shop.create(), "/simulate"), outcome="paid", **fields)


def test_a_held_payment_is_paid_nowhere_until_a_person_clears_it(gateway, chain, shop):
    owner = add_person(gateway, shop)
    owner.submit("~/settings/screening", holds="everything", deadline="1,5", at_deadline="refuse")
    assert "No process takes up held payments" in owner.read("~/settings/screening")
    payment = shop.quoted(customer_id="7", invoice_id="A-1")
    tx_hash = pay_and_confirm(chain, payment)
    gateway.expire_now(shop.wait_until(payment, lambda now: now["screening"]))
    gateway.settle(chain)

    (held,) = shop.items("/screening")
    signer = chain.web3.eth.get_transaction(tx_hash)["from"]
    assert (held["status"], held["paid"], held["filled_amount"]) == ("PENDING", False, "0.00")
    assert [held["deposits"][0]["sender"]] == held["screening"]["senders"] == [signer]
    replacing = shop.http.post("/payment", json={"amount": "1", "customer_id": "7"})
    assert replacing.json()["code"] == "deposit_confirming"
    coldtill = f"{gateway.url}/coldtill/api/v1{shop.path(payment)}"
    adapted = httpx.get(coldtill, headers={"API-Key": shop.api_key}, timeout=60)
    assert adapted.json()["paymentState"] == "OPEN"
    invoice = Plugin(gateway, shop).call("GET", f"~/invoices/{payment['reference_id']}")
    assert invoice["status"] == "Processing"
    page = httpx.get(payment["url"], headers={"Accept-Language": "de"}, timeout=60).text
    assert "Der Shop prüft Ihre Zahlung" in page
    assert "Held for screening" in owner.read("~/to-do")

    form = f"~/screenings/{held['screening']['id']}"
    asked = owner.post(form, verdict="clear", reason="Known")
    assert facts_in(asked)["Sent by"] == signer
    assert not shop.read(payment)["paid"]
    assert "Screening cleared by" in text_of(owner.follow(owner.confirm(asked)))
    assert shop.read(payment)["paid"]
    again = shop.http.post(f"/screening/{held['screening']['id']}/refuse", json={"note": "No"})
    assert again.json()["code"] == "already_resolved"
    names = [each["event"] for each in shop.items("/event", reference_id=payment["reference_id"])]
    assert [each for each in names if each.startswith(("screening", "payment.filled"))] == [
        "screening.opened",
        "payment.filled",
        "screening.resolved",
    ]


def test_paying_through_a_contract_does_not_hide_a_listed_signer(gateway, chain, shop):
    screen(gateway, shop, "nothing")
    payment, batcher = shop.quoted(asset="ETH"), chain.deploy("batcher")
    shop.post("/listed-address", address=chain.web3.eth.accounts[0], reason="Stolen")
    data = call_data("forward(address)", payment["quote"]["address"])
    chain.send({"to": batcher, "value": 5 * 10**16, "data": data})
    chain.mine(2)
    refused = shop.wait_for(payment, "CANCELLED")
    assert (refused["deposits"][0]["sender"], refused["screening"]["resolved_by"]) == (
        batcher,
        "list",
    )


def test_an_imported_address_stops_the_order_until_its_money_is_accepted(gateway, shop):
    owner = add_person(gateway, shop)
    screen(gateway, shop, "nothing")
    file = {"file": ("list.csv", f"name,address\nx,{STRANGER.lower()}\ny,0x{'1' * 40}".encode())}
    owner.submit("~/settings/screening/addresses", files=file, reason="Sanctions")
    again = shop.post("/listed-address/import", text=f"{STRANGER}\n0x{'2' * 40}", reason="More")
    assert again == {"added": 1, "already_listed": 1}

    refused = simulated(shop, sender=STRANGER)
    assert (refused["status"], refused["closed_reason"]) == ("CANCELLED", "merchant")
    assert "is listed: Sanctions" in owner.read("~/follow-ups")
    assert "Sanctions" not in (page := httpx.get(refused["url"], timeout=60).text)
    assert "The store did not accept this payment" in page
    (follow_up,) = shop.items("/follow-up", reason="refused")
    shop.post(f"/follow-up/{follow_up['id']}/accept", note="A mistake in the list")
    assert shop.read(refused)["paid"]

    owner.submit("~/settings/screening/groups/remove", reason="Sanctions")
    assert [each["reason"] for each in shop.items("/listed-address")] == ["More"]
    assert simulated(shop, sender=STRANGER)["paid"]


def test_a_deadline_has_its_stated_outcome_and_starts_again_after_a_restore(gateway, shop):
    screen(gateway, shop, "unknown", 3600, "refuse")
    waiting = simulated(shop)
    assert "it is refused at" in shop.alerts("screening_open")[0][0]
    in_database(gateway.database_url, lambda unit: restart_deadlines(unit, now()))
    assert shop.read(waiting)["screening"]["deadline"] > waiting["screening"]["deadline"]
    eventually(lambda: len(shop.alerts("screening_open")) == 2)

    screen(gateway, shop, "unknown", 1, "clear")
    assert shop.wait_for(simulated(shop), "FILLED")["screening"]["resolved_by"] == "deadline"
    assert len(shop.alerts("screening_missed")) == 1


def test_a_process_takes_up_what_was_held_before_it_and_drops_what_was_decided(gateway, shop):
    def look():
        in_database(
            gateway.database_url, lambda unit: take_up_stragglers(unit, shop.store_id, now())
        )

    screen(gateway, shop, "everything")
    held, decided = simulated(shop), simulated(shop)
    shop.post(f"/screening/{decided['screening']['id']}/clear", note="By hand")
    process = publish(switch_on(gateway, shop), template="suspicious_deposit")
    shop.wait_for(simulated(shop), "FILLED")
    asking = publish(shop, diagram("start -> ask -> end", human("ask", about="id")))
    too_late = asking.start(id=decided["screening"]["id"])
    look()
    look()
    too_late.wait_for("cancelled")
    assert "through process" in shop.wait_for(held, "FILLED")["screening"]["resolved_by"]
    assert len(process.instances()) == 2
