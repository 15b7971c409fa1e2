from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    CheckConstraint,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Numeric,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from gateway.infra.schema import Id, Moment, metadata, one_of, optional, required

store = Table(
    "store",
    metadata,
    required("id", Id, primary_key=True),
    required("name", Text),
    required("livemode", Boolean),
    required("currency", Text),
    required("tolerance_percent", Numeric),
    optional("tolerance_cap", Numeric),
    optional("assets", ARRAY(Text)),
    required("expiry_seconds", Integer, server_default="3600"),
    required("return_hosts", ARRAY(Text), server_default="{}"),
    optional("colour", Text),
    optional("support", Text),
    optional("logo_digest", Text),
    # Not encrypted: it moves no money, and a backup must be enough to find every address.
    required("address_secret", Text),
    required("created_at", Moment),
    CheckConstraint("tolerance_percent BETWEEN 0 AND 50", name="sane_tolerance"),
    CheckConstraint("tolerance_cap >= 0", name="sane_tolerance_cap"),
)

store_logo = Table(
    "store_logo",
    metadata,
    required("store_id", Id, ForeignKey("store.id"), primary_key=True),
    required("image", LargeBinary),
)

api_key = Table(
    "api_key",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id, ForeignKey("store.id")),
    required("digest", Id, unique=True),
    required("last_characters", Text),
    required("created_at", Moment),
    optional("revoked_at", Moment),
)

account = Table(
    "account",
    metadata,
    required("id", Id, primary_key=True),
    required("email", Text, unique=True),
    required("password_hash", Text),
    required("created_at", Moment),
)

membership = Table(
    "membership",
    metadata,
    required("account_id", Id, ForeignKey("account.id"), primary_key=True),
    required("store_id", Id, ForeignKey("store.id"), primary_key=True),
    required("role", Text),
    one_of("role", "owner"),
)

# One for each run of addresses, however many stores use it and however its key is written.
address_counter = Table(
    "address_counter",
    metadata,
    required("id", Id, primary_key=True),
    required("next_index", BigInteger),
)

wallet = Table(
    "wallet",
    metadata,
    required("id", Id, primary_key=True),
    required("store_id", Id, ForeignKey("store.id")),
    required("scope", Text),
    required("destination", Text),
    required("active", Boolean),
    required("counter_id", Id, ForeignKey("address_counter.id")),
    UniqueConstraint("store_id", "counter_id"),
    Index("wallet_one_active", "store_id", "scope", unique=True, postgresql_where=text("active")),
)

wallet_confirmation = Table(
    "wallet_confirmation",
    metadata,
    required("wallet_id", Id, ForeignKey("wallet.id"), primary_key=True),
    required("network", Text, primary_key=True),
    required("confirmed_at", Moment),
)

wallet_check = Table(
    "wallet_check",
    metadata,
    required("wallet_id", Id, ForeignKey("wallet.id"), primary_key=True),
    required("network", Text, primary_key=True),
    required("is_contract", Boolean),
    required("checked_at", Moment),
)

sign_in = Table(
    "sign_in",
    metadata,
    required("digest", Id, primary_key=True),
    required("account_id", Id, ForeignKey("account.id")),
    required("expires_at", Moment),
)

password_attempt = Table(
    "password_attempt",
    metadata,
    required("email", Text),
    required("made_at", Moment),
    Index("password_attempt_of_email", "email", "made_at"),
)
