"""An alert links to its subject, and alerts are listed by kind."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("alert", sa.Column("link", sa.Text(), nullable=True))
    op.drop_index("alert_of_store")
    op.create_index("alert_by_kind", "alert", ["store_id", "kind", "id"])
