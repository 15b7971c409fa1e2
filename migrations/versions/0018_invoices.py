"""A destination may expire, and may have to be looked up by itself."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("deposit_address", sa.Column("payable_until", sa.DateTime(timezone=True)))
    op.add_column("deposit_address", sa.Column("due_at", sa.DateTime(timezone=True)))
    op.create_index(
        "deposit_address_due",
        "deposit_address",
        ["scope", "due_at"],
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
