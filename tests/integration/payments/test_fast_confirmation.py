import asyncio
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import SimpleNamespace

import httpx
import psycopg
import uvloop
from alembic import command
from psycopg.conninfo import make_conninfo

from gateway.chain.model import Tip
from gateway.chain.transfers import mark_confirmed
from gateway.core import clock
from gateway.infra.db.database import Database
from gateway.infra.db.migrate import alembic_config, engine_for, upgrade_schema
from gateway.infra.host.settings import Settings
from gateway.payments.records.loading import load_shown
from gateway.payments.service import Payments
from tests.support.dashboard import add_person, text_of
from tests.support.gateway import in_database
from tests.support.shop import pay
from tests.support.waiting import eventually


def test_it_is_paid_after_a_block_and_all_else_waits_for_finality(gateway, chain):
    shop = gateway.add_store(fast_up_to_usd=Decimal(50))
    payment = shop.quoted("50")
    reference = {"reference_id": payment["reference_id"]}
    assert (payment["paid"], payment["paid_at"], payment["final"]) == (False, None, False)
    pay(chain, payment)
    paid = shop.wait_for(payment, "FILLED")
    assert (paid["paid"], paid["final"]) == (True, False)
    (deposit,) = paid["deposits"]
    assert (deposit["confirmations"], deposit["required_confirmations"]) == (1, 1)
    refused = shop.http.post("/refund", json=reference, headers={"Idempotency-Key": "early"})
    assert (refused.status_code, refused.json()["code"]) == (409, "not_final")

    chain.mine(2)
    final = shop.wait_until(payment, lambda current: current["final"])
    assert final["paid_at"] == paid["paid_at"] is not None
    told = [(each["event"], each["final"]) for each in shop.events(payment) if each.get("paid")]
    assert told == [("payment.filled", False), ("payment.progress", True)]


def test_parts_on_two_networks_each_need_their_own_blocks(gateway, chain, other_chain):
    shop = gateway.add_store(fast_up_to_usd=Decimal(50))
    payment = shop.quoted("40", currency="EUR")
    choice = httpx.get(payment["url"], params={"choose": "USDC"}, trust_env=False, timeout=60)
    assert "Confirms in a few seconds" in choice.text
    pay(chain, payment, "20")
    pay(other_chain, payment, "30")
    waiting = shop.wait_for_deposits(payment, "confirming", "confirming")
    assert sorted(each["required_confirmations"] for each in waiting["deposits"]) == [1, 2]
    other_chain.mine()
    assert shop.wait_for(payment, "FILLED")["final"] is False


def test_a_tip_that_jumps_marks_a_payment_once_and_only_for_a_store_with_a_limit(
    gateway, shop, chain
):
    payment = shop.quoted()
    pay(chain, payment)
    height = shop.wait_for_deposits(payment, "confirming")["deposits"][0]["block_height"]

    def is_marked(old_depth, new_depth, blocks=5):
        old, new = [Tip("dev-a", height + depth - 1, "", -1) for depth in (old_depth, new_depth)]

        async def mark(unit):
            network = SimpleNamespace(fast_confirmations=blocks)
            await mark_confirmed(unit, network, old, new, old.height)
            sql = "DELETE FROM chain_change WHERE payment_id = %(id)s"
            marked = await unit.execute(sql, id=payment["reference_id"])
            await unit.discard()
            return bool(marked)

        return in_database(gateway.database_url, mark)

    assert not is_marked(4, 5)
    gateway.sql("UPDATE store SET fast_up_to_usd = 1 WHERE id = %s", shop.store_id)
    assert is_marked(4, 5) and is_marked(1, 500)
    assert not (is_marked(1, 4) or is_marked(5, 500) or is_marked(1, 500, blocks=None))


def test_the_cap_holds_within_batches_and_between_them_and_a_reversal_frees_it(gateway, chain):
    shop = gateway.add_store(fast_up_to_usd=Decimal(10), fast_cap_usd=Decimal(30))
    orders = [shop.quoted("10") for _ in range(8)]
    ids = [each["reference_id"] for each in orders]
    payments = Payments(Settings(public_url=gateway.url), gateway.catalog)

    async def review_at_once():
        async with Database(gateway.database_url) as database:

            async def review(some):
                async with database.unit() as unit:
                    await payments.review(unit, set(some), clock.now())
                    # So that the other has begun before this one commits.
                    await asyncio.sleep(0.2)

            await asyncio.gather(review(ids[:4]), review(ids[4:]))

    with gateway.killed("worker"):
        chain.rpc("evm_setAutomine", False)
        try:
            hashes = [pay(chain, each) for each in orders]
            chain.mine()
        finally:
            chain.rpc("evm_setAutomine", True)
        mined = "SELECT FROM transfer WHERE payment_id = ANY(%s) AND block_hash IS NOT NULL"
        eventually(lambda: len(gateway.sql(mined, ids)) == len(ids))
        with ThreadPoolExecutor(1) as thread:
            thread.submit(uvloop.run, review_at_once()).result()
    gateway.settle(chain)
    paid = [each for each in orders if shop.read(each)["paid"]]
    assert len(paid) == 3

    chain.drop(hashes[0])
    for each in paid:
        assert shop.wait_until(each, lambda now: not now["paid"])["status"] == "FILLED"
    assert add_person(gateway, shop).read("~/payments").count("Do not ship yet") == len(paid)
    chain.mine(3)
    for each in paid:
        assert shop.wait_for(each, "CANCELLED")["closed_reason"] == "reversed"
    pay(chain, later := shop.quoted("10"))
    assert shop.wait_for(later, "FILLED")["final"] is False


def test_an_owner_sets_the_limit_and_it_holds_for_money_on_its_way(gateway, shop, chain):
    owner, operator = add_person(gateway, shop), add_person(gateway, shop, "operator")
    asked, answered = "Decide on fast confirmation", "Done: Decide on fast confirmation"
    assert asked in owner.read("~") and answered not in owner.read("~")
    owner.submit("~/settings/fast")
    assert answered in owner.read("~")
    payment = shop.quoted("20")
    pay(chain, payment)
    shop.wait_for_deposits(payment, "confirming")

    assert operator.post("~/settings/fast", fast_up_to_usd="20").status_code == 403
    for limit, cap, cause in [("20", "5", "at least the limit"), ("1,500", "", "could mean")]:
        refused = owner.post("~/settings/fast", fast_up_to_usd=limit, fast_cap_usd=cap)
        assert refused.status_code == 400 and cause in text_of(refused)
    owner.submit("~/settings/fast", fast_up_to_usd=" 20 USD")
    shop.wait_for(payment, "FILLED")
    assert "20.00 USD is paid and not final" in owner.read("~/settings")
    assert "up to 20 USD, with a cap of 200 USD" in owner.read("~/settings/audit")
    page = f"~/payments/{payment['reference_id']}"
    assert "Final Not yet" in owner.read(page) and "20 USDC confirmed fast" in owner.read(page)

    owner.submit("~/settings/fast")
    chain.mine(2)
    shop.wait_until(payment, lambda now: now["final"])
    assert "Final Yes" in owner.read(page) and "20 USDC final" in owner.read(page)


OLD_PAYMENTS = """
    INSERT INTO payment (
        id, store_id, livemode, amount, currency, decimals, tolerance, created_at, expires_at,
        version, status, closed_at, paid_floor, shipping, sequence, event_at, quoted_networks
    )
    SELECT id, 's', false, 1, 'USD', 2, 0, now(), now(), 1, status, '2020-06-01', floor, shipping,
           1, now(), '{}'
    FROM (VALUES
        ('filled', 'FILLED', 1, 'go'), ('accepted', 'FILLED', 1, 'go'),
        ('reorged', 'FILLED', 1, 'hold'), ('replaced', 'REPLACED', NULL, 'go')
    ) AS old (id, status, floor, shipping);

    INSERT INTO deposit (
        payment_id, id, network, asset, amount, block_hash, required_confirmations, first_seen_at,
        time, status, late, rate, usd_rate, rate_is_final, noted
    )
    SELECT id, id, 'net', 'USDC', 1, 'b', 3, now(), now(),
           CASE shipping WHEN 'go' THEN 'confirmed' ELSE 'confirming' END, false, 1, 1, true, true
    FROM payment WHERE status = 'FILLED';

    INSERT INTO follow_up (
        id, store_id, livemode, reference_id, reason, amount, currency, status, created_at,
        resolved_at, resolved_by, note
    )
    VALUES ('f', 's', false, 'accepted', 'late', 1, 'USD', 'accepted', now(), '2021-06-01', '', '')
"""


def test_payments_from_before_it_say_whether_and_when_they_were_paid(cluster):
    with psycopg.connect(cluster, autocommit=True) as connection:
        connection.execute("CREATE DATABASE before_fast")
    url, config = make_conninfo(cluster, dbname="before_fast"), alembic_config()
    with engine_for(url).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")
        connection.exec_driver_sql(OLD_PAYMENTS)
    upgrade_schema(url)
    ids = ["filled", "accepted", "reorged", "replaced"]
    found = [each.payment for each in in_database(url, lambda unit: load_shown(unit, ids))]
    assert [(p.is_paid, p.is_final, p.paid_at and p.paid_at.year) for p in found] == [
        (True, True, 2020),
        (True, True, 2021),
        (False, False, 2020),
        (False, False, None),
    ]
