"""A refund records what it was to leave of its order's money."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("refund_hold", sa.Column("order_keeps", sa.Numeric(), nullable=True))
