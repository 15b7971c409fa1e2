"""Keys and endpoints for BTCPay Server's plugins, and the refunds that they ask for."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    names, an_id = sa.ARRAY(sa.Text()), sa.Text(collation="C")
    op.add_column("api_key", sa.Column("permissions", names, nullable=False, server_default="{}"))
    op.add_column("endpoint", sa.Column("btcpay_events", names))
    for table, column, known in (
        ("api_key", "scope", "'full', 'payments', 'read', 'btcpay'"),
        ("endpoint", "format", "'standard', 'coldtill', 'btcpay'"),
    ):
        op.drop_constraint(f"{table}_known_{column}", table)
        op.create_check_constraint(f"{table}_known_{column}", table, f"{column} IN ({known})")
    op.create_table(
        "refund_request",
        sa.Column("id", an_id, nullable=False),
        sa.Column("store_id", an_id, nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("claim_digest", an_id, nullable=False),
        sa.Column("requested_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("decided_by", sa.Text()),
        sa.Column("refund_id", an_id),
        sa.PrimaryKeyConstraint("id", name="refund_request_pk"),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="refund_request_store_id_fk"),
        sa.UniqueConstraint("claim_digest", name="refund_request_claim_digest_key"),
    )
    op.create_index(
        "refund_request_open",
        "refund_request",
        ["store_id", "id"],
        postgresql_where=sa.text("decided_by IS NULL"),
    )
