from sqlalchemy import (
    BigInteger,
    Boolean,
    ForeignKey,
    Identity,
    Index,
    Integer,
    Table,
    Text,
    text,
)

from gateway.infra.db.schema import Id, Moment, metadata, optional, required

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
    optional("payment_id", Id),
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
