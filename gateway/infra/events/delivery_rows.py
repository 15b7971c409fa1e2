"""Every change to a delivery after the outbox has made it. `webhooks` decides on them."""

from gateway.infra.db.unit import Unit, Write

ATTEMPTS = Write(
    "attempts",
    """
    new_attempt AS (
        INSERT INTO delivery_attempt
        SELECT * FROM json_populate_recordset(NULL::delivery_attempt, %(attempts)s)
    )
    """,
)

ENDINGS = Write(
    "endings",
    """
    ending AS (SELECT * FROM json_to_recordset(%(endings)s) AS given (id text, status text)),
    ended_delivery AS (
        UPDATE delivery SET status = ending.status
        FROM ending
        WHERE delivery.id = ending.id AND delivery.id = ANY(ARRAY(SELECT id FROM ending))
    )
    """,
)

NEEDLESS = Write(
    "needless",
    """
    needless_delivery AS (
        DELETE FROM delivery WHERE id = ANY(ARRAY(SELECT json_array_elements_text(%(needless)s)))
    )
    """,
)

# Follows a CTE named `refused`, which has their ids.
REOPEN_THE_REFUSED = """
    reopened AS (
        UPDATE delivery SET status = 'pending'
        WHERE id = ANY(ARRAY(SELECT id FROM refused)) AND status = 'failed'
    )
"""


async def reopen(unit: Unit, delivery_id: str) -> None:
    await unit.execute("UPDATE delivery SET status = 'pending' WHERE id = %(id)s", id=delivery_id)
