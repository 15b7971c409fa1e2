"""The marks that a watcher leaves on payments whose facts have changed."""

from gateway.infra.database import Unit

REVIEW = "review"


async def take_changed_payments(unit: Unit, count: int) -> list[str]:
    """The marks come back if the unit fails."""
    await unit.begin()
    return await unit.column(
        str,
        """
        DELETE FROM chain_change
        WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM chain_change ORDER BY payment_id LIMIT %(count)s FOR UPDATE SKIP LOCKED
        ))
        RETURNING payment_id
        """,
        count=count,
    )
