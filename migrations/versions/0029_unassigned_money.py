"""Finds the newest unmatched money, which the dashboard's menu counts on every page."""

import sqlalchemy as sa
from alembic import op

revision = "0029"
down_revision = "0028"


def upgrade() -> None:
    unassigned = sa.text("payment_id >= 'unm_' AND payment_id <= 'unm_~' AND assigned_to IS NULL")
    op.create_index("transfer_unassigned", "transfer", ["sent_at"], postgresql_where=unassigned)
