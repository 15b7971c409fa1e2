"""What the first release stored still opens, and its addresses are still paid and swept.

`make_first.py` and `make_in_flight.py` made the files in `first/` with that release's own code.
"""

import hashlib
import json
import lzma
import subprocess
import zipfile
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import httpx
import psycopg
import pytest
from msgspec import convert

from gateway.clearing.sending.signers import Observation
from gateway.demo.dev_chain import TOKENS
from gateway.demo.run import free_port
from gateway.infra.db.migrate import upgrade_schema
from gateway.ledger.model import WALLET_ACCOUNTS
from gateway.operations.backups import dumps
from gateway.payments.rules.model import PAID
from tests.support.commands import TILLWATCH, tillwatch
from tests.support.dashboard import Person
from tests.support.gateway import clean_environment, empty_database
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.regtest import Regtest, running_node
from tests.support.outside.servers import Receiver
from tests.support.reports import agreed_report, csv_rows, total
from tests.support.shop import Shop, pay
from tests.support.treasury import LITECOIN, Treasury
from tests.support.vyper_code import ROOT
from tests.support.waiting import eventually

FIRST = Path(__file__).with_name("first")
FACTS = json.loads((FIRST / "facts.json").read_text())
PAYMENTS = FACTS["payments"]
# Anvil's third account, from its well-known phrase.
GAS_KEY = "0x5de4111afa1a4b94908f83103eb1f1706367c2e68ca870fc3fb9a804cdab365a"
# Of the refund that is in flight.
PAYEE = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"

CONTRACTS = "gateway/networks/evm/contracts"
RELEASED = {
    "migrations/versions/0001_first_schema.py": "bf4325c90ec920541bb52ff0e465a764",
    f"{CONTRACTS}/factory.hex": "f80102d036853e05f8edbf6d35db2135",
    f"{CONTRACTS}/factory.vy": "70eb345dbcb312c4eb086892e30e1944",
    f"{CONTRACTS}/forwarder.hex": "1db650be413e9781d418b88a1d8baadc",
    f"{CONTRACTS}/forwarder.vy": "776be335d57fdf902e27fba23294e267",
}


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_migration_or_contract_never_changes(path):
    """Databases have run the one, and every deposit address is a hash of the others."""
    digest = hashlib.sha256((ROOT / path).read_text().encode()).hexdigest()
    assert digest.startswith(RELEASED[path]), "Undo the change to this file."


@pytest.fixture(scope="module")
def chains(tmp_path_factory):
    with saved_chains(tmp_path_factory.mktemp("chains")) as running:
        yield running


@contextmanager
def saved_chains(folder):
    """Block for block as that release left them."""
    saved = json.loads(lzma.decompress((FIRST / "chains.json.xz").read_bytes()))
    (folder / "state.json").write_text(json.dumps(saved["dev-a"]))
    options = ("--timestamp", str(FACTS["genesis_time"]), "--load-state", folder / "state.json")
    litecoin = Regtest(free_port())
    with (
        running_node(litecoin, litecoin.command(folder)),
        running_chain("dev-a", 31337, *options) as chain,
    ):
        for raw in saved[LITECOIN]:
            assert litecoin.rpc("submitblock", raw) is None
        litecoin.prepare()
        # The new payer's first coins can be spent after 100 blocks.
        litecoin.mine(101)
        yield chain, litecoin


class Installation:
    """The release's settings file is used as it is. Variables give it this run's ports."""

    def __init__(self, folder, cluster, chains):
        chain, litecoin = chains
        port = free_port()
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"
        self.database_url = empty_database(cluster)
        self.shop = Shop(self.url, FACTS["api_key"])
        self.log_file = folder / "gateway.log"
        self.variables = {
            "TILLWATCH_DATABASE_URL": self.database_url,
            "TILLWATCH_PUBLIC_URL": self.url,
            "TILLWATCH_WEB__PORT": str(port),
            "TILLWATCH_NETWORKS__DEV_A__RPC_URL": chain.url,
            "TILLWATCH_NETWORKS__DEV_A__WS_URL": chain.url.replace("http", "ws"),
            # However old the files are, late money is not to wait for the round of all addresses.
            "TILLWATCH_NETWORKS__DEV_A__RECENT_DAYS": "3650",
            "TILLWATCH_NETWORKS__LITECOIN_REGTEST__RPC_URL": litecoin.url,
        }

    @property
    def log(self):
        return self.log_file.read_text()

    def run(self, *arguments):
        result = tillwatch(self.folder, *arguments, **self.variables)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def sql(self, statement, *params):
        with psycopg.connect(self.database_url) as connection:
            cursor = connection.execute(statement, params or None)
            return cursor.fetchall() if cursor.description is not None else None

    def unpack(self, dump=None):
        with zipfile.ZipFile(FIRST / "backup.zip") as backup:
            backup.extract("tillwatch.toml", self.folder)
            backup.extractall(self.folder / "tillwatch-data", ["secret.key", "signing.key"])
            with dump.open("rb") if dump else backup.open("database.dump") as source:
                dumps.load(self.database_url, source)

    @contextmanager
    def running(self, command, program=(TILLWATCH,)):
        def is_up():
            assert process.poll() is None, self.log
            try:
                return self.shop.http.get("/network").is_success
            except httpx.TransportError:
                return False

        options = {"cwd": self.folder, "env": clean_environment() | self.variables}
        with ExitStack() as stack:
            log = stack.enter_context(self.log_file.open("a"))
            process = stack.enter_context(
                subprocess.Popen([*program, command], stderr=log, **options)
            )
            stack.callback(process.terminate)
            eventually(is_up)
            yield
        assert "Traceback" not in self.log


def as_far_as(old, new):
    """`new`, without the fields that were added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_its_backup_is_restored_on_a_bare_machine_and_reads_as_it_did(tmp_path, cluster, chains):
    restored = Installation(tmp_path, cluster, chains)
    shop = restored.shop
    restored.run("restore", FIRST / "backup.zip", "--skip", "5", "--config", "tillwatch.toml")
    with restored.running("web"):
        assert as_far_as(FACTS["ledger"], shop.items("/ledger-entry")) == FACTS["ledger"]
        jumped = shop.read(next(iter(PAYMENTS.values())))["sequence"]
        refunds = [each | {"sequence": jumped} for each in FACTS["refunds"]]
        assert as_far_as(refunds, shop.items("/refund")) == refunds
        assert shop.items("/event")[: len(FACTS["events"])] == FACTS["events"]
        # A restore freezes payouts.
        balances = [each | {"payouts_frozen": True} for each in FACTS["balances"]]
        assert as_far_as(balances, shop.items("/balance")) == balances
        for old in PAYMENTS.values():
            # These go by the port, or by what the shop may have seen, or by the time.
            kept = {key: old[key] for key in old.keys() - {"url", "sequence", "quote"}}
            new = shop.read(old)
            assert as_far_as(kept, new) == kept
            assert (new["quote"] or {}).get("address") == (old["quote"] or {}).get("address")
            hashes = [each["tx_hash"] for each in old["deposits"]]
            for text in filter(None, [old["invoice_id"], *hashes]):
                found = shop.items("/payment", search=text[-12:].upper())
                assert old["reference_id"] in [each["reference_id"] for each in found], text

        ((store_id,),) = restored.sql("SELECT id FROM store")
        owner = Person(restored, store_id, FACTS["email"])
        assert owner.sign_in(FACTS["password"]).status_code == 303
        for old in PAYMENTS.values():
            assert old["amount"] in owner.read(f"~/payments/{old['reference_id']}").replace(",", "")

        (month,) = {entry["created_at"][:7] for entry in FACTS["ledger"]}
        report = agreed_report(owner, month=month)
        for asset in {each["asset"] for each in FACTS["ledger"]}:
            of_asset = [each for each in FACTS["balances"] if each["asset"] == asset]
            held = sum(total(of_asset, each) for each in of_asset[0].keys() & WALLET_ACCOUNTS)
            assert total([report["closing_balance", asset]], "amount") == held
        payments = csv_rows(owner, "~/payments.csv")
        sold = [each for each in payments if each["coins"] and each["currency"] == "USD"]
        assert [each["sales"] for each in sold] == [each["filled_amount"] for each in sold] != []
        paid = sum(each["status"] in PAID for each in payments)
        assert f"Paid payments {paid} " in owner.read("~", month=month)


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory, cluster, chains):
    """Its folder and its database as they stood, and then `serve` of this release."""
    installation = Installation(tmp_path_factory.mktemp("upgraded"), cluster, chains)
    with Receiver() as receiver:
        installation.unpack(FIRST / "in_flight.dump")
        assert installation.sql("TABLE alembic_version") == [("0001",)]

        # So that the test goes the same way however old the files are, and on any port.
        installation.sql(
            """
            UPDATE payment SET expires_at = now() + interval '1 day'
            WHERE status IN ('PENDING', 'PARTIALLY_FILLED')
            """
        )
        installation.sql("UPDATE work SET due_at = now() WHERE kind = 'delivery'")
        installation.sql("UPDATE endpoint SET url = %s", receiver.url)
        receiver.secret = FACTS["webhook"]["secret"]
        in_flight = installation.sql(
            """
            SELECT DISTINCT ON (id) id, purpose, raw
            FROM sending JOIN signed_transaction ON sending_id = id
            WHERE block_height IS NULL ORDER BY id, number
            """
        )
        # The sweep is mined while no gateway runs. The node has never heard of the refund.
        (sweep,) = [raw for _, purpose, raw in in_flight if purpose == "sweep"]
        chains[0].send_raw(sweep)
        with installation.running("serve"):
            yield SimpleNamespace(installation=installation, receiver=receiver, in_flight=in_flight)


def test_what_it_had_in_flight_finishes_once(upgraded, chains):
    installation = upgraded.installation
    shop, treasury = installation.shop, Treasury(installation, chains[0], None, None, TOKENS)
    assert sorted(purpose for _, purpose, _ in upgraded.in_flight) == ["refund", "sweep"]

    refund = treasury.until_state(shop, shop.items("/refund")[0], "SUCCESS")
    for name in ("unswept_token", "unswept_coin"):
        treasury.until_settled(shop, PAYMENTS[name])

    assert treasury.held_by(PAYEE, "ETH") == Decimal("0.05")
    assert treasury.held_by(FACTS["cold_wallet"], "USDT") == 30
    told = [each["refund"]["id"] for each in treasury.events(shop, "refund.succeeded")]
    assert told.count(refund["id"]) == 1
    newest = installation.sql("SELECT id FROM sending ORDER BY created_at DESC LIMIT 2")
    assert sorted(newest) == sorted(each[:1] for each in upgraded.in_flight)


def test_its_addresses_are_paid_and_swept_and_the_audit_passes(upgraded, chains):
    (chain, litecoin), installation, receiver = chains, upgraded.installation, upgraded.receiver
    shop, treasury = installation.shop, Treasury(installation, chain, None, litecoin, TOKENS)

    def can_quote(network):
        return network["offered"] and all(each["usd_rate"] for each in network["assets"])

    eventually(lambda: all(map(can_quote, shop.items("/network"))))
    issued = {each["quote"]["address"] for each in PAYMENTS.values() if each["quote"]}
    quoted = shop.post(shop.path(PAYMENTS["unquoted"], "/quote"), network="dev-a", asset="USDT")
    on_litecoin = shop.quoted("1", LITECOIN, "LTC")
    assert not issued & {each["quote"]["address"] for each in (quoted, on_litecoin)}

    pay(chain, quoted)
    pay(chain, PAYMENTS["open"])
    pay(chain, PAYMENTS["part_paid"], "40")
    # Late money, at an address that was swept before and at one that never was. It also takes
    # each token past the threshold for a sweep.
    pay(chain, PAYMENTS["swept_token"], "500")
    pay(chain, PAYMENTS["cancelled"], "500", "USDT")
    pay(litecoin, PAYMENTS["litecoin_open"])
    litecoin.mine(3)
    chain.mine(3)
    for name in ("open", "part_paid", "confirming", "unquoted", "litecoin_open"):
        filled = receiver.wait_for("payment.filled", PAYMENTS[name])
        assert filled["filled_amount"] == PAYMENTS[name]["amount"]
    # It was waiting for the shop when the release was stopped.
    receiver.wait_for("payment.cancelled", PAYMENTS["undelivered"])

    for asset, amount in {"ETH": "1.32", "USDC": "1620", "USDT": "540"}.items():
        treasury.until_booked(shop, asset, cold_wallet=amount, unswept=0)
        assert treasury.held_by(FACTS["cold_wallet"], asset) == Decimal(amount)
    eventually(lambda: treasury.books(shop, "LTC", LITECOIN)["cold_wallet"] == "0.75")
    assert "No fault found." in installation.run("audit", "--depth", "110")

    # No payment was announced as paid a second time.
    paid = [
        each["reference_id"] for each in shop.items("/event") if each["event"] == "payment.filled"
    ]
    assert len(paid) == len(set(paid)) == 10


def test_every_link_in_its_dashboard_opens(upgraded):
    installation = upgraded.installation
    ((store_id,),) = installation.sql("SELECT id FROM store")
    owner = Person(installation, store_id, FACTS["email"])
    assert owner.sign_in(FACTS["password"]).status_code == 303

    statuses = owner.follow_every_link(per_kind=len(PAYMENTS) + 5)

    assert set(statuses.values()) == {200}, installation.log
    pages = {url.path.rpartition("/")[2] for url in statuses}
    assert pages >= {"ledger", "report", *(each["reference_id"] for each in PAYMENTS.values())}


def test_its_list_of_addresses_still_recovers_money(upgraded, tmp_path):
    old = (FIRST / "addresses.csv").read_text().splitlines()
    assert set(old) <= set(upgraded.installation.run("export-addresses", "--ahead", "5").split())

    (tmp_path / "key").write_text(GAS_KEY)
    with running_chain("dev-z", 777) as chain:
        pay(chain, PAYMENTS["open"], "2")
        chain.pay(old[-1].split(",")[0], "USDC", Decimal(3))
        options = ("--rpc-url", chain.url, "--token", TOKENS["USDC"], "--key-file", "key")
        done = tillwatch(tmp_path, "recover", FIRST / "addresses.csv", *options)
        assert done.returncode == 0, done.stderr
        held_by = Treasury(None, chain, None, None, TOKENS).held_by
        assert [held_by(FACTS["cold_wallet"], asset) for asset in ("ETH", "USDC")] == [2, 3]


def test_what_it_had_signed_and_seen_keeps_its_meaning(cluster):
    url = empty_database(cluster)
    with zipfile.ZipFile(FIRST / "backup.zip") as backup, backup.open("database.dump") as dump:
        dumps.load(url, dump)
    seen = {"height": 9, "block_hash": "0x9", "nonce": 4, "units": {"ETH": 10**21 + 1}}
    with psycopg.connect(url, autocommit=True) as database:
        signed = database.execute("SELECT id, nonce, call, gas FROM sending ORDER BY id").fetchall()
        database.execute("UPDATE signer_state SET observation = %s", [json.dumps(seen)])
        database.execute("""
            INSERT INTO sending (id, store_id, network, purpose, asset, created_at)
            VALUES ('txn_own', 'sto', 'litecoin', 'payout', 'LTC', now());
            INSERT INTO seen_output (
                network, id, tx_hash, match_key, units, block_height, block_time, read_at
            ) VALUES ('litecoin', 'output', 'hash', 'script', 1, 1, now(), now())
        """)
        upgrade_schema(url)

        sql = "SELECT id, serial, call FROM sending WHERE signer_id IS NOT NULL ORDER BY id"
        assert signed and database.execute(sql).fetchall() == [
            (key, nonce, call | {"gas": gas}) for key, nonce, call, gas in signed
        ]
        ((observation,), *_) = database.execute("SELECT observation FROM signer_state")
        assert convert(observation, Observation) == Observation(9, "0x9", 4, seen["units"])
        assert database.execute("SELECT asset FROM seen_output").fetchall() == [("LTC",)]
