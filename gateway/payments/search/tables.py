from sqlalchemy import ARRAY, Index, Integer, LargeBinary, Table, Text

from gateway.infra.db.schema import Id, after_tables, metadata, required

# Text that is not in a sheet yet. Writing a row here is all that a request does for search.
search_entry = Table(
    "search_entry",
    metadata,
    required("store_id", Id),
    required("payment_id", Id),
    required("text", Id),
    Index("search_entry_of_store", "store_id", "payment_id"),
)

search_sheet = Table(
    "search_sheet",
    metadata,
    required("store_id", Id, primary_key=True),
    required("number", Integer, primary_key=True),
    required("oldest_id", Id),
    # In this sheet and all before it.
    required("newest_id", Id),
    required("payment_ids", ARRAY(Text)),
    required("texts", ARRAY(Text)),
    Index("search_sheet_ages", "store_id", "number", "oldest_id"),
)

search_volume = Table(
    "search_volume",
    metadata,
    required("store_id", Id, primary_key=True),
    required("first_sheet", Integer, primary_key=True),
    # The bytes in each row of `bits`, which has a bit for each sheet.
    required("width", Integer),
    required("bits", LargeBinary),
)

# Uncompressed, so that a search reads only the rows that it asks for.
after_tables("ALTER TABLE search_volume ALTER bits SET STORAGE EXTERNAL")

after_tables(r"""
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
        SELECT store_id, id, NEW.tx_hash FROM payment
        WHERE id = coalesce(NEW.assigned_to, NEW.payment_id);
        RETURN NULL;
    END $$;

    CREATE TRIGGER is_searched
    AFTER INSERT OR UPDATE OF payment_id, assigned_to, tx_hash ON transfer
    FOR EACH ROW WHEN (NEW.tx_hash IS NOT NULL) EXECUTE FUNCTION enter_hash()
""")
