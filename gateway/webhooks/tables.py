from sqlalchemy import JSON, Boolean, Index, Integer, Table, Text

from gateway.infra.schema import Id, Moment, metadata, optional, required

delivery_attempt = Table(
    "delivery_attempt",
    metadata,
    required("delivery_id", Id),
    required("started_at", Moment),
    required("duration_ms", Integer),
    required("early", Boolean),
    required("url", Text),
    required("headers", JSON),
    optional("status_code", Integer),
    optional("error", Text),
    optional("response", Text),
    Index("attempt_of_delivery", "delivery_id"),
)
