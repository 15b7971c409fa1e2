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


async def drop_marks(unit: Unit, payment_id: str) -> None:
    await unit.begin()
    await unit.execute("DELETE FROM chain_change WHERE payment_id = %(id)s", id=payment_id)


async def change_and_mark(unit: Unit, ctes: str, /, **params: object) -> None:
    """Runs CTEs of which one, named `changed`, gives the `payment_id`s to mark."""
    marked = await unit.execute(
        f"WITH {ctes} INSERT INTO chain_change SELECT DISTINCT payment_id FROM changed", **params
    )
    if marked:
        unit.wakes.add(REVIEW)
