"""A new signing key gives new gas and hot wallets, and the old ones' money follows."""

import secrets
from decimal import Decimal

import pytest

from gateway.clearing.sending import signers
from gateway.networks.evm import calls
from tests.integration.clearing.test_own_wallets import (
    assert_books_equal_the_chain,
    entries,
    id_on,
    shows,
    withdraw,
)
from tests.integration.clearing.test_payouts import attempts, order, swallow_broadcasts
from tests.support.commands import tillwatch
from tests.support.dashboard import PASSWORD, add_person
from tests.support.treasury import new_address, running_treasury
from tests.support.waiting import eventually


@pytest.fixture
def treasury(tmp_path, cluster):
    with running_treasury(tmp_path, cluster, signing={"daily_ceiling_usd": 300}) as running:
        running.chain.send(calls.deployment().as_dict())
        yield running


def test_the_money_follows_through_kills_and_only_to_what_the_worker_derives(treasury):
    gateway, thief = treasury.gateway, new_address()
    shop = treasury.add_store(hot={"ETH": "2", "USDC": "5000"})
    payee, old_hot, old_gas = treasury.know(shop, new_address()), shop.hot, shop.gas
    first = treasury.run(lambda unit: signers.signer_of(unit, shop.store_id, "hot"))
    old_key = signers.key_of(first, treasury.vault("signing"))
    treasury.node.on_call = swallow_broadcasts
    in_flight = shop.post("/payout", **order(payee, "100"))
    eventually(lambda: attempts(treasury, in_flight))

    with gateway.killed("worker"):
        gateway.settings["signing_key"] += f",{secrets.token_hex(32)}"
        gateway.save_settings()
    rotated = tillwatch(gateway.config.parent, "rotate-keys", "--signing")
    assert "moves their money" in rotated.stdout, rotated.stderr
    books = eventually(
        lambda: (
            (now := treasury.books(shop, "ETH"))["hot_wallet_address"] != old_hot
            and now["gas_wallet_address"] != old_gas
            and now
        )
    )
    shop.hot, shop.gas = books["hot_wallet_address"], books["gas_wallet_address"]
    meanwhile, payment = shop.post("/payout", **order(payee, "50")), treasury.pay(shop, "100")
    eventually(
        lambda: "earlier hot wallet" in (shop.get(f"/payout/{meanwhile['id']}")["detail"] or "")
    )

    # Between a signature and its broadcast, and between the tokens and the coin.
    signed = "SELECT FROM sending WHERE purpose = 'withdrawal'"
    eventually(lambda: gateway.sql(signed))
    with gateway.killed("worker"):
        treasury.node.mend()
    treasury.mining_until(lambda: treasury.held_by(shop.hot, "USDC"))
    with gateway.killed("worker"):
        pass
    for payout in (in_flight, meanwhile):
        treasury.until_state(shop, payout, "SUCCESS")
    treasury.until_settled(shop, payment)
    assert_books_equal_the_chain(treasury, shop)
    assert (treasury.held_by(payee, "USDC"), treasury.held_by(shop.hot, "USDC")) == (150, 4850)
    assert [treasury.held_by(each, "ETH") for each in (old_hot, old_gas)] == [0, 0]
    assert (treasury.sent_by(old_hot), treasury.sent_by(old_gas)) == (3, 1)
    assert [each[3] for each in entries(shop, "funding", "transfer")] == ["1", "2", "5000"]
    assert [each["event"] for each in treasury.events(shop, "alert.")] == 2 * [
        "alert.wallet_replaced"
    ]

    # What the old wallet paid in a time that a restore has lost can be recorded as paid.
    lost = shop.post("/payout", **order(payee, "0.2", "ETH"))
    paid = calls.sign(
        old_key, 31337, 3, calls.Call(payee, value=2 * 10**17), 21_000, calls.Fees(10**10, 10**10)
    )
    with gateway.killed("worker"):
        treasury.give(old_hot, "ETH", "0.20021")
        treasury.chain.send_raw(paid.raw)
        gateway.sql("UPDATE payout SET paid_by = %s WHERE id = %s", paid.hash, lost["id"])
    assert treasury.until_state(shop, lost, "SUCCESS")["tx_hash"] == paid.hash

    # A cold wallet that only the database names gets what the ceiling leaves, and no more.
    owner = add_person(gateway, shop)
    treasury.node.on_call = swallow_broadcasts
    owner.confirm(withdraw(owner, "hot:USDC", amount="20"), password=PASSWORD)
    shows(treasury, owner, "Cancel it")
    owner.submit("~/balances/cancel", id=id_on(owner, "Cancel it"), password=PASSWORD)
    shows(treasury, owner, "Its cancellation waits for a block")
    treasury.node.mend()
    shows(treasury, owner, "Not sent: 20 USDC")
    for outcome in ("Sent: 90 USDC", "It needs 90 USD"):
        owner.confirm(withdraw(owner, "hot:USDC", amount="90"), password=PASSWORD)
        shows(treasury, owner, outcome)
    assert treasury.held_by(shop.cold, "USDC") == 190
    assert_books_equal_the_chain(treasury, shop)
    audit = treasury.audit()
    assert audit.returncode == 0, audit.stdout

    # Money that comes later follows too, whatever the database calls the successor.
    renaming = "UPDATE signer SET address = %s WHERE address = %s"
    gateway.sql(renaming, thief, shop.gas)
    before = treasury.held_by(shop.gas, "ETH")
    treasury.give(old_gas, "ETH", "1")
    treasury.mining_until(lambda: treasury.held_by(shop.gas, "ETH") > before + Decimal("0.99"))
    assert treasury.held_by(thief, "ETH") == 0
    gateway.sql(renaming, shop.gas, thief)

    # Another secret would make a wallet that only the forger could lead back to.
    gateway.sql("UPDATE store SET address_secret = %s", secrets.token_hex(32))
    treasury.give(old_gas, "ETH", "1")
    (alert,) = treasury.mining_until(lambda: treasury.events(shop, "alert.withdrawal_failed"))
    assert "leads to no successor" in alert["message"]
    assert treasury.held_by(old_gas, "ETH") == 1
