import re
from decimal import Decimal

import pytest

from gateway.cli import listen
from tests.support.dashboard import add_person, facts_in, text_of
from tests.support.forked import Forked
from tests.support.gateway import clean_environment
from tests.support.outside.servers import Receiver
from tests.support.shop import pay
from tests.support.waiting import eventually


def simulate(shop, payment, outcome):
    return shop.post(shop.path(payment, "/simulate"), outcome=outcome)


def refusal(shop, path, **body):
    reply = shop.http.post(path, json=body)
    return reply.status_code, reply.json().get("code")


def test_each_outcome_goes_through_the_rules_and_never_reaches_the_books(gateway, shop, receiver):
    for outcomes, status, events, follow_ups in [
        ("paid", "FILLED", "progress filled", []),
        ("short", "PARTIALLY_FILLED", "progress progress", []),
        ("short paid", "FILLED", "progress progress progress filled", []),
        ("over", "OVER_FILLED", "progress over_filled", [("excess", 51)]),
        ("late", "CANCELLED", "cancelled progress progress", [("late", 100)]),
        ("paid late", "FILLED", "progress filled progress progress", [("late", 100)]),
        ("reversed", "CANCELLED", "progress filled reversed", [("reversed", 100)]),
        ("paid reversed", "CANCELLED", "progress filled reversed", [("reversed", 100)]),
    ]:
        payment = shop.quoted(currency="EUR")
        for outcome in outcomes.split():
            shown = simulate(shop, payment, outcome)
        assert (shown["status"], shop.read(payment)) == (status, shown), outcomes
        names = [f"payment.{each}" for each in ["created", *events.split()]]
        assert (shop.event_names(payment), shop.follow_ups(payment)) == (names, follow_ups)
        receiver.wait_for(names[-1], payment)
        assert shop.items("/payment", search=shown["deposits"][-1]["tx_hash"]) == [shown]
        asked = {"reference_id": payment["reference_id"]}
        assert refusal(shop, "/refund", **asked) == (409, "nothing_to_refund")
        assert shop.http.get(payment["url"]).status_code == 200

    assert len(shop.items("/payment")) == 8
    assert refusal(shop, shop.path(payment, "/simulate"), outcome="paid") == (409, "payment_closed")
    assert shop.items("/ledger-entry") == shop.items("/settlement") == shop.items("/unswept") == []


def test_a_live_store_cannot_simulate_and_nor_can_a_payment_with_coins(gateway, shop, chain):
    live = gateway.add_store({}, livemode=True)
    payment = live.create()
    assert refusal(live, live.path(payment, "/simulate"), outcome="paid") == (409, "live_store")
    owner, page = add_person(gateway, live), f"~/payments/{payment['reference_id']}"
    assert "Simulate" not in owner.read(page)
    assert owner.post(f"{page}/simulate", outcome="paid").status_code == 409
    assert live.read(payment) == payment

    pay(chain, payment := shop.quoted(), "10")
    shop.wait_until(payment, lambda current: current["deposits"])
    assert refusal(shop, shop.path(payment, "/simulate"), outcome="late")[1] == "cannot_simulate"


def test_follow_ups_are_decided_all_or_none_and_name_their_orders(gateway, shop):
    payments = [shop.create(invoice_id=f"A-{number}") for number in range(4)]
    for payment, outcomes in zip(payments, ["short late", "late", "over", "late"], strict=True):
        for outcome in outcomes.split():
            simulate(shop, payment, outcome)
    *acceptable, excess, last = sorted(shop.items("/follow-up"), key=lambda each: each["id"])
    owner = add_person(gateway, shop)
    link = f'/payments/{payments[3]["reference_id"]}">'
    assert f"{link}Order A-3</a>" in owner.get("~/follow-ups").text
    assert link in owner.get("~/alerts").text

    def ticking(*follow_ups, **button):
        ticks = {f"seen:{each['id']}": each["amount"] for each in follow_ups}
        return owner.post("~/follow-ups", reason="Month end", **ticks, **button)

    refused = ticking(*acceptable, excess, accept="yes")
    assert "Order A-2, follow-up" in text_of(refused) and refused.text.count("checked>") == 4
    # The payment's late money goes with its short money, ticked or not.
    alone = facts_in(ticking(acceptable[0], accept="yes"))
    assert alone == {"1. Order A-0": "Short: 50.00 USD", "2. Order A-0": "Late: 50.00 USD"}
    asked = ticking(*acceptable, accept="yes")
    assert facts_in(asked)["3. Order A-1"] == "Late: 100.00 USD"
    assert len(shop.items("/follow-up", status="open")) == 5
    owner.confirm(asked)
    assert [shop.read(each)["status"] for each in payments[:2]] == ["FILLED", "FILLED"]

    simulate(shop, payments[3], "late")
    seen = [{"id": excess["id"]}, {"id": last["id"], "seen_amount": last["amount"]}]
    closed = shop.post("/follow-up/close", note="Kept", follow_ups=seen)["items"]
    assert [each["status"] for each in closed] == ["closed", "closed"]
    assert [Decimal(each["amount"]) for each in shop.items("/follow-up", status="open")] == [100]
    assert refusal(shop, "/follow-up/close", note="x", follow_ups=seen) == (409, "already_resolved")


@pytest.mark.parametrize("is_remote", [False, True])
def test_listen_forwards_new_events_signed(gateway, shop, tmp_path, is_remote):
    shop.create()
    source = ["--config", gateway.config, "--store", shop.store_id]
    if is_remote:
        source = ["--gateway", gateway.url, "--api-key", shop.api_key]
    output = tmp_path / "output"
    output.touch()
    with Receiver() as receiver:
        words = ["listen", "--forward-to", receiver.url.removeprefix("http://"), *source]
        listening = Forked(words, clean_environment(), output, output)
        try:
            found = eventually(
                lambda: re.search(r"whsec_\S+", output.read_text()), output.read_text
            )
            receiver.secret = found[0]
            simulate(shop, payment := shop.create(), "paid")
            receiver.wait_for("payment.filled")
        finally:
            listening.kill()
    assert receiver.events() == shop.events(payment)


@pytest.mark.parametrize(
    ("webhook_format", "event", "is_sent"),
    [
        ("standard", "follow_up.opened", True),
        ("coldtill", "follow_up.opened", False),
        ("coldtill", "payment.filled", True),
    ],
)
def test_listen_sends_a_plugin_only_what_its_endpoint_would_get(webhook_format, event, is_sent):
    assert listen.is_forwarded(event, webhook_format) == is_sent


@pytest.mark.parametrize(
    ("url", "key", "is_exposed"),
    [
        ("http://pay.example.com", "tw_live_1", True),
        ("HTTP://localhost.example.com", "tw_live_1", True),
        ("https://pay.example.com", "tw_live_1", False),
        ("http://localhost:8000", "tw_live_1", False),
        ("http://[::1]:8000", "tw_live_1", False),
        ("http://gateway:8000", "tw_test_1", False),
    ],
)
def test_listen_knows_when_a_live_key_would_travel_in_clear(url, key, is_exposed):
    assert listen.would_expose(key, url) == is_exposed
