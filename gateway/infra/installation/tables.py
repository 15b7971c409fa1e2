from sqlalchemy import (
    Boolean,
    CheckConstraint,
    Table,
    Text,
)

from gateway.infra.db.schema import Moment, metadata, optional, required

installation = Table(
    "installation",
    metadata,
    required("single", Boolean, primary_key=True, server_default="true"),
    required("key_check", Text),
    optional("restored_at", Moment),
    optional("worker_seen_at", Moment),
    CheckConstraint("single", name="one_row"),
)
