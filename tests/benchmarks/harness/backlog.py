"""Deliveries that have piled up for one endpoint."""

import psycopg

# The store's latest payments, each as if it had just been paid.
PILE_UP = """
    WITH added AS (
        INSERT INTO delivery (
            id, store_id, endpoint_id, event_id, event_type, payment_id, format, brief, says_paid
        )
        SELECT 'dlv' || substr(event.id, 4) || 'f' || to_hex(copy), store_id, %(endpoint)s,
               event.id, 'payment.filled', payment_id, 'standard', false, true
        FROM (SELECT * FROM event ORDER BY id DESC LIMIT %(count)s) AS event,
             generate_series(1, %(copies)s) AS copy
        LIMIT %(count)s
        RETURNING id
    )
    INSERT INTO work (kind, lane, id) SELECT 'delivery', %(endpoint)s, id FROM added
"""


def add_backlog(stage, url, count):
    """A store with too few events gets several deliveries of each."""
    endpoint = stage.shop.post("/webhook-endpoint", url=url)
    with psycopg.connect(stage.gateway.database_url, autocommit=True) as connection:
        (events,) = connection.execute("SELECT count(*) FROM event").fetchone()
        values = {"endpoint": endpoint["id"], "count": count, "copies": count // events + 1}
        assert connection.execute(PILE_UP, values).rowcount == count
        connection.execute("VACUUM ANALYZE delivery, work")
    return endpoint
