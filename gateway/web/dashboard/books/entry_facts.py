"""What a ledger entry was for: its order, or its payee."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.infra.db.database import Unit, as_json
from gateway.ledger.model import Entry


class EntryFacts(Struct):
    id: str
    invoice_id: str | None
    description: str | None
    # A refund's too.
    payout_id: str | None
    # Its name in the address book.
    payee: str | None
    payee_address: str | None
    note: str | None


async def facts_of(unit: Unit, entries: Sequence[Entry]) -> dict[str, EntryFacts]:
    """The subject of what a transaction paid, and of its fees, begins with that one's id."""
    asked = [
        {"id": each.id, "payment_id": each.payment_id, "sending_id": each.subject.partition(":")[0]}
        for each in entries
    ]
    found = await unit.rows(
        EntryFacts,
        """
        SELECT asked.id, invoice_id, description, payout_id, payee, payee_address, note
        FROM json_to_recordset(%(asked)s) AS asked (id text, payment_id text, sending_id text)
        LEFT JOIN LATERAL (
            SELECT payout.id AS payout_id, payout.payment_id, payout.address AS payee_address, note,
                   (SELECT label FROM payee
                    WHERE (store_id, network, address)
                          = (payout.store_id, payout.network, payout.address)) AS payee
            FROM sending JOIN payout ON payout.id = payout_id
            WHERE sending.id = sending_id
            LIMIT 1
        ) AS paid ON true
        LEFT JOIN LATERAL (
            SELECT invoice_id, description FROM payment
            WHERE id = coalesce(asked.payment_id, paid.payment_id)
            LIMIT 1
        ) AS ordered ON true
        """,
        asked=as_json(asked),
    )
    return {each.id: each for each in found}
