from typing import get_args

from sqlalchemy import CheckConstraint, Index, Integer, Numeric, Table, Text, UniqueConstraint, text

from gateway.infra.db.schema import Id, Moment, after_tables, metadata, one_of, optional, required
from gateway.ledger.model import Account, Kind
from gateway.ledger.totals import KEY, totals_of

ledger_entry = Table(
    "ledger_entry",
    metadata,
    required("id", Id, primary_key=True),
    required("subject", Id),
    required("turn", Integer),
    required("store_id", Id),
    required("kind", Text),
    required("network", Id),
    required("asset", Id),
    required("amount", Numeric),
    required("credit", Text),
    required("debit", Text),
    optional("payment_id", Id),
    optional("tx_hash", Text),
    required("currency", Text),
    optional("rate", Numeric),
    optional("rate_source", Text),
    optional("fiat_value", Numeric),
    required("occurred_at", Moment),
    required("created_at", Moment),
    required("fiat_change", Numeric, server_default="0"),
    one_of("kind", *get_args(Kind)),
    one_of("credit", *get_args(Account)),
    one_of("debit", *get_args(Account)),
    # The upper bound keeps out NaN and infinity, which numeric counts as large.
    CheckConstraint("amount > 0 AND amount < 1e80 AND debit <> credit", name="balanced"),
    UniqueConstraint("subject", "turn"),
    Index("ledger_entry_of_store", "store_id", "id"),
    Index("ledger_entry_by_kind", "store_id", "kind", "asset", "id"),
    Index("ledger_entry_of_payment", "payment_id", postgresql_where=text("payment_id IS NOT NULL")),
)

# Debits less credits. The trigger below is its only writer.
ledger_balance = Table(
    "ledger_balance",
    metadata,
    required("store_id", Id, primary_key=True),
    required("network", Id, primary_key=True),
    required("asset", Id, primary_key=True),
    required("account", Id, primary_key=True),
    required("amount", Numeric),
)

# The entries that were booked in each span of `core.periods`. A trigger is its only writer too.
ledger_total = Table(
    "ledger_total",
    metadata,
    required("store_id", Id, primary_key=True),
    required("span", Integer, primary_key=True),
    required("starts_at", Moment, primary_key=True),
    required("kind", Text, primary_key=True),
    required("network", Id, primary_key=True),
    required("asset", Id, primary_key=True),
    required("credit", Text, primary_key=True),
    required("debit", Text, primary_key=True),
    required("currency", Text, primary_key=True),
    required("amount", Numeric),
    required("exact_value", Numeric),
    required("fiat_change", Numeric),
)

after_tables("""
    CREATE OR REPLACE FUNCTION refuse_ledger_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        RAISE restrict_violation USING message = 'The ledger is changed only by new entries.';
    END $$;

    CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger_entry
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_ledger_change();

    CREATE TRIGGER follows_entries
    BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON ledger_balance
    FOR EACH STATEMENT WHEN (pg_trigger_depth() = 0)
    EXECUTE FUNCTION refuse_ledger_change()
""")

after_tables("""
    CREATE OR REPLACE FUNCTION add_to_balances() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO ledger_balance AS kept (store_id, network, asset, account, amount)
        SELECT store_id, network, asset, side.account, sum(side.change)
        FROM added,
             LATERAL (VALUES (debit, amount), (credit, -amount)) AS side (account, change)
        GROUP BY 1, 2, 3, 4
        ORDER BY 1, 2, 3, 4
        ON CONFLICT (store_id, network, asset, account)
        DO UPDATE SET amount = kept.amount + excluded.amount;
        RETURN NULL;
    END $$;

    CREATE TRIGGER keeps_balances AFTER INSERT ON ledger_entry REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION add_to_balances()
""")

# Its rows need no order: `keeps_balances` has run by then, and holds their accounts.
after_tables(f"""
    CREATE OR REPLACE FUNCTION add_to_totals() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO ledger_total AS kept ({KEY}, amount, exact_value, fiat_change)
        {totals_of("added")}
        ON CONFLICT ({KEY})
        DO UPDATE SET amount = kept.amount + excluded.amount,
                      exact_value = kept.exact_value + excluded.exact_value,
                      fiat_change = kept.fiat_change + excluded.fiat_change;
        RETURN NULL;
    END $$;

    CREATE TRIGGER keeps_totals AFTER INSERT ON ledger_entry REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION add_to_totals();

    CREATE TRIGGER follows_entries BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON ledger_total
    FOR EACH STATEMENT WHEN (pg_trigger_depth() = 0)
    EXECUTE FUNCTION refuse_ledger_change()
""")
