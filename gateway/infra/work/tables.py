from sqlalchemy import (
    Index,
    Integer,
    Table,
    Uuid,
    text,
)

from gateway.infra.db.schema import Id, Moment, metadata, optional, required

work = Table(
    "work",
    metadata,
    required("id", Id, primary_key=True),
    required("kind", Id),
    required("lane", Id),
    required("due_at", Moment, server_default=text("now()")),
    required("scheduled_at", Moment, server_default=text("now()")),
    required("failures", Integer, server_default="0"),
    optional("lease", Uuid),
    optional("tried_early_at", Moment),
    Index("work_due", "kind", "lane", "due_at"),
)
