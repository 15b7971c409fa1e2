from sqlalchemy import (
    ARRAY,
    Boolean,
    CheckConstraint,
    ForeignKey,
    Index,
    Integer,
    Numeric,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from gateway.infra.db.schema import Id, Moment, metadata, one_of, optional, required

payout = Table(
    "payout",
    metadata,
    required("id", Id, primary_key=True),
    required("kind", Text),
    required("store_id", Id),
    optional("payment_id", Id),
    required("network", Text),
    required("asset", Text),
    required("amount", Numeric),
    optional("usd", Numeric),
    optional("address", Text),
    optional("match_key", Text),
    optional("claim_digest", Id, unique=True),
    optional("note", Text),
    required("requested_by", Text),
    required("requesters", ARRAY(Text)),
    required("requester_ids", ARRAY(Text)),
    optional("approved_by", Text),
    optional("paid_by", Text),
    # It is not sent until its flow has been retried more often than this.
    optional("doubted_at_retry", Integer),
    required("is_open", Boolean),
    optional("asked_amount", Numeric),
    required("is_from_own_wallet", Boolean, server_default="false"),
    one_of("kind", "refund", "payout"),
    CheckConstraint("amount > 0", name="positive"),
    CheckConstraint("(kind = 'refund') = (payment_id IS NOT NULL)", name="refund_has_payment"),
    CheckConstraint("approved_by <> ALL(requesters)", name="second_person"),
    Index("payout_of_store", "store_id", "kind", "id"),
    Index("payout_of_payment", "payment_id", postgresql_where=text("payment_id IS NOT NULL")),
    Index("payout_open", "store_id", "id", postgresql_where=text("is_open")),
)

payout_limit = Table(
    "payout_limit",
    metadata,
    required("store_id", Id, ForeignKey("store.id"), primary_key=True),
    required("daily_usd", Numeric),
    required("approval_above_usd", Numeric),
    CheckConstraint("daily_usd >= 0 AND approval_above_usd >= 0", name="sane"),
)

payee = Table(
    "payee",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id, ForeignKey("store.id")),
    required("network", Text),
    required("address", Text),
    required("label", Text),
    required("added_by", Text),
    required("created_at", Moment),
    UniqueConstraint("store_id", "network", "address"),
)

wallet_freeze = Table(
    "wallet_freeze",
    metadata,
    required("store_id", Id, ForeignKey("store.id"), primary_key=True),
    required("network", Id, primary_key=True),
    required("known_until", Moment),
    required("frozen_at", Moment),
)

refund_request = Table(
    "refund_request",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id, ForeignKey("store.id")),
    required("text", Text),
    required("amount", Numeric),
    required("currency", Text),
    required("claim_digest", Id, unique=True),
    required("requested_by", Text),
    required("created_at", Moment),
    optional("decided_by", Text),
    optional("refund_id", Id),
    optional("api_key_id", Id),
    Index("refund_request_open", "store_id", "id", postgresql_where=text("decided_by IS NULL")),
)
