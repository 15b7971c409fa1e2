"""A family may give a payment a new destination for each quote, and pay out tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column(
        "deposit_address",
        sa.Column("terms", sa.Text(collation="C"), nullable=False, server_default=""),
    )
    op.drop_constraint("deposit_address_payment_id_scope_key", "deposit_address")
    op.create_unique_constraint(
        "deposit_address_payment_id_scope_terms_key",
        "deposit_address",
        ["payment_id", "scope", "terms"],
    )
    # Until now it was the coin, on each network where the merchant's wallet pays.
    op.add_column("seen_output", sa.Column("asset", sa.Text()))
    op.execute(
        """
        UPDATE seen_output SET asset = coalesce(
            (SELECT min(asset) FROM sending WHERE network = seen_output.network), ''
        )
        """
    )
    op.alter_column("seen_output", "asset", nullable=False)
