"""Merchants' codes and other payments, on their way through a settlement provider."""

import json
import os
import time
from contextlib import ExitStack
from functools import partial

import pytest
from msgspec.structs import replace

from gateway.clearing.providers import protocol
from gateway.clearing.providers.machine import ProviderSettling
from gateway.clearing.providers.service import guarded_client, link_of
from gateway.clearing.settlements.handover import flow_id_of
from gateway.clearing.settlements.inquiries import inquire_after_restore
from gateway.core import clock
from gateway.demo.provider import merchant_code
from gateway.flows import failures, flows
from gateway.flows.model import Advance
from gateway.flows.retry_policy import StepError
from gateway.infra.db.database import Database
from gateway.infra.host.settings_file import load_settings
from gateway.infra.installation.secrets import Vault
from gateway.networks.evm import calls
from gateway.operations.backups.lost_keys import give_up_what_is_lost
from gateway.operations.doctor.findings import Patient
from gateway.operations.doctor.providers import check_providers
from gateway.payments.providers.terms import provider_in_use
from gateway.payments.service import Payments
from gateway.stores.store_settings import set_screening
from gateway.stores.stores import ScreeningPolicy, load_store
from tests.support.crashes.in_process import dies_in
from tests.support.dashboard import PASSWORD, add_person, facts_in, secret_in, text_of
from tests.support.outside.provider import Provider, quoted
from tests.support.shop import Shop
from tests.support.treasury import new_address, running_treasury
from tests.support.waiting import eventually

CODE = merchant_code("<b>Warung</b> 最佳", "40.00")


@pytest.fixture(scope="module")
def treasury(tmp_path_factory, cluster):
    # Above every payment here, as a payee must not wait for it.
    with running_treasury(tmp_path_factory.mktemp("own"), cluster, sweep_threshold_usd=90) as own:
        own.chain.send(calls.deployment().as_dict())
        yield own


@pytest.fixture
def new_provider(treasury, tmp_path):
    with ExitStack() as servers:
        yield lambda: servers.enter_context(Provider(tmp_path, treasury.chain))


@pytest.fixture
def new_shop(treasury, new_provider):
    def make(**terms):
        shop = treasury.add_store(wait=False)
        shop.provider = new_provider()
        shop.provider.serve(treasury, shop, **terms)
        return shop

    return make


def send(treasury, payment, amount=None, asset="USDC"):
    return treasury.give(payment["quote"]["address"], asset, amount or payment["quote"]["amount"])


def until_payee(treasury, shop, payment, status):
    def has_it():
        if shop.provider.asks:
            # Which spares the wait for the next poll.
            shop.provider.call_back()
        return shop.read(payment)["payee"]["status"] == status

    treasury.mining_until(has_it, lambda: shop.items("/settlement"))


def until_review(treasury, shop, error):
    def found():
        return [id for id, _, name in treasury.failures(shop) if name == error]

    return treasury.mining_until(found, lambda: (error, shop.items("/settlement")))[0]


def retry(treasury, shop, failure_id):
    treasury.run(lambda unit: failures.retry(unit, shop.store_id, failure_id, "the tests"))


def sweep_as_a_stranger(treasury, shop, payment):
    sql = "SELECT derivation FROM deposit_address WHERE payment_id = %s"
    ((record,),) = treasury.gateway.sql(sql, payment["reference_id"])
    salts, tokens = [bytes.fromhex(record["salt"][2:])], {treasury.tokens["USDC"]: 2**255}
    treasury.chain.send(calls.sweep(shop.provider.address, salts, tokens).as_dict())


def paid_out(shop, kind="provider_payout"):
    entries = shop.items("/ledger-entry")
    return sorted(each["amount"] for each in entries if each["kind"] == kind)


def refusal(shop, path, **body):
    return shop.http.post(path, json=body).json().get("code")


def refund_refusal(shop, payment, **more):
    body = {"reference_id": payment["reference_id"], "address": new_address(), **more}
    return refusal(shop, "/refund", **body)


def diagnose(treasury, shop, **webhooks):
    gateway, settings = treasury.gateway, load_settings(treasury.gateway.config, {})
    settings = replace(settings, webhooks=replace(settings.webhooks, **webhooks))

    async def examine():
        async with Database(gateway.database_url) as database:
            store = await database.run(lambda unit: load_store(unit, shop.store_id))
            patient = Patient(settings, None, database, [store], None)
            return [each.level async for each in check_providers(patient)]

    return treasury.run(lambda _: examine())


def test_an_owner_pins_a_provider_and_only_then_is_a_code_taken(treasury, new_provider):
    shop, provider, gateway = treasury.add_store(gas=None), new_provider(), treasury.gateway
    owner, page = add_person(gateway, shop), "~/settings/provider"
    assert refusal(shop, "/payment", qr=CODE) == "no_provider"
    assert shop.items("/payment") == []

    form = {"url": provider.url, "secret": provider.secret, "address": provider.address}
    form |= {"coin:USDC@dev-a": "on", "use:codes": "on"}
    for change, cause in (
        ({"address": new_address()}, "is not the one that the provider names"),
        ({"address": treasury.tokens["USDC"]}, "is the contract of USDC"),
        ({"secret": "x" * 20}, "It does not take the secret"),
        ({"url": f"{provider.url}?key=1"}, "must have no login"),
        ({"use:codes": ""}, "tick at least one"),
    ):
        assert cause in text_of(owner.post(page, **form | change))
    question = owner.post(page, **form)
    assert facts_in(question)["Address"] == provider.address
    assert "is wrong" in text_of(owner.confirm(question, password="guessed"))
    assert not shop.alerts("wallet_changed")
    owner.submit(page, **form, password=PASSWORD)
    ((message, link),) = shop.alerts("wallet_changed")
    assert provider.address in message and link == "/settings/provider"
    elsewhere = form | {"url": new_provider().url, "secret": ""}
    assert "is required with a new URL" in text_of(owner.post(page, **elsewhere))
    stored = gateway.sql("SELECT provider::text FROM provider")
    seen = [owner.get(page).text, owner.read("~/settings/audit"), gateway.log, str(stored)]
    assert provider.secret not in " ".join(seen)

    with_fee = merchant_code("Stall", f53="978", f55="03", f57="2.5")
    payment = quoted(shop, with_fee, amount="10")
    assert (payment["amount"], payment["currency"], payment["qr"]) == ("10.25", "EUR", with_fee)
    assert (payment["payee"]["fee"], payment["assets"]) == ("0.25", ["USDC@dev-a"])
    till = owner.submit("~/settings/keys", name="till", scope="payments", password=PASSWORD)
    assert refusal(Shop(gateway.url, secret_in(till)), "/payment", qr=CODE) == "forbidden"
    for body, words in (
        ({"qr": with_fee}, "amount: is required"),
        ({"qr": CODE, "amount": "4"}, "amount: the code asks for 40.00"),
        ({"qr": CODE, "currency": "EUR"}, "currency: the code is in USD"),
        ({"qr": CODE, "network": "dev-a", "asset": "ETH"}, "asset: this payment takes only"),
        ({"qr": merchant_code("Stall", "1", f53="756")}, "qr: its currency is CHF"),
        ({"qr": "", "amount": "1"}, "qr: is not a merchant's"),
    ):
        assert shop.http.post("/payment", json=body).json()["detail"].startswith(words)
    ordinary = shop.quoted()
    assert (ordinary["payee"], ordinary["assets"]) == (None, None)

    owner.submit(page, **form | {"coin:USDC@dev-a": "", "coin:ETH@dev-a": "on"}, password=PASSWORD)
    again = partial(refusal, shop, shop.path(payment, "/quote"), network="dev-a", asset="USDC")
    assert eventually(again) == "invalid_request"

    assert diagnose(treasury, shop) == ["ok"]
    assert diagnose(treasury, shop, allow=[]) == ["fault"]

    async def lose_the_key(unit):
        vaults = {"secret": Vault(os.urandom(32)), "signing": treasury.vault("signing")}
        pinned = provider_in_use(await load_store(unit, shop.store_id))
        await give_up_what_is_lost(unit, vaults, clock.now())
        assert (await link_of(unit, vaults["secret"], pinned.id)).secret != provider.secret
        raise InterruptedError("so that it is undone")

    with pytest.raises(InterruptedError):
        treasury.run(lose_the_key)
    provider.real.address = new_address()
    assert diagnose(treasury, shop) == ["fault"]
    unquoted = shop.post("/payment", qr=CODE)
    owner.submit(f"{page}/remove", password=PASSWORD)
    statuses = [shop.read(each)["status"] for each in (payment, unquoted, ordinary)]
    assert statuses == ["CANCELLED", "CANCELLED", "PENDING"]
    assert refusal(shop, "/payment", qr=CODE) == "no_provider"


def test_a_code_that_is_paid_in_parts_and_too_much_is_paid_once_and_on_the_providers_word(
    treasury, new_shop
):
    shop = new_shop()
    provider, payment = shop.provider, quoted(shop, CODE)
    provider.status_fault = lambda true: (200, true | {"status": "pending"})
    # Within the store's tolerance, which a payee does not have.
    send(treasury, payment, "39.9")
    treasury.until_settled(shop, payment, "CLEARING")
    shop.post("/sweep", network="dev-a")
    assert shop.read(payment)["status"] == "PARTIALLY_FILLED"
    assert [each["code"] for each in shop.items("/unswept")] == ["awaits_provider"]
    assert not provider.asks

    send(treasury, payment, "10.1")
    treasury.until_booked(shop, "USDC", unswept=0, provider=50, cold_wallet=0)
    ask = provider.the_one_ask()
    assert provider.asks[0].headers["idempotency-key"] == f"{ask['id']}:CLEARING"
    assert (ask["amount"], ask["currency"], ask["payee"]["qr"]) == ("40.00", "USD", CODE)
    assert [(each["amount"], each["sender"]) for each in ask["funds"]] == [
        ("40", payment["quote"]["address"])
    ]
    assert [provider.call_back(each).status_code for each in ("forged", None)] == [401, 204]
    treasury.until_settled(shop, payment, "SETTLING", "SETTLING")
    assert shop.read(payment)["payee"]["status"] == "pending"
    checkout = shop.http.get(payment["url"]).text
    assert "&lt;b&gt;Warung&lt;/b&gt; 最佳 has not been paid yet" in checkout
    assert refund_refusal(shop, payment) == "payee_has_it"

    provider.status_fault = lambda true: (200, true | {"fee": "4.00"})
    provider.call_back()
    treasury.until_settled(shop, payment, "SUCCESS", "SUCCESS")
    until_payee(treasury, shop, payment, "paid")
    assert provider.call_back().status_code == 204
    assert paid_out(shop) == ["0.1", "39.9"]
    assert paid_out(shop, "provider_fee") == ["0.01", "3.99"]
    assert treasury.books(shop, "USDC")["provider"] == "6"
    assert treasury.held_by(provider.address, "USDC") == 50
    states = [each["state"] for each in shop.items(shop.path(payment, "/timeline"))]
    assert " ".join(dict.fromkeys(states)) == (
        "CREATED QR_PARSED PRICE_LOCKED PAYMENT_PENDING "
        "ASSET_RECEIVED CLEARING SETTLING SETTLED SUCCESS"
    )
    assert refund_refusal(shop, payment, amount="10.01") == "payee_has_it"
    assert refund_refusal(shop, payment, amount="6") is None
    for url in (payment["url"], f"{payment['url']}/receipt"):
        assert "<b>Warung</b> 最佳 has been paid." in text_of(shop.http.get(url))


def test_each_fault_of_a_provider_ends_in_one_payout_or_in_failure_review(treasury, new_shop):
    names = "flaky moved declined swept_first bounced forgetful foreign mixed slow"
    flaky, moved, declined, swept_first, bounced, forgetful, foreign, mixed, slow = shops = [
        new_shop() for _ in names.split()
    ]
    flaky.provider.faults["POST"] = [lambda _: (500, {}), lambda _: (200, b"<html>")]
    flaky.provider.faults["GET"] = [lambda true: (200, true | {"id": "pst_1", "status": "paid"})]
    moved.provider.real.address = new_address()
    bounced.provider.status_fault = lambda true: (
        200,
        true | {"status": "failed", "reason": f"\0{bounced.provider.secret}"},
    )
    forgetful.provider.status_fault = lambda _: (404, {})
    slow.provider.status_fault = lambda true: (200, true | {"status": "pending"})
    for shop in shops:
        is_declined = shop in (declined, swept_first)
        shop.order = quoted(shop, merchant_code("Closed Cafe", "40") if is_declined else CODE)
    send(treasury, mixed.order, "0.01", "ETH")
    for shop in shops:
        send(treasury, shop.order, asset="USDT" if shop is foreign else "USDC")
        if shop is swept_first:
            sweep_as_a_stranger(treasury, shop, shop.order)

    def unmoved(shop, asset="USDC"):
        return treasury.held_by(shop.order["quote"]["address"], asset) == 40

    until_review(treasury, swept_first, "provider_failed")
    until_review(treasury, bounced, "provider_failed")
    assert bounced.provider.secret not in str(bounced.alerts("step_failed"))
    until_review(treasury, declined, "not_accepted")
    for shop in (swept_first, bounced, declined):
        assert shop.read(shop.order)["payee"]["status"] == "failed"
        assert "could not be paid" in shop.http.get(shop.order["url"]).text
        assert (paid_out(shop), refund_refusal(shop, shop.order)) == ([], None)
        assert len(treasury.failures(shop)) == 1

    not_taken = until_review(treasury, foreign, "not_taken")
    (follow_up,) = foreign.items("/follow-up")
    assert (follow_up["reason"], follow_up["can_accept"]) == ("asset_switched_off", False)
    assert foreign.read(foreign.order)["status"] == "PENDING" and not foreign.provider.asks

    coin_not_taken = until_review(treasury, mixed, "not_taken")
    treasury.until_booked(slow, "USDC", provider=40)
    for sql in (
        "UPDATE flow SET changed_at = changed_at - interval '25 hours' WHERE payment_id = %s",
        "UPDATE outflow SET block_time = block_time - interval '25 hours' WHERE payment_id = %s",
    ):
        treasury.gateway.sql(sql, slow.order["reference_id"])
    slow.provider.call_back()
    until_review(treasury, slow, "overdue")
    assert refund_refusal(slow, slow.order) == "payee_has_it"
    slow.provider.status_fault = None

    changed = until_review(treasury, moved, "address_changed")
    until_review(treasury, forgetful, "http_error")
    until_payee(treasury, flaky, flaky.order, "paid")
    assert len(flaky.provider.asks) == 3
    assert unmoved(moved) and unmoved(declined) and unmoved(foreign, "USDT")
    # A sweep of its token would take the coin along.
    assert mixed.provider.asks and unmoved(mixed)

    moved.provider.real.address, forgetful.provider.status_fault = moved.provider.address, None
    retry(treasury, moved, changed)
    retry(treasury, foreign, not_taken)
    retry(treasury, mixed, coin_not_taken)
    foreign.post(foreign.path(foreign.order, "/cancel"))
    treasury.until_booked(forgetful, "USDC", unswept=0)
    # A webhook that comes late still wakes those in Failure review.
    for shop in (flaky, moved, forgetful, mixed, slow):
        until_payee(treasury, shop, shop.order, "paid")
        treasury.until_settled(shop, shop.order, *["SUCCESS"] * (2 if shop is mixed else 1))
        assert shop.provider.the_one_ask() and paid_out(shop) == ["40"]
        assert treasury.failures(shop) == []
    eventually(lambda: foreign.post("/sweep", network="dev-a")["holdings"])
    treasury.until_booked(foreign, "USDT", provider=40)


def test_only_a_whole_amount_of_the_orders_own_money_is_ever_asked_for(treasury, new_shop):
    shop, off_ramp = new_shop(), new_shop(takes_all=True)
    off_ramp.provider.status_fault = lambda true: (200, true | {"fee": "0.50"})
    short, late, lost = (quoted(shop, CODE) for _ in range(3))
    # It is worth less than the fee for its sweep.
    tiny_shop = new_shop()
    tiny = quoted(tiny_shop, merchant_code("Stall", "0.02"))
    send(treasury, tiny)
    ordinary, to_the_bank = shop.quoted("5"), quoted(off_ramp, amount="100")
    for each in (late, ordinary):
        treasury.gateway.expire_now(each)
        treasury.mining_until(lambda each=each: shop.read(each)["status"] == "CANCELLED")
    send(treasury, short, "39")
    send(treasury, late, "40")
    send(treasury, ordinary, "40")
    send(treasury, to_the_bank, "99.5")
    treasury.until_settled(shop, short, "CLEARING")
    shop.post(shop.path(short, "/cancel"))

    def decide(payment, action, **more):
        wanted = {"reference_id": payment["reference_id"]}
        (found,) = treasury.mining_until(lambda: shop.items("/follow-up", **wanted))
        return refusal(shop, f"/follow-up/{found['id']}/{action}", note="Agreed", **more)

    assert decide(short, "accept") == "payee_needs_all"
    assert decide(ordinary, "move", reference_id=lost["reference_id"]) == "cannot_be_moved"
    assert decide(late, "move", reference_id=shop.create()["reference_id"]) == "cannot_be_moved"
    assert not shop.provider.asks
    assert decide(late, "accept") is None
    until_payee(treasury, shop, late, "paid")
    assert shop.provider.the_one_ask()["reference_id"] == late["reference_id"]
    assert refund_refusal(shop, short) is None

    until_payee(treasury, tiny_shop, tiny, "paid")
    treasury.until_settled(off_ramp, to_the_bank)
    ask = off_ramp.provider.the_one_ask()
    assert (ask["payee"], ask["amount"], paid_out(off_ramp)) == (None, "99.50", ["99"])
    assert paid_out(off_ramp, "provider_fee") == ["0.5"]

    shop.provider.faults["POST"] = 20 * [lambda _: (503, {})]
    height = treasury.chain.height + 1
    send(treasury, lost)
    until_payee(treasury, shop, lost, "pending")
    treasury.chain.reorg_from(height)
    until_review(treasury, shop, "reversed")
    assert shop.read(lost)["payee"]["status"] == "pending" and paid_out(shop) == ["40"]


def test_a_payee_is_paid_when_money_returns_that_a_reorg_took_before_it_was_booked(
    treasury, new_shop
):
    shop, gateway = new_shop(), treasury.gateway
    payment, height = quoted(shop, CODE), treasury.chain.height + 1
    # As under load, when clearing stands back.
    gateway.sql("ALTER TABLE money_change ALTER marked_at SET DEFAULT 'infinity'")
    try:
        send(treasury, payment)
        # With one block more, the reorg would orphan the deposit at once.
        treasury.chain.mine(2)
        eventually(lambda: shop.read(payment)["final"])
        treasury.chain.reorg_from(height)
        eventually(lambda: not shop.read(payment)["final"])
    finally:
        gateway.sql("ALTER TABLE money_change ALTER marked_at SET DEFAULT now()")
        gateway.sql("UPDATE money_change SET marked_at = now()")
    sql = "SELECT FROM flow WHERE id = %s AND note = 'It waits for the full confirmations.'"
    eventually(lambda: gateway.sql(sql, flow_id_of(payment["reference_id"])))
    assert shop.items("/settlement") == []
    send(treasury, payment)
    until_payee(treasury, shop, payment, "paid")
    assert shop.provider.the_one_ask() and paid_out(shop) == ["40"]


def test_late_money_is_not_refunded_after_a_restore_until_the_provider_rules_out_a_payout(
    treasury, new_shop
):
    shop, gateway = new_shop(), treasury.gateway
    accepted, untouched = both = [quoted(shop, CODE) for _ in range(2)]
    for each in both:
        gateway.expire_now(each)
    treasury.mining_until(lambda: len(shop.items("/payment", status="CANCELLED")) == 2)
    for each in both:
        send(treasury, each)
    treasury.until_booked(shop, "USDC", unswept=80)
    # As the gateway that was lost had done.
    flow_id, provider = flow_id_of(accepted["reference_id"]), shop.provider
    headers = {
        "authorization": f"Bearer {provider.secret}",
        "idempotency-key": f"{flow_id}:CLEARING",
    }
    ask = {"id": flow_id, "payee": None, "funds": []}
    provider.real.answer("POST", "/settlements", headers, json.dumps(ask).encode())
    try:
        gateway.sql("UPDATE installation SET restored_at = now()")
        treasury.run(inquire_after_restore)
        assert refund_refusal(shop, accepted) == "payee_has_it"
        until_review(treasury, shop, "accepted_before_restore")
        assert refund_refusal(shop, accepted) == "payee_has_it"
        eventually(lambda: refund_refusal(shop, untouched) is None)

        (late,) = shop.items("/follow-up", reference_id=accepted["reference_id"])
        shop.post(f"/follow-up/{late['id']}/accept", note="As before")
        until_payee(treasury, shop, accepted, "paid")
        assert paid_out(shop) == ["40"] and treasury.failures(shop) == []
    finally:
        gateway.sql("UPDATE installation SET restored_at = NULL")


def test_a_death_at_any_commit_a_timeout_and_a_restore_all_lead_to_the_same_payout(
    treasury, new_shop, monkeypatch
):
    shop, gateway = new_shop(), treasury.gateway
    provider, payment = shop.provider, quoted(shop, CODE)
    flow_id, settings = flow_id_of(payment["reference_id"]), load_settings(gateway.config, {})
    provider.faults["POST"] = 99 * [lambda _: (401, {})]
    send(treasury, payment)
    sweep_as_a_stranger(treasury, shop, payment)
    until_review(treasury, shop, "http_error")
    deaths = []

    async def outlive(step, flow):
        """It dies on each side of each commit in turn, and once before its result is kept."""
        results = []

        async def run():
            results.extend(await step.run([flow], None))

        while await dies_in(run(), deaths.count(flow.state)):
            deaths.append(flow.state)
        await run()
        return results[-1]

    async def settle():
        async with Database(gateway.database_url) as database, guarded_client(settings) as client:
            payments = Payments(settings, gateway.catalog)
            machine = ProviderSettling(database, treasury.vault("secret"), client, payments)
            flow = (await database.run(lambda unit: flows.load(unit, [flow_id])))[flow_id]
            # As a backup from before the provider was asked has it.
            flow = replace(
                flow, state="ASSET_RECEIVED", data={"provider_id": flow.data["provider_id"]}
            )
            for state, step in machine.steps().items():
                if state == "CLEARING":
                    provider.faults["POST"] = [lambda true: time.sleep(0.3) or (200, true)]
                    with monkeypatch.context() as patch, pytest.raises(StepError) as timeout:
                        patch.setattr(protocol, "ANSWER_SECONDS", 0.1)
                        await step.run([flow], None)
                    assert step.policy.wait_after(timeout.value, 1)
                result = await outlive(step, flow)
                assert isinstance(result, Advance)
                flow = flows.next_version(flow, result, clock.now())
                async with database.unit() as unit:
                    await flows.store(unit, [flow])
                    await machine.changed(unit, [flow], clock.now())

    with gateway.killed("worker"):
        treasury.run(lambda _: settle())
    assert set(deaths) == {"ASSET_RECEIVED", "SETTLING", "SETTLED"}
    treasury.until_settled(shop, payment)
    assert provider.the_one_ask() and paid_out(shop) == ["40"]
    told = [each["payee"]["status"] for each in shop.events(payment) if "payee" in each]
    assert (told.count("paid"), told[-1]) == (1, "paid")
    audit = treasury.audit()
    assert audit.returncode == 0, audit.stdout


def test_a_provider_gets_no_word_and_no_money_until_screening_lets_it(treasury, new_shop):
    shop = new_shop()
    treasury.run(lambda unit: set_screening(unit, shop.store_id, ScreeningPolicy("everything")))
    send(treasury, payment := quoted(shop, CODE))
    held = treasury.mining_until(lambda: shop.read(payment)["screening"])
    shop.post(f"/screening/{held['id']}/refuse", note="A mixer")
    treasury.until_booked(shop, "USDC", unswept=40)
    shop.post("/sweep", network="dev-a")
    assert [each["code"] for each in shop.items("/unswept")] == ["screening"]
    assert not shop.provider.asks

    (refused,) = shop.items("/follow-up", reason="refused")
    shop.post(f"/follow-up/{refused['id']}/accept", note="After all")
    until_payee(treasury, shop, payment, "paid")
    assert treasury.held_by(shop.provider.address, "USDC") == 40
