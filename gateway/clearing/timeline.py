"""The states that a payment and its money have been through."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from gateway.flows import flows
from gateway.infra.db.unit import Unit
from gateway.payments.rules.model import Payment


class TimelineEntry(Struct):
    id: str
    subject: Annotated[str, Meta(description="The id of the payment, or of what its kind names.")]
    kind: str
    state: str
    sequence: Annotated[int, Meta(description="Counts the subject's own states.")]
    failure_code: str | None
    note: str | None
    created_at: datetime
    through_provider: Annotated[bool, Meta(description="The deposit goes to a provider.")] = False


async def timeline_of(unit: Unit, payment: Payment) -> list[TimelineEntry]:
    """Oldest first. The address is issued with the first quote, so those two share a time."""
    own = [("CREATED", payment.created_at)]
    if payment.payee:
        own.append(("QR_PARSED", payment.created_at))
    for quote in payment.quotes[:1]:
        own += [("PRICE_LOCKED", quote.created_at), ("PAYMENT_PENDING", quote.created_at)]
    entries = [
        TimelineEntry(
            f"{payment.id}_{number}", payment.id, "payment", state, number, None, None, at
        )
        for number, (state, at) in enumerate(own, 1)
    ]
    sql = "SELECT id FROM flow WHERE payment_id = %(id)s AND kind = ANY(%(kinds)s)"
    kinds = ["signature", "settlement", "refund"]
    found = await flows.load(unit, await unit.column(str, sql, id=payment.id, kinds=kinds))
    for event in sorted(await flows.history(unit, found), key=lambda each: each.created_at):
        flow = found[event.flow_id]
        entries.append(
            TimelineEntry(
                id=f"{flow.id}_{event.sequence}",
                subject=flow.id,
                kind=flow.kind,
                state=event.state,
                sequence=event.sequence,
                failure_code=flow.failure_code if event.state == flow.state else None,
                note=event.note,
                created_at=event.created_at,
                through_provider=flow.data.get("to_provider", False),
            )
        )
    return entries
