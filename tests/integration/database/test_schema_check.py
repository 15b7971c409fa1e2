"""The real schema is compared with the one that the release expects, not only its revision."""

import psycopg
import pytest
from alembic import command

from gateway.core.errors import SetupError
from gateway.demo.run import free_port
from gateway.infra.db.migrate import alembic_config, engine_for, upgrade_schema
from gateway.infra.db.schema_listing import Part, compare, schema_differences
from gateway.infra.db.schema_version import check_schema, require_expected_schema
from gateway.infra.installation.secrets import Vault
from tests.support.commands import tillwatch
from tests.support.gateway import Gateway, empty_database, in_database, new_database

FATAL = {
    "DROP TABLE alert": "The table alert is missing.\n",
    "ALTER TABLE alert DROP also_tell": "column alert.also_tell is missing. It should be: text",
    "ALTER TABLE alert ALTER kind TYPE varchar(9)": "alert.kind is: character varying(9) NOT NULL.",
    "ALTER TABLE alert ALTER kind DROP NOT NULL": "kind is: text. It should be: text NOT NULL",
    "ALTER TABLE alert ALTER also_tell SET NOT NULL": "alert.also_tell is: text NOT NULL.",
    "ALTER TABLE alert ALTER is_read DROP DEFAULT": "It should be: boolean NOT NULL DEFAULT false",
    "ALTER TABLE alert ALTER store_id TYPE text": "It should be: text COLLATE C NOT NULL",
    "ALTER TABLE alert ADD note text NOT NULL": "column alert.note is not Tillwatch's",
    "ALTER TABLE alert SET UNLOGGED": "The table alert is: unlogged.",
    "ALTER TABLE alert DROP CONSTRAINT alert_pk": "It should be: PRIMARY KEY (id)",
    "ALTER TABLE rate DROP CONSTRAINT rate_positive, "
    "ADD CONSTRAINT rate_positive CHECK (usd > 1)": "It should be: CHECK (usd > 0::numeric)",
    "DROP INDEX event_paid_once": "It should be: CREATE UNIQUE INDEX event_paid_once ON event",
    "DROP TRIGGER append_only ON ledger_entry": "trigger ledger_entry.append_only is missing",
    "ALTER TABLE ledger_entry DISABLE TRIGGER keeps_balances": "add_to_balances() (disabled).",
    "CREATE OR REPLACE FUNCTION add_to_balances() RETURNS trigger LANGUAGE plpgsql "
    "AS 'BEGIN RETURN NULL; END'": "function add_to_balances is: BEGIN RETURN NULL; END.",
}
OPERATORS_OWN = """
    CREATE TABLE report (id serial PRIMARY KEY, made_at timestamptz NOT NULL);
    CREATE VIEW filled AS SELECT id FROM payment WHERE status = 'FILLED';
    CREATE INDEX by_description ON payment (description);
    ALTER TABLE alert ADD note text
"""


@pytest.fixture(scope="module")
def migrated(cluster):
    return new_database(cluster)


@pytest.fixture
def connection(migrated):
    with psycopg.connect(migrated) as connection, connection.transaction(force_rollback=True):
        yield connection


@pytest.mark.parametrize(("change", "told"), FATAL.items(), ids=range(len(FATAL)))
def test_each_kind_of_difference_is_named(connection, change, told):
    connection.execute(change)
    with pytest.raises(SetupError) as refusal:
        require_expected_schema(connection)
    assert told in str(refusal.value)
    assert len(schema_differences(connection)) == 1


def test_the_order_of_columns_makes_no_difference(connection):
    connection.execute("ALTER TABLE alert DROP also_tell, ADD also_tell text")
    assert schema_differences(connection) == []


def test_a_servers_settings_make_no_difference(connection):
    connection.execute("SET quote_all_identifiers = on")
    connection.execute("CREATE SCHEMA other; SET search_path = other, public")
    assert schema_differences(connection) == []


def test_a_newer_postgres_may_word_a_definition_otherwise_but_not_lack_it():
    reworded, lacking = Part("constraint", "t.positive"), Part("index", "t.by_time")
    table = {Part("table", "t"): "logged"}
    expected = {**table, reworded: "CHECK (a > 0)", lacking: "CREATE INDEX"}
    found = compare(expected, {**table, reworded: "CHECK ((a > 0))"}, is_wording_known=False)
    assert [each.is_fatal for each in found] == [False, True]


def test_a_missing_column_stops_every_role_and_doctor(database_url, tmp_path):
    node = {"rpc_url": f"http://127.0.0.1:{free_port()}"}
    gateway = Gateway(tmp_path, database_url, {"litecoin-regtest": node})
    gateway.sql("ALTER TABLE wallet DROP cancel_payments_at")
    for role in ("web", "worker", "watch litecoin-regtest", "doctor"):
        refused = tillwatch(tmp_path, *role.split())
        assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)
        assert "The column wallet.cancel_payments_at is missing" in refused.stderr


def test_an_operators_additions_stop_nothing(database_url, tmp_path):
    gateway = Gateway(tmp_path, database_url, {})
    gateway.sql(OPERATORS_OWN)
    upgrade_schema(database_url)
    report = tillwatch(tmp_path, "doctor").stdout.splitlines()
    told = [line.split(" is not ")[0].split() for line in report if " is not Tillwatch's" in line]
    assert told == [
        ["warning", "schema", "The", "column", "alert.note"],
        ["warning", "schema", "The", "index", "payment.by_description"],
    ]


def test_data_from_before_the_first_release_is_refused_and_left_as_it_was(cluster):
    url, config = empty_database(cluster), alembic_config()
    with engine_for(url).begin() as config.attributes["connection"]:
        command.upgrade(config, "0001")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("ALTER TABLE transfer RENAME TO moved")
        with pytest.raises(SetupError, match=r'nothing was changed: relation "transfer" does not'):
            upgrade_schema(url)
        connection.execute("ALTER TABLE moved RENAME TO transfer")

        # The last change to the first migration before its release added this column.
        connection.execute("ALTER TABLE wallet DROP cancel_payments_at")
        with pytest.raises(SetupError, match=r"wallet\.cancel_payments_at is missing"):
            upgrade_schema(url)
        assert connection.execute("TABLE alembic_version").fetchall() == [("0001",)]
        connection.execute("ALTER TABLE wallet ADD cancel_payments_at timestamp with time zone")
    upgrade_schema(url)
    check_schema(url)


def test_a_backup_with_a_wrong_schema_can_be_mended_and_its_restore_finished(
    cluster, database_url, tmp_path
):
    gateway = Gateway(tmp_path, database_url, {})
    vault = Vault(bytes.fromhex(gateway.settings["secret_key"]))
    in_database(database_url, vault.check_against_database)
    gateway.sql("ALTER TABLE wallet DROP cancel_payments_at")
    assert tillwatch(tmp_path, "backup", "backup.zip").returncode == 0

    gateway.database_url = gateway.settings["database_url"] = empty_database(cluster)
    gateway.save_settings()
    assert "cancel_payments_at is missing" in tillwatch(tmp_path, "restore", "backup.zip").stderr
    gateway.sql("ALTER TABLE wallet ADD cancel_payments_at timestamp with time zone")
    with pytest.raises(SetupError, match="tillwatch after-restore"):
        check_schema(gateway.database_url)
    assert tillwatch(tmp_path, "after-restore").returncode == 0
    check_schema(gateway.database_url)
