"""Search finds any part of a payment's text. The worker packs what is entered here."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"

_ID = sa.Text(collation="C")

_TRIGGERS = r"""
    CREATE OR REPLACE FUNCTION enter_payments() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO search_entry (store_id, payment_id, text)
        SELECT store_id, id, concat_ws(
            chr(10), invoice_id, customer_id, customer_email,
            regexp_replace(description, '\s+', ' ', 'g')
        )
        FROM added;
        RETURN NULL;
    END $$;

    CREATE TRIGGER is_searched AFTER INSERT ON payment REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION enter_payments();

    CREATE OR REPLACE FUNCTION enter_addresses() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO search_entry (store_id, payment_id, text)
        SELECT store_id, payment_id, address
        FROM added, LATERAL (SELECT store_id FROM payment WHERE id = payment_id OFFSET 0) AS its;
        RETURN NULL;
    END $$;

    CREATE TRIGGER is_searched AFTER INSERT ON deposit_address REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION enter_addresses();

    CREATE OR REPLACE FUNCTION enter_hash() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO search_entry (store_id, payment_id, text)
        SELECT store_id, id, NEW.tx_hash FROM payment WHERE id = NEW.payment_id;
        RETURN NULL;
    END $$;

    CREATE TRIGGER is_searched AFTER INSERT OR UPDATE OF payment_id, tx_hash ON transfer
    FOR EACH ROW WHEN (NEW.tx_hash IS NOT NULL) EXECUTE FUNCTION enter_hash()
"""

_ENTER_ALL = r"""
    INSERT INTO search_entry (store_id, payment_id, text)
    SELECT store_id, id, concat_ws(
        chr(10), invoice_id, customer_id, customer_email,
        regexp_replace(description, '\s+', ' ', 'g')
    )
    FROM payment
    UNION ALL
    SELECT store_id, id, address FROM deposit_address JOIN payment ON id = payment_id
    UNION ALL
    SELECT store_id, payment_id, tx_hash FROM transfer JOIN payment ON payment.id = payment_id
    WHERE tx_hash IS NOT NULL
"""


def upgrade() -> None:
    op.create_table(
        "search_entry",
        sa.Column("store_id", _ID, nullable=False),
        sa.Column("payment_id", _ID, nullable=False),
        sa.Column("text", _ID, nullable=False),
    )
    op.execute(_ENTER_ALL)
    op.create_index("search_entry_of_store", "search_entry", ["store_id", "payment_id"])
    op.create_table(
        "search_sheet",
        sa.Column("store_id", _ID, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("oldest_id", _ID, nullable=False),
        sa.Column("newest_id", _ID, nullable=False),
        sa.Column("payment_ids", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("texts", sa.ARRAY(sa.Text()), nullable=False),
        sa.PrimaryKeyConstraint("store_id", "number", name="search_sheet_pk"),
    )
    op.create_table(
        "search_volume",
        sa.Column("store_id", _ID, nullable=False),
        sa.Column("first_sheet", sa.Integer(), nullable=False),
        sa.Column("width", sa.Integer(), nullable=False),
        sa.Column("bits", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("store_id", "first_sheet", name="search_volume_pk"),
    )
    op.execute("ALTER TABLE search_volume ALTER bits SET STORAGE EXTERNAL")
    op.execute(_TRIGGERS)
    op.drop_index("payment_by_email")
    op.drop_index("deposit_address_text")
