"""Settling in a stablecoin, from the owner's choice to the books, on Uniswap's own contracts."""

from collections import Counter
from decimal import Decimal

import pytest

from gateway.clearing.swaps.setting import start_swapping
from gateway.core import clock
from gateway.networks.catalog import Catalog
from gateway.networks.converting import SwapChoice
from gateway.networks.evm import addresses, calls, converters
from gateway.stores.audit import Actor
from tests.integration.api.test_openapi import body_schema, faults
from tests.integration.clearing.test_audit_and_recovery import GAS_KEY
from tests.integration.clearing.test_clearing_crashes import crashing_workers, steps_crashed
from tests.support.commands import tillwatch
from tests.support.dashboard import PASSWORD, add_person, facts_in, text_of
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.faulty_node import Fault
from tests.support.nodes.uniswap import Uniswap
from tests.support.reports import agreed_report
from tests.support.treasury import new_address, running_treasury
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def treasury(tmp_path_factory, cluster):
    def open_pool(chain):
        chain.send(calls.deployment().as_dict())
        return {"pools": {"USDC": {"ETH": Uniswap(chain).pool(1990).address}}}

    folder = tmp_path_factory.mktemp("swaps")
    # With no periodic round, all that happens here is in answer to the chain.
    section = {"funds_check_seconds": 3600, "sweep_fee_cap_percent": 20}
    with running_treasury(folder, cluster, stage=open_pool, **section) as running:
        running.uniswap = Uniswap(running.chain)
        yield running
        audit = running.audit()
        assert audit.returncode == 0, audit.stdout


def swapping_store(treasury, pool=None, wait=3600, deployed=True, **options):
    """A converter holds its pools itself, so each store can have one that the config lacks."""
    shop, section = treasury.add_store(**options), treasury.gateway.settings["networks"]["dev-a"]
    pools = {"pools": {"USDC": {"ETH": pool.address}}} if pool else {}
    catalog, choice = Catalog({"dev-a": section | pools}), SwapChoice("USDC", Decimal(1), wait)
    converter = treasury.run(
        lambda unit: start_swapping(unit, shop.store_id, catalog, choice, Actor("Ann"), clock.now())
    )
    shop.converter, shop.terms = converter.destination, converter.terms["encoded"]
    if deployed:
        treasury.chain.send(converters.deployment(shop.terms).as_dict())
    until_addresses_pay(treasury, shop, shop.converter)
    return shop


def derivation_of(treasury, payment):
    sql = "SELECT derivation FROM deposit_address WHERE payment_id = %s"
    return treasury.gateway.sql(sql, payment["reference_id"])[0][0]


def until_addresses_pay(treasury, shop, wallet):
    eventually(lambda: derivation_of(treasury, shop.quoted())["cold_wallet"] == wallet)


def sweep_as_stranger(treasury, shop, payment):
    salt = bytes.fromhex(derivation_of(treasury, payment)["salt"][2:])
    return as_stranger(treasury, calls.sweep(shop.converter, [salt], {}))


def as_stranger(treasury, call):
    return treasury.chain.send(call.as_dict() | {"gas": 600_000})


def entries(shop):
    return Counter(
        (each["kind"], each["asset"], each["credit"], each["debit"], each["amount"])
        for each in shop.items("/ledger-entry")
        if each["kind"] not in ("network_fee", "funding")
    )


def settled(treasury, shop, payment):
    return treasury.until_settled(shop, payment)[0]


def test_an_owner_settles_in_usdc_and_one_swap_serves_a_whole_sweep(treasury):
    shop = treasury.add_store(gas=None)
    owner, before = add_person(treasury.gateway, shop), shop.quoted("20", asset="ETH")
    form = {"stablecoin": "USDC", "band": "1 %", "wait": "60"}
    for wrong in ({"band": "6"}, {"band": "0.105"}, {"wait": "1"}, {"stablecoin": "ETH"}):
        assert (
            f"{next(iter(wrong))}:"
            in text_of(owner.post("~/settings/swaps", **form | wrong)).lower()
        )
    asked = owner.post("~/settings/swaps", **form)
    converter = facts_in(asked)["Converter"]
    assert facts_in(asked)["Cold wallet"] == shop.cold
    assert "wrong" in text_of(owner.confirm(asked, password="guess"))
    assert "Takings are swapped" not in owner.read("~/settings/swaps")
    for _ in range(2):
        owner.submit("~/settings/swaps", **form, password=PASSWORD)
    assert converter in owner.read("~/settings/audit")
    assert converter in treasury.events(shop, "alert.wallet_changed")[0]["message"]
    until_addresses_pay(treasury, shop, converter)

    paid = [treasury.pay(shop, amount, "ETH") for amount in ("1500", "500")]
    others = [treasury.pay(shop, "300", asset) for asset in ("USDC", "USDT")]
    treasury.give(before["quote"]["address"], "ETH", "0.01")
    for each in (*paid, *others, before):
        treasury.until_settled(shop, each, "CLEARING")
    treasury.give(shop.gas, "ETH", "1")
    first, second, usdc, usdt, old = [settled(treasury, shop, e) for e in (*paid, *others, before)]
    assert first["tx_hash"] == second["tx_hash"]
    # The pool's price is 1,990, and the locked one 2,000.
    assert first["swap"] | {"amount": round(Decimal(first["swap"]["amount"]))} == {
        "sold": "0.75",
        "fee": "0.000375",
        "asset": "USDC",
        "amount": 1492,
        "gain": "-7.52",
        "currency": "USD",
        "unswapped": "0",
        "reason": None,
    }
    assert (usdc["swap"], old["swap"], usdt["swap"]["unswapped"]) == (None, None, "300")
    assert "no pool for USDT" in usdt["swap"]["reason"]
    for asset in ("ETH", "USDC", "USDT"):
        held = treasury.held_by(shop.cold, asset)
        treasury.until_booked(shop, asset, unswept=0, converter=0, cold_wallet=held)
    assert treasury.held_by(shop.cold, "ETH") == Decimal("0.01")
    treasury.until_booked(shop, "ETH", gas_wallet=treasury.held_by(shop.gas, "ETH"))
    figures = agreed_report(owner, to="2999-12-31")
    assert [figures["swaps", each]["value"] for each in ("ETH", "total")] == ["-1999.00", "-10.04"]
    assert "was swapped for" in owner.read(f"~/payments/{paid[0]['reference_id']}")
    document = shop.get("/openapi.json")
    schema = body_schema(document["webhooks"]["settlement"]["post"]["requestBody"])
    assert not any(faults(document, schema, e) for e in treasury.events(shop, "settlement"))
    doctor = tillwatch(treasury.gateway.config.parent, "doctor").stdout
    assert "has a mean price of 19" in doctor

    # Payers are owed all of the coin, though some went to the pool and the rest was sold.
    for payment, amount in zip((*paid, before), ("0.75", "0.25", "0.01"), strict=True):
        order = {"reference_id": payment["reference_id"], "address": new_address()}
        refund = shop.post("/refund", **order, paid_from="own_wallet")
        assert (refund["amount"], refund["asset"]) == (amount, "ETH")

    treasury.replace_wallet(shop)
    assert "Takings are swapped" not in owner.read("~/settings/swaps")
    owner.submit("~/settings/swaps", **form, password=PASSWORD)
    assert converter not in owner.read("~/settings/swaps")
    owner.submit("~/settings/swaps/stop", password=PASSWORD)
    assert "Takings are swapped" not in owner.read("~/settings/swaps")


def test_a_swap_that_cannot_be_had_in_time_falls_back_to_the_coin(treasury):
    pools = {"less than the band": {"depth": 10**4}, "5.05% less than the market": {"price": 1900}}
    shops = [swapping_store(treasury, treasury.uniswap.pool(**e), wait=1) for e in pools.values()]
    payments = [treasury.pay(shop, "2000", "ETH") for shop in shops]
    for words, shop, payment in zip(pools, shops, payments, strict=True):
        swap = settled(treasury, shop, payment)["swap"]
        assert (swap["unswapped"], swap["sold"], swap["gain"]) == ("1", "0", None)
        assert words in swap["reason"]
        assert words in treasury.events(shop, "alert.not_swapped")[0]["message"]
        treasury.until_booked(shop, "ETH", converter=0, cold_wallet=1)
        assert treasury.held_by(shop.cold, "ETH") == 1


def test_nothing_is_swapped_for_a_stablecoin_while_it_is_off_its_peg(treasury):
    shop = swapping_store(treasury)
    owner = add_person(treasury.gateway, shop)
    treasury.move_price("USDC", Decimal("0.9"))
    payment = treasury.pay(shop, "200", "ETH")
    treasury.mining_until(lambda: "USDC is off its peg, at 0.9 USD" in owner.read("~/balances"))
    assert treasury.books(shop, "ETH")["converter"] == "0.1"
    treasury.move_price("USDC", 1)
    assert settled(treasury, shop, payment)["swap"]["sold"] == "0.1"


def test_a_stranger_who_calls_first_only_saves_the_gas(treasury):
    shop = swapping_store(treasury, gas=None)

    def without_logs(method, params, ask):
        if method == "eth_getLogs" and params[0].get("address") == shop.converter:
            raise Fault("the method does not exist", -32601)
        return ask()

    treasury.node.on_call = without_logs
    payment = shop.quoted("2000", asset="ETH")
    # Between two polls, so that only the cold wallet's balance shows any of it.
    with treasury.gateway.killed("watch dev-a"):
        treasury.give(payment["quote"]["address"], "ETH", "1")
        treasury.chain.rpc("anvil_setBalance", shop.converter, hex(10**17))
        sweep_as_stranger(treasury, shop, payment)
        swap = as_stranger(treasury, converters.swap(shop.converter, None))
    assert settled(treasury, shop, payment)["tx_hash"] == swap
    treasury.node.mend()
    bought = str(treasury.held_by(shop.cold, "USDC"))
    assert entries(shop).keys() == {
        ("deposit", "ETH", "deposits", "unswept", "1"),
        ("sweep", "ETH", "unswept", "converter", "1"),
        ("receipt", "ETH", "other_receipts", "converter", "0.1"),
        ("swap_fee", "ETH", "converter", "swap_fees", "0.00055"),
        ("swap", "ETH", "converter", "swaps", "1.09945"),
        ("swap", "USDC", "swaps", "cold_wallet", bought),
    }


def test_a_strangers_passing_on_beside_a_sweep_is_booked_once(treasury):
    shop = swapping_store(treasury, wait=0, gas=None)
    payment = treasury.pay(shop, "2000", "ETH")
    treasury.until_settled(shop, payment, "CLEARING")
    with treasury.in_one_block():
        sweep_as_stranger(treasury, shop, payment)
        as_stranger(treasury, converters.give_notice(shop.converter, None))
        as_stranger(treasury, converters.pass_on(shop.converter, None, 4 * 10**17))
        as_stranger(treasury, converters.swap(shop.converter, None))
    swap = settled(treasury, shop, payment)["swap"]
    assert (swap["unswapped"], swap["sold"]) == ("0.4", "0.6")
    assert "Someone passed it on" in swap["reason"]
    treasury.until_booked(shop, "ETH", converter=0, cold_wallet="0.4")


def test_a_sandwich_fails_the_gateways_swap_and_a_reorg_takes_the_next(treasury):
    pool, chain = treasury.uniswap.pool(), treasury.chain
    shop, moves = swapping_store(treasury, pool), [1990]

    def front_run(method, params, ask):
        is_swap = (
            method == "eth_sendRawTransaction" and converters.swap("", None).data[2:74] in params[0]
        )
        if not (is_swap and moves):
            return ask()
        pool.move_to(moves.pop())
        chain.receipt(answer := ask())
        pool.move_to(2000)
        return answer

    treasury.node.on_call = front_run
    settlement = settled(treasury, shop, treasury.pay(shop, "2000", "ETH"))
    treasury.node.mend()
    assert Decimal(settlement["swap"]["amount"]) > 1998
    sql = "SELECT failure_code FROM sending JOIN flow USING (id) WHERE flow.store_id = %s"
    # The settlement does not wait for the failed swap's own flow to end.
    eventually(lambda: ("chain_reverted",) in treasury.gateway.sql(sql, shop.store_id))

    # On the new branch a stranger swaps, at a worse price.
    with treasury.gateway.killed("worker"):
        chain.drop(settlement["tx_hash"])
        pool.move_to(1990)
        again = as_stranger(treasury, converters.swap(shop.converter, None))
    bought = treasury.held_by(shop.cold, "USDC")
    assert 1980 < bought < 1990
    treasury.until_booked(shop, "USDC", cold_wallet=bought)
    treasury.until_booked(shop, "ETH", converter=0)
    (shown,) = shop.items("/settlement")
    assert (shown["tx_hash"], Decimal(shown["swap"]["amount"])) == (again, bought)
    assert len(treasury.events(shop, "settlement")) == 1


def test_a_token_that_freezes_the_converter_goes_to_failure_review(treasury):
    shop = swapping_store(treasury)
    treasury.call("ODD", "freeze(address)", shop.converter)
    payment = treasury.pay(shop, "100", "ODD")
    ((failure_id, step, _),) = treasury.mining_until(lambda: treasury.failures(shop))
    assert step == "SETTLING"
    treasury.call("ODD", "thaw(address)", shop.converter)
    add_person(treasury.gateway, shop).submit(f"~/failures/{failure_id}/retry")
    settled(treasury, shop, payment)
    assert treasury.held_by(shop.cold, "ODD") == 100


def test_recover_needs_only_the_list_where_there_is_a_pool_and_where_there_is_none(
    treasury, tmp_path
):
    shop = swapping_store(treasury, deployed=False, gas=None)
    listed = tillwatch(treasury.gateway.config.parent, "export-addresses", "--ahead", "1").stdout
    own = [line for line in listed.splitlines() if shop.converter in line]
    (tmp_path / "list.csv").write_text("\n".join([own[0], own[-1]]))
    (tmp_path / "altered.csv").write_text(listed.replace(shop.cold[2:].lower(), 40 * "1"))
    (tmp_path / "cut.csv").write_text(own[-1])
    (tmp_path / "key").write_text(GAS_KEY)
    address = own[-1].partition(",")[0]

    def recover(chain, *options, name="list.csv"):
        return tillwatch(
            tmp_path, "recover", name, "--rpc-url", chain.url, "--key-file", "key", *options
        )

    with running_chain("dev-z", 777, tokens=False) as chain:
        token = chain.deploy("odd_token")
        chain.send(converters.call_to(token, "mint(address,uint256)", address, 5).as_dict())
        chain.pay(address, "ETH", Decimal(2))
        assert "terms do not give" in recover(chain, name="altered.csv").stderr
        assert "lacks the line" in recover(chain, name="cut.csv").stderr
        done = recover(chain, "--token", token)
        assert done.returncode == 0, done.stderr
        assert f"{shop.converter} pays {shop.cold}, with a band of 1% and" in done.stdout
        held = chain.web3.eth.call(
            converters.call_to(token, "balanceOf(address)", shop.cold).as_dict()
        )
        assert (int.from_bytes(held), chain.web3.eth.get_balance(shop.cold)) == (5, 2 * 10**18)
        assert chain.web3.eth.get_code(addresses.FACTORY)

    treasury.give(address, "ETH", "1")
    assert "Swapped the coin" in recover(treasury.chain).stdout
    assert treasury.held_by(shop.cold, "USDC") > 1980
    treasury.give(address, "ETH", "1000")
    waiting = recover(treasury.chain)
    assert (waiting.returncode, "In 60 minutes" in waiting.stdout) == (1, True)


def test_a_crash_at_any_point_of_a_swap_ends_like_a_clean_run(treasury, tmp_path):
    shops = [swapping_store(treasury, deployed=False) for _ in range(3)]
    with treasury.gateway.killed("worker"), crashing_workers(treasury.gateway, tmp_path, shops):
        payments = [treasury.pay(shop, "200", "ETH") for shop in shops]
        for shop, payment in zip(shops, payments, strict=True):
            assert settled(treasury, shop, payment)["swap"]["sold"] == "0.1"
    for shop in shops:
        # The sweep, the deployment and the swap.
        assert treasury.sent_by(shop.gas) == 3
        assert sorted(entries(shop).values()) == 5 * [1]
        assert len(treasury.events(shop, "settlement")) == 1
        assert {("swap", "look"), ("settlement", "SETTLING")} <= steps_crashed(tmp_path, shop)
