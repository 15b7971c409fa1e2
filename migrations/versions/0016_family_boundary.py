"""Only a network's family reads what is signed there, or knows how an address is spelt."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.execute(
        """
        ALTER TABLE sending DROP CONSTRAINT sending_signed_or_not;
        UPDATE sending SET call = (call::jsonb || jsonb_build_object('gas', gas))::json
        WHERE gas IS NOT NULL;
        ALTER TABLE sending DROP COLUMN gas;
        ALTER TABLE sending RENAME nonce TO serial;
        ALTER TABLE sending RENAME CONSTRAINT sending_signer_id_network_nonce_key
            TO sending_signer_id_network_serial_key;
        ALTER TABLE sending ADD CONSTRAINT sending_signed_or_not
            CHECK (num_nulls(signer_id, serial, call) IN (0, 3));

        ALTER TABLE signer_state RENAME known_nonce TO known_serial;
        ALTER TABLE signer_state RENAME seen_nonce TO seen_serial;
        UPDATE signer_state
        SET observation = (observation::jsonb - 'nonce' - 'earlier_nonces' || jsonb_build_object(
            'serial', observation -> 'nonce',
            'earlier_serials', coalesce(observation -> 'earlier_nonces', '{}')
        ))::json
        WHERE json_typeof(observation) = 'object'
        """
    )
    for table in ("wallet", "signer"):
        op.add_column(table, sa.Column("watched_as", sa.Text(collation="C")))
    op.execute(
        """
        UPDATE signer SET watched_as = lower(address);
        UPDATE wallet
        SET watched_as = CASE scope WHEN 'evm' THEN lower(destination) ELSE destination END
        """
    )
    op.alter_column("wallet", "watched_as", nullable=False)
