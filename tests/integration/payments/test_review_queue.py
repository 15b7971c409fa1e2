"""No payment waits for a crowd of others to be reviewed. A lock stands in for their slowness."""

from contextlib import contextmanager
from datetime import datetime

import psycopg

from gateway.chain.changes import MANY_TRANSFERS
from gateway.core import clock
from gateway.demo.dev_chain import TOKENS, call_data
from gateway.payments.records.loading import due_for_review
from tests.support.gateway import in_database
from tests.support.shop import pay
from tests.support.waiting import eventually


@contextmanager
def locked(gateway, payment):
    with psycopg.connect(gateway.database_url) as connection:
        sql = "SELECT FROM payment WHERE id = %s FOR NO KEY UPDATE"
        connection.execute(sql, [payment["reference_id"]])
        sql = "SELECT 1 FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))"
        yield lambda: eventually(lambda: gateway.sql(sql, connection.info.backend_pid))


def fill(shop, chain):
    pay(chain, payment := shop.quoted())
    chain.mine(2)
    shop.wait_for(payment, "FILLED")


def test_a_fill_does_not_wait_for_an_expiry(gateway, shop, chain):
    expiring = shop.create(expires_in_seconds=1)
    with locked(gateway, expiring):
        eventually(lambda: clock.now() > datetime.fromisoformat(expiring["expires_at"]))
        fill(shop, chain)
    shop.wait_for(expiring, "CANCELLED")


def test_a_fill_does_not_wait_for_a_payment_with_very_many_transfers(gateway, shop, chain):
    batcher, large = chain.deploy("batcher"), shop.quoted(MANY_TRANSFERS + 1)
    chain.send({"to": TOKENS["USDC"], "data": call_data("mint(address,uint256)", batcher, 10**9)})
    arguments = TOKENS["USDC"], large["quote"]["address"], 10**6, MANY_TRANSFERS + 1
    data = call_data("pay_often(address,address,uint256,uint256)", *arguments)
    with locked(gateway, large) as wait_until_it_blocks:
        chain.send({"to": batcher, "data": data})
        wait_until_it_blocks()
        fill(shop, chain)
    shop.wait_for(large, "FILLED")


def test_what_falls_due_behind_a_crowd_is_taken_at_once(gateway, shop):
    ids = [shop.create(expires_in_seconds=10_000 + n)["reference_id"] for n in range(4)]
    last_due = datetime.fromisoformat(shop.get(f"/payment/reference/{ids[-1]}")["expires_at"])
    assert ids[-1] in in_database(
        gateway.database_url, lambda unit: due_for_review(unit, last_due, 2)
    )
