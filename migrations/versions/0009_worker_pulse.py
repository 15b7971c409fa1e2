"""Workers show that they are alive, and paid events wait in a lane of their own."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column(
        "installation", sa.Column("worker_seen_at", sa.DateTime(timezone=True), nullable=True)
    )
    op.execute(
        """
        UPDATE work SET lane = lane || '/urgent'
        FROM delivery
        WHERE delivery.id = work.id
          AND event_type IN ('payment.filled', 'payment.over_filled', 'payment.reversed')
        """
    )
