"""What a plugin's key has set up or asked for, so that revoking the key can reach it."""

import sqlalchemy as sa
from alembic import op

revision = "0028"
down_revision = "0027"


def upgrade() -> None:
    op.add_column("api_key", sa.Column("site", sa.Text()))
    for table in ("endpoint", "refund_request"):
        op.add_column(table, sa.Column("api_key_id", sa.Text(collation="C")))
