"""What a merchant's own wallet pays is seen before it has a block, and may differ or repeat."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.alter_column("seen_output", "block_height", nullable=True)
    op.alter_column("seen_output", "block_time", nullable=True)
    op.add_column("seen_output", sa.Column("unknown_since", sa.DateTime(timezone=True)))
    op.add_column("awaited_output", sa.Column("address", sa.Text()))
    op.execute(
        """
        UPDATE awaited_output SET address = payout.address
        FROM sending JOIN payout ON payout.id = sending.payout_id
        WHERE sending.id = awaited_output.id
        """
    )
    op.alter_column("awaited_output", "address", nullable=False)
    op.add_column("transaction_check", sa.Column("block_height", sa.BigInteger()))
    op.add_column("payout", sa.Column("asked_amount", sa.Numeric()))
    op.add_column("sending", sa.Column("repeats", sa.Text(collation="C")))
    op.create_index(
        "sending_repeating", "sending", ["repeats"], postgresql_where=sa.text("repeats IS NOT NULL")
    )
