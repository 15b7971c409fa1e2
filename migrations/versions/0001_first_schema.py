"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None

ID = sa.Text(collation="C")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "account",
        sa.Column("id", ID, nullable=False),
        sa.Column("email", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
        sa.Column("sealed_totp_secret", sa.Text(), nullable=True),
        sa.Column("last_totp_step", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="account_pk"),
        sa.UniqueConstraint("email", name="account_email_key"),
    )
    op.create_table(
        "address_counter",
        sa.Column("id", ID, nullable=False),
        sa.Column("next_index", sa.BigInteger(), nullable=False),
        sa.Column("measured_to", sa.BigInteger(), server_default="-1", nullable=False),
        sa.Column("measured_gap", sa.BigInteger(), server_default="1", nullable=False),
        sa.PrimaryKeyConstraint("id", name="address_counter_pk"),
    )
    op.create_table(
        "alert",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("also_tell", sa.Text(), nullable=True),
        sa.Column("is_read", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("is_mailed", sa.Boolean(), server_default="false", nullable=False),
        sa.PrimaryKeyConstraint("id", name="alert_pk"),
    )
    op.create_index("alert_of_store", "alert", ["store_id", "id"])
    op.create_index("alert_unmailed", "alert", ["id"], postgresql_where=sa.text("NOT is_mailed"))
    op.create_index(
        "alert_unread", "alert", ["store_id", "id"], postgresql_where=sa.text("NOT is_read")
    )
    op.create_table(
        "allowance",
        sa.Column("key", ID, nullable=False),
        sa.Column("used", sa.Integer(), nullable=False),
        sa.Column("renews_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("key", name="allowance_pk"),
    )
    op.create_index("allowance_renewal", "allowance", ["renews_at"])
    op.create_table(
        "audit_entry",
        sa.Column("id", ID, nullable=False),
        sa.Column("subject_id", ID, nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=True),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="audit_entry_pk"),
    )
    op.create_index("audit_of_subject", "audit_entry", ["subject_id", "id"])
    op.create_table(
        "awaited_output",
        sa.Column("id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("match_key", ID, nullable=False),
        sa.Column("until", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="awaited_output_pk"),
    )
    op.create_index("awaited_output_current", "awaited_output", ["network", "until"])
    op.create_table(
        "backup",
        sa.Column("taken_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("taken_at", name="backup_pk"),
    )
    op.create_table(
        "block",
        sa.Column("network", ID, nullable=False),
        sa.Column("height", sa.BigInteger(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("parent_hash", sa.Text(), nullable=False),
        sa.Column("time", MOMENT, nullable=False),
        sa.Column("read_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("network", "height", name="block_pk"),
    )
    op.create_table("chain_change", sa.Column("payment_id", ID, nullable=False))
    op.create_index("chain_change_of_payment", "chain_change", ["payment_id"])
    op.create_table(
        "daily_total",
        sa.Column("store_id", ID, nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("created", sa.Integer(), nullable=False),
        sa.Column("quoted", sa.Integer(), nullable=False),
        sa.Column("paid", sa.Integer(), nullable=False),
        sa.Column("usd", sa.Numeric(), nullable=False),
        sa.PrimaryKeyConstraint("store_id", "day", "asset", name="daily_total_pk"),
    )
    op.create_table(
        "delivery",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("endpoint_id", ID, nullable=False),
        sa.Column("event_id", ID, nullable=False),
        sa.Column("event_type", ID, nullable=False),
        sa.Column("payment_id", ID, nullable=True),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("brief", sa.Boolean(), nullable=False),
        sa.Column("says_paid", sa.Boolean(), nullable=False),
        sa.Column("status", sa.Text(), server_default="pending", nullable=False),
        sa.Column("created_at", MOMENT, server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint(
            "status IN ('pending', 'delivered', 'failed', 'dropped')", name="delivery_known_status"
        ),
        sa.PrimaryKeyConstraint("id", name="delivery_pk"),
    )
    op.create_index("delivery_by_event_type", "delivery", ["store_id", "event_type", "id"])
    op.create_index("delivery_of_endpoint", "delivery", ["endpoint_id", "id"])
    op.create_index("delivery_of_payment", "delivery", ["payment_id"])
    op.create_index("delivery_of_store", "delivery", ["store_id", "id"])
    op.create_index(
        "delivery_undelivered",
        "delivery",
        ["store_id", "status", "id"],
        postgresql_where=sa.text("status <> 'delivered'"),
    )
    op.create_table(
        "delivery_attempt",
        sa.Column("delivery_id", ID, nullable=False),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("duration_ms", sa.Integer(), nullable=False),
        sa.Column("early", sa.Boolean(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("headers", sa.JSON(), nullable=False),
        sa.Column("status_code", sa.Integer(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("response", sa.Text(), nullable=True),
    )
    op.create_index("attempt_of_delivery", "delivery_attempt", ["delivery_id"])
    op.create_table(
        "deposit",
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("id", ID, nullable=False),
        sa.Column("network", sa.Text(), nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("tx_hash", sa.Text(), nullable=True),
        sa.Column("block_hash", sa.Text(), nullable=True),
        sa.Column("block_height", sa.BigInteger(), nullable=True),
        sa.Column("required_confirmations", sa.Integer(), nullable=False),
        sa.Column("first_seen_at", MOMENT, nullable=False),
        sa.Column("time", MOMENT, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("late", sa.Boolean(), nullable=False),
        sa.Column("excluded", sa.Text(), nullable=True),
        sa.Column("rate", sa.Numeric(), nullable=True),
        sa.Column("usd_rate", sa.Numeric(), nullable=True),
        sa.Column("rate_is_final", sa.Boolean(), nullable=False),
        sa.Column("noted", sa.Boolean(), nullable=False),
        sa.CheckConstraint(
            "status <> 'confirmed' OR (block_hash IS NOT NULL AND rate_is_final AND rate "
            "IS NOT NULL)",
            name="deposit_confirmed_is_mined_and_valued",
        ),
        sa.CheckConstraint(
            "status IN ('seen', 'confirming', 'confirmed', 'orphaned')", name="deposit_known_status"
        ),
        sa.CheckConstraint("amount > 0 AND rate > 0", name="deposit_positive"),
        sa.PrimaryKeyConstraint("payment_id", "id", name="deposit_pk"),
    )
    op.create_table(
        "deposit_address",
        sa.Column("scope", ID, nullable=False),
        sa.Column("match_key", ID, nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("wallet_id", ID, nullable=False),
        sa.Column("index", sa.BigInteger(), nullable=False),
        sa.Column("derivation", sa.JSON(), nullable=False),
        sa.Column("issued_at", MOMENT, nullable=False),
        sa.Column(
            "issued_by",
            sa.BigInteger(),
            server_default=sa.text("pg_current_xact_id()::text::bigint"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("scope", "match_key", name="deposit_address_pk"),
        sa.UniqueConstraint("payment_id", "scope", name="deposit_address_payment_id_scope_key"),
        sa.UniqueConstraint("wallet_id", "index", name="deposit_address_wallet_id_index_key"),
    )
    op.create_index("deposit_address_news", "deposit_address", ["issued_by"])
    op.create_index(
        "deposit_address_text",
        "deposit_address",
        ["address"],
        postgresql_where=sa.text("lower(address) <> match_key"),
    )
    op.create_table(
        "evaluation",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("decision_id", ID, nullable=False),
        sa.Column("decision_version", sa.Integer(), nullable=False),
        sa.Column("experiment_id", ID, nullable=True),
        sa.Column("variant", sa.Text(), nullable=True),
        sa.Column("subject", sa.Text(), nullable=True),
        sa.Column("instance_id", ID, nullable=True),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("inputs", sa.Text(), nullable=False),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("hits", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("summary", sa.Text(), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="evaluation_pk"),
    )
    op.create_index(
        "evaluation_in_experiment",
        "evaluation",
        ["experiment_id", "variant", "summary", "outcome"],
        postgresql_where=sa.text("experiment_id IS NOT NULL"),
    )
    op.create_index("evaluation_of_decision", "evaluation", ["decision_id", "id"])
    op.create_index(
        "evaluation_of_instance",
        "evaluation",
        ["instance_id", "id"],
        postgresql_where=sa.text("instance_id IS NOT NULL"),
    )
    op.create_index("evaluation_of_store", "evaluation", ["store_id", "id"])
    op.create_index(
        "evaluation_once",
        "evaluation",
        ["store_id", "idempotency_key"],
        unique=True,
        postgresql_where=sa.text("idempotency_key IS NOT NULL"),
    )
    op.create_table(
        "event",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("payment_id", ID, nullable=True),
        sa.Column("sequence", sa.Integer(), nullable=True),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("written", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="event_pk"),
    )
    op.create_index(
        "event_feed",
        "event",
        ["store_id", "position"],
        unique=True,
        postgresql_where=sa.text("position IS NOT NULL"),
    )
    op.create_index(
        "event_gapless",
        "event",
        ["payment_id", "sequence"],
        unique=True,
        postgresql_where=sa.text("payment_id IS NOT NULL"),
    )
    op.create_index(
        "event_paid_once",
        "event",
        ["payment_id"],
        unique=True,
        postgresql_where=sa.text("type IN ('payment.filled', 'payment.over_filled')"),
    )
    op.create_index(
        "event_unplaced",
        "event",
        ["store_id", "written"],
        postgresql_where=sa.text("position IS NULL"),
    )
    op.create_table(
        "failure",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("flow_id", ID, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("payment_id", ID, nullable=True),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("context", sa.JSON(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("resolved_at", MOMENT, nullable=True),
        sa.Column("resolved_by", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.CheckConstraint(
            "status <> 'closed' OR num_nulls(resolved_at, resolved_by, note) = 0",
            name="failure_who_and_why",
        ),
        sa.CheckConstraint(
            "status IN ('open', 'retrying', 'recovered', 'closed')", name="failure_known_status"
        ),
        sa.PrimaryKeyConstraint("id", name="failure_pk"),
    )
    op.create_index("failure_by_status", "failure", ["store_id", "status", "id"])
    op.create_index("failure_of_flow", "failure", ["flow_id", "id"])
    op.create_index(
        "failure_one_unresolved",
        "failure",
        ["flow_id"],
        unique=True,
        postgresql_where=sa.text("status IN ('open', 'retrying')"),
    )
    op.create_table(
        "first_reading",
        sa.Column("network", ID, nullable=False),
        sa.Column("since", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("network", name="first_reading_pk"),
    )
    op.create_table(
        "flow",
        sa.Column("id", ID, nullable=False),
        sa.Column("kind", ID, nullable=False),
        sa.Column("lane", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("livemode", sa.Boolean(), nullable=False),
        sa.Column("payment_id", ID, nullable=True),
        sa.Column("data", sa.JSON(), nullable=False),
        sa.Column("policy", sa.JSON(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("commitment", sa.Text(), nullable=False),
        sa.Column("retries", sa.Integer(), nullable=False),
        sa.Column("failure_code", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("alive_at", MOMENT, nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("changed_at", MOMENT, nullable=False),
        sa.CheckConstraint(
            "(state = 'FAILED') = (failure_code IS NOT NULL)", name="flow_failed_has_code"
        ),
        sa.CheckConstraint(
            "commitment IN ('none', 'signed', 'moved')", name="flow_known_commitment"
        ),
        sa.CheckConstraint(
            "state <> 'FAILED' OR commitment = 'none' OR (commitment = 'signed' AND "
            "starts_with(failure_code, 'chain_'))",
            name="flow_only_the_chain_fails_what_is_signed",
        ),
        sa.PrimaryKeyConstraint("id", name="flow_pk"),
    )
    op.create_index(
        "flow_of_payment",
        "flow",
        ["payment_id"],
        postgresql_where=sa.text("payment_id IS NOT NULL"),
    )
    op.create_table(
        "flow_event",
        sa.Column("flow_id", ID, nullable=False),
        sa.Column("sequence", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("flow_id", "sequence", name="flow_event_pk"),
    )
    op.create_table(
        "guess",
        sa.Column("subject", ID, nullable=False),
        sa.Column("address", ID, nullable=False),
        sa.Column("made_at", MOMENT, nullable=False),
    )
    op.create_index("guess_at_subject", "guess", ["subject"])
    op.create_index("guess_from_address", "guess", ["address"])
    op.create_table(
        "holding",
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("asset", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("wallet_id", ID, nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("sweep_id", ID, nullable=True),
        sa.Column("is_new", sa.Boolean(), server_default="true", nullable=False),
        sa.Column("is_requested", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("is_stuck", sa.Boolean(), server_default="false", nullable=False),
        sa.CheckConstraint("amount > 0", name="holding_positive"),
        sa.PrimaryKeyConstraint("payment_id", "network", "asset", name="holding_pk"),
    )
    op.create_index(
        "holding_in_sweep",
        "holding",
        ["sweep_id"],
        postgresql_where=sa.text("sweep_id IS NOT NULL"),
    )
    op.create_index("holding_new", "holding", ["network"], postgresql_where=sa.text("is_new"))
    op.create_index("holding_of_store", "holding", ["store_id", "network"])
    op.create_index(
        "holding_to_sweep",
        "holding",
        ["network", "wallet_id"],
        postgresql_where=sa.text("sweep_id IS NULL"),
    )
    op.create_table(
        "idempotent_answer",
        sa.Column("store_id", ID, nullable=False),
        sa.Column("key", ID, nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("sealed_body", sa.Text(), nullable=False),
        sa.Column("expires_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("store_id", "key", name="idempotent_answer_pk"),
    )
    op.create_index("idempotent_answer_expiry", "idempotent_answer", ["expires_at"])
    op.create_table(
        "installation",
        sa.Column("single", sa.Boolean(), server_default="true", nullable=False),
        sa.Column("key_check", sa.Text(), nullable=False),
        sa.Column("restored_at", MOMENT, nullable=True),
        sa.CheckConstraint("single", name="installation_one_row"),
        sa.PrimaryKeyConstraint("single", name="installation_pk"),
    )
    op.create_table(
        "ledger_balance",
        sa.Column("store_id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("asset", ID, nullable=False),
        sa.Column("account", ID, nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.PrimaryKeyConstraint(
            "store_id", "network", "asset", "account", name="ledger_balance_pk"
        ),
    )
    op.create_table(
        "ledger_entry",
        sa.Column("id", ID, nullable=False),
        sa.Column("subject", ID, nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("asset", ID, nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("credit", sa.Text(), nullable=False),
        sa.Column("debit", sa.Text(), nullable=False),
        sa.Column("payment_id", ID, nullable=True),
        sa.Column("tx_hash", sa.Text(), nullable=True),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("rate", sa.Numeric(), nullable=True),
        sa.Column("rate_source", sa.Text(), nullable=True),
        sa.Column("fiat_value", sa.Numeric(), nullable=True),
        sa.Column("occurred_at", MOMENT, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.CheckConstraint(
            "credit IN ('unswept', 'cold_wallet', 'hot_wallet', 'gas_wallet', "
            "'network_fees', 'token_fees', 'deposits', 'other_receipts', 'funding', "
            "'refunds', 'payouts')",
            name="ledger_entry_known_credit",
        ),
        sa.CheckConstraint(
            "debit IN ('unswept', 'cold_wallet', 'hot_wallet', 'gas_wallet', "
            "'network_fees', 'token_fees', 'deposits', 'other_receipts', 'funding', "
            "'refunds', 'payouts')",
            name="ledger_entry_known_debit",
        ),
        sa.CheckConstraint(
            "kind IN ('deposit', 'receipt', 'sweep', 'token_fee', 'network_fee', "
            "'refund', 'payout', 'funding')",
            name="ledger_entry_known_kind",
        ),
        sa.CheckConstraint(
            "amount > 0 AND amount < 1e80 AND debit <> credit", name="ledger_entry_balanced"
        ),
        sa.PrimaryKeyConstraint("id", name="ledger_entry_pk"),
        sa.UniqueConstraint("subject", "turn", name="ledger_entry_subject_turn_key"),
    )
    op.create_index(
        "ledger_entry_of_payment",
        "ledger_entry",
        ["payment_id"],
        postgresql_where=sa.text("payment_id IS NOT NULL"),
    )
    op.create_index("ledger_entry_of_store", "ledger_entry", ["store_id", "id"])
    op.create_table(
        "money_change",
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("marked_at", MOMENT, server_default=sa.text("now()"), nullable=False),
    )
    op.create_index("money_change_in_order", "money_change", ["marked_at"])
    op.create_table(
        "network_fault",
        sa.Column("network", ID, nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("halted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("network", name="network_fault_pk"),
    )
    op.create_table(
        "outflow",
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("asset_key", sa.Text(), nullable=False),
        sa.Column("block_height", sa.BigInteger(), nullable=False),
        sa.Column("recipient", ID, nullable=False),
        sa.Column("units", sa.Numeric(precision=90, scale=0), nullable=False),
        sa.Column("tx_hash", sa.Text(), nullable=False),
        sa.Column("block_time", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint(
            "payment_id", "network", "asset_key", "block_height", "recipient", name="outflow_pk"
        ),
    )
    op.create_index("outflow_by_height", "outflow", ["network", "block_height"])
    op.create_table(
        "payment",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("livemode", sa.Boolean(), nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("decimals", sa.Integer(), nullable=False),
        sa.Column("tolerance", sa.Numeric(), nullable=False),
        sa.Column("invoice_id", ID, nullable=True),
        sa.Column("customer_id", ID, nullable=True),
        sa.Column("customer_email", sa.Text(), nullable=True),
        sa.Column("description", sa.Text(), nullable=True),
        sa.Column("metadata", sa.JSON(), nullable=True),
        sa.Column("return_url", sa.Text(), nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("expires_at", MOMENT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("closed_reason", sa.Text(), nullable=True),
        sa.Column("closed_at", MOMENT, nullable=True),
        sa.Column("paid_floor", sa.Numeric(), nullable=True),
        sa.Column("shipping", sa.Text(), nullable=False),
        sa.Column("sequence", sa.Integer(), nullable=False),
        sa.Column("event_at", MOMENT, nullable=False),
        sa.Column("choice", sa.JSON(), nullable=True),
        sa.Column("quoted_networks", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("review_at", MOMENT, nullable=True),
        sa.CheckConstraint(
            "(closed_at IS NULL) = (status IN ('PENDING', 'PARTIALLY_FILLED'))",
            name="payment_closed_has_time",
        ),
        sa.CheckConstraint(
            "(closed_reason IS NOT NULL) = (status = 'CANCELLED')",
            name="payment_cancelled_has_reason",
        ),
        sa.CheckConstraint(
            "status IN ('PENDING', 'PARTIALLY_FILLED', 'FILLED', 'OVER_FILLED', "
            "'CANCELLED', 'REPLACED')",
            name="payment_known_status",
        ),
        sa.CheckConstraint(
            "amount > 0 AND tolerance >= 0 AND tolerance < amount", name="payment_sane_amount"
        ),
        sa.PrimaryKeyConstraint("id", name="payment_pk"),
    )
    op.create_index(
        "payment_by_customer",
        "payment",
        ["store_id", "customer_id", "id"],
        postgresql_where=sa.text("customer_id IS NOT NULL"),
    )
    op.create_index(
        "payment_by_email",
        "payment",
        ["store_id", sa.literal_column("lower(customer_email)"), "id"],
        postgresql_where=sa.text("customer_email IS NOT NULL"),
    )
    op.create_index(
        "payment_by_invoice",
        "payment",
        ["store_id", "invoice_id", "id"],
        postgresql_where=sa.text("invoice_id IS NOT NULL"),
    )
    op.create_index("payment_by_status", "payment", ["store_id", "status", "id"])
    op.create_index(
        "payment_not_shipping",
        "payment",
        ["store_id"],
        postgresql_where=sa.text("shipping <> 'go'"),
    )
    op.create_index("payment_of_store", "payment", ["store_id", "id"])
    op.create_index(
        "payment_one_open_per_customer",
        "payment",
        ["store_id", "customer_id"],
        unique=True,
        postgresql_where=sa.text("customer_id IS NOT NULL AND closed_at IS NULL"),
    )
    op.create_index(
        "payment_review_due",
        "payment",
        ["review_at"],
        postgresql_where=sa.text("review_at IS NOT NULL"),
    )
    op.create_table(
        "payout",
        sa.Column("id", ID, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("payment_id", ID, nullable=True),
        sa.Column("network", sa.Text(), nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("usd", sa.Numeric(), nullable=True),
        sa.Column("address", sa.Text(), nullable=True),
        sa.Column("match_key", sa.Text(), nullable=True),
        sa.Column("claim_digest", ID, nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("requested_by", sa.Text(), nullable=False),
        sa.Column("requesters", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("requester_ids", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("approved_by", sa.Text(), nullable=True),
        sa.Column("paid_by", sa.Text(), nullable=True),
        sa.Column("doubted_at_retry", sa.Integer(), nullable=True),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.CheckConstraint(
            "(kind = 'refund') = (payment_id IS NOT NULL)", name="payout_refund_has_payment"
        ),
        sa.CheckConstraint("kind IN ('refund', 'payout')", name="payout_known_kind"),
        sa.CheckConstraint("amount > 0", name="payout_positive"),
        sa.CheckConstraint("approved_by <> ALL(requesters)", name="payout_second_person"),
        sa.PrimaryKeyConstraint("id", name="payout_pk"),
        sa.UniqueConstraint("claim_digest", name="payout_claim_digest_key"),
    )
    op.create_index(
        "payout_of_payment",
        "payout",
        ["payment_id"],
        postgresql_where=sa.text("payment_id IS NOT NULL"),
    )
    op.create_index("payout_of_store", "payout", ["store_id", "kind", "id"])
    op.create_index(
        "payout_open", "payout", ["store_id", "id"], postgresql_where=sa.text("is_open")
    )
    op.create_table(
        "price_history",
        sa.Column("single", sa.Boolean(), server_default="true", nullable=False),
        sa.Column("thinned_until", MOMENT, nullable=False),
        sa.CheckConstraint("single", name="price_history_one_row"),
        sa.PrimaryKeyConstraint("single", name="price_history_pk"),
    )
    op.create_table(
        "process_task",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("instance_id", ID, nullable=True),
        sa.Column("visit", sa.Integer(), nullable=False),
        sa.Column("element", sa.Text(), nullable=True),
        sa.Column("case_id", ID, nullable=True),
        sa.Column("step", sa.Text(), nullable=True),
        sa.Column("arguments", sa.Text(), nullable=True),
        sa.Column("team", sa.Text(), nullable=True),
        sa.Column("escalate_to", sa.Text(), nullable=True),
        sa.Column("assignee_id", ID, nullable=True),
        sa.Column("assignee", sa.Text(), nullable=True),
        sa.Column("instructions", sa.Text(), nullable=True),
        sa.Column("decisions", postgresql.JSONB(astext_type=sa.Text()), nullable=False),
        sa.Column("form", postgresql.JSONB(astext_type=sa.Text()), nullable=False),
        sa.Column("signs", ID, nullable=True),
        sa.Column("about", ID, nullable=True),
        sa.Column("decision", sa.Text(), nullable=True),
        sa.Column("answers", postgresql.JSONB(astext_type=sa.Text()), nullable=True),
        sa.Column("log", postgresql.JSONB(astext_type=sa.Text()), nullable=False),
        sa.Column("due_at", MOMENT, nullable=True),
        sa.Column("is_overdue", sa.Boolean(), nullable=False),
        sa.Column("is_escalated", sa.Boolean(), nullable=False),
        sa.Column("is_held", sa.Boolean(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("ended_at", MOMENT, nullable=True),
        sa.CheckConstraint(
            "(status = 'open') = (ended_at IS NULL)", name="process_task_open_until_ended"
        ),
        sa.CheckConstraint("kind IN ('human', 'automated')", name="process_task_known_kind"),
        sa.CheckConstraint(
            "status IN ('open', 'completed', 'rejected', 'failed', 'withdrawn')",
            name="process_task_known_status",
        ),
        sa.CheckConstraint(
            "(instance_id IS NULL) <> (case_id IS NULL)", name="process_task_one_parent"
        ),
        sa.PrimaryKeyConstraint("id", name="process_task_pk"),
        sa.UniqueConstraint("instance_id", "visit", name="process_task_instance_id_visit_key"),
    )
    op.create_index(
        "process_task_about",
        "process_task",
        ["about"],
        postgresql_where=sa.text("ended_at IS NULL AND about IS NOT NULL"),
    )
    op.create_index("process_task_by_status", "process_task", ["store_id", "status", "kind", "id"])
    op.create_index(
        "process_task_deadline",
        "process_task",
        ["due_at"],
        postgresql_where=sa.text("ended_at IS NULL AND NOT is_overdue AND NOT is_held"),
    )
    op.create_index(
        "process_task_of_case",
        "process_task",
        ["case_id"],
        postgresql_where=sa.text("case_id IS NOT NULL"),
    )
    op.create_index(
        "process_task_of_team",
        "process_task",
        ["store_id", "team", "id"],
        postgresql_where=sa.text("ended_at IS NULL AND team IS NOT NULL"),
    )
    op.create_index(
        "process_task_open",
        "process_task",
        ["store_id", "id"],
        postgresql_where=sa.text("status = 'open'"),
    )
    op.create_index(
        "process_task_overdue",
        "process_task",
        ["store_id", "id"],
        postgresql_where=sa.text("ended_at IS NULL AND is_overdue"),
    )
    op.create_index(
        "process_task_taken",
        "process_task",
        ["assignee_id", "id"],
        postgresql_where=sa.text("ended_at IS NULL AND assignee_id IS NOT NULL"),
    )
    op.create_table(
        "process_timer",
        sa.Column("instance_id", ID, nullable=False),
        sa.Column("visit", sa.Integer(), nullable=False),
        sa.Column("element", sa.Text(), nullable=False),
        sa.Column("due_at", MOMENT, nullable=False),
        sa.Column("is_held", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("instance_id", "visit", "element", name="process_timer_pk"),
    )
    op.create_index(
        "process_timer_due", "process_timer", ["due_at"], postgresql_where=sa.text("NOT is_held")
    )
    op.create_table(
        "process_visit",
        sa.Column("instance_id", ID, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("definition_id", ID, nullable=False),
        sa.Column("version_number", sa.Integer(), nullable=False),
        sa.Column("element", sa.Text(), nullable=True),
        sa.Column("via", sa.Text(), nullable=True),
        sa.Column("entered_at", MOMENT, nullable=False),
        sa.Column("left_at", MOMENT, nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("instance_id", "number", name="process_visit_pk"),
    )
    op.create_index(
        "process_visit_open",
        "process_visit",
        ["definition_id", "version_number", "element", "entered_at"],
        postgresql_where=sa.text("left_at IS NULL"),
    )
    op.create_table(
        "quote",
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("asset", ID, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("expires_at", MOMENT, nullable=False),
        sa.Column("rate", sa.Numeric(), nullable=False),
        sa.Column("usd_rate", sa.Numeric(), nullable=False),
        sa.Column("decimals", sa.Integer(), nullable=False),
        sa.Column("least", sa.Numeric(), nullable=False),
        sa.CheckConstraint("rate > 0 AND usd_rate > 0", name="quote_positive"),
        sa.PrimaryKeyConstraint("payment_id", "asset", "created_at", name="quote_pk"),
    )
    op.create_table(
        "rate",
        sa.Column("symbol", ID, nullable=False),
        sa.Column("since", MOMENT, nullable=False),
        sa.Column("checked_at", MOMENT, nullable=False),
        sa.Column("usd", sa.Numeric(), nullable=False),
        sa.Column("sources", sa.ARRAY(sa.Text()), nullable=False),
        sa.CheckConstraint("usd > 0", name="rate_positive"),
        sa.PrimaryKeyConstraint("symbol", "since", name="rate_pk"),
    )
    op.create_table(
        "reorg_mark",
        sa.Column("network", ID, nullable=False),
        sa.Column("height", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("network", name="reorg_mark_pk"),
    )
    op.create_table(
        "seen_output",
        sa.Column("network", ID, nullable=False),
        sa.Column("id", ID, nullable=False),
        sa.Column("tx_hash", sa.Text(), nullable=False),
        sa.Column("match_key", ID, nullable=False),
        sa.Column("units", sa.Numeric(precision=78, scale=0), nullable=False),
        sa.Column("block_height", sa.BigInteger(), nullable=False),
        sa.Column("block_time", MOMENT, nullable=False),
        sa.Column("read_at", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("network", "id", name="seen_output_pk"),
    )
    op.create_index("seen_output_by_height", "seen_output", ["network", "block_height"])
    op.create_index("seen_output_paying", "seen_output", ["network", "match_key"])
    op.create_table(
        "settlement",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("deposit_id", ID, nullable=False),
        sa.Column("network", sa.Text(), nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("reversed_at", MOMENT, nullable=True),
        sa.Column("retries_used", sa.Integer(), nullable=False),
        sa.CheckConstraint("amount > 0", name="settlement_positive"),
        sa.PrimaryKeyConstraint("id", name="settlement_pk"),
    )
    op.create_index("settlement_of_payment", "settlement", ["payment_id"])
    op.create_index("settlement_of_store", "settlement", ["store_id", "id"])
    op.create_index(
        "settlement_once_per_deposit",
        "settlement",
        ["deposit_id"],
        unique=True,
        postgresql_where=sa.text("reversed_at IS NULL"),
    )
    op.create_table(
        "store",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("livemode", sa.Boolean(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("tolerance_percent", sa.Numeric(), nullable=False),
        sa.Column("tolerance_cap", sa.Numeric(), nullable=True),
        sa.Column("assets", sa.ARRAY(sa.Text()), nullable=True),
        sa.Column("expiry_seconds", sa.Integer(), server_default="3600", nullable=False),
        sa.Column("return_hosts", sa.ARRAY(sa.Text()), server_default="{}", nullable=False),
        sa.Column("colour", sa.Text(), nullable=True),
        sa.Column("support", sa.Text(), nullable=True),
        sa.Column("logo_digest", sa.Text(), nullable=True),
        sa.Column("has_processes", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("address_secret", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.CheckConstraint("tolerance_cap >= 0", name="store_sane_tolerance_cap"),
        sa.CheckConstraint("tolerance_percent BETWEEN 0 AND 50", name="store_sane_tolerance"),
        sa.PrimaryKeyConstraint("id", name="store_pk"),
    )
    op.create_table(
        "sweep_delay",
        sa.Column("wallet_id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("wallet_id", "network", name="sweep_delay_pk"),
    )
    op.create_table(
        "tip",
        sa.Column("network", ID, nullable=False),
        sa.Column("chain_key", sa.Text(), nullable=False),
        sa.Column("height", sa.BigInteger(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("confirmed_height", sa.BigInteger(), nullable=False),
        sa.Column("settled_height", sa.BigInteger(), server_default="-1", nullable=False),
        sa.Column("synced_at", MOMENT, nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("reconciled_key", ID, server_default="", nullable=False),
        sa.Column("restart_height", sa.BigInteger(), nullable=True),
        sa.CheckConstraint("confirmed_height <= height", name="tip_confirmed_is_read"),
        sa.PrimaryKeyConstraint("network", name="tip_pk"),
        sa.UniqueConstraint("chain_key", name="tip_chain_key_key"),
    )
    op.create_table(
        "total_change",
        sa.Column("store_id", ID, nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("created", sa.Integer(), nullable=False),
        sa.Column("quoted", sa.Integer(), nullable=False),
        sa.Column("paid", sa.Integer(), nullable=False),
        sa.Column("usd", sa.Numeric(), nullable=False),
    )
    op.create_table(
        "transaction_check",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("tx_hash", ID, nullable=False),
        sa.Column("payment_id", ID, nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.CheckConstraint(
            "status IN ('pending', 'checked', 'not_found', 'failed')",
            name="transaction_check_known_status",
        ),
        sa.PrimaryKeyConstraint("id", name="transaction_check_pk"),
    )
    op.create_index(
        "transaction_check_pending",
        "transaction_check",
        ["network", "id"],
        postgresql_where=sa.text("status = 'pending'"),
    )
    op.create_table(
        "transfer",
        sa.Column("id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("match_key", ID, nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("asset_key", sa.Text(), nullable=False),
        sa.Column("decimals", sa.Integer(), nullable=False),
        sa.Column("units", sa.Numeric(precision=78, scale=0), nullable=False),
        sa.Column("tx_hash", ID, nullable=True),
        sa.Column("inferred", sa.Boolean(), nullable=False),
        sa.Column("spends", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("maturity", sa.Integer(), nullable=False),
        sa.Column("first_seen_at", MOMENT, nullable=False),
        sa.Column("absent_at", MOMENT, nullable=True),
        sa.Column("sent_at", MOMENT, nullable=False),
        sa.Column("block_hash", sa.Text(), nullable=True),
        sa.Column("block_height", sa.BigInteger(), nullable=True),
        sa.Column("block_time", MOMENT, nullable=True),
        sa.Column("blockless_since", MOMENT, nullable=True),
        sa.Column("lost_height", sa.BigInteger(), nullable=True),
        sa.Column("displaced_height", sa.BigInteger(), nullable=True),
        sa.Column("unknown_since", MOMENT, nullable=True),
        sa.CheckConstraint(
            "num_nulls(block_hash, block_height, block_time) = CASE WHEN blockless_since "
            "IS NULL THEN 0 ELSE 3 END",
            name="transfer_in_a_block_or_not",
        ),
        sa.CheckConstraint("units > 0", name="transfer_positive"),
        sa.PrimaryKeyConstraint("id", name="transfer_pk"),
    )
    op.create_index("transfer_by_hash", "transfer", ["tx_hash"])
    op.create_index("transfer_by_height", "transfer", ["network", "block_height"])
    op.create_index(
        "transfer_maturing", "transfer", ["network"], postgresql_where=sa.text("maturity > 0")
    )
    op.create_index("transfer_of_payment", "transfer", ["payment_id"])
    op.create_table(
        "work",
        sa.Column("id", ID, nullable=False),
        sa.Column("kind", ID, nullable=False),
        sa.Column("lane", ID, nullable=False),
        sa.Column("due_at", MOMENT, server_default=sa.text("now()"), nullable=False),
        sa.Column("scheduled_at", MOMENT, server_default=sa.text("now()"), nullable=False),
        sa.Column("failures", sa.Integer(), server_default="0", nullable=False),
        sa.Column("lease", sa.Uuid(), nullable=True),
        sa.Column("tried_early_at", MOMENT, nullable=True),
        sa.PrimaryKeyConstraint("id", name="work_pk"),
    )
    op.create_index("work_due", "work", ["kind", "lane", "due_at"])
    op.create_table(
        "address_skip",
        sa.Column("counter_id", ID, nullable=False),
        sa.Column("first_index", sa.BigInteger(), nullable=False),
        sa.Column("end_index", sa.BigInteger(), nullable=False),
        sa.Column("made_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(
            ["counter_id"], ["address_counter.id"], name="address_skip_counter_id_fk"
        ),
        sa.PrimaryKeyConstraint("counter_id", "end_index", name="address_skip_pk"),
    )
    op.create_table(
        "api_key",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("digest", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("last_characters", sa.Text(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("revoked_at", MOMENT, nullable=True),
        sa.CheckConstraint("scope IN ('full', 'payments', 'read')", name="api_key_known_scope"),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="api_key_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="api_key_pk"),
        sa.UniqueConstraint("digest", name="api_key_digest_key"),
    )
    op.create_index("api_key_of_store", "api_key", ["store_id"])
    op.create_table(
        "case_file",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("resolution", sa.Text(), nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("updated_at", MOMENT, nullable=False),
        sa.CheckConstraint(
            "(status = 'open') = (resolution IS NULL)", name="case_file_resolved_with_a_reason"
        ),
        sa.CheckConstraint(
            "status IN ('open', 'resolved', 'closed')", name="case_file_known_status"
        ),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="case_file_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="case_file_pk"),
    )
    op.create_index("case_by_status", "case_file", ["store_id", "status", "id"])
    op.create_index("case_of_store", "case_file", ["store_id", "id"])
    op.create_table(
        "decision",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("draft", sa.Text(), nullable=False),
        sa.Column("draft_fingerprint", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("live_version", sa.Integer(), nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("updated_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="decision_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="decision_pk"),
        sa.UniqueConstraint("store_id", "key", name="decision_store_id_key_key"),
    )
    op.create_index("decision_of_store", "decision", ["store_id", "id"])
    op.create_table(
        "endpoint",
        sa.Column("id", ID, nullable=False),
        sa.Column("number", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("events", sa.ARRAY(sa.Text()), nullable=True),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("sealed_secret", sa.Text(), nullable=False),
        sa.Column("sealed_old_secret", sa.Text(), nullable=True),
        sa.Column("old_secret_expires_at", MOMENT, nullable=True),
        sa.Column("failing_since", MOMENT, nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("deleted_at", MOMENT, nullable=True),
        sa.CheckConstraint("format IN ('standard', 'coldtill')", name="endpoint_known_format"),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="endpoint_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="endpoint_pk"),
    )
    op.create_index("endpoint_of_store", "endpoint", ["store_id", "id"])
    op.create_table(
        "follow_up",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("livemode", sa.Boolean(), nullable=False),
        sa.Column("reference_id", ID, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("deposit_id", sa.Text(), nullable=True),
        sa.Column("network", sa.Text(), nullable=True),
        sa.Column("tx_hash", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("resolved_at", MOMENT, nullable=True),
        sa.Column("resolved_by", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.CheckConstraint(
            "status = 'open' OR num_nulls(resolved_at, resolved_by, note) = 0",
            name="follow_up_who_and_why",
        ),
        sa.CheckConstraint(
            "status IN ('open', 'accepted', 'refunded', 'closed')", name="follow_up_known_status"
        ),
        sa.ForeignKeyConstraint(["reference_id"], ["payment.id"], name="follow_up_reference_id_fk"),
        sa.PrimaryKeyConstraint("id", name="follow_up_pk"),
    )
    op.create_index("follow_up_by_status", "follow_up", ["store_id", "status", "id"])
    op.create_index("follow_up_of_payment", "follow_up", ["reference_id"])
    op.create_index("follow_up_of_store", "follow_up", ["store_id", "id"])
    op.create_table(
        "invitation",
        sa.Column("id", ID, nullable=False),
        sa.Column("digest", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("email", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("invited_by", ID, nullable=False),
        sa.Column("expires_at", MOMENT, nullable=False),
        sa.CheckConstraint("role IN ('owner', 'operator', 'viewer')", name="invitation_known_role"),
        sa.ForeignKeyConstraint(["invited_by"], ["account.id"], name="invitation_invited_by_fk"),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="invitation_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="invitation_pk"),
        sa.UniqueConstraint("digest", name="invitation_digest_key"),
    )
    op.create_table(
        "listed_address",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("folded", ID, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("added_by", sa.Text(), nullable=False),
        sa.Column("added_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="listed_address_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="listed_address_pk"),
        sa.UniqueConstraint("store_id", "folded", name="listed_address_store_id_folded_key"),
    )
    op.create_index("listed_address_of_store", "listed_address", ["store_id", "id"])
    op.create_table(
        "membership",
        sa.Column("account_id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.CheckConstraint("role IN ('owner', 'operator', 'viewer')", name="membership_known_role"),
        sa.ForeignKeyConstraint(["account_id"], ["account.id"], name="membership_account_id_fk"),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="membership_store_id_fk"),
        sa.PrimaryKeyConstraint("account_id", "store_id", name="membership_pk"),
    )
    op.create_table(
        "payee",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("network", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("added_by", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="payee_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="payee_pk"),
        sa.UniqueConstraint(
            "store_id", "network", "address", name="payee_store_id_network_address_key"
        ),
    )
    op.create_table(
        "payment_link",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=True),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.CheckConstraint("amount > 0", name="payment_link_positive"),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="payment_link_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="payment_link_pk"),
    )
    op.create_index("payment_link_of_store", "payment_link", ["store_id", "id"])
    op.create_table(
        "payout_limit",
        sa.Column("store_id", ID, nullable=False),
        sa.Column("daily_usd", sa.Numeric(), nullable=False),
        sa.Column("approval_above_usd", sa.Numeric(), nullable=False),
        sa.CheckConstraint("daily_usd >= 0 AND approval_above_usd >= 0", name="payout_limit_sane"),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="payout_limit_store_id_fk"),
        sa.PrimaryKeyConstraint("store_id", name="payout_limit_pk"),
    )
    op.create_table(
        "process_credential",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("header", sa.Text(), nullable=False),
        sa.Column("sealed_value", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="process_credential_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="process_credential_pk"),
        sa.UniqueConstraint(
            "store_id", "origin", "header", name="process_credential_store_id_origin_header_key"
        ),
    )
    op.create_table(
        "process_definition",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), server_default="draft", nullable=False),
        sa.Column("draft", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), server_default="1", nullable=False),
        sa.Column("latest_version", sa.Integer(), nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("updated_at", MOMENT, nullable=False),
        sa.CheckConstraint(
            "status IN ('draft', 'published')", name="process_definition_known_status"
        ),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="process_definition_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="process_definition_pk"),
    )
    op.create_index("process_definition_of_store", "process_definition", ["store_id", "id"])
    op.create_table(
        "process_feed",
        sa.Column("store_id", ID, nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("first_event_id", ID, nullable=False),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="process_feed_store_id_fk"),
        sa.PrimaryKeyConstraint("store_id", name="process_feed_pk"),
    )
    op.create_table(
        "process_team",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("member_ids", sa.ARRAY(sa.Text()), nullable=False),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="process_team_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="process_team_pk"),
        sa.UniqueConstraint("store_id", "name", name="process_team_store_id_name_key"),
    )
    op.create_table(
        "recovery_code",
        sa.Column("account_id", ID, nullable=False),
        sa.Column("digest", ID, nullable=False),
        sa.ForeignKeyConstraint(["account_id"], ["account.id"], name="recovery_code_account_id_fk"),
        sa.PrimaryKeyConstraint("account_id", "digest", name="recovery_code_pk"),
    )
    op.create_table(
        "refund_hold",
        sa.Column("id", ID, nullable=False),
        sa.Column("payment_id", ID, nullable=False),
        sa.Column("network", sa.Text(), nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("amount", sa.Numeric(), nullable=False),
        sa.Column("follow_up_id", ID, nullable=True),
        sa.Column("is_paid", sa.Boolean(), nullable=False),
        sa.CheckConstraint("amount > 0", name="refund_hold_positive"),
        sa.ForeignKeyConstraint(["payment_id"], ["payment.id"], name="refund_hold_payment_id_fk"),
        sa.PrimaryKeyConstraint("id", name="refund_hold_pk"),
        sa.UniqueConstraint("follow_up_id", name="refund_hold_follow_up_id_key"),
    )
    op.create_index("refund_hold_of_payment", "refund_hold", ["payment_id"])
    op.create_table(
        "sign_in",
        sa.Column("id", ID, nullable=False),
        sa.Column("digest", ID, nullable=False),
        sa.Column("account_id", ID, nullable=False),
        sa.Column("awaits_code", sa.Boolean(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("browser", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("expires_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["account_id"], ["account.id"], name="sign_in_account_id_fk"),
        sa.PrimaryKeyConstraint("id", name="sign_in_pk"),
        sa.UniqueConstraint("digest", name="sign_in_digest_key"),
    )
    op.create_index("sign_in_of_account", "sign_in", ["account_id"])
    op.create_table(
        "signer",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=True),
        sa.Column("sealed_key", sa.Text(), nullable=True),
        sa.CheckConstraint("purpose IN ('gas', 'hot')", name="signer_known_purpose"),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="signer_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="signer_pk"),
        sa.UniqueConstraint("store_id", "purpose", name="signer_store_id_purpose_key"),
    )
    op.create_table(
        "standing_alert",
        sa.Column("condition", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("since", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="standing_alert_store_id_fk"),
        sa.PrimaryKeyConstraint("condition", "store_id", name="standing_alert_pk"),
    )
    op.create_table(
        "store_logo",
        sa.Column("store_id", ID, nullable=False),
        sa.Column("image", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="store_logo_store_id_fk"),
        sa.PrimaryKeyConstraint("store_id", name="store_logo_pk"),
    )
    op.create_table(
        "wallet",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("counter_id", ID, nullable=False),
        sa.Column("cancel_payments_at", MOMENT, nullable=True),
        sa.ForeignKeyConstraint(
            ["counter_id"], ["address_counter.id"], name="wallet_counter_id_fk"
        ),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="wallet_store_id_fk"),
        sa.PrimaryKeyConstraint("id", name="wallet_pk"),
        sa.UniqueConstraint(
            "store_id", "scope", "destination", name="wallet_store_id_scope_destination_key"
        ),
    )
    op.create_index(
        "wallet_one_active",
        "wallet",
        ["store_id", "scope"],
        unique=True,
        postgresql_where=sa.text("active"),
    )
    op.create_table(
        "wallet_freeze",
        sa.Column("store_id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("known_until", MOMENT, nullable=False),
        sa.Column("frozen_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["store_id"], ["store.id"], name="wallet_freeze_store_id_fk"),
        sa.PrimaryKeyConstraint("store_id", "network", name="wallet_freeze_pk"),
    )
    op.create_table(
        "case_entry",
        sa.Column("case_id", ID, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.CheckConstraint("kind IN ('note', 'change')", name="case_entry_known_kind"),
        sa.ForeignKeyConstraint(["case_id"], ["case_file.id"], name="case_entry_case_id_fk"),
        sa.PrimaryKeyConstraint("case_id", "position", name="case_entry_pk"),
    )
    op.create_table(
        "case_milestone",
        sa.Column("case_id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("reached_at", MOMENT, nullable=True),
        sa.ForeignKeyConstraint(["case_id"], ["case_file.id"], name="case_milestone_case_id_fk"),
        sa.PrimaryKeyConstraint("case_id", "name", name="case_milestone_pk"),
    )
    op.create_table(
        "case_payment",
        sa.Column("case_id", ID, nullable=False),
        sa.Column("reference_id", ID, nullable=False),
        sa.ForeignKeyConstraint(["case_id"], ["case_file.id"], name="case_payment_case_id_fk"),
        sa.ForeignKeyConstraint(
            ["reference_id"], ["payment.id"], name="case_payment_reference_id_fk"
        ),
        sa.PrimaryKeyConstraint("case_id", "reference_id", name="case_payment_pk"),
    )
    op.create_index("case_of_payment", "case_payment", ["reference_id"])
    op.create_table(
        "decision_version",
        sa.Column("decision_id", ID, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("xml", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("published_by", sa.Text(), nullable=False),
        sa.Column("published_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(
            ["decision_id"], ["decision.id"], name="decision_version_decision_id_fk"
        ),
        sa.PrimaryKeyConstraint("decision_id", "number", name="decision_version_pk"),
    )
    op.create_table(
        "process_subscription",
        sa.Column("definition_id", ID, nullable=False),
        sa.Column("event_type", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("first_event_id", ID, nullable=False),
        sa.ForeignKeyConstraint(
            ["definition_id"],
            ["process_definition.id"],
            name="process_subscription_definition_id_fk",
        ),
        sa.PrimaryKeyConstraint("definition_id", "event_type", name="process_subscription_pk"),
    )
    op.create_index("process_subscription_of_store", "process_subscription", ["store_id"])
    op.create_table(
        "process_version",
        sa.Column("definition_id", ID, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("xml", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("publisher_id", ID, nullable=False),
        sa.Column("published_by", sa.Text(), nullable=False),
        sa.Column("published_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(
            ["definition_id"], ["process_definition.id"], name="process_version_definition_id_fk"
        ),
        sa.PrimaryKeyConstraint("definition_id", "number", name="process_version_pk"),
    )
    op.create_table(
        "sending",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("payout_id", ID, nullable=True),
        sa.Column("payment_id", ID, nullable=True),
        sa.Column("asset", sa.Text(), nullable=True),
        sa.Column("units", sa.Numeric(precision=78, scale=0), nullable=True),
        sa.Column("recipient", sa.Text(), nullable=True),
        sa.Column("signer_id", ID, nullable=True),
        sa.Column("nonce", sa.BigInteger(), nullable=True),
        sa.Column("call", sa.JSON(), nullable=True),
        sa.Column("gas", sa.BigInteger(), nullable=True),
        sa.Column("output_id", ID, nullable=True),
        sa.Column("tx_hash", sa.Text(), nullable=True),
        sa.Column("block_height", sa.BigInteger(), nullable=True),
        sa.Column("arrived_units", sa.Numeric(precision=78, scale=0), nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.CheckConstraint(
            "purpose IN ('deployment', 'sweep', 'refund', 'payout')", name="sending_known_purpose"
        ),
        sa.CheckConstraint(
            "num_nulls(signer_id, nonce, call, gas) IN (0, 4)", name="sending_signed_or_not"
        ),
        sa.ForeignKeyConstraint(["signer_id"], ["signer.id"], name="sending_signer_id_fk"),
        sa.PrimaryKeyConstraint("id", name="sending_pk"),
        sa.UniqueConstraint("network", "output_id", name="sending_network_output_id_key"),
        sa.UniqueConstraint("payout_id", name="sending_payout_id_key"),
        sa.UniqueConstraint(
            "signer_id", "network", "nonce", name="sending_signer_id_network_nonce_key"
        ),
    )
    op.create_index("sending_by_height", "sending", ["network", "block_height"])
    op.create_index(
        "sending_of_store",
        "sending",
        ["store_id", "created_at"],
        postgresql_where=sa.text("units IS NOT NULL"),
    )
    op.create_index(
        "sending_reorged",
        "sending",
        ["store_id"],
        postgresql_where=sa.text("block_height IS NULL AND tx_hash IS NOT NULL"),
    )
    op.create_table(
        "signer_state",
        sa.Column("signer_id", ID, nullable=False),
        sa.Column("network", ID, nullable=False),
        sa.Column("known_nonce", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("seen_nonce", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("frozen", sa.Text(), nullable=True),
        sa.Column("frozen_at", MOMENT, nullable=True),
        sa.Column(
            "usual_fee_units", sa.Numeric(precision=78, scale=0), server_default="0", nullable=False
        ),
        sa.Column("observation", sa.JSON(), nullable=True),
        sa.Column("funds_booked_to", sa.BigInteger(), server_default="-1", nullable=False),
        sa.CheckConstraint(
            "frozen IN ('restored', 'unknown_transactions')", name="signer_state_known_frozen"
        ),
        sa.ForeignKeyConstraint(["signer_id"], ["signer.id"], name="signer_state_signer_id_fk"),
        sa.PrimaryKeyConstraint("signer_id", "network", name="signer_state_pk"),
    )
    op.create_table(
        "wallet_check",
        sa.Column("wallet_id", ID, nullable=False),
        sa.Column("network", sa.Text(), nullable=False),
        sa.Column("is_contract", sa.Boolean(), nullable=False),
        sa.Column("checked_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["wallet_id"], ["wallet.id"], name="wallet_check_wallet_id_fk"),
        sa.PrimaryKeyConstraint("wallet_id", "network", name="wallet_check_pk"),
    )
    op.create_table(
        "wallet_confirmation",
        sa.Column("wallet_id", ID, nullable=False),
        sa.Column("network", sa.Text(), nullable=False),
        sa.Column("confirmed_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(
            ["wallet_id"], ["wallet.id"], name="wallet_confirmation_wallet_id_fk"
        ),
        sa.PrimaryKeyConstraint("wallet_id", "network", name="wallet_confirmation_pk"),
    )
    op.create_table(
        "experiment",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("decision_id", ID, nullable=False),
        sa.Column("version_a", sa.Integer(), nullable=False),
        sa.Column("version_b", sa.Integer(), nullable=False),
        sa.Column("percent_b", sa.Integer(), nullable=False),
        sa.Column("started_by", sa.Text(), nullable=False),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("adopted", sa.Text(), nullable=True),
        sa.Column("adopted_by", sa.Text(), nullable=True),
        sa.Column("adopted_at", MOMENT, nullable=True),
        sa.CheckConstraint("adopted IN ('A', 'B')", name="experiment_known_adopted"),
        sa.CheckConstraint("percent_b BETWEEN 1 AND 99", name="experiment_both_run"),
        sa.ForeignKeyConstraint(
            ["version_a", "decision_id"],
            ["decision_version.number", "decision_version.decision_id"],
            name="experiment_version_a_fk",
        ),
        sa.ForeignKeyConstraint(
            ["version_b", "decision_id"],
            ["decision_version.number", "decision_version.decision_id"],
            name="experiment_version_b_fk",
        ),
        sa.PrimaryKeyConstraint("id", name="experiment_pk"),
    )
    op.create_index("experiment_of_store", "experiment", ["store_id", "id"])
    op.create_index(
        "experiment_running",
        "experiment",
        ["decision_id"],
        unique=True,
        postgresql_where=sa.text("adopted IS NULL"),
    )
    op.create_table(
        "process_instance",
        sa.Column("id", ID, nullable=False),
        sa.Column("store_id", ID, nullable=False),
        sa.Column("definition_id", ID, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("is_switched_off", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("tokens", sa.Text(), nullable=False),
        sa.Column("variables", sa.Text(), nullable=False),
        sa.Column("visits", sa.Integer(), nullable=False),
        sa.Column("starter_id", ID, nullable=True),
        sa.Column("started_by", sa.Text(), nullable=False),
        sa.Column("event_id", ID, nullable=True),
        sa.Column("reference_id", ID, nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("ended_at", MOMENT, nullable=True),
        sa.CheckConstraint(
            "status IN ('running', 'suspended', 'completed', 'cancelled', 'failed')",
            name="process_instance_known_status",
        ),
        sa.ForeignKeyConstraint(
            ["definition_id", "number"],
            ["process_version.definition_id", "process_version.number"],
            name="process_instance_definition_id_fk",
        ),
        sa.PrimaryKeyConstraint("id", name="process_instance_pk"),
        sa.UniqueConstraint(
            "event_id", "definition_id", name="process_instance_event_id_definition_id_key"
        ),
    )
    op.create_index("process_instance_by_status", "process_instance", ["store_id", "status", "id"])
    op.create_index(
        "process_instance_of_payment",
        "process_instance",
        ["reference_id"],
        postgresql_where=sa.text("reference_id IS NOT NULL"),
    )
    op.create_index("process_instance_of_store", "process_instance", ["store_id", "id"])
    op.create_index(
        "process_instance_of_version", "process_instance", ["definition_id", "number", "id"]
    )
    op.create_index(
        "process_instance_unfinished",
        "process_instance",
        ["store_id", "definition_id", "number", "status"],
        postgresql_where=sa.text("status IN ('running', 'suspended')"),
    )
    op.create_table(
        "signed_transaction",
        sa.Column("sending_id", ID, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("raw", sa.Text(), nullable=False),
        sa.Column("fees", sa.JSON(), nullable=False),
        sa.Column("signed_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(
            ["sending_id"], ["sending.id"], name="signed_transaction_sending_id_fk"
        ),
        sa.PrimaryKeyConstraint("sending_id", "number", name="signed_transaction_pk"),
    )
    op.execute("""
        CREATE OR REPLACE FUNCTION refuse_ledger_change() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            RAISE restrict_violation USING message = 'The ledger is changed only by new entries.';
        END $$;

        CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger_entry
        FOR EACH STATEMENT EXECUTE FUNCTION refuse_ledger_change();

        CREATE TRIGGER follows_entries
        BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON ledger_balance
        FOR EACH STATEMENT WHEN (pg_trigger_depth() = 0)
        EXECUTE FUNCTION refuse_ledger_change()
    """)
    op.execute("""
        CREATE OR REPLACE FUNCTION add_to_balances() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO ledger_balance AS kept (store_id, network, asset, account, amount)
            SELECT store_id, network, asset, side.account, sum(side.change)
            FROM added,
                 LATERAL (VALUES (debit, amount), (credit, -amount)) AS side (account, change)
            GROUP BY 1, 2, 3, 4
            ORDER BY 1, 2, 3, 4
            ON CONFLICT (store_id, network, asset, account)
            DO UPDATE SET amount = kept.amount + excluded.amount;
            RETURN NULL;
        END $$;

        CREATE TRIGGER keeps_balances AFTER INSERT ON ledger_entry REFERENCING NEW TABLE AS added
        FOR EACH STATEMENT EXECUTE FUNCTION add_to_balances()
    """)
