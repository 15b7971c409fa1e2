"""Reads payments. Each read is one statement, so that its parts are of one moment."""

from collections.abc import Collection, Sequence
from datetime import datetime

from msgspec import Struct

from gateway.chain.model import Tip, Transfer
from gateway.infra.db.unit import Unit, as_json
from gateway.payments.rules.model import Payment

_WHOLE_PAYMENT = """
    SELECT payment.*,
           ARRAY(
               SELECT quote FROM quote WHERE payment_id = payment.id ORDER BY created_at
           ) AS quotes,
           ARRAY(
               SELECT deposit FROM deposit WHERE payment_id = payment.id ORDER BY first_seen_at, id
           ) AS deposits
    FROM payment
    WHERE id = wanted.id
"""
_WANTED = "json_array_elements_text(%(ids)s) AS wanted (id)"
_TIP_HEIGHTS = "(SELECT coalesce(json_object_agg(network, height), '{}') FROM tip) AS tip_heights"


class Shown(Struct):
    payment: Payment
    tip_heights: dict[str, int]


class ShownToPayer(Shown):
    # Few have a follow-up, a refund or a deposit that may have moved. The rest need no second read.
    has_records: bool


class AddressInUse(Struct):
    scope: str
    match_key: str
    address: str
    wallet_id: str
    issued_at: datetime
    terms: str
    payable_until: datetime | None
    due_at: datetime | None


class Dossier(Struct):
    """A payment with all that the chain has on it."""

    payment: Payment
    addresses: list[AddressInUse]
    transfers: list[Transfer]

    @property
    def has_money(self) -> bool:
        return bool(self.transfers or self.payment.deposits)


class Dossiers(Struct):
    dossiers: list[Dossier]
    tips: list[Tip]


async def load_shown(unit: Unit, ids: Sequence[str]) -> list[Shown]:
    return await unit.rows(
        Shown,
        f"""
        SELECT whole AS payment, {_TIP_HEIGHTS}
        FROM {_WANTED}, LATERAL ({_WHOLE_PAYMENT} OFFSET 0) AS whole
        """,
        ids=as_json(ids),
    )


async def shown_by_id(unit: Unit, ids: Sequence[str]) -> dict[str, Shown]:
    return {each.payment.id: each for each in await load_shown(unit, ids)}


async def shown_to_payer_by_id(unit: Unit, ids: Sequence[str]) -> dict[str, ShownToPayer]:
    """The offsets keep the planner from hashing a whole table that was small when it looked."""
    found = await unit.rows(
        ShownToPayer,
        f"""
        SELECT whole AS payment, {_TIP_HEIGHTS},
               cardinality(deposits) > 0 AND (
                   EXISTS (SELECT FROM follow_up WHERE reference_id = whole.id OFFSET 0)
                   OR EXISTS (SELECT FROM refund_hold WHERE payment_id = whole.id OFFSET 0)
                   OR EXISTS (SELECT FROM unnest(deposits) AS each WHERE each.status = 'orphaned')
               ) AS has_records
        FROM {_WANTED}, LATERAL ({_WHOLE_PAYMENT} OFFSET 0) AS whole
        """,
        ids=as_json(ids),
    )
    return {each.payment.id: each for each in found}


async def lock_payments(unit: Unit, ids: Collection[str]) -> None:
    await unit.execute(
        """
        SELECT FROM payment
        WHERE id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
        ORDER BY id
        FOR NO KEY UPDATE
        """,
        ids=as_json(list(ids)),
    )


async def lock_dossiers(unit: Unit, ids: Collection[str]) -> Dossiers:
    """The facts are read after the locks are won, so they are no older than the last writer's."""
    await lock_payments(unit, ids)
    return await load_dossiers(unit, ids)


async def load_dossiers(unit: Unit, ids: Collection[str]) -> Dossiers:
    (dossiers,) = await unit.rows(
        Dossiers,
        f"""
        SELECT ARRAY(SELECT tip FROM tip) AS tips, ARRAY(
            SELECT json_build_object(
                'payment', whole,
                'addresses', ARRAY(
                    SELECT issued FROM (
                        SELECT scope, match_key, address, wallet_id, issued_at, terms,
                               payable_until, due_at
                        FROM deposit_address WHERE payment_id = wanted.id
                    ) AS issued
                ),
                'transfers', ARRAY(
                    SELECT transfer FROM transfer
                    WHERE payment_id = wanted.id AND assigned_to IS NULL
                    UNION ALL
                    SELECT transfer FROM transfer WHERE assigned_to = wanted.id
                )
            )
            FROM {_WANTED}, LATERAL ({_WHOLE_PAYMENT} OFFSET 0) AS whole
        ) AS dossiers
        """,
        ids=as_json(list(ids)),
    )
    return dossiers


async def dossiers_by_id(unit: Unit, ids: Sequence[str]) -> dict[str, Dossiers]:
    loaded = await load_dossiers(unit, ids)
    return {each.payment.id: Dossiers([each], loaded.tips) for each in loaded.dossiers}


async def open_payment_of(unit: Unit, store_id: str, customer_id: str) -> str | None:
    found = await unit.column(
        str,
        """
        SELECT id FROM payment
        WHERE store_id = %(store_id)s AND customer_id = %(customer_id)s AND closed_at IS NULL
          AND replace_open
        """,
        store_id=store_id,
        customer_id=customer_id,
    )
    return found[0] if found else None


async def open_payments_of(unit: Unit, store_id: str, customer_ids: Sequence[str]) -> list[str]:
    return await unit.column(
        str,
        """
        SELECT id FROM payment
        WHERE store_id = %(store_id)s AND customer_id = ANY(%(customer_ids)s) AND closed_at IS NULL
        ORDER BY id
        """,
        store_id=store_id,
        customer_ids=list(customer_ids),
    )


async def open_payments_paying(unit: Unit, store_id: str, wallet_id: str) -> list[str]:
    return await unit.column(
        str,
        """
        SELECT id FROM payment
        WHERE store_id = %(store_id)s AND status IN ('PENDING', 'PARTIALLY_FILLED')
          AND (provider_id = %(wallet_id)s OR EXISTS (
              SELECT FROM deposit_address JOIN wallet ON wallet.id = wallet_id
              WHERE payment_id = payment.id AND %(wallet_id)s IN (wallet_id, cold_wallet_id)
          ))
        """,
        store_id=store_id,
        wallet_id=wallet_id,
    )


async def due_for_review(unit: Unit, now: datetime, count: int) -> list[str]:
    """From both ends of the queue, so that what falls due behind a crowd does not wait for it.
    An id may come twice."""
    return await unit.column(
        str,
        """
        (SELECT id FROM payment WHERE review_at <= %(now)s ORDER BY review_at LIMIT %(half)s)
        UNION ALL
        (SELECT id FROM payment WHERE review_at <= %(now)s ORDER BY review_at DESC LIMIT %(half)s)
        """,
        now=now,
        half=count // 2,
    )
