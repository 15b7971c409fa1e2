"""A restore can forget that a code's money was accepted, and so that its payee was paid.

Such a payment is not refunded until an inquiry has the provider's word that it pays nobody for it.
"""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from gateway.chain.changes import pass_on_marks
from gateway.core.ids import new_id
from gateway.flows import flows
from gateway.flows.model import SUCCESS, Flow
from gateway.infra.db.unit import Unit
from gateway.payments.rules.model import Payment

KIND = "provider_inquiry"
ASKING = "ASKING"
IN_DOUBT = "The gateway was restored, and the provider has yet to rule out that it paid the payee."


class _Restored(Struct):
    id: str
    store_id: str
    livemode: bool
    provider_id: str
    restored_at: datetime
    # Of its inquiry since the last restore.
    state: str | None


async def _restored(unit: Unit, payment_ids: Collection[str]) -> list[_Restored]:
    sql = """
        SELECT payment.id, payment.store_id, payment.livemode, provider_id, restored_at, state
        FROM payment
        JOIN installation ON payment.created_at < restored_at
        LEFT JOIN flow ON payment_id = payment.id AND kind = %(kind)s
                      AND flow.created_at >= restored_at
        WHERE payment.id = ANY(%(ids)s) AND payee IS NOT NULL AND paid_floor IS NULL
    """
    return await unit.rows(_Restored, sql, ids=list(payment_ids), kind=KIND) if payment_ids else []


async def is_in_doubt(unit: Unit, payment: Payment) -> bool:
    found = await _restored(unit, [payment.id] if payment.payee else [])
    return any(each.state != SUCCESS for each in found)


async def start_inquiries(unit: Unit, payment_ids: Collection[str], now: datetime) -> None:
    """For payments that have closed unpaid with money. The caller has locked that."""
    for each in await _restored(unit, payment_ids):
        if each.state is None:
            flow = Flow(
                id=new_id("piq", now),
                kind=KIND,
                lane=f"provider {each.provider_id}",
                store_id=each.store_id,
                livemode=each.livemode,
                payment_id=each.id,
                data={"provider_id": each.provider_id},
                state=ASKING,
                # This host's clock may be behind that of the one that restored.
                created_at=max(now, each.restored_at),
                changed_at=now,
            )
            flows.start(unit, flow)


async def inquire_after_restore(unit: Unit) -> None:
    """Money that the backup already had would not be looked at again."""
    sql = "SELECT id FROM payment WHERE payee IS NOT NULL AND paid_floor IS NULL"
    pass_on_marks(unit, await unit.column(str, sql))
