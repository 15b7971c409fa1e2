"""A gas or hot wallet can be retired, and another take its place."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("signer", sa.Column("retired_at", sa.DateTime(timezone=True), nullable=True))
    op.drop_constraint("signer_store_id_purpose_key", "signer")
    op.create_index(
        "signer_in_use",
        "signer",
        ["store_id", "purpose"],
        unique=True,
        postgresql_where=sa.text("retired_at IS NULL"),
    )
