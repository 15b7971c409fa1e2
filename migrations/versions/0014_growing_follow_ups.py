"""A payment has one open follow-up for each reason, worked out from its money and refunds."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

# One without a deposit was opened at the close, about the timely deposits that no other names.
NOTE_WHAT_IS_SETTLED = """
    UPDATE follow_up SET settled = (
        SELECT coalesce(json_object_agg(deposit.id, deposit.amount::text), '{}') FROM deposit
        WHERE deposit.payment_id = follow_up.reference_id AND deposit.noted AND coalesce(
            deposit.id = follow_up.deposit_id,
            NOT deposit.late AND deposit.excluded IS NULL AND deposit.id NOT IN (
                SELECT deposit_id FROM follow_up AS other
                WHERE other.reference_id = follow_up.reference_id AND deposit_id IS NOT NULL
                  AND other.resolved_by IS DISTINCT FROM 'gateway'
            )
        )
    )
    WHERE status <> 'open' AND resolved_by <> 'gateway'
"""

NOTE_WHAT_REFUNDS_MEANT = """
    UPDATE refund_hold AS hold
    SET seen_amount = (SELECT amount FROM follow_up WHERE id = hold.follow_up_id),
        out_of = (
            SELECT sum(deposit.amount) FROM deposit JOIN flow ON flow.id = hold.id
            WHERE (deposit.payment_id, deposit.network, deposit.asset)
                = (hold.payment_id, hold.network, hold.asset)
              AND deposit.noted AND deposit.first_seen_at <= flow.created_at
              AND deposit.excluded IS DISTINCT FROM 'predates_payment'
              AND deposit.amount * deposit.usd_rate >= 0.01
        )
"""

# The oldest takes in the others, which stay on record. Their events withdraw their tasks.
MERGE = """
    WITH open_one AS (
        SELECT id, min(id) OVER alike AS oldest, sum(amount) OVER alike AS total FROM follow_up
        WHERE status = 'open'
        WINDOW alike AS (PARTITION BY reference_id, reason)
    ),
    grown AS (
        UPDATE follow_up SET amount = total, outstanding_amount = total
        FROM open_one WHERE follow_up.id = open_one.id AND open_one.id = oldest
    ),
    moved_refund AS (
        UPDATE refund_hold SET follow_up_id = oldest, seen_amount = NULL
        FROM open_one WHERE follow_up_id = open_one.id AND open_one.id <> oldest
    ),
    merged AS (
        UPDATE follow_up
        SET status = 'closed', resolved_at = now(), resolved_by = 'gateway',
            note = 'Merged into ' || oldest || '.'
        FROM open_one WHERE follow_up.id = open_one.id AND open_one.id <> oldest
        RETURNING follow_up.*
    )
    INSERT INTO event (id, store_id, type, payment_id, body)
    SELECT body.event_id, store_id, body.event, merged.reference_id, row_to_json(body)::text
    FROM merged,
    LATERAL (SELECT floor(extract(epoch FROM now()) * 1000)::bigint AS ms) AS moment,
    LATERAL (
        SELECT id, livemode, reference_id, reason, amount::text, outstanding_amount::text,
               missing_amount::text, can_accept, currency, deposit_id, network, tx_hash, status,
               created_at, resolved_at, resolved_by, note
    ) AS shown,
    LATERAL (
        SELECT 'follow_up.resolved' AS event,
               'evt_' || lpad(to_hex(ms * 1000), 15, '0') || right(merged.id, 28) AS event_id,
               ms / 1000 AS timestamp, ms AS timestamp_ms, merged.livemode, merged.reference_id,
               shown AS follow_up
    ) AS body
"""

# The worker then takes account of their refunds, and lists money in a switched-off asset.
REVIEW = """
    INSERT INTO chain_change (payment_id)
    SELECT reference_id FROM follow_up WHERE status = 'open'
    UNION
    SELECT payment.id FROM transfer JOIN payment ON payment.id = transfer.payment_id
    WHERE NOT EXISTS (
        SELECT FROM deposit
        WHERE (deposit.payment_id, deposit.network, deposit.asset)
            = (transfer.payment_id, transfer.network, transfer.asset)
    )
"""

# The late-or-short template went by what had arrived, and did not say what was missing.
ARRIVED = "{{ follow_up.amount }} {{ follow_up.currency }} arrived {{ follow_up.reason }}."
TEMPLATE = {
    "old_inputs": "{amount: follow_up.amount, currency: follow_up.currency}",
    "new_inputs": "{amount: if follow_up.can_accept then follow_up.missing_amount "
    "else follow_up.amount, currency: follow_up.currency}",
    "old_words": ARRIVED,
    "new_words": ARRIVED + " {{ follow_up.missing_amount }} {{ follow_up.currency }} is missing.",
}


def _mended(column: str) -> str:
    return f"replace(replace({column}, :old_inputs, :new_inputs), :old_words, :new_words)"


def _fingerprint(column: str) -> str:
    return f"encode(sha256(convert_to({_mended(column)}, 'UTF8')), 'hex')"


def _is_old_template(column: str) -> str:
    return f"""strpos({column}, :old_inputs) > 0 AND strpos({column}, '"late_or_short"') > 0"""


PUBLISH_MENDED_TEMPLATES = f"""
    WITH published AS (
        INSERT INTO process_version (
            definition_id, number, xml, fingerprint, model, publisher_id, published_by, published_at
        )
        SELECT definition_id, number + 1, {_mended("xml")}, {_fingerprint("xml")},
               {_mended("model")}, publisher_id, published_by, now()
        FROM process_version
        JOIN process_definition ON id = definition_id AND latest_version = number
        WHERE {_is_old_template("xml")}
        RETURNING definition_id, number
    )
    UPDATE process_definition SET latest_version = number FROM published WHERE id = definition_id
"""
MEND_DRAFTS = f"""
    UPDATE process_definition
    SET draft = {_mended("draft")}, fingerprint = {_fingerprint("draft")}, revision = revision + 1
    WHERE {_is_old_template("draft")}
"""


def upgrade() -> None:
    for column in (
        sa.Column("shown_amount", sa.Numeric(), nullable=False, server_default="0"),
        sa.Column("outstanding_amount", sa.Numeric(), nullable=False, server_default="0"),
        sa.Column("missing_amount", sa.Numeric(), nullable=False, server_default="0"),
        sa.Column("can_accept", sa.Boolean(), nullable=False, server_default="false"),
        sa.Column("settled", sa.JSON(), nullable=False, server_default="{}"),
    ):
        op.add_column("follow_up", column)
    for name in ("out_of", "seen_amount"):
        op.add_column("refund_hold", sa.Column(name, sa.Numeric(), nullable=True))
    op.drop_constraint("refund_hold_follow_up_id_key", "refund_hold")

    op.execute("UPDATE follow_up SET shown_amount = amount")
    for statement in (NOTE_WHAT_IS_SETTLED, NOTE_WHAT_REFUNDS_MEANT, MERGE, REVIEW):
        op.execute(statement)
    op.create_index(
        "follow_up_one_open_per_reason",
        "follow_up",
        ["reason", "reference_id"],
        unique=True,
        postgresql_where=sa.text("status = 'open'"),
    )
    for statement in (PUBLISH_MENDED_TEMPLATES, MEND_DRAFTS):
        op.execute(sa.text(statement).bindparams(**TEMPLATE))
