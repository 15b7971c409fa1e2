"""The merchant's own wallet can pay on any network, so a payout says which wallet pays it."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.add_column(
        "payout",
        sa.Column("is_from_own_wallet", sa.Boolean(), nullable=False, server_default="false"),
    )
    # Until now that went by the network's family.
    op.execute(
        """
        UPDATE payout SET is_from_own_wallet = true
        WHERE network IN (SELECT network FROM tip WHERE NOT starts_with(chain_key, 'evm '))
           OR id IN (SELECT payout_id FROM sending WHERE signer_id IS NULL)
        """
    )
    op.add_column("seen_output", sa.Column("sender_key", sa.Text(collation="C")))
    op.create_index(
        "seen_output_by_sender",
        "seen_output",
        ["sender_key"],
        postgresql_where=sa.text("sender_key IS NOT NULL"),
    )
