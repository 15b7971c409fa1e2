"""The gas and hot wallets under the default ceilings, against a database that lies."""

import json
from decimal import Decimal

import pytest

from gateway.networks.evm import calls
from tests.integration.test_payouts import attempts, order, swallow_broadcasts
from tests.support.treasury import new_address, running_treasury
from tests.support.waiting import eventually

LISTED = new_address()


@pytest.fixture(scope="module")
def treasury(tmp_path_factory, cluster):
    folder, signing = tmp_path_factory.mktemp("treasury"), {"cold_wallets": [LISTED]}
    with running_treasury(folder, cluster, signing=signing, bump_after_seconds=1) as running:
        running.chain.send(calls.deployment().as_dict())
        yield running


@pytest.fixture
def shop(treasury):
    yield treasury.add_store(hot={"ETH": "2", "USDC": "10000"}, limits=(10**6, 10**6))
    treasury.node.mend()


def wait_for_detail(shop, payout, words):
    def detail():
        return shop.get(f"/payout/{payout['id']}")["detail"] or ""

    eventually(lambda: words in detail(), detail)


def ceiling_alerts(treasury, shop):
    return [each["message"] for each in treasury.events(shop, "alert.ceiling_reached")]


def test_nothing_in_the_database_raises_or_resets_the_ceiling(treasury, shop):
    sql, thief = treasury.gateway.sql, treasury.know(shop, new_address())
    treasury.until_state(shop, shop.post("/payout", **order(thief, "1500")), "SUCCESS")
    other = treasury.add_store(gas=None, hot={"ETH": "1"}, limits=(10**6, 10**6))
    treasury.know(other, thief)

    with treasury.gateway.killed("worker"):
        sql("UPDATE payout SET usd = 0")
        sql("UPDATE sending SET created_at = now() - interval '2 days', units = 1")
        sql("DELETE FROM signed_transaction")
        # The worker goes on reading the true prices, but these stay the newest.
        sql(
            """
            INSERT INTO rate (symbol, since, checked_at, usd, sources)
            SELECT unnest('{ETH,USDC}'::text[]), now() + '1 year', now() + '1 year', 0.01, '{x}'
            """
        )
        over = shop.post("/payout", **order(thief, "600"))
        huge = shop.post("/payout", **order(thief, "5000"))
        of_new_store = other.post("/payout", **order(thief, "0.3", "ETH"))
        assert huge["amount_in_usd"] == "50.00"
    wait_for_detail(shop, over, "It needs 600 USD, and 499.")
    wait_for_detail(shop, huge, "never fit")
    wait_for_detail(other, of_new_store, "It needs 600 USD")
    sql("DELETE FROM rate WHERE since > now()")

    # A fee bump signs the call that the database has.
    treasury.node.on_call = swallow_broadcasts
    small = shop.post("/payout", **order(thief, "400"))
    eventually(lambda: len(attempts(treasury, small)) > 1)
    usdc = treasury.gateway.catalog["dev-a"].assets["USDC"]
    call = {"to": usdc.contract, "data": calls.transfer(usdc, thief, 8000 * 10**6).data, "value": 0}
    sql("UPDATE sending SET call = %s WHERE payout_id = %s", json.dumps(call), small["id"])
    eventually(lambda: len(ceiling_alerts(treasury, shop)) == 3)
    treasury.node.mend()

    treasury.until_state(shop, small, "SUCCESS")
    treasury.until_settled(shop, treasury.pay(shop, "100"))
    assert (treasury.held_by(thief, "USDC"), treasury.held_by(thief, "ETH")) == (Decimal(1900), 0)
    told = ceiling_alerts(treasury, shop)
    assert len(told) == 3 and all("signing.daily_ceiling_usd" in each for each in told)
