from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    CheckConstraint,
    ForeignKey,
    Identity,
    Index,
    Integer,
    Table,
    Text,
    Uuid,
    text,
)

from gateway.infra.schema import Id, Moment, metadata, one_of, optional, required

installation = Table(
    "installation",
    metadata,
    required("single", Boolean, primary_key=True, server_default="true"),
    required("key_check", Text),
    optional("restored_at", Moment),
    optional("worker_seen_at", Moment),
    CheckConstraint("single", name="one_row"),
)

event = Table(
    "event",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id),
    required("type", Text),
    optional("payment_id", Id),
    optional("sequence", Integer),
    required("body", Text),
    required("written", BigInteger, Identity()),
    optional("position", BigInteger),
    Index(
        "event_gapless",
        "payment_id",
        "sequence",
        unique=True,
        postgresql_where=text("payment_id IS NOT NULL"),
    ),
    Index(
        "event_paid_once",
        "payment_id",
        unique=True,
        postgresql_where=text("type IN ('payment.filled', 'payment.over_filled')"),
    ),
    Index("event_unplaced", "store_id", "written", postgresql_where=text("position IS NULL")),
    Index(
        "event_feed",
        "store_id",
        "position",
        unique=True,
        postgresql_where=text("position IS NOT NULL"),
    ),
)

# Where a key's poller takes up the feed after a restore. The row goes once it has moved on.
feed_restart = Table(
    "feed_restart",
    metadata,
    required("key_id", Id, primary_key=True),
    required("position", BigInteger),
    optional("lost_cursor", Id),
)

endpoint = Table(
    "endpoint",
    metadata,
    required("id", Id, primary_key=True),
    required("number", Integer, Identity()),
    required("store_id", Id, ForeignKey("store.id")),
    required("url", Text),
    optional("events", ARRAY(Text)),
    required("format", Text),
    required("sealed_secret", Text),
    optional("sealed_old_secret", Text),
    optional("old_secret_expires_at", Moment),
    optional("failing_since", Moment),
    required("created_at", Moment),
    optional("deleted_at", Moment),
    # Since when its every answer has been 410.
    optional("gone_since", Moment),
    optional("disabled_at", Moment),
    one_of("format", "standard", "coldtill"),
    Index("endpoint_of_store", "store_id", "id"),
)

delivery = Table(
    "delivery",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id),
    required("endpoint_id", Id),
    required("event_id", Id),
    required("event_type", Id),
    optional("payment_id", Id),
    required("format", Text),
    required("brief", Boolean),
    required("says_paid", Boolean),
    required("status", Text, server_default="pending"),
    required("created_at", Moment, server_default=text("now()")),
    one_of("status", "pending", "delivered", "failed", "dropped"),
    Index("delivery_of_store", "store_id", "created_at", "id"),
    Index("delivery_of_payment", "payment_id"),
    Index("delivery_of_endpoint", "endpoint_id", "created_at", "id"),
    Index("delivery_by_event_type", "store_id", "event_type", "created_at", "id"),
    Index(
        "delivery_undelivered",
        "store_id",
        "status",
        "created_at",
        "id",
        postgresql_where=text("status <> 'delivered'"),
    ),
)

alert = Table(
    "alert",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id),
    required("kind", Text),
    required("message", Text),
    required("created_at", Moment),
    optional("also_tell", Text),
    required("is_read", Boolean, server_default="false"),
    required("is_mailed", Boolean, server_default="false"),
    optional("link", Text),
    Index("alert_by_kind", "store_id", "kind", "id"),
    Index("alert_unread", "store_id", "id", postgresql_where=text("NOT is_read")),
    Index("alert_unmailed", "id", postgresql_where=text("NOT is_mailed")),
)

standing_alert = Table(
    "standing_alert",
    metadata,
    required("condition", Id, primary_key=True),
    required("store_id", Id, ForeignKey("store.id"), primary_key=True),
    required("since", Moment),
)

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
