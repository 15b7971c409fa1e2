"""A hash finds the payment that its money was assigned to, as well."""

from alembic import op

revision = "0026"
down_revision = "0025"

_TRIGGER = """
    DROP TRIGGER is_searched ON transfer;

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
"""


def upgrade() -> None:
    op.execute(_TRIGGER)
