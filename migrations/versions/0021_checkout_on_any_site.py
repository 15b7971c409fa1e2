"""Ways back to the shop, the modal's origins, receipts, and payments that replace no other."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    names = sa.ARRAY(sa.Text())
    for table, column in (
        ("store", sa.Column("return_url", sa.Text())),
        ("store", sa.Column("return_schemes", names, nullable=False, server_default="{}")),
        ("store", sa.Column("modal_origins", names, nullable=False, server_default="{}")),
        ("store", _flag("mails_receipts", "false")),
        ("payment", sa.Column("cancel_url", sa.Text())),
        ("payment", sa.Column("assets", names)),
        ("payment", _flag("replace_open", "true")),
        ("payment", sa.Column("receipt_locale", sa.Text())),
        ("payment_link", sa.Column("return_url", sa.Text())),
        ("payment_link", _flag("asks_email", "false")),
    ):
        op.add_column(table, column)
    op.drop_index("payment_one_open_per_customer")
    op.create_index(
        "payment_one_open_per_customer",
        "payment",
        ["store_id", "customer_id"],
        unique=True,
        postgresql_where=sa.text("customer_id IS NOT NULL AND closed_at IS NULL AND replace_open"),
    )


def _flag(name: str, default: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=default)
