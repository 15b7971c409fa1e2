"""A search for an old page passes over the newer sheets without reading them."""

from alembic import op

revision = "0027"
down_revision = "0026"


def upgrade() -> None:
    op.create_index("search_sheet_ages", "search_sheet", ["store_id", "number", "oldest_id"])
