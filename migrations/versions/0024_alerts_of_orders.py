"""An alert links to the payment that it is about."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.add_column("alert", sa.Column("payment_id", sa.Text(collation="C")))
    # Those of the first release have no link, but their events say what they were about.
    op.execute(
        """
        UPDATE alert
        SET payment_id = payment.id,
            link = coalesce(link, '/dashboard/' || alert.store_id || '/payments/' || payment.id)
        FROM event, payment
        WHERE event.id = alert.id AND payment.id = event.body::json ->> 'payment_id'
        """
    )
