from sqlalchemy import (
    Index,
    Integer,
    Table,
    Text,
)

from gateway.infra.db.schema import Id, Moment, metadata, required

idempotent_answer = Table(
    "idempotent_answer",
    metadata,
    required("store_id", Id, primary_key=True),
    required("key", Id, primary_key=True),
    required("fingerprint", Text),
    required("sealed_body", Text),
    required("expires_at", Moment),
    Index("idempotent_answer_expiry", "expires_at"),
)

allowance = Table(
    "allowance",
    metadata,
    required("key", Id, primary_key=True),
    required("used", Integer),
    required("renews_at", Moment),
    Index("allowance_renewal", "renews_at"),
)
