"""The settlement object, as the API and the webhooks show it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from gateway.clearing.settlements.lots import SwapObject
from gateway.infra.db.unit import Unit, as_json
from gateway.payments.records.view import Amount

SettlementState = Literal["ASSET_RECEIVED", "CLEARING", "SETTLING", "SETTLED", "SUCCESS", "FAILED"]


class SettlementObject(Struct):
    id: str
    livemode: bool
    reference_id: str
    deposit_id: str
    network: str
    asset: str
    amount: Amount
    state: SettlementState
    sequence: int
    failure_code: str | None
    detail: Annotated[str | None, Meta(description="What it waits for, or why it failed.")]
    tx_hash: Annotated[str | None, Meta(description="What brought it to the cold wallet.")]
    swap: Annotated[SwapObject | None, Meta(description="Set once a converter has paid it on.")]
    created_at: datetime
    reversed_at: datetime | None


class _Owned(Struct):
    store_id: str
    shown: SettlementObject


async def by_ids(unit: Unit, ids: Sequence[str]) -> list[tuple[str, SettlementObject]]:
    """Each with its store's id, in the order given."""
    found = await unit.rows(
        _Owned,
        """
        SELECT shown.store_id, shown
        FROM json_array_elements_text(%(ids)s) AS wanted (id), LATERAL (
            SELECT id, flow.store_id, livemode, flow.payment_id AS reference_id, deposit_id,
                   network, asset, trim_scale(amount)::text AS amount, state, version AS sequence,
                   failure_code, note AS detail, data ->> 'tx_hash' AS tx_hash, created_at,
                   data -> 'swap' AS swap, reversed_at
            FROM settlement JOIN flow USING (id)
            WHERE id = wanted.id
            OFFSET 0
        ) AS shown
        """,
        ids=as_json(ids),
    )
    return [(each.store_id, each.shown) for each in found]
