"""What waits in a store's converters and why, and asking for it to move on."""

from decimal import Decimal

from msgspec import Struct

from gateway.infra.db.unit import Unit


class Waiting(Struct):
    network: str
    asset: str
    amount: Decimal
    code: str
    detail: str


async def waiting(unit: Unit, store_id: str) -> list[Waiting]:
    return await unit.rows(
        Waiting,
        """
        SELECT network, asset, sum(amount) AS amount, code, detail
        FROM conversion JOIN lot USING (wallet_id, network, asset, store_id)
        WHERE store_id = %(id)s AND is_open
        GROUP BY network, asset, code, detail
        ORDER BY network, asset
        """,
        id=store_id,
    )


async def hurry(unit: Unit, store_id: str, network: str) -> int:
    """As a sweep that is asked for, it then sets the fee cap aside."""
    return await unit.execute(
        """
        UPDATE conversion SET is_requested = true, tries = 0, due_at = now()
        WHERE store_id = %(id)s AND network = %(network)s
        """,
        id=store_id,
        network=network,
    )
