"""The books against the chain, whatever strangers and the merchant's own wallets do."""

import csv
import io
from collections import Counter
from decimal import Decimal
from itertools import product
from unittest.mock import AsyncMock

import pytest

from gateway.clearing.audit import bookings
from gateway.clearing.sending import sendings
from gateway.clearing.settlements import position
from gateway.clearing.settlements.books import update_books
from gateway.core import clock
from gateway.demo.dev_chain import call_data
from gateway.ledger.totals import totals_of
from gateway.networks.evm import calls
from tests.support.dashboard import add_person
from tests.support.treasury import new_address, running_treasury

CENT = 10**16
with_one_source = pytest.mark.parametrize("treasury", ["balances"], indirect=True)


@pytest.fixture(scope="module", params=["balances", "blocks"])
def treasury(request, tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("books")
    # With no periodic round, all that happens here is in answer to the chain.
    section = {"source": request.param, "funds_check_seconds": 3600}
    with running_treasury(folder, cluster, **section) as running:
        running.chain.send(calls.deployment().as_dict())
        running.chain.rpc("anvil_autoImpersonateAccount", True)
        yield running


def entries(shop, *kinds):
    return [
        (each["amount"], each["asset"], each["credit"], each["debit"])
        for each in shop.items("/ledger-entry")[::-1]
        if each["kind"] in kinds
    ]


def strangers_sweep(treasury, shop, payment, tokens):
    sql = "SELECT derivation ->> 'salt' FROM deposit_address WHERE payment_id = %s"
    ((salt,),) = treasury.gateway.sql(sql, payment["reference_id"])
    sweep = calls.sweep(shop.cold, [bytes.fromhex(salt[2:])], tokens, 200_000)
    return treasury.chain.send({**sweep.as_dict(), "gas": 2 * 10**6})


def meddling_sweep(treasury, shop, payment, meddler, units=0):
    data = call_data("load(address,uint256)", treasury.tokens["USDC"], units)
    treasury.chain.send({"to": meddler, "value": CENT, "data": data})
    return strangers_sweep(treasury, shop, payment, {meddler: 1})


def until_equal_to_the_chain(treasury, shop, asset, *payments):
    unswept = sum(treasury.held_by(each["quote"]["address"], asset) for each in payments)
    cold = treasury.held_by(shop.cold, asset)
    treasury.until_booked(shop, asset, unswept=unswept, cold_wallet=cold)


def test_whatever_a_stranger_does_with_the_contracts_the_books_equal_the_chain(treasury):
    chain, usdc = treasury.chain, treasury.tokens["USDC"]
    shop, meddler = treasury.add_store(gas=None), chain.deploy("meddler")
    payment, other = treasury.pay(shop, "100", "ETH"), shop.quoted("100")
    address = payment["quote"]["address"]
    treasury.give(meddler, "USDC", "7")

    # Its token logs lies, and gives the forwarder coin and a real token. A self-destruct
    # beside it has the block traced.
    treasury.until_settled(shop, payment, "CLEARING")
    with treasury.in_one_block():
        meddling_sweep(treasury, shop, payment, meddler, 7 * 10**6)
        data = call_data("self_destruct(address)", other["quote"]["address"])
        chain.send({"to": meddler, "value": 2 * CENT, "data": data, "gas": 200_000})
    assert treasury.held_by(shop.cold, "ETH") == Decimal("0.06")
    for asset in ("ETH", "USDC"):
        until_equal_to_the_chain(treasury, shop, asset, payment, other)
    assert entries(shop, "receipt") == [("0.01", "ETH", "other_receipts", "cold_wallet")]

    # A reward comes with no transaction. Then only a part of the token is swept.
    chain.rpc("anvil_setBalance", address, hex(3 * CENT))
    chain.mine()
    treasury.until_settled(shop, payment, "SUCCESS", "CLEARING", "CLEARING")
    strangers_sweep(treasury, shop, payment, {usdc: 3 * 10**6})
    treasury.until_booked(shop, "USDC", unswept=4, cold_wallet=3)

    # A deposit is swept in its own block, and dust follows that is not worth a sweep.
    with treasury.in_one_block():
        treasury.give(other["quote"]["address"], "USDC", "60")
        strangers_sweep(treasury, shop, other, {usdc: calls.WHOLE_BALANCE})
        treasury.give(other["quote"]["address"], "USDC", "0.000001")
    treasury.until_settled(shop, other, "SUCCESS", "SUCCESS")

    # Coin that the first release took for a deposit, though it only passed through.
    tx_hash = meddling_sweep(treasury, shop, payment, meddler)
    until_equal_to_the_chain(treasury, shop, "ETH", payment, other)
    treasury.gateway.sql(
        """
        WITH unknown AS (UPDATE wallet_move SET block_height = NULL WHERE tx_hash = %s),
        passed AS (
            INSERT INTO transfer
            SELECT (jsonb_populate_record(transfer, jsonb_build_object(
                'id', 'dep_passed', 'units', %s::numeric, 'tx_hash', %s::text,
                'block_height', %s::bigint, 'block_hash', %s::text, 'spends', '{}'::text[]
            ))).*
            FROM transfer WHERE tx_hash = %s
            RETURNING payment_id
        )
        INSERT INTO chain_change TABLE passed
        """,
        tx_hash,
        CENT,
        tx_hash,
        chain.height_of(tx_hash),
        chain.receipt(tx_hash)["blockHash"].to_0x_hex(),
        payment["tx_hash"],
    )
    treasury.give(shop.gas, "ETH", "1")
    treasury.give(address, "ETH", "0.02")
    treasury.until_settled(shop, payment, *5 * ["SUCCESS"])
    treasury.until_booked(shop, "ETH", unswept=0, cold_wallet=treasury.held_by(shop.cold, "ETH"))
    audit = treasury.audit()
    assert audit.returncode == 0, audit.stdout


def test_moves_between_a_stores_own_wallets_are_transfers_and_count_once(treasury):
    chain, shop = treasury.chain, treasury.add_store(gas=None, hot={"ETH": "1"})

    def from_cold(to, asset, amount):
        call = {"to": to, "value": int(Decimal(amount) * 10**18)}
        if asset != "ETH":
            data = call_data("transfer(address,uint256)", to, int(amount) * 10**6)
            call = {"to": treasury.tokens[asset], "data": data}
        return chain.send({"from": shop.cold, **call})

    sales = [treasury.pay(shop, "2000", "ETH"), treasury.pay(shop, "500")]
    chain.pay(shop.cold, "ETH", Decimal(1))
    from_cold(shop.gas, "ETH", "0.25")
    for sale in sales:
        treasury.until_settled(shop, sale)
    funded = from_cold(shop.hot, "USDC", "200")
    treasury.until_booked(shop, "USDC", cold_wallet=300, hot_wallet=200)

    chain.drop(funded)
    treasury.until_booked(shop, "USDC", cold_wallet=500, hot_wallet=0)
    from_cold(shop.hot, "USDC", "200")
    treasury.until_booked(shop, "USDC", cold_wallet=300, hot_wallet=200)

    own = shop.quoted("50")
    from_cold(own["quote"]["address"], "USDC", "50")
    order = {"network": "dev-a", "asset": "USDC", "address": treasury.know(shop, shop.cold)}
    payout = shop.post("/payout", amount="30", **order)
    refund = shop.post(
        "/refund", reference_id=sales[1]["reference_id"], amount="20", address=shop.cold
    )
    for each in (payout, refund):
        treasury.until_state(shop, each, "SUCCESS")
    treasury.until_settled(shop, own)
    treasury.until_booked(shop, "USDC", cold_wallet=350, hot_wallet=150, unswept=0)
    assert [treasury.held_by(each, "USDC") for each in (shop.cold, shop.hot)] == [350, 150]
    assert entries(shop, "funding", "refund", "payout") == [("1", "ETH", "funding", "hot_wallet")]
    assert sorted(entries(shop, "transfer")) == [
        ("0.25", "ETH", "cold_wallet", "gas_wallet"),
        ("20", "USDC", "hot_wallet", "cold_wallet"),
        *2 * [("200", "USDC", "cold_wallet", "hot_wallet")],
        ("200", "USDC", "hot_wallet", "cold_wallet"),
        ("30", "USDC", "hot_wallet", "cold_wallet"),
        ("50", "USDC", "cold_wallet", "deposits"),
    ]

    # The cold wallet is replaced, and the earlier one is a contract that sends the coin.
    treasury.replace_wallet(shop)
    chain.rpc(
        "anvil_setCode", shop.cold, chain.rpc("eth_getCode", chain.deploy("batcher"), "latest")
    )
    data = call_data("spend(address,uint256)", shop.hot, 50 * CENT)
    chain.send({"to": shop.cold, "data": data})
    treasury.until_booked(shop, "ETH", cold_wallet="0.25")
    treasury.until_booked(shop, "ETH", hot_wallet=treasury.held_by(shop.hot, "ETH"))
    assert len(entries(shop, "funding")) == 1
    assert not treasury.events(shop, "alert.funds_missing")


def reasons(shop):
    return {(each["asset"], each["code"]) for each in shop.items("/unswept")}


def test_money_sent_to_the_gas_wallet_ends_the_longest_pause(treasury):
    shop = treasury.add_store(gas=None)
    payment = treasury.pay(shop, "100")
    treasury.mining_until(lambda: reasons(shop) == {("USDC", "no_gas")})
    assert treasury.gateway.sql(
        """
        UPDATE sweep_delay SET paused_until = now() + interval '4 hours'
        WHERE wallet_id IN (SELECT id FROM wallet WHERE store_id = %s) RETURNING true
        """,
        shop.store_id,
    )
    treasury.give(shop.gas, "ETH", "1")
    treasury.until_settled(shop, payment)
    assert treasury.held_by(shop.cold, "USDC") == 100


def test_a_token_that_tells_no_balances_holds_up_no_other_asset(treasury):
    chain, token, elsewhere = treasury.chain, treasury.tokens["ODD"], new_address()
    shop = treasury.add_store(hot={"ETH": "1"})
    code = chain.rpc("eth_getCode", token, "latest")
    chain.rpc("anvil_setCode", elsewhere, code)
    mute = chain.deploy("mute_token", ["address"], [elsewhere])
    with treasury.gateway.killed("watch dev-a"):
        chain.rpc("anvil_setCode", token, chain.rpc("eth_getCode", mute, "latest"))
        chain.mine()
    try:
        odd = treasury.pay(shop, "70", "ODD")
        others = [treasury.pay(shop, "100", asset) for asset in ("USDC", "ETH")]
        for payment in others:
            treasury.until_settled(shop, payment)
        treasury.until_settled(shop, odd, "CLEARING")
        treasury.mining_until(
            lambda: reasons(shop) == {("ODD", "would_revert")}, lambda: reasons(shop)
        )

        # No block shows this, so only the look at the wallets' balances can.
        chain.rpc("anvil_setBalance", shop.hot, hex(200 * CENT))
        treasury.give(shop.hot, "USDC", "5")
        treasury.until_booked(shop, "ETH", hot_wallet=2)
        audit = treasury.audit().stdout
        faults = [line.strip() for line in audit.splitlines() if line.strip().startswith("!")]
        assert faults and all(each.startswith("! ODD does not tell") for each in faults), audit
        assert f"The hot wallet {shop.hot} holds 5 USDC." in audit
    finally:
        chain.rpc("anvil_setCode", token, code)
        chain.mine()
    shop.post("/sweep", network="dev-a")
    treasury.until_settled(shop, odd)
    treasury.until_booked(shop, "ODD", unswept=0, cold_wallet=70)


class Undone(Exception):
    pass


@with_one_source
def test_the_audit_catches_faults_in_the_code_that_keeps_the_books(treasury, monkeypatch):
    shop, catalog = treasury.add_store(hot={"ETH": "1"}), treasury.gateway.catalog
    payment = treasury.pay(shop, "100")
    order = {"network": "dev-a", "asset": "ETH", "address": treasury.know(shop, shop.cold)}
    payout = treasury.until_state(shop, shop.post("/payout", amount="0.1", **order), "SUCCESS")
    treasury.until_settled(shop, payment)
    treasury.gateway.settle(treasury.chain)
    payment_id, found = payment["reference_id"], []

    async def book_again_and_audit(unit):
        now = clock.now()
        await update_books(unit, catalog, [payment_id], now)
        sql = "SELECT * FROM sending WHERE payout_id = %(id)s"
        (sent,) = await unit.rows(sendings.Sending, sql, id=payout["id"])
        confirmation = sendings.Confirmation(
            tx_hash=sent.tx_hash,
            block_height=sent.block_height,
            block_time=now,
            left_units=sent.units,
            arrived_units=sent.units,
        )
        await sendings.confirm(unit, catalog["dev-a"], sent, confirmation, now)
        # What clearing has yet to look at is not judged.
        await unit.execute("DELETE FROM money_change WHERE payment_id = %(id)s", id=payment_id)
        found[:] = await bookings.booking_faults(unit, catalog, [payment_id])
        found.extend(await bookings.move_faults(unit, catalog))
        raise Undone

    def faults_with(*patch):
        with monkeypatch.context() as faulty, pytest.raises(Undone):
            if patch:
                faulty.setattr(*patch)
            treasury.run(book_again_and_audit)
        return sorted(found)

    def also_as_a_receipt(place):
        accounts = "other_receipts", "unswept"
        return [place._posting("again", "receipt", Decimal(100), accounts, clock.now(), None)]

    assert faults_with() == []
    assert faults_with(position._Place, "_receipts", also_as_a_receipt) == [
        f"{payment_id}: 200 USDC on dev-a is booked as received, and the chain's records show 100."
    ]
    assert faults_with(position._Place, "_outflows_by_block", lambda place: []) == [
        f"{payment_id}: 0 USDC on dev-a is booked as swept, and the chain's records show 100."
    ]
    where, store = f"In {payout['tx_hash']},", f"in store {shop.store_id},"
    assert faults_with(sendings, "own_wallets", AsyncMock(return_value=[])) == [
        f"{where} 0 ETH went from hot_wallet to payouts {store} and 0.1 is booked.",
        f"{where} 0.1 ETH went from hot_wallet to cold_wallet {store} and 0 is booked.",
    ]


def move_new_entries(treasury, shop, edge, to):
    """Shifts this run's entries in time, so that the first (`min`) or last (`max`) is at `to`."""
    treasury.gateway.sql(
        f"""
        SET session_replication_role = replica;
        WITH new AS (
            SELECT id, ('x0' || substr(id, 5, 15))::bit(64)::bigint AS microsecond
            FROM ledger_entry
            WHERE store_id = '{shop.store_id}' AND created_at > now() - interval '1 day'
        ),
        moved AS (
            SELECT id, microsecond - {edge}(microsecond) OVER ()
                       + (extract(epoch FROM '{to}Z'::timestamptz) * 1e6)::bigint AS microsecond
            FROM new
        )
        UPDATE ledger_entry
        SET id = 'led_' || lpad(to_hex(microsecond), 15, '0') || right(moved.id, 28),
            created_at = 'epoch'::timestamptz + microsecond * interval '1 microsecond'
        FROM moved WHERE ledger_entry.id = moved.id;

        DELETE FROM ledger_total WHERE store_id = '{shop.store_id}';
        INSERT INTO ledger_total
        SELECT * FROM ({totals_of("ledger_entry")}) AS summed WHERE store_id = '{shop.store_id}'
        """
    )


@with_one_source
def test_a_month_stays_closed_when_its_payout_is_reversed_and_booked_again_in_the_next(treasury):
    shop = treasury.add_store(hot={"ETH": "1", "USDC": "80"})
    person, payee = add_person(treasury.gateway, shop, "viewer"), new_address()

    def export(first, last):
        text = person.get("~/ledger.csv", **{"from": first, "to": last}).content.decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text)))

    def balances(rows, kind):
        return {(r["asset"], r["to"]): Decimal(r["amount"]) for r in rows if r["kind"] == kind}

    def on_chain():
        wallets = {"cold_wallet": shop.cold, "hot_wallet": shop.hot, "gas_wallet": shop.gas}
        held = {
            (asset, account): treasury.held_by(address, asset)
            for account, address in wallets.items()
            for asset in ("ETH", "USDC")
        }
        for (asset, account), amount in held.items():
            treasury.until_booked(shop, asset, **{account: amount})
        return {place: amount for place, amount in held.items() if amount}

    def payouts(rows):
        fields = "kind", "change", "fiat_value"
        return [[r[name] for name in fields] for r in rows if r["kind"].startswith("payout")]

    treasury.until_settled(shop, treasury.pay(shop, "100"))
    on_chain()
    order = {"network": "dev-a", "asset": "USDC", "address": treasury.know(shop, payee)}
    payout = treasury.until_state(shop, shop.post("/payout", amount="30", **order), "SUCCESS")
    at_the_end_of_october = on_chain()
    move_new_entries(treasury, shop, "max", "2025-10-31 23:59:59.999999")
    october = export("2025-10-01", "2025-10-31")
    assert balances(october, "opening_balance") == {}
    assert balances(october, "closing_balance") == at_the_end_of_october
    assert payouts(october) == [["payout", "-30", "30.00"]]

    treasury.chain.drop(payout["tx_hash"])
    treasury.mining_until(lambda: len(entries(shop, "payout")) == 3)
    treasury.until_settled(shop, treasury.pay(shop, "50"))
    today = on_chain()
    move_new_entries(treasury, shop, "min", "2025-11-01 00:00:00")
    november, december = export("2025-11-01", "2025-11-30"), export("2025-12-01", "2025-12-31")
    assert export("2025-10-01", "2025-10-31") == october
    assert balances(november, "opening_balance") == at_the_end_of_october
    assert payouts(november) == [["payout_reversal", "30", "30.00"], ["payout", "-30", "30.00"]]
    assert treasury.held_by(payee, "USDC") == 30
    assert balances(november, "closing_balance") == today
    assert balances(december, "opening_balance") == balances(december, "closing_balance") == today

    booked = [row["entry_id"] for row in (*october, *november, *december) if row["entry_id"]]
    assert booked == [each["id"] for each in shop.items("/ledger-entry")[::-1]]
    for rows, asset in product((october, november), ("ETH", "USDC")):
        totals = Counter()
        for row in (each for each in rows if each["asset"] == asset):
            totals["change" if row["change"] else row["kind"]] += Decimal(
                row["change"] or row["amount"]
            )
        assert totals["opening_balance"] + totals["change"] == totals["closing_balance"]
    assert treasury.run(lambda unit: bookings.move_faults(unit, treasury.gateway.catalog)) == []
