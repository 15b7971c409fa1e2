"""The books against the chain, whatever strangers and the merchant's own wallets do."""

from decimal import Decimal

import pytest

from gateway.demo.dev_chain import call_data
from gateway.networks.evm import calls
from tests.support.treasury import running_treasury

CENT = 10**16


@pytest.fixture(scope="module", params=["balances", "blocks"])
def treasury(request, tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("books")
    with running_treasury(folder, cluster, source=request.param) as running:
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
