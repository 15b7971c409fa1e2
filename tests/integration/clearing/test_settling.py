"""From a confirmed deposit to the cold wallet, and what the books say of it."""

import re
from datetime import timedelta
from decimal import Decimal

import psycopg
import pytest
from bitcoin.core import CMutableTransaction, CMutableTxOut, CScript, CTransaction, x

from gateway.clearing.audit.payments import payment_faults
from gateway.clearing.settlements.books import update_books
from gateway.core import clock
from gateway.flows import failures
from gateway.infra.host.settings import Settings
from gateway.networks.evm import calls
from gateway.networks.evm.addresses import FACTORY
from gateway.payments.service import Payments
from tests.support.nodes.faulty_node import Fault
from tests.support.shop import pay
from tests.support.treasury import LITECOIN, running_treasury
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def treasury(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("treasury")
    terms = {"sweep_fee_cap_percent": 2, "sweep_threshold_usd": 1}
    with running_treasury(folder, cluster, litecoin=True, **terms) as running:
        yield running


@pytest.fixture(autouse=True)
def _mended(treasury):
    yield
    treasury.node.mend()


def entries(shop, *kinds):
    found = shop.items("/ledger-entry")[::-1]
    return [
        (each["kind"], each["amount"], each["credit"], each["debit"])
        for each in found
        if each["kind"] in kinds
    ]


def reasons(shop):
    return {(each["asset"], each["amount"], each["code"]) for each in shop.items("/unswept")}


def test_deposits_are_booked_and_swept_in_one_batch_by_a_factory_that_it_deploys(treasury):
    shop = treasury.add_store(gas=None)
    payments = [treasury.pay(shop, "100", asset) for asset in ("USDC", "USDT", "ETH")]
    for payment in payments:
        treasury.until_settled(shop, payment, "CLEARING")
    eventually(lambda: {code for *_, code in reasons(shop)} == {"no_gas"})
    # What it asks for covers the sweep as well as the factory.
    (needed,) = re.findall(r"needs ([0-9.]+) ETH", shop.items("/unswept")[0]["detail"])
    treasury.give(shop.gas, "ETH", needed)
    sweeps = {treasury.until_settled(shop, each)[0]["tx_hash"] for each in payments}

    assert len(sweeps) == 1
    assert treasury.sent_by(shop.gas) == 2
    for asset, amount in (("USDC", "100"), ("USDT", "100"), ("ETH", "0.05")):
        books = treasury.books(shop, asset)
        assert (books["unswept"], books["cold_wallet"]) == ("0", amount)
        assert treasury.held_by(shop.cold, asset) == Decimal(amount)
    treasury.until_booked(shop, "ETH", gas_wallet=treasury.held_by(shop.gas, "ETH"))
    assert entries(shop, "funding") == [("funding", needed, "funding", "gas_wallet")]
    assert len(entries(shop, "network_fee")) == 2

    timeline = shop.items(shop.path(payments[0], "/timeline"))
    assert [each["state"] for each in timeline] == [
        *("CREATED", "PRICE_LOCKED", "PAYMENT_PENDING"),
        *("ASSET_RECEIVED", "CLEARING", "SETTLING", "SETTLED", "SUCCESS"),
    ]
    assert [each["sequence"] for each in timeline] == [1, 2, 3, 1, 2, 3, 4, 5]
    told = treasury.events(shop, "settlement.")
    assert [each["event"] for each in told] == 3 * ["settlement.succeeded"]
    assert not any("status" in each for each in told)


def test_with_no_gas_money_is_shown_as_unswept_and_then_only_what_is_worth_its_fee_moves(treasury):
    # At 12 gwei and 2,000 USD, each further address of a sweep costs about 1 USD.
    def dear(method, params, ask):
        return hex(12 * 10**9) if method == "eth_gasPrice" else ask()

    treasury.node.on_call = dear
    shop = treasury.add_store(gas=None)
    small, large = treasury.pay(shop, "9"), treasury.pay(shop, "900")
    treasury.mining_until(lambda: reasons(shop) == {("USDC", "909", "no_gas")})
    assert shop.gas in shop.items("/unswept")[0]["detail"]
    assert len(eventually(lambda: treasury.events(shop, "alert.gas_low"))) == 1

    treasury.give(shop.gas, "ETH", "1")
    treasury.until_settled(shop, large)
    eventually(lambda: reasons(shop) == {("USDC", "9", "fee_too_high")}, lambda: reasons(shop))
    assert treasury.held_by(shop.cold, "USDC") == 900
    assert len(treasury.events(shop, "alert.gas_low")) == 1

    assert shop.post("/sweep", network=" DEV-A ")["holdings"] == 1
    treasury.until_settled(shop, small)
    assert treasury.held_by(shop.cold, "USDC") == 909


def test_odd_tokens_are_judged_by_what_arrived_and_a_frozen_address_goes_to_review(treasury):
    for asset, quirk in (
        ("FEE", "takes a fee"),
        ("HID", "hides a fee"),
        ("LIE", "false on success"),
    ):
        treasury.call(asset, "set_quirk(string)", quirk)
    shop = treasury.add_store(gas=None)
    frozen = treasury.pay(shop, "100", "ODD")
    treasury.call("ODD", "freeze(address)", frozen["quote"]["address"])
    others = [treasury.pay(shop, "100", asset) for asset in ("ODD", "FEE", "HID", "LIE")]
    treasury.until_settled(shop, others[-1], "CLEARING")
    treasury.give(shop.gas, "ETH", "1")
    for payment in others:
        treasury.until_settled(shop, payment)

    for asset, arrived in (("ODD", 100), ("FEE", 99), ("HID", 99), ("LIE", 100)):
        assert treasury.held_by(shop.cold, asset) == arrived
        assert Decimal(treasury.books(shop, asset)["cold_wallet"]) == arrived
    assert entries(shop, "token_fee") == 2 * [("token_fee", "1", "unswept", "token_fees")]
    ((failure_id, step, error),) = eventually(lambda: treasury.failures(shop))
    assert (step, error, reasons(shop)) == ("SETTLING", "not_moved", {("ODD", "100", "stuck")})

    def retry():
        treasury.run(lambda unit: failures.retry(unit, shop.store_id, failure_id, "someone"))

    sent = treasury.sent_by(shop.gas)
    retry()
    assert treasury.mining_until(lambda: treasury.failures(shop))[0][0] == failure_id
    assert treasury.sent_by(shop.gas) == sent + 1
    treasury.call("ODD", "thaw(address)", frozen["quote"]["address"])
    retry()
    treasury.until_settled(shop, frozen)
    assert (treasury.held_by(shop.cold, "ODD"), treasury.failures(shop)) == (200, [])


def is_sweep(method, params):
    return method == "eth_estimateGas" and params[0].get("to") == FACTORY


def salt_of(treasury, payment):
    sql = "SELECT derivation ->> 'salt' FROM deposit_address WHERE address = %s"
    return treasury.gateway.sql(sql, payment["quote"]["address"])[0][0][2:]


def waiting_for_gas(treasury, *amounts, asset="USDC"):
    shop = treasury.add_store(gas=None)
    payments = [treasury.pay(shop, str(amount), asset) for amount in amounts]
    treasury.mining_until(lambda: reasons(shop) == {(asset, str(sum(amounts)), "no_gas")})
    return shop, payments


def test_one_address_that_fails_holds_up_no_other_and_its_waiting_costs_no_calls(treasury):
    shop, (bad, *others) = waiting_for_gas(treasury, 900, 800, 700)
    salt, asked = salt_of(treasury, bad), []

    def failing(method, params, ask):
        if is_sweep(method, params) and salt in params[0]["data"]:
            asked.append(params)
            raise Fault("execution reverted")
        return ask()

    treasury.node.on_call = failing
    treasury.give(shop.gas, "ETH", "1")
    for payment in others:
        treasury.until_settled(shop, payment)
    treasury.until_booked(shop, "ETH", gas_wallet=treasury.held_by(shop.gas, "ETH"))
    treasury.mining_until(lambda: reasons(shop) == {("USDC", "900", "would_revert")})
    # Money below the threshold beside it neither hides the reason nor ends the pauses.
    treasury.until_settled(shop, treasury.pay(shop, "0.5"), "CLEARING")

    def pause():
        sql = """
            SELECT paused_until - now() FROM sweep_delay JOIN wallet ON id = wallet_id
            WHERE store_id = %s
        """
        return treasury.gateway.sql(sql, shop.store_id)[0][0]

    def has_waited_a_day():
        treasury.gateway.sql("UPDATE sweep_delay SET paused_since = now() - interval '1 day'")
        return (pause() or timedelta(0)) > timedelta(hours=3)

    eventually(has_waited_a_day, lambda: reasons(shop))
    assert reasons(shop) == {("USDC", "900.5", "would_revert")}
    looks = len(asked)
    # Another store's sweep shows that rounds go on.
    other = treasury.add_store()
    treasury.until_settled(other, treasury.pay(other, "600"))
    assert len(asked) == looks

    treasury.node.mend()
    treasury.until_settled(shop, treasury.pay(shop, "600"))
    treasury.until_settled(shop, bad)


def test_a_sweep_that_is_mined_and_reverts_goes_again_in_halves(treasury):
    shop, payments = waiting_for_gas(treasury, 900, 800, 700, 600)
    salts = [salt_of(treasury, each) for each in payments]

    def too_low_for_four(method, params, ask):
        is_whole = is_sweep(method, params) and all(each in params[0]["data"] for each in salts)
        return hex(int(ask(), 16) // 2) if is_whole else ask()

    treasury.node.on_call = too_low_for_four
    treasury.give(shop.gas, "ETH", "1")
    hashes = [treasury.until_settled(shop, each)[0]["tx_hash"] for each in payments]
    assert hashes[0] == hashes[1] != hashes[2] == hashes[3]
    assert (treasury.held_by(shop.cold, "USDC"), treasury.failures(shop)) == (3000, [])


def test_a_token_that_ran_out_of_gas_is_swept_again_with_more_and_is_not_stuck(treasury):
    shop, (payment,) = waiting_for_gas(treasury, 900, asset="LIE")
    salt = salt_of(treasury, payment)

    def dearer_after_the_estimate(method, params, ask):
        if method == "eth_sendRawTransaction" and salt in params[0]:
            treasury.node.mend()
            treasury.call("LIE", "set_writes(uint256)", 10)
        return ask()

    treasury.node.on_call = dearer_after_the_estimate
    treasury.give(shop.gas, "ETH", "1")
    treasury.until_settled(shop, payment)
    treasury.call("LIE", "set_writes(uint256)", 0)
    assert (treasury.held_by(shop.cold, "LIE"), treasury.failures(shop)) == (900, [])
    sql = "SELECT FROM sending WHERE store_id = %s AND purpose = 'sweep'"
    assert len(treasury.gateway.sql(sql, shop.store_id)) == 2


def test_a_sweep_that_a_reorg_takes_is_done_again_even_after_it_confirmed(treasury):
    shop = treasury.add_store()
    payment = treasury.pay(shop, "100")
    (settled,) = treasury.until_settled(shop, payment)
    sent = treasury.sent_by(shop.gas)
    sweep = ("sweep", "100", "unswept", "cold_wallet")
    undone = ("sweep", "100", "cold_wallet", "unswept")
    with treasury.not_mining():
        treasury.chain.drop(settled["tx_hash"])
        assert treasury.held_by(shop.cold, "USDC") == 0
        eventually(lambda: entries(shop, "sweep") == [sweep, undone])
    treasury.mining_until(lambda: entries(shop, "sweep") == [sweep, undone, sweep])
    treasury.until_booked(shop, "ETH", gas_wallet=treasury.held_by(shop.gas, "ETH"))
    assert (treasury.held_by(shop.cold, "USDC"), treasury.sent_by(shop.gas)) == (100, sent)
    assert len(treasury.events(shop, "settlement.")) == 1


def test_a_deposit_that_vanishes_is_reversed_by_a_new_entry_and_counts_once_if_it_returns(treasury):
    shop = treasury.add_store(gas=None)
    payment = treasury.pay(shop, "100")
    treasury.until_settled(shop, payment, "CLEARING")
    raw = treasury.chain.drop(payment["tx_hash"])
    (failed,) = treasury.until_settled(shop, payment, "FAILED")
    assert (failed["failure_code"], treasury.books(shop, "USDC")["unswept"]) == (
        "chain_reversed",
        "0",
    )
    assert [each["event"] for each in treasury.events(shop, "settlement.")] == [
        "settlement.reversed",
        "settlement.failed",
    ]

    treasury.chain.send_raw(raw)
    treasury.until_settled(shop, payment, "FAILED", "CLEARING")
    deposit = ("deposit", "100", "deposits", "unswept")
    assert entries(shop, "deposit") == [deposit, ("deposit", "100", "unswept", "deposits"), deposit]


def test_a_strangers_sweep_and_money_that_no_payment_lists_are_booked_too(treasury):
    shop = treasury.add_store(gas=None, assets=["USDC"])
    payment = treasury.pay(shop, "100")
    address = payment["quote"]["address"]
    treasury.give(address, "USDC", "0.001")
    treasury.give(address, "ETH", "0.5")
    ((record,),) = treasury.gateway.sql(
        "SELECT derivation FROM deposit_address WHERE address = %s", address
    )
    tokens = {treasury.tokens["USDC"]: calls.WHOLE_BALANCE}
    if not treasury.chain.web3.eth.get_code(record["factory"]):
        treasury.chain.send(calls.deployment().as_dict())
    treasury.chain.send(
        calls.sweep(shop.cold, [bytes.fromhex(record["salt"][2:])], tokens).as_dict()
    )

    treasury.until_settled(shop, payment, "SUCCESS", "SUCCESS")
    treasury.until_booked(shop, "USDC", unswept=0, cold_wallet="100.001")
    treasury.until_booked(shop, "ETH", unswept=0, cold_wallet="0.5")
    assert [amount for _, amount, *_ in entries(shop, "receipt")] == ["0.001"]


def test_litecoin_settles_on_confirmation_and_a_fee_bump_is_booked_once(treasury):
    shop, litecoin = treasury.add_store(gas=None), treasury.litecoin
    payment = shop.quoted("50", LITECOIN, "LTC")
    first = pay(litecoin, payment)
    shop.wait_for_deposits(payment, "seen")
    bumped = litecoin.rpc("bumpfee", first)["txid"]
    (settled,) = treasury.until_settled(shop, payment, chain=litecoin)
    assert settled["tx_hash"] == bumped
    assert entries(shop, "deposit", "receipt") == [("deposit", "0.5", "deposits", "cold_wallet")]
    assert "already" in shop.http.post("/sweep", json={"network": LITECOIN}).json()["detail"]

    again = pay(litecoin, payment)
    shop.wait_for_deposits(payment, "confirmed", "seen")
    bumped = litecoin.rpc("bumpfee", again)["txid"]
    litecoin.mine(3)
    (excess,) = eventually(lambda: shop.items("/follow-up"))
    new = shop.create("50")
    new = shop.post(f"/follow-up/{excess['id']}/move", reference_id=new["reference_id"], note="x")
    assert (new["status"], new["deposits"][0]["tx_hash"]) == ("FILLED", bumped)
    assert [each["status"] for each in shop.read(payment)["deposits"]] == ["confirmed", "orphaned"]
    assert "Dropped" not in shop.http.get(payment["url"]).text
    treasury.until_settled(shop, new, chain=litecoin)
    assert Decimal(treasury.books(shop, "LTC", LITECOIN)["cold_wallet"]) == 1


def test_a_part_of_a_transfer_is_known_and_cannot_be_moved(treasury):
    shop, litecoin = treasury.add_store(gas=None), treasury.litecoin
    payment = shop.quoted("40", LITECOIN, "LTC")
    first = pay(litecoin, payment)
    shop.wait_for_deposits(payment, "seen")
    # The node's own calls refuse to pay one address twice.
    rival = CMutableTransaction.from_tx(CTransaction.deserialize(x(litecoin.rival_of(first))))
    script = x(litecoin.rpc("validateaddress", payment["quote"]["address"])["scriptPubKey"])
    rival.vout += [CMutableTxOut(tenths * 10**7, CScript(script)) for tenths in (2, 4)]
    rival.vout[0].nValue -= 6 * 10**7
    signed = litecoin.rpc("signrawtransactionwithwallet", rival.serialize().hex())
    litecoin.rpc("sendrawtransaction", signed["hex"])
    litecoin.mine(3)
    parts = shop.wait_for_deposits(payment, *["confirmed"] * 3)["deposits"]
    assert [each["amount"] for each in parts] == ["0.2"] * 3
    (excess,) = shop.items("/follow-up")
    # The excess is half of one output, and as much as the other.
    asked = {"reference_id": shop.create("20")["reference_id"], "note": "x"}
    refusal = shop.http.post(f"/follow-up/{excess['id']}/move", json=asked).json()
    assert refusal["detail"] == "That deposit is only a part of its transfer."


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE ledger_entry SET amount = 1",
        "DELETE FROM ledger_entry",
        "TRUNCATE ledger_entry",
        "UPDATE ledger_balance SET amount = 1",
        "{copy} 's', 1, 'deposits', 'deposits', 1",
        "{copy} 's', 1, 'deposits', NULL, 1",
        "{copy} 's', 1, 'deposits', 'unswept', -1",
        "{copy} 's', 1, 'deposits', 'unswept', 'NaN'",
    ],
)
def test_the_database_keeps_the_ledger_append_only_and_balanced(treasury, statement):
    copy = """
        INSERT INTO ledger_entry (
            id, store_id, kind, network, asset, currency, occurred_at, created_at,
            subject, turn, credit, debit, amount
        )
        SELECT 'led', 'sto', 'deposit', 'dev-a', 'ETH', 'USD', now(), now(),
    """
    with pytest.raises(psycopg.IntegrityError):
        treasury.gateway.sql(statement.format(copy=copy))


@pytest.mark.parametrize(("network", "asset"), [("dev-a", "USDC"), (LITECOIN, "LTC")])
def test_money_that_is_paid_fast_is_booked_only_once_it_is_final(treasury, network, asset):
    shop = treasury.add_store(fast_up_to_usd=Decimal(100))
    chain = treasury.litecoin if network == LITECOIN else treasury.chain
    payment = shop.quoted("100", network, asset)
    pay(chain, payment)
    if network == LITECOIN:
        assert shop.wait_for_deposits(payment, "seen")["paid"] is False
        chain.mine()
    assert shop.wait_for(payment, "FILLED")["final"] is False

    async def book_and_audit(unit):
        catalog, ids = treasury.gateway.catalog, [payment["reference_id"]]
        (position,) = (await update_books(unit, catalog, ids, clock.now())).values()
        payments = Payments(Settings(public_url=treasury.gateway.url), catalog)
        faults = await payment_faults(unit, payments, ids, clock.now())
        return position.unsettled + position.postings + position.holdings + faults

    assert treasury.run(book_and_audit) == []
    treasury.until_settled(shop, payment, chain=chain)
    assert shop.read(payment)["final"]
    assert [entry[1] for entry in entries(shop, "deposit", "receipt")] == [
        payment["quote"]["amount"]
    ]
