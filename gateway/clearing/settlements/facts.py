"""All that is known of the money at a payment's addresses, read in one statement."""

from collections.abc import Collection
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.chain.model import Tip, Transfer
from gateway.clearing.settlements.handover import Handover
from gateway.clearing.settlements.lots import StoredLot
from gateway.infra.db.unit import Unit, as_json
from gateway.ledger.model import Entry
from gateway.payments.rules.model import Deposit
from gateway.stores.stores import Role


class Settlement(Struct, kw_only=True):
    id: str
    store_id: str
    payment_id: str
    deposit_id: str
    network: str
    asset: str
    amount: Decimal
    reversed_at: datetime | None = None
    retries_used: int = 0


class Holding(Struct, kw_only=True):
    payment_id: str
    network: str
    asset: str
    store_id: str
    wallet_id: str
    amount: Decimal
    sweep_id: str | None = None
    is_requested: bool = False
    is_stuck: bool = False
    is_held_back: bool = False


class Outflow(Struct):
    network: str
    asset_key: str
    block_height: int
    block_time: datetime
    recipient: str
    units: int
    tx_hash: str | None


class Address(Struct):
    scope: str
    wallet_id: str
    role: Role
    # That wallet, as a watcher finds it.
    pays: str
    store_id: str
    livemode: bool


class Money(Struct):
    payment_id: str
    # None for an address that was issued after the backup that the gateway was restored from.
    currency: str | None
    # The chain has news that the deposits do not show yet.
    awaits_review: bool
    addresses: list[Address]
    transfers: list[Transfer]
    outflows: list[Outflow]
    deposits: list[Deposit]
    settlements: list[Settlement]
    holdings: list[Holding]
    entries: list[Entry]
    # If one of its addresses pays a provider.
    handover: Handover | None = None
    lots: list[StoredLot] = []


class _Loaded(Struct):
    tips: list[Tip]
    payments: list[Money]


async def lock_money(unit: Unit, payment_ids: Collection[str]) -> None:
    await unit.execute(
        """
        SELECT FROM deposit_address
        WHERE payment_id = ANY(ARRAY(
            SELECT json_array_elements_text(%(ids)s) COLLATE "C"
            UNION ALL
            -- A payment that was assigned money may have no address of its own.
            SELECT payment_id FROM transfer
            WHERE assigned_to = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
        ))
        ORDER BY payment_id, scope
        FOR NO KEY UPDATE
        """,
        ids=as_json(list(payment_ids)),
    )


async def load_money(
    unit: Unit, payment_ids: Collection[str]
) -> tuple[list[Money], dict[str, Tip]]:
    (loaded,) = await unit.rows(
        _Loaded,
        """
        SELECT ARRAY(SELECT tip FROM tip) AS tips, ARRAY(
            SELECT json_build_object(
                'payment_id', wanted.id,
                'currency', (SELECT currency FROM payment WHERE id = wanted.id),
                'awaits_review', EXISTS (
                    SELECT FROM chain_change WHERE payment_id = wanted.id OFFSET 0
                ),
                'addresses', ARRAY(
                    SELECT issued FROM (
                        SELECT wallet.scope, wallet_id, role, wallet.watched_as AS pays, store_id,
                               livemode
                        FROM deposit_address
                        JOIN wallet ON wallet.id = wallet_id
                        JOIN store ON store.id = store_id
                        WHERE payment_id = wanted.id
                        UNION ALL
                        SELECT wallet.scope, wallet_id, role, watched_as, payment.store_id, livemode
                        FROM transfer
                        JOIN deposit_address USING (payment_id, match_key)
                        JOIN wallet ON wallet.id = wallet_id
                        JOIN payment ON payment.id = assigned_to
                        WHERE assigned_to = wanted.id
                    ) AS issued
                ),
                'transfers', ARRAY(
                    SELECT transfer FROM transfer WHERE payment_id = wanted.id
                    UNION ALL
                    SELECT transfer FROM transfer WHERE assigned_to = wanted.id
                ),
                'outflows', ARRAY(SELECT outflow FROM outflow WHERE payment_id = wanted.id),
                'deposits', ARRAY(SELECT deposit FROM deposit WHERE payment_id = wanted.id),
                'settlements', ARRAY(
                    SELECT settlement FROM settlement WHERE payment_id = wanted.id
                ),
                'holdings', ARRAY(SELECT holding FROM holding WHERE payment_id = wanted.id),
                'lots', ARRAY(
                    SELECT held FROM (
                        SELECT lot.*, code, detail
                        FROM lot LEFT JOIN conversion USING (wallet_id, network, asset)
                        WHERE payment_id = wanted.id
                    ) AS held
                ),
                'handover', (
                    SELECT handover FROM (
                        SELECT wallet_id AS provider_id, wallet.terms, flow.state, flow.note,
                               payment.id IS NOT NULL AND closed_at IS NULL AS is_open,
                               paid_floor IS NOT NULL AS was_paid,
                               closed_reason IS NOT DISTINCT FROM 'reversed' AS is_reversed
                        FROM deposit_address AS issued
                        JOIN wallet ON wallet.id = wallet_id AND role = 'provider'
                        LEFT JOIN payment ON payment.id = issued.payment_id
                        LEFT JOIN flow ON flow.payment_id = issued.payment_id
                                      AND kind = 'provider_settlement'
                        WHERE issued.payment_id = wanted.id
                    ) AS handover
                ),
                'entries', ARRAY(
                    SELECT ledger_entry FROM ledger_entry
                    WHERE payment_id = wanted.id
                      AND kind IN ('deposit', 'receipt', 'sweep', 'token_fee')
                )
            )
            FROM json_array_elements_text(%(ids)s) AS wanted (id)
        ) AS payments
        """,
        ids=as_json(list(payment_ids)),
    )
    return loaded.payments, {tip.network: tip for tip in loaded.tips}
