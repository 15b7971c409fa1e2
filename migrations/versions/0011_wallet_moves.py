"""Moves between a store's own wallets are transfers."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

# A refund or payout to one of the store's own cold wallets is reversed, and booked as a transfer.
_RESTATE_PAYOUTS = """
    WITH own AS (
        SELECT entry.*,
               (extract(epoch FROM now()) * 1e6)::bigint
                   + 2 * row_number() OVER (ORDER BY entry.id) AS microsecond
        FROM sending
        JOIN ledger_entry AS entry ON entry.subject = sending.id || ':' || 'paid'
        WHERE entry.credit = 'hot_wallet' AND mod(entry.turn, 2) = 1
          AND NOT EXISTS (
              SELECT FROM ledger_entry WHERE subject = entry.subject AND turn > entry.turn
          )
          AND EXISTS (
              SELECT FROM wallet
              WHERE store_id = sending.store_id AND lower(destination) = sending.recipient
          )
    )
    INSERT INTO ledger_entry (
        id, subject, turn, store_id, kind, network, asset, amount, credit, debit, payment_id,
        tx_hash, currency, rate, rate_source, fiat_value, occurred_at, created_at
    )
    SELECT 'led_' || lpad(to_hex(microsecond + step), 15, '0') || right(id, 28),
           subject, turn + step, store_id, new.kind, network, asset, amount, new.credit, new.debit,
           payment_id, tx_hash, currency, rate, rate_source, fiat_value, new.occurred_at, now()
    FROM own, LATERAL (
        VALUES (1, kind, debit, credit, now()), (2, 'transfer', credit, 'cold_wallet', occurred_at)
    ) AS new (step, kind, credit, debit, occurred_at)
"""


def upgrade() -> None:
    op.create_table(
        "wallet_move",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("network", sa.Text(collation="C"), nullable=False),
        sa.Column("store_id", sa.Text(collation="C"), nullable=False),
        sa.Column("is_from_cold_wallet", sa.Boolean(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("tx_hash", sa.Text(), nullable=False),
        sa.Column("block_height", sa.BigInteger(), nullable=True),
        sa.Column("block_time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("is_booked", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("was_funding", sa.Boolean(), nullable=True),
        sa.CheckConstraint(
            "target IN ('cold', 'gas', 'hot', 'deposit')", name="wallet_move_known_target"
        ),
        sa.PrimaryKeyConstraint("id", name="wallet_move_pk"),
    )
    op.create_index("wallet_move_by_height", "wallet_move", ["network", "block_height"])
    op.create_index(
        "wallet_move_unbooked",
        "wallet_move",
        ["network", "block_height"],
        postgresql_where=sa.text("NOT is_booked"),
    )
    op.drop_constraint("ledger_entry_known_kind", "ledger_entry")
    op.create_check_constraint(
        "ledger_entry_known_kind",
        "ledger_entry",
        "kind IN ('deposit', 'receipt', 'sweep', 'token_fee', 'network_fee', "
        "'refund', 'payout', 'funding', 'transfer')",
    )
    op.execute(_RESTATE_PAYOUTS)
