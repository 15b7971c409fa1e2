"""Payments to the merchant's own address, on the small test family."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import httpx
import pytest

from gateway.chain.tagged_amounts import free_old_amounts
from gateway.core import clock
from gateway.core.errors import Conflict
from gateway.infra.host.settings import Settings
from gateway.payments.service import Payments
from gateway.stores.store_settings import set_screening
from gateway.stores.stores import ScreeningPolicy, load_store
from tests.support.commands import tillwatch
from tests.support.dashboard import add_person, facts_in
from tests.support.nodes.tills import TillBank
from tests.support.reports import agreed_report, csv_rows
from tests.support.treasury import new_address, running_treasury
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def bank():
    with TillBank() as running:
        yield running


@pytest.fixture(scope="module")
def treasury(tmp_path_factory, cluster, bank):
    folder, more = tmp_path_factory.mktemp("shared"), {bank.name: bank.section()}
    with running_treasury(folder, cluster, more_networks=more) as running:
        yield running
        running.chain.mine(3)
        running.gateway.settle(running.chain)
        running.gateway.settle(bank)
        audit = running.audit()
        assert audit.returncode == 0, audit.stdout + audit.stderr


def open_shop(treasury, address, **options):
    shop = treasury.gateway.add_store({"tills": address}, **options)
    shop.address = address
    shop.order = lambda usd="25", asset="USDC", **more: shop.quoted(usd, "tills", asset, **more)
    shop.cold = lambda: Decimal(treasury.books(shop, "USDC", "tills")["cold_wallet"])
    return shop


@pytest.fixture
def shop(treasury, bank):
    return open_shop(treasury, bank.new_address(), tolerance_percent=Decimal(0))


def asked(payment):
    return Decimal(payment["quote"]["amount"])


def send(bank, payment, amount=None, **more):
    quote = payment["quote"]
    tx_hash = bank.pay(quote["address"], quote["asset"], amount or asked(payment), **more)
    bank.mine()
    return tx_hash


def requote(shop, payment, asset="USDC"):
    return shop.post(shop.path(payment, "/quote"), network="tills", asset=asset)


def test_orders_of_one_price_are_told_apart_even_across_stores(treasury, bank, shop):
    other = open_shop(treasury, shop.address)
    with ThreadPoolExecutor(8) as pool:
        orders = list(pool.map(lambda each: each.order(), 30 * [shop, other]))
    amounts = set(map(asked, orders))
    assert len(amounts) == 60
    assert all(25 < each < Decimal("25.01") for each in amounts)

    mine, theirs = orders[:2]
    assert (mine["quote"]["address"], mine["quote"]["exact"]) == (shop.address, True)
    assert requote(shop, mine) == mine
    requote(shop, mine, "ETH")
    assert asked(requote(shop, mine)) == asked(mine)
    tx_hash = send(bank, mine)
    send(bank, theirs)
    (deposit,) = shop.wait_for(mine, "FILLED")["deposits"]
    assert (deposit["tx_hash"], deposit["sender"]) == (tx_hash, "ThePayer")
    assert (deposit["block_height"], deposit["block_hash"]) == (None, None)
    other.wait_for(theirs, "FILLED")
    assert len(shop.items("/payment", status="PENDING")) == 29

    # The amount stays the payment's after it has closed.
    send(bank, mine)
    ((reason, amount),) = eventually(lambda: shop.follow_ups(mine))
    assert (reason, round(amount)) == ("excess", 25)
    eventually(lambda: shop.cold() == 2 * asked(mine))


def test_a_reference_takes_any_amount_but_anothers_and_what_is_left_gets_its_own(bank, shop):
    payment, small = shop.order(), shop.order("10")
    reference = payment["quote"]["reference"]
    assert reference in payment["quote"]["uri"]
    contested = send(bank, payment, asked(small), references=[reference])
    in_a_batch = send(bank, payment, "40", references=[reference], also_to=[reference])
    send(bank, payment, "10", references=["Another", reference, reference])
    short = shop.wait_for(payment, "PARTIALLY_FILLED")
    assert 15 <= asked(short) < Decimal("15.01")
    assert {each["tx_hash"] for each in until_unmatched(shop, 2)} == {contested, in_a_batch}
    assert shop.read(small) == small
    send(bank, short)
    assert len(shop.wait_for(payment, "FILLED")["deposits"]) == 2


def test_no_amount_is_another_less_an_exchanges_fee(shop):
    orders = [shop.order(usd) for usd in 12 * ["25", "26", "24.5"]]
    assert len({asked(each) % Decimal("0.01") for each in orders}) == len(orders)


def test_what_matches_nothing_is_booked_and_fills_nothing(treasury, bank, shop):
    payment, other = shop.order(), shop.order()
    both = [each["quote"]["reference"] for each in (payment, other)]
    treasury.gateway.sql(
        "UPDATE wallet_confirmation SET confirmed_at = now() - interval '1 day' FROM wallet "
        "WHERE id = wallet_id AND store_id = %s",
        shop.store_id,
    )
    unmatched = [
        send(bank, payment, "25"),
        send(bank, payment, time=clock.now() - timedelta(minutes=2)),
        send(bank, payment, "50", references=both),
    ]
    send(bank, payment, "7", time=clock.now() - timedelta(days=2))
    send(bank, payment, "7", sender=shop.address)
    for _ in range(20):
        send(bank, payment, "0.009", references=both[:1])
    eventually(lambda: shop.cold() == 75 + asked(payment), shop.cold)
    treasury.gateway.settle(bank)
    assert {each["tx_hash"] for each in shop.items("/unmatched-deposit")} == set(unmatched)
    assert [shop.read(payment), shop.read(other)] == [payment, other]
    eventually(lambda: shop.alerts("unmatched_money"))
    assert len(shop.alerts("unmatched_money")) == 1


def until_unmatched(shop, count=1):
    def found():
        items = shop.items("/unmatched-deposit")
        return [each["status"] for each in items] == count * ["confirmed"] and items

    return eventually(found, lambda: shop.items("/unmatched-deposit"))


def assign(shop, deposit, payment, **more):
    path = f"/unmatched-deposit/{deposit['id']}/assign"
    return shop.http.post(path, json={"reference_id": payment["reference_id"], **more})


def report(payment, text):
    url = f"{payment['url']}/report"
    reply = httpx.post(url, data={"tx_hash": text}, trust_env=False, timeout=60)
    return reply.headers["location"].rpartition("=")[2]


def test_a_report_only_brings_money_to_the_operator_who_assigns_it_once(treasury, bank, shop):
    other = open_shop(treasury, shop.address)
    near, meant, _ = other.order("24.5"), other.order(), other.order("90")
    tx_hash = send(bank, meant, asked(meant) - 1)
    (deposit,) = until_unmatched(other)
    claimant = other.order("5")
    told = ["not 1 hash", tx_hash, tx_hash, "Second", "Third", "Fourth"]
    outcomes = ["invalid", *4 * ["taken"], "too_many"]
    assert [report(claimant, each) for each in told] == outcomes
    eventually(lambda: len(other.alerts("unmatched_money")) == 2)
    assert other.read(claimant) == claimant
    likely = until_unmatched(other)[0]["likely_payments"]
    assert [(each["reference_id"], each["reasons"]) for each in likely] == [
        (meant["reference_id"], ["same_decimals"]),
        (near["reference_id"], ["near_amount"]),
        (claimant["reference_id"], ["reported"]),
    ]

    # The other store that has the address sees the money, and none of these payments.
    eventually(lambda: shop.cold() == asked(meant) - 1)
    assert until_unmatched(shop)[0]["likely_payments"] == []
    assert assign(shop, deposit, meant).status_code == 400
    assert assign(shop, deposit, shop.create()).json()["code"] == "other_store"
    assert assign(other, deposit, meant).json()["code"] == "other_store"
    assert shop.post(f"/unmatched-deposit/{deposit['id']}/dismiss")["decision"] == "dismissed"
    assert shop.items("/unmatched-deposit") == []
    stranger = open_shop(treasury, shop.address)
    assert assign(stranger, deposit, stranger.order()).status_code == 404

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: assign(other, deposit, meant), range(4)))
    assert sorted(each.status_code for each in replies) == [200, 409, 409, 409]
    assert assign(other, deposit, near).json()["code"] == "already_assigned"
    short = other.read(meant)
    assert (short["status"], short["filled_amount"]) == ("PARTIALLY_FILLED", "24.00")
    eventually(lambda: (shop.cold(), other.cold()) == (0, asked(meant) - 1))
    assert other.items("/unmatched-deposit") == shop.items("/unmatched-deposit") == []
    assert add_person(treasury.gateway, other).read("~/settings/audit").count("Assigned") == 1
    for store, sales in (shop, "0.00"), (other, "24.00"):
        figures = agreed_report(add_person(treasury.gateway, store), to="2999-12-31")
        values = [figures[line, "total"]["value"] for line in ("sales", "other_receipts")]
        assert values == [sales, "0.00"]
    send(bank, short)
    other.wait_for(meant, "FILLED")


def test_money_assigned_to_an_expired_payment_pays_it_only_if_accepted(treasury, bank, shop):
    payment = shop.order()
    for amount in ("20", "4"):
        send(bank, payment, amount)
    second, first = until_unmatched(shop, 2)
    treasury.gateway.expire_now(payment)
    shop.wait_for(payment, "CANCELLED")
    assert assign(shop, first, payment).json()["status"] == "CANCELLED"
    paid = assign(shop, second, payment, accept=True).json()
    assert (paid["status"], paid["filled_amount"]) == ("FILLED", "24.00")
    assert [each["status"] for each in shop.items("/follow-up")] == ["accepted"]
    assert shop.event_names(payment).count("payment.filled") == 1


def test_a_deposit_moves_to_another_payment_and_is_swept_where_it_came(treasury):
    shop = treasury.gateway.add_store({"dev-a": new_address()})
    old, new, third = shop.quoted(), shop.create(), shop.create()
    for amount in (100, 101):
        treasury.chain.pay(old["quote"]["address"], "USDC", Decimal(amount))
        treasury.chain.mine(3)
        shop.wait_for(old, "FILLED")
    first, second = shop.wait_for_deposits(old, "confirmed", "confirmed")["deposits"]
    treasury.until_booked(shop, "USDC", unswept=201)
    payments = Payments(Settings(public_url=treasury.gateway.url), treasury.gateway.catalog)

    def move(deposit, payment):
        async def work(unit):
            store, to = await load_store(unit, shop.store_id), payment["reference_id"]
            return await payments.assign(unit, store, deposit["id"], to, clock.now())

        return treasury.run(work)

    assert move(second, new).status == "FILLED"
    with pytest.raises(Conflict, match="is paid with that money"):
        move(first, third)
    assert shop.read(old)["filled_amount"] == "100.00"
    assert shop.items("/follow-up", status="open") == []
    treasury.until_settled(shop, new)
    treasury.until_booked(shop, "USDC", unswept=201)
    treasury.fund(shop, gas="1", hot={})
    treasury.until_booked(shop, "USDC", unswept=0, cold_wallet=201)
    treasury.until_booked(shop, "ETH", gas_wallet=treasury.held_by(shop.gas, "ETH"))
    owner = add_person(treasury.gateway, shop)
    assert agreed_report(owner, to="2999-12-31")["sales", "total"]["value"] == "201.00"
    assert [row["sales"] for row in csv_rows(owner, "~/payments.csv")] == [
        "0.00",
        "101.00",
        "100.00",
    ]


def test_a_returning_customers_money_moves_once_and_is_refunded_or_reorged_there(treasury):
    shop, chain = treasury.add_store(hot={"USDC": "500", "ETH": "1"}), treasury.chain
    owner = add_person(treasury.gateway, shop)
    old = treasury.pay(shop, "100", paid="99.5", customer_id="ann", invoice_id="A-1")
    treasury.until_settled(shop, old)

    def pay_again(invoice_id, *amounts):
        new = shop.create("50", customer_id="ann", invoice_id=invoice_id)
        hashes = [treasury.give(old["quote"]["address"], "USDC", each) for each in amounts]
        treasury.mining_until(lambda: shop.read(old)["filled_amount"] == "149.50")
        return new, hashes[-1], shop.items("/follow-up", status="open")[0]

    new, tx_hash, follow_up = pay_again("A-2", "20", "30")
    treasury.until_booked(shop, "USDC", unswept=0, cold_wallet="149.5")
    assert "This customer has Order A-2 open" in owner.read("~/follow-ups")
    form = {"payment": "A-2", "reason": "Old address", "seen": follow_up["amount"]}
    asked = owner.post(f"~/follow-ups/{follow_up['id']}/move", **form)
    assert sorted(facts_in(asked)["Money"].splitlines()) == ["20 USDC", "30 USDC"]
    assert shop.read(new)["status"] == "PENDING"
    owner.confirm(asked)
    assert [shop.read(each)["filled_amount"] for each in (old, new)] == ["99.50", "50.00"]
    assert [each["note"] for each in shop.items("/follow-up")] == [
        "Moved to Order A-2. Old address"
    ]
    assert "30 USDC moved to Order A-2" in owner.read(f"~/payments/{old['reference_id']}")
    assert "Moved the money of a follow-up" in owner.read("~/settings/audit")
    assert "Dropped" not in shop.http.get(old["url"]).text
    assert shop.items("/payment", search=tx_hash)[0]["invoice_id"] == "A-2"
    again = shop.http.post(f"/follow-up/{follow_up['id']}/move", json={"note": "x"})
    assert again.json()["code"] == "already_resolved"
    refunds = [shop.post("/refund", reference_id=each["reference_id"]) for each in (old, new)]
    assert [each["amount"] for each in refunds] == ["99.5", "50"]
    for each in refunds:
        shop.post(f"/refund/{each['id']}/cancel")

    third, tx_hash, follow_up = pay_again("A-3", "50")
    assert shop.post(f"/follow-up/{follow_up['id']}/move", note="Again")["paid"]
    chain.drop(tx_hash)
    treasury.mining_until(lambda: shop.read(third)["closed_reason"] == "reversed")
    treasury.until_booked(shop, "USDC", unswept=0, cold_wallet="149.5")
    assert [shop.read(each)["status"] for each in (old, new)] == ["FILLED", "FILLED"]

    # The audit at the end of this module has to pass over these.
    for outcome in "over", "late", "reversed":
        shop.post(shop.path(shop.quoted(), "/simulate"), outcome=outcome)


def test_a_coin_is_not_offered_while_no_amount_is_free(treasury, shop):
    def choices(payment):
        return httpx.get(payment["url"], trust_env=False, timeout=60).text

    held = [asked(shop.order(asset="USDT")) for _ in range(8)]
    assert sorted(held) == [25 + Decimal(cents) / 100 for cents in range(1, 9)]
    payment = shop.create("25")
    refused = shop.http.post(
        shop.path(payment, "/quote"), json={"network": "tills", "asset": "USDT"}
    )
    assert (refused.status_code, refused.json()["code"]) == (503, "no_free_amount")
    assert ("USDC" in choices(payment), "USDT" in choices(payment)) == (True, False)

    sql = "UPDATE tagged_amount SET held_until = now() - interval '1 day' WHERE match_key = %s"
    treasury.gateway.sql(sql, shop.address)
    treasury.run(lambda unit: free_old_amounts(unit, clock.now()))
    assert "USDT" in choices(payment)


def test_a_stranger_gets_only_so_many_amounts(treasury, shop):
    def choose(payment):
        choice = {"network": "tills", "asset": "USDC"}
        return httpx.post(payment["url"], data=choice, trust_env=False, timeout=60).status_code

    first = shop.create()
    assert choose(first) == 303
    treasury.gateway.sql("UPDATE allowance SET used = 30 WHERE key LIKE 'amounts %%'")
    assert (choose(first), choose(shop.create())) == (303, 429)


def test_an_expired_quotes_amount_still_pays_and_a_vanished_transfer_does_not(treasury, bank, shop):
    payment = shop.order(asset="ETH")
    vanishing = bank.pay(shop.address, "ETH", asked(payment))
    shop.wait_for_deposits(payment, "seen")
    bank.forget(vanishing)
    assert shop.wait_for_deposits(payment, "orphaned")["quote"] == payment["quote"]

    sql = "UPDATE quote SET expires_at = now(), rate = 1900 WHERE payment_id = %s"
    treasury.gateway.sql(sql, payment["reference_id"])
    assert asked(requote(shop, payment, "ETH")) == asked(payment)
    send(bank, payment)
    shop.wait_for(payment, "FILLED")


def test_what_a_second_node_should_know_and_does_not_is_held(treasury, bank, shop):
    payment = shop.order()
    bank.final_until = clock.now() + timedelta(minutes=5)
    tx_hash = bank.pay(shop.address, "USDC", asked(payment))
    bank.unknown_to_the_second_node.add(tx_hash)
    bank.mine()
    contradicted = "SELECT FROM transfer WHERE tx_hash = %s AND second_opinion = 'contradicts'"
    eventually(lambda: treasury.gateway.sql(contradicted, tx_hash))
    assert shop.wait_for_deposits(payment, "confirming")["status"] == "PENDING"
    bank.unknown_to_the_second_node.clear()
    shop.wait_for(payment, "FILLED")


def test_a_refund_leaves_the_merchants_wallet_for_an_address_that_was_given(treasury, bank, shop):
    payment, payee = shop.order(), bank.new_address()
    send(bank, payment)
    treasury.until_settled(shop, payment, chain=bank)
    order = {"reference_id": payment["reference_id"], "amount": "10"}
    assert shop.post("/refund", **order)["state"] == "AWAITING_ADDRESS"
    assert shop.http.post("/refund", json=order | {"address": shop.address}).status_code == 400
    refund = shop.post("/refund", **order, address=payee)
    tx_hash = bank.pay(payee, "USDC", "10", sender=shop.address)
    assert treasury.until_state(shop, refund, "SUCCESS", bank)["tx_hash"] == tx_hash
    assert shop.cold() == asked(payment) - 10


def test_after_a_restore_and_a_resync_old_money_fills_no_new_payment(treasury, bank, shop):
    gateway, folder = treasury.gateway, treasury.gateway.config.parent
    known = shop.order("9")
    assert tillwatch(folder, "backup", "backup.zip").returncode == 0
    forgotten = [shop.order(asset="USDT") for _ in range(8)]
    with gateway.killed(*gateway.roles):
        restored = tillwatch(folder, "restore", "backup.zip", "--replace")
    assert restored.returncode == 0, restored.stderr
    assert "on tills: for a week" in restored.stdout
    gateway.settle(bank)
    new = shop.order(asset="USDT")
    for each in (*forgotten, known):
        send(bank, each)
    shop.wait_for(known, "FILLED")
    listed = until_unmatched(shop, 8)

    transfers = gateway.sql("SELECT id, payment_id, block_height FROM transfer ORDER BY id")
    assert tillwatch(folder, "resync", "tills", "0").returncode == 0
    gateway.settle(bank)
    assert gateway.sql("SELECT id, payment_id, block_height FROM transfer ORDER BY id") == transfers
    assert (shop.read(new), shop.items("/unmatched-deposit")) == (new, listed)
    assert "tills The watcher is up to date." in " ".join(
        tillwatch(folder, "doctor").stdout.split()
    )


def test_assigned_money_is_screened_and_cannot_be_accepted_past_that(treasury, bank, shop):
    treasury.run(lambda unit: set_screening(unit, shop.store_id, ScreeningPolicy("everything")))
    closed, still_open = shop.order(), shop.order()
    shop.post(shop.path(closed, "/cancel"))
    for amount in ("26", "27"):
        send(bank, closed, amount)
    first, second = until_unmatched(shop, 2)
    eventually(lambda: shop.cold() == 53, shop.cold)
    held = assign(shop, first, closed, accept=True).json()
    assert (held["paid"], held["screening"]["senders"]) == (False, ["ThePayer"])
    # It leaves the unmatched money's books, and must not drop out of the store's.
    eventually(lambda: len(shop.items("/ledger-entry")) == 4 and shop.cold() == 53, shop.cold)
    shop.post(f"/screening/{held['screening']['id']}/clear", note="Known")
    assert [reason for reason, _ in shop.follow_ups(closed)] == ["late"]

    held = assign(shop, second, still_open).json()
    refused = shop.post(f"/screening/{held['screening']['id']}/refuse", note="Unknown")
    assert (refused["status"], refused["filled_amount"]) == ("CANCELLED", "0.00")
    eventually(lambda: len(shop.items("/settlement")) == 2 and shop.cold() == 53, shop.cold)
