"""Money that is no payment's: it matched none at a shared address, or a restore lost its own."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from gateway.chain.addresses import UNMATCHED
from gateway.core.errors import Conflict, NotFound
from gateway.core.money import from_base_units, plain
from gateway.infra.db.unit import Unit
from gateway.networks.catalog import Catalog
from gateway.networks.families import spellings_of
from gateway.payments.follow_ups.likely_payments import LikelyPayment, likely_payments
from gateway.payments.records.view import Amount
from gateway.stores.stores import Store

Decision = Literal["open", "assigned", "dismissed"]

# A row for each store that it may be meant for: several can have had one shared address by then.
# Money that has no block, yet or any more, is left out.
UNMATCHED_TRANSFERS = f"""
    SELECT transfer.*, issued.address, issued.index, wallet.store_id, wallet.counter_id,
           wallet.id = issued.wallet_id AS is_in_its_books,
           CASE WHEN assigned_to IS NOT NULL THEN 'assigned'
                WHEN EXISTS (
                    SELECT FROM dismissal
                    WHERE store_id = wallet.store_id AND transfer_id = transfer.id OFFSET 0
                ) THEN 'dismissed'
                ELSE 'open' END AS decision
    FROM transfer, LATERAL (
        SELECT address, index, wallet_id FROM deposit_address
        WHERE payment_id = transfer.payment_id OFFSET 0
    ) AS issued, LATERAL (
        SELECT id, store_id, counter_id FROM wallet WHERE id = issued.wallet_id
        UNION ALL
        SELECT id, store_id, counter_id FROM wallet JOIN wallet_confirmation ON wallet_id = id
        WHERE index IS NULL AND destination = address AND network = transfer.network
          AND id <> issued.wallet_id AND confirmed_at <= first_seen_at
    ) AS wallet
    WHERE transfer.payment_id BETWEEN '{UNMATCHED}' AND '{UNMATCHED}~' AND block_hash IS NOT NULL
"""


class UnmatchedDepositObject(Struct):
    id: str
    livemode: bool
    network: str
    asset: str
    amount: Amount
    address: str
    sender: Annotated[str | None, Meta(description="Where it is known. Never refund to it.")]
    tx_hash: str | None
    block_height: int | None
    block_time: datetime
    status: Literal["confirming", "confirmed"]
    decision: Decision
    reference_id: Annotated[str | None, Meta(description="The payment that it was assigned to.")]
    likely_payments: list[LikelyPayment]


class _Found(Struct):
    id: str
    network: str
    asset: str
    units: int
    decimals: int
    address: str
    sender: str | None
    tx_hash: str | None
    block_hash: str
    block_height: int
    block_time: datetime
    is_confirmed: bool
    decision: Decision
    assigned_to: str | None


class Wanted(Struct, kw_only=True):
    decision: str | None = None
    address: str | None = None
    id: str | None = None


async def list_unmatched(
    unit: Unit, store: Store, catalog: Catalog, wanted: Wanted, after: str | None, limit: int
) -> list[UnmatchedDepositObject]:
    """Newest first. The address may also be the sender's, or the transaction's hash."""
    found = await unit.rows(
        _Found,
        f"""
        SELECT unmatched.*,
               block_height <= least(confirmed_height, height - maturity + 1)
                   AND held_from IS NULL AS is_confirmed
        FROM (
            {UNMATCHED_TRANSFERS} AND transfer.id = %(id)s
            UNION ALL
            {UNMATCHED_TRANSFERS} AND %(id)s IS NULL
            OFFSET 0
        ) AS unmatched
        JOIN tip USING (network)
        WHERE store_id = %(store_id)s AND network <> ALL(%(others)s)
          AND decision = coalesce(%(decision)s, decision)
          AND store_id = coalesce((SELECT store_id FROM payment WHERE id = assigned_to), store_id)
          AND (
              %(words)s::text[] IS NULL
              OR ARRAY[address, match_key, sender, tx_hash] && %(words)s
          )
          AND (%(after)s::text IS NULL OR (sent_at, id) < (
              SELECT sent_at, id FROM transfer WHERE id = %(after)s
          ))
        ORDER BY sent_at DESC, id DESC
        LIMIT %(limit)s
        """,
        store_id=store.id,
        others=[each.name for each in catalog.values() if each.livemode != store.livemode],
        id=wanted.id,
        decision=wanted.decision,
        words=spellings_of(wanted.address.strip()) if wanted.address else None,
        after=after,
        limit=limit,
    )
    undecided = {each.id: each.block_time for each in found if not each.assigned_to}
    likely = await likely_payments(unit, store.id, undecided)
    return [
        UnmatchedDepositObject(
            id=each.id,
            livemode=store.livemode,
            network=each.network,
            asset=each.asset,
            amount=plain(from_base_units(each.units, each.decimals)),
            address=each.address,
            sender=each.sender,
            tx_hash=each.tx_hash,
            block_height=None if each.block_hash == each.tx_hash else each.block_height,
            block_time=each.block_time,
            status="confirmed" if each.is_confirmed else "confirming",
            decision=each.decision,
            reference_id=each.assigned_to,
            likely_payments=likely.get(each.id, []),
        )
        for each in found
    ]


async def find_unmatched(
    unit: Unit, store: Store, catalog: Catalog, deposit_id: str
) -> UnmatchedDepositObject:
    for found in await list_unmatched(unit, store, catalog, Wanted(id=deposit_id), None, 1):
        return found
    raise NotFound("unmatched deposit")


class _Rival(Struct):
    store_id: str
    is_in_its_books: bool
    block_time: datetime


async def refuse_if_anothers(unit: Unit, store: Store, deposit_id: str) -> None:
    """Another store at the address has to dismiss it first, if it has the better claim.

    Any store can name any address, so the one that has the money in its books always has.
    """
    rivals = await unit.rows(
        _Rival,
        f"""
        SELECT {{fields}} FROM ({UNMATCHED_TRANSFERS} AND transfer.id = %(id)s) AS unmatched
        WHERE store_id <> %(store_id)s AND decision = 'open'
        """,
        id=deposit_id,
        store_id=store.id,
    )

    async def resembles_an_order(store_id: str, sent_at: datetime) -> bool:
        likely = await likely_payments(unit, store_id, {deposit_id: sent_at})
        return any(each.asked_amount for each in likely.get(deposit_id, []))

    for rival in rivals:
        if rival.is_in_its_books or (
            await resembles_an_order(rival.store_id, rival.block_time)
            and not await resembles_an_order(store.id, rival.block_time)
        ):
            raise Conflict(
                "other_store",
                "Another store has this address too, and the money may be its own. "
                "You can assign it once that store has dismissed it.",
            )


async def dismiss(unit: Unit, store: Store, deposits: Sequence[UnmatchedDepositObject]) -> None:
    """It stays in the books, and can still be assigned."""
    if any(each.reference_id for each in deposits):
        raise Conflict("already_assigned", "That money has been assigned to a payment.")
    await unit.execute(
        """
        INSERT INTO dismissal (store_id, transfer_id)
        SELECT %(store_id)s, unnest(%(ids)s::text[])
        ON CONFLICT DO NOTHING
        """,
        store_id=store.id,
        ids=sorted(each.id for each in deposits),
    )
