"""Payments may share an address, and a person may assign money to a payment."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"

ID = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.alter_column("deposit_address", "index", nullable=True)
    op.add_column("transfer", sa.Column("sender", sa.Text()))
    op.add_column("transfer", sa.Column("assigned_to", ID))
    op.create_index(
        "transfer_assigned",
        "transfer",
        ["assigned_to"],
        postgresql_where=sa.text("assigned_to IS NOT NULL"),
    )
    op.add_column("deposit", sa.Column("sender", sa.Text()))
    op.create_table(
        "tagged_amount",
        sa.Column("network", ID, nullable=False),
        sa.Column("match_key", ID, nullable=False),
        sa.Column("asset_key", ID, nullable=False),
        sa.Column("units", sa.Numeric(78, 0), nullable=False),
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("held_from", MOMENT, nullable=False),
        sa.Column("held_until", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint(
            "network", "match_key", "asset_key", "units", name="tagged_amount_pk"
        ),
    )
    op.create_index("tagged_amount_of_payment", "tagged_amount", ["payment_id"])
    op.create_index("tagged_amount_by_end", "tagged_amount", ["held_until"])
    op.create_table(
        "dismissal",
        sa.Column("store_id", ID, nullable=False),
        sa.Column("transfer_id", ID, nullable=False),
        sa.PrimaryKeyConstraint("store_id", "transfer_id", name="dismissal_pk"),
    )
    op.create_table(
        "payer_report",
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("tx_hash", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("payment_id", "tx_hash", name="payer_report_pk"),
    )
    op.create_index("payer_report_by_hash", "payer_report", ["tx_hash"])
    op.create_index("payer_report_by_age", "payer_report", ["created_at"])
