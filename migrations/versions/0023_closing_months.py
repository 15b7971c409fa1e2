"""A store has a time zone, an entry has its value in cents, and totals suit any zone."""

import json

import sqlalchemy as sa
from alembic import op

from gateway.core.currencies import FIAT_DECIMALS

revision = "0023"
down_revision = "0022"

_ID = sa.Text(collation="C")
_MOMENT = sa.DateTime(timezone=True)
_COUNTS = "created", "quoted", "converted", "paid"
_KEY = "store_id, span, starts_at, kind, network, asset, credit, debit, currency"
_SPANS = """LATERAL (
            SELECT span, to_timestamp(floor(extract(epoch FROM created_at) / span) * span)
                   AS starts_at
            FROM unnest(ARRAY[2764800, 86400, 7200, 900]) AS span
        ) AS spans"""

# From the rate, as the first release rounded `fiat_value`, and so lost the small fees.
_VALUE_ENTRIES = """
    WITH exact AS (
        SELECT id, store_id, currency,
               CASE WHEN kind IN ('network_fee', 'token_fee') THEN asset
                    WHEN kind = 'deposit' THEN payment_id
                    ELSE subject END AS run,
               amount * coalesce(rate, 0)
                   * ((debit = ANY(:wallets))::int - (credit = ANY(:wallets))::int) AS change
        FROM ledger_entry
    ),
    running AS (
        SELECT id, change, (CAST(:places AS jsonb) ->> currency)::int AS places,
               sum(change) OVER (PARTITION BY store_id, currency, run ORDER BY id) AS so_far
        FROM exact
    )
    UPDATE ledger_entry SET fiat_change = trunc(so_far, places) - trunc(so_far - change, places)
    FROM running WHERE running.id = ledger_entry.id AND change <> 0
"""

_ADD_TO_TOTALS = f"""
        INSERT INTO ledger_total AS kept
            ({_KEY},
             amount, exact_value, fiat_change)
        SELECT {_KEY},
               sum(amount), coalesce(sum(amount * rate), 0), sum(fiat_change)
        FROM {{entries}}, {_SPANS}
        GROUP BY {_KEY}
        ON CONFLICT ({_KEY})
        DO UPDATE SET amount = kept.amount + excluded.amount,
                      exact_value = kept.exact_value + excluded.exact_value,
                      fiat_change = kept.fiat_change + excluded.fiat_change
"""

_TRIGGERS = f"""
    CREATE FUNCTION add_to_totals() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        {_ADD_TO_TOTALS.format(entries="added").strip()};
        RETURN NULL;
    END $$;

    CREATE TRIGGER keeps_totals AFTER INSERT ON ledger_entry REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION add_to_totals();

    CREATE TRIGGER follows_entries BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON ledger_total
    FOR EACH STATEMENT WHEN (pg_trigger_depth() = 0)
    EXECUTE FUNCTION refuse_ledger_change()
"""

_COUNT_PAYMENTS = f"""
    INSERT INTO payment_total (store_id, span, starts_at, created, quoted, converted, paid)
    SELECT store_id, span, starts_at, sum(created), sum(quoted), sum(converted), sum(paid)
    FROM (
        SELECT store_id, created_at, 1 AS created,
               (EXISTS (SELECT FROM quote WHERE payment_id = payment.id))::int AS quoted,
               (status IN ('FILLED', 'OVER_FILLED'))::int AS converted, 0 AS paid
        FROM payment
        UNION ALL
        SELECT store_id, coalesce(paid_at, created_at), 0, 0, 0, 1
        FROM payment WHERE status IN ('FILLED', 'OVER_FILLED')
    ) AS changes, {_SPANS}
    GROUP BY 1, 2, 3
"""


def upgrade() -> None:
    op.add_column("store", sa.Column("time_zone", sa.Text(), nullable=False, server_default="UTC"))
    op.add_column("store", sa.Column("eras", sa.JSON(), nullable=False, server_default="[]"))
    _value_entries()
    _total_entries()
    _count_payments()


def _value_entries() -> None:
    column = sa.Column("fiat_change", sa.Numeric(), nullable=False, server_default="0")
    op.add_column("ledger_entry", column)
    wallets = ["unswept", "cold_wallet", "hot_wallet", "gas_wallet"]
    op.execute("ALTER TABLE ledger_entry DISABLE TRIGGER append_only")
    op.get_bind().execute(
        sa.text(_VALUE_ENTRIES), {"wallets": wallets, "places": json.dumps(FIAT_DECIMALS)}
    )
    op.execute("ALTER TABLE ledger_entry ENABLE TRIGGER append_only")
    op.create_index("ledger_entry_by_kind", "ledger_entry", ["store_id", "kind", "asset", "id"])


def _total_entries() -> None:
    op.create_table(
        "ledger_total",
        sa.Column("store_id", _ID, nullable=False),
        sa.Column("span", sa.Integer(), nullable=False),
        sa.Column("starts_at", _MOMENT, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("network", _ID, nullable=False),
        sa.Column("asset", _ID, nullable=False),
        sa.Column("credit", sa.Text(), nullable=False),
        sa.Column("debit", sa.Text(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("exact_value", sa.Numeric(), nullable=False),
        sa.Column("fiat_change", sa.Numeric(), nullable=False),
        sa.PrimaryKeyConstraint(*_KEY.split(", "), name="ledger_total_pk"),
    )
    op.execute(_ADD_TO_TOTALS.format(entries="ledger_entry"))
    op.execute(_TRIGGERS)


def _count_payments() -> None:
    op.drop_table("daily_total")
    op.drop_table("total_change")
    op.create_table(
        "payment_total",
        sa.Column("store_id", _ID, nullable=False),
        sa.Column("span", sa.Integer(), nullable=False),
        sa.Column("starts_at", _MOMENT, nullable=False),
        *[sa.Column(name, sa.Integer(), nullable=False) for name in _COUNTS],
        sa.PrimaryKeyConstraint("store_id", "span", "starts_at", name="payment_total_pk"),
    )
    op.create_table(
        "total_change",
        sa.Column("store_id", _ID, nullable=False),
        sa.Column("moment", _MOMENT, nullable=False),
        *[sa.Column(name, sa.Integer(), nullable=False) for name in _COUNTS],
    )
    op.execute(_COUNT_PAYMENTS)
