"""The accountant's CSV, `tillwatch audit`, and getting money out with no gateway."""

import csv
import io
from collections import Counter
from contextlib import ExitStack, contextmanager
from decimal import Decimal

import pytest
import tomlkit

from gateway.demo.dev_chain import PAYER, call_data
from tests.support.commands import another_web, tillwatch
from tests.support.dashboard import add_person
from tests.support.nodes.anvil import running_chain
from tests.support.reports import agreed_report, csv_rows
from tests.support.shop import Shop, pay
from tests.support.treasury import LITECOIN, new_address, running_treasury

# Anvil's third account, from its well-known phrase.
GAS_KEY = "0x5de4111afa1a4b94908f83103eb1f1706367c2e68ca870fc3fb9a804cdab365a"


@pytest.fixture(scope="module")
def treasury(tmp_path_factory, cluster):
    with running_treasury(tmp_path_factory.mktemp("treasury"), cluster, litecoin=True) as running:
        yield running


@pytest.fixture(scope="module")
def shop(treasury):
    """Received 1 ETH at 2,000 EUR, swept it at 2,200, and refunded a quarter."""
    treasury.move_price("ETH", 2500)
    shop = treasury.add_store(gas=None, hot={"ETH": "1"}, limits=(5000, 5000), currency="EUR")
    shop.paid = treasury.pay(shop, "2000", "ETH")
    treasury.until_settled(shop, shop.paid, "CLEARING")
    treasury.move_price("ETH", 2750)
    # A block's time has no fractions, and anvil's clock runs ahead when it mines quickly.
    treasury.chain.rpc("evm_increaseTime", 2)
    treasury.give(shop.gas, "ETH", "1")
    treasury.until_settled(shop, shop.paid)
    order = {"reference_id": shop.paid["reference_id"], "amount": "0.25", "address": new_address()}
    treasury.until_state(shop, shop.post("/refund", **order), "SUCCESS")
    treasury.until_booked(shop, "ETH", gas_wallet=treasury.held_by(shop.gas, "ETH"))

    shop.in_ltc = shop.quoted("80", LITECOIN, "LTC")
    pay(treasury.litecoin, shop.in_ltc)
    treasury.until_settled(shop, shop.in_ltc, chain=treasury.litecoin)
    return shop


def exported(person, **period):
    text = person.get("~/ledger.csv", **period).content.decode("utf-8-sig")
    return [row for row in csv.DictReader(io.StringIO(text)) if row["asset"] == "ETH"]


def test_each_row_has_its_rate_and_the_opening_balance_plus_movements_is_the_chains(treasury, shop):
    person = add_person(treasury.gateway, shop, "viewer")
    rows = {row["kind"]: row for row in exported(person)}
    fields = ("amount", "rate", "rate_source", "fiat_value", "currency", "fee")
    assert [[rows[kind][name] for name in fields] for kind in ("deposit", "sweep", "refund")] == [
        ["1", "2000", "payment", "2000.00", "EUR", "0"],
        ["1", "2200", "fixed", "2200.00", "EUR", "0"],
        ["0.25", "2200", "fixed", "550.00", "EUR", "0"],
    ]
    fee = rows["network_fee"]
    assert fee["fee"] == fee["amount"]
    # Not rounded, or fees of under half a cent would add up to nothing.
    assert Decimal(fee["fiat_value"]) == Decimal(fee["amount"]) * Decimal(fee["rate"])

    (sweep,) = [each for each in shop.items("/ledger-entry") if each["kind"] == "sweep"]
    on_chain = sum(treasury.held_by(each, "ETH") for each in (shop.cold, shop.hot, shop.gas))
    for period in ({}, {"from": sweep["created_at"]}):
        totals = Counter()
        for row in exported(person, **period):
            is_balance = row["kind"].endswith("_balance")
            totals[row["kind"] if is_balance else "moved"] += Decimal(
                row["change"] or row["amount"]
            )
        assert totals["opening_balance"] + totals["moved"] == totals["closing_balance"] == on_chain
        assert bool(totals["opening_balance"]) == bool(period)

    report = agreed_report(person, to="2999-12-31")
    assert [report[line, "ETH"]["value"] for line in ("sales", "refunds")] == ["2000.00", "-550.00"]
    assert Decimal(report["closing_balance", "ETH"]["amount"]) == on_chain
    (refund,) = shop.items("/refund")
    assert rows["refund"]["payee_address"] == refund["address"]
    (sale,) = [row for row in csv_rows(person, "~/payments.csv") if row["coins"] == "ETH"]
    fields = "coin_amounts", "rates", "refunded_coin_amounts", "net"
    assert [sale[name] for name in fields] == ["1", "2000", "0.25", "1450.00"]


@contextmanager
def tampered(gateway, table, changes):
    """As someone who may switch triggers off could. The table is put back afterwards."""
    bypass = "SET session_replication_role = replica;"
    gateway.sql(f"{bypass} CREATE TABLE kept_{table} AS TABLE {table}; {changes}")
    try:
        yield
    finally:
        gateway.sql(
            f"{bypass} DELETE FROM {table}; INSERT INTO {table} TABLE kept_{table}; "
            f"DROP TABLE kept_{table}"
        )


def test_the_audit_passes_and_names_each_thing_that_is_tampered_with(treasury, shop):
    gateway, chain = treasury.gateway, treasury.chain
    gateway.settle(chain)
    height = chain.height - 2
    sound = treasury.audit("--block", f" DEV-A={height}")
    assert sound.returncode == 0, sound.stdout + sound.stderr
    assert (
        f"block {height} ({chain.web3.eth.get_block(height)['hash'].to_0x_hex()})" in sound.stdout
    )
    assert "1 receipts of 1 LTC" in sound.stdout

    paid, in_ltc = shop.paid["reference_id"], shop.in_ltc["reference_id"]
    faults = {
        "ledger_entry": "UPDATE ledger_entry SET amount = 2 WHERE kind = 'sweep'",
        "event": f"DELETE FROM event WHERE payment_id = '{paid}' AND sequence = 2",
        "deposit": f"UPDATE deposit SET amount = 0.5 WHERE payment_id = '{in_ltc}'",
        "outflow": "UPDATE outflow SET units = units - 1",
        "transfer": f"UPDATE transfer SET units = 7 WHERE payment_id = '{in_ltc}'",
        "refund_hold": "UPDATE refund_hold SET amount = 1.5",
        "flow_event": "DELETE FROM flow_event WHERE sequence = 2",
    }
    # Either would mend some of it while the audit looks.
    with gateway.killed("worker", "watch dev-a"), ExitStack() as stack:
        for table, change in faults.items():
            stack.enter_context(tampered(gateway, table, change))
        failed = treasury.audit()
    assert failed.returncode == 1
    for cause in (
        "and its entries add up to",
        "which its events do not lead to",
        f"{paid}: its sequence is",
        f"{in_ltc}: it is FILLED with only 40 confirmed",
        f"{paid}: its refunds are 0.5 ETH more than its confirmed money",
        f"{paid}: 2 ETH on dev-a is booked as swept, and the chain's records show 0.99999",
        "holds 0 ETH, and by our records 0.000000000000000001 ETH",
        "is recorded, and not on the chain",
    ):
        assert cause in failed.stdout, failed.stdout


def test_recover_needs_only_the_list_for_any_token_on_a_network_that_the_gateway_never_saw(
    treasury, shop, tmp_path
):
    listed = tillwatch(treasury.gateway.config.parent, "export-addresses", "--ahead", "100").stdout
    issued, (later, *_) = shop.paid["quote"]["address"], listed.splitlines()[-1].split(",")
    downloaded = add_person(treasury.gateway, shop).get("~/deposit-addresses.csv").text
    assert set(listed.splitlines()) < set(downloaded.splitlines())
    as_a_spreadsheet_saves_it = "\ufeff" + listed.replace(",", ";").replace("\n", "\r\n")
    (tmp_path / "list.csv").write_text(as_a_spreadsheet_saves_it)
    (tmp_path / "key").write_text(f" {GAS_KEY}\n")

    with running_chain("dev-z", 777, tokens=False) as chain:
        token = chain.deploy("odd_token")
        chain.send({"to": token, "data": call_data("mint(address,uint256)", issued, 5_000_000)})
        chain.pay(later, "ETH", Decimal(2))

        def recover(*options, name="list.csv"):
            fixed = ("--rpc-url", chain.url, "--token", token.lower(), "--key-file", "key")
            return tillwatch(tmp_path, "recover", name, *fixed, *options)

        (tmp_path / "altered.csv").write_text(listed.replace(shop.cold, PAYER))
        assert "do not give its address" in recover(name="altered.csv").stderr
        (tmp_path / "contract.csv").write_text(listed.replace(",no", ",yes"))
        assert "has no code here" in recover(name="contract.csv").stderr
        assert chain.web3.eth.get_balance(shop.cold) == 0

        done = recover()
        assert done.returncode == 0, done.stderr
        assert "2 of" in done.stdout and "Deployed the factory" in done.stdout
        held = chain.web3.eth.call(
            {"to": token, "data": call_data("balanceOf(address)", shop.cold)}
        )
        assert (int.from_bytes(held), chain.web3.eth.get_balance(shop.cold)) == (
            5_000_000,
            2 * 10**18,
        )


def test_only_the_worker_needs_the_signing_key_and_a_wrong_one_stops_it(treasury, shop, tmp_path):
    gateway = treasury.gateway
    settings = {key: value for key, value in gateway.settings.items() if key != "signing_key"}
    (tmp_path / "tillwatch.toml").write_text(tomlkit.dumps(settings))
    with another_web(tmp_path / "tillwatch.toml") as web:
        order = {"network": "dev-a", "asset": "ETH", "amount": "0.01"}
        payout = Shop(web.url, shop.api_key).post(
            "/payout", address=treasury.know(shop, new_address()), **order
        )
    treasury.until_state(shop, payout, "SUCCESS")
    assert "signing_key is not set" in tillwatch(tmp_path, "worker").stderr
    assert "is not the key" in tillwatch(tmp_path, "worker", TILLWATCH_SIGNING_KEY=64 * "a").stderr
