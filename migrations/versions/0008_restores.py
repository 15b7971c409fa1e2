"""A paid event's ids outlast a restore, and so no longer tell its age. Pollers outlast one too."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_LISTS = {
    "delivery_of_store": (["store_id"], None),
    "delivery_of_endpoint": (["endpoint_id"], None),
    "delivery_by_event_type": (["store_id", "event_type"], None),
    "delivery_undelivered": (["store_id", "status"], sa.text("status <> 'delivered'")),
}


def upgrade() -> None:
    for name, (columns, where) in _LISTS.items():
        op.drop_index(name, "delivery")
        op.create_index(name, "delivery", [*columns, "created_at", "id"], postgresql_where=where)
    op.create_table(
        "feed_restart",
        sa.Column("key_id", sa.Text(collation="C"), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("lost_cursor", sa.Text(collation="C"), nullable=True),
        sa.PrimaryKeyConstraint("key_id", name="feed_restart_pk"),
    )
