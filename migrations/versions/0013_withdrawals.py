"""Withdrawals from the gas and hot wallets, and cancelled transactions."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

ID = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)
UNITS = sa.Numeric(78, 0)


def upgrade() -> None:
    op.add_column("sending", sa.Column("cancel_asked_at", MOMENT, nullable=True))
    op.drop_constraint("sending_known_purpose", "sending")
    op.create_check_constraint(
        "sending_known_purpose",
        "sending",
        "purpose IN ('deployment', 'sweep', 'refund', 'payout', 'withdrawal')",
    )
    op.add_column(
        "signed_transaction",
        sa.Column("is_cancellation", sa.Boolean(), nullable=False, server_default="false"),
    )

    op.create_table(
        "withdrawal",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("signer_id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("units", UNITS, nullable=True),
        sa.Column("recipient", sa.Text(), nullable=True),
        sa.Column("seen_units", UNITS, nullable=True),
        sa.Column("sending_id", ID, nullable=False),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["signer_id"], ["signer.id"], name="withdrawal_signer_id_fk"),
        sa.PrimaryKeyConstraint("id", name="withdrawal_pk"),
    )
    op.create_index("withdrawal_of_store", "withdrawal", ["store_id", "id"])
    op.create_index(
        "withdrawal_one_open",
        "withdrawal",
        ["signer_id", "network", "asset"],
        unique=True,
        postgresql_where=sa.text("is_open"),
    )
