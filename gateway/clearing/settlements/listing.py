"""The filtered list of settlements."""

from gateway.clearing.settlements.tables import settlement
from gateway.clearing.settlements.view import SettlementObject, by_ids
from gateway.infra.db.listing import Id, Listing
from gateway.infra.db.unit import Unit

_SETTLEMENTS = Listing(Id, settlement)


async def newest_settlements(
    unit: Unit, store_id: str, payment_id: str | None, after: str | None, limit: int
) -> list[SettlementObject]:
    found = await _SETTLEMENTS.page(unit, store_id, after, limit, payment_id=payment_id or None)
    return [shown for _, shown in await by_ids(unit, [each.id for each in found])]
