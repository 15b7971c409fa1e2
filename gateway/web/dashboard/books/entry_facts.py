"""What a ledger entry was for: its order, or its payee."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.infra.db.unit import Unit, as_json
from gateway.ledger.model import Entry


class EntryFacts(Struct):
    invoice_id: str | None
    description: str | None
    # A refund's too.
    payout_id: str | None
    # Its name in the address book.
    payee: str | None
    payee_address: str | None
    note: str | None


class _Payout(Struct):
    sending_id: str
    id: str | None = None
    payment_id: str | None = None
    payee: str | None = None
    address: str | None = None
    note: str | None = None


class _Order(Struct):
    id: str
    invoice_id: str | None = None
    description: str | None = None


_NO_PAYOUT, _NO_ORDER = _Payout(""), _Order("")


async def facts_of(unit: Unit, entries: Sequence[Entry]) -> dict[str, EntryFacts]:
    """The subject of what a transaction paid, and of its fees, begins with that one's id."""
    sending_ids = [each.subject.partition(":")[0] for each in entries]
    sent_by = await _payouts_sent_by(unit, sending_ids)
    payouts = [sent_by.get(each, _NO_PAYOUT) for each in sending_ids]
    payment_ids = [
        entry.payment_id or payout.payment_id or ""
        for entry, payout in zip(entries, payouts, strict=True)
    ]
    found = await _orders(unit, payment_ids)
    orders = [found.get(each, _NO_ORDER) for each in payment_ids]
    return {
        entry.id: EntryFacts(
            order.invoice_id, order.description, paid.id, paid.payee, paid.address, paid.note
        )
        for entry, order, paid in zip(entries, orders, payouts, strict=True)
    }


async def _payouts_sent_by(unit: Unit, sending_ids: Sequence[str]) -> dict[str, _Payout]:
    found = await unit.rows(
        _Payout,
        """
        SELECT sending.id AS sending_id, paid.*
        FROM sending, LATERAL (
            SELECT id, payment_id, address, note,
                   (SELECT label FROM payee
                    WHERE (store_id, network, address)
                          = (payout.store_id, payout.network, payout.address)) AS payee
            FROM payout WHERE id = sending.payout_id
            OFFSET 0
        ) AS paid
        WHERE sending.id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
        """,
        ids=as_json(sending_ids),
    )
    return {each.sending_id: each for each in found}


async def _orders(unit: Unit, payment_ids: Sequence[str]) -> dict[str, _Order]:
    found = await unit.rows(
        _Order,
        """
        SELECT {fields} FROM payment
        WHERE id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
        """,
        ids=as_json(set(payment_ids)),
    )
    return {each.id: each for each in found}
