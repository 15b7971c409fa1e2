"""The filtered list of refunds and payouts."""

from collections.abc import Sequence

from gateway.clearing.payouts.model import AWAITING_WALLET, PREFIXES, Kind, Payout
from gateway.clearing.payouts.tables import payout
from gateway.infra.db.listing import Listing
from gateway.infra.db.unit import Unit

_PAYOUTS = Listing(Payout, payout, filters={"only_open": payout.c.is_open})


async def newest_payouts(
    unit: Unit,
    store_id: str,
    kinds: Sequence[Kind],
    after: str | None,
    limit: int,
    payment_id: str | None = None,
    only_open: bool = False,
) -> list[Payout]:
    """An id is its prefix and then its time, so ids are compared without the prefix."""
    filters = {"payment_id": payment_id or None, "only_open": only_open}
    found = []
    for kind in kinds:
        cursor = after and f"{PREFIXES[kind]}_{after[4:]}"
        found += await _PAYOUTS.page(unit, store_id, cursor, limit, kind=kind, **filters)
    return sorted(found, key=lambda each: each.id[4:], reverse=True)[:limit]


async def awaiting_wallet(unit: Unit, store_id: str, network: str) -> list[Payout]:
    """Oldest first."""
    sql = """
        SELECT {fields} FROM payout
        WHERE store_id = %(store_id)s AND network = %(network)s AND is_open
          AND (SELECT state FROM flow WHERE id = payout.id) = %(state)s
        ORDER BY substr(id, 5)
    """
    return await unit.rows(Payout, sql, store_id=store_id, network=network, state=AWAITING_WALLET)
