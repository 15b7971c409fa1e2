"""What should be booked, worked out from the chain's records by a rule of the audit's own.

It must share nothing with the code that keeps the books, or a fault in that would pass here too.
So it knows no subjects and no settlements: it adds up amounts, and says between which bounds the
books must lie. The bounds meet once the money is final.
"""

from collections.abc import Collection
from decimal import Decimal

from msgspec import Struct

from gateway.core.money import plain
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.catalog import Catalog

PAYMENTS_WITH_MONEY = """
    SELECT payment_id FROM (
        (SELECT DISTINCT payment_id FROM transfer WHERE payment_id > %(after)s
         ORDER BY payment_id LIMIT %(count)s)
        UNION
        (SELECT DISTINCT assigned_to FROM transfer WHERE assigned_to > %(after)s
         ORDER BY assigned_to LIMIT %(count)s)
        UNION
        (SELECT DISTINCT payment_id FROM ledger_entry WHERE payment_id > %(after)s
         ORDER BY payment_id LIMIT %(count)s)
    ) AS either
    ORDER BY payment_id LIMIT %(count)s
"""

_PAYMENT_TOTALS = """
    WITH due AS MATERIALIZED (
        -- What clearing has yet to take up is no fault.
        SELECT json_array_elements_text(%(ids)s) COLLATE "C" AS payment_id
        EXCEPT SELECT payment_id FROM chain_change
        EXCEPT SELECT payment_id FROM money_change WHERE marked_at <= clock_timestamp()
        EXCEPT SELECT payment_id FROM flow JOIN work USING (id)
               WHERE payment_id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
                 AND state = 'ASSET_RECEIVED'
    ),
    came AS (
        SELECT credited AS payment_id, network, asset, asset_key, decimals, block_height, held_from,
               authorization_id,
               CASE WHEN is_its_own THEN units * ('1e-' || decimals)::numeric ELSE 0 END AS amount,
               held_from IS NULL
                   AND block_height <= least(confirmed_height, height + 1 - maturity) AS is_final
        FROM (
            SELECT *, payment_id AS credited, assigned_to IS NULL AS is_its_own FROM transfer
            WHERE payment_id = ANY(ARRAY(TABLE due))
            UNION ALL
            SELECT *, assigned_to, true FROM transfer WHERE assigned_to = ANY(ARRAY(TABLE due))
        ) AS money
        JOIN tip USING (network)
    ),
    undecided AS (
        SELECT payment_id, network, asset, amount, block_height FROM deposit
        WHERE payment_id = ANY(ARRAY(TABLE due)) AND NOT final AND status <> 'orphaned'
        UNION ALL
        SELECT payment_id, network, asset, 0, NULL FROM came WHERE held_from IS NOT NULL
    ),
    place AS (
        SELECT DISTINCT payment_id, network, asset, asset_key, decimals,
               (payment_id, network, asset) IN (
                   SELECT payment_id, network, asset FROM undecided
               ) AS is_undecided
        FROM came
    ),
    owner AS (
        SELECT payment_id, store_id, wallet.watched_as AS cold_wallet,
               CASE role WHEN 'cold' THEN 'cold_wallet' ELSE role END AS account
        FROM deposit_address JOIN wallet ON wallet.id = wallet_id
        WHERE payment_id = ANY(ARRAY(TABLE due))
        UNION ALL
        SELECT id, store_id, '', '' FROM payment WHERE id = ANY(ARRAY(TABLE due))
    ),
    part (payment_id, network, asset, what, at_least, at_most, booked) AS (
        -- Money that has lost its block stays booked while it may still come back.
        SELECT payment_id, network, asset,
               CASE WHEN authorization_id IS NULL THEN 'received' ELSE 'paid by signature' END,
               CASE WHEN is_final THEN amount ELSE 0 END,
               CASE WHEN block_height IS NOT NULL OR is_undecided THEN amount ELSE 0 END, 0
        FROM came JOIN place USING (payment_id, network, asset, asset_key)
        UNION ALL
        -- It has its confirmations, and waits for a price or for screening.
        SELECT payment_id, network, asset, what, -amount, 0, 0
        FROM undecided JOIN tip USING (network),
             unnest(ARRAY['received', 'paid by signature']) AS what
        WHERE block_height <= confirmed_height
        UNION ALL
        SELECT payment_id, network, asset,
               CASE WHEN recipient IN ('', 'unseen')
                      OR (payment_id, recipient) IN (SELECT payment_id, cold_wallet FROM owner)
                    THEN 'swept' ELSE 'kept by the token' END,
               CASE WHEN block_height <= confirmed_height AND NOT is_undecided
                    THEN amount ELSE 0 END,
               amount, 0
        FROM outflow JOIN place USING (payment_id, network, asset_key) JOIN tip USING (network),
             LATERAL (SELECT units * ('1e-' || decimals)::numeric AS amount) AS whole
        WHERE payment_id = ANY(ARRAY(TABLE due))
        UNION ALL
        SELECT payment_id, network, asset,
               CASE WHEN (payment_id, store_id) NOT IN (SELECT payment_id, store_id FROM owner)
                        THEN 'another store''s'
                    WHEN source IN ('deposits', 'other_receipts')
                     AND target = %(landings)s::json ->> network THEN 'received'
                    WHEN source IN ('deposits', 'other_receipts')
                     AND target = 'cold_wallet' THEN 'paid by signature'
                    WHEN source = 'unswept'
                     AND (payment_id, target) IN (SELECT payment_id, account FROM owner)
                        THEN 'swept'
                    WHEN (source, target) = ('unswept', 'token_fees') THEN 'kept by the token'
                    ELSE format('moved from %%s to %%s', source, target) END,
               0, 0, sign * amount
        FROM ledger_entry, LATERAL (
            VALUES (1, 1, credit, debit), (0, -1, debit, credit)
        ) AS meant (parity, sign, source, target)
        WHERE payment_id = ANY(ARRAY(TABLE due)) AND mod(turn, 2) = parity
          AND kind NOT IN ('refund', 'transfer', 'provider_payout', 'provider_fee')
    )
    SELECT payment_id, network, asset, what,
           sum(at_least) AS at_least, sum(at_most) AS at_most, sum(booked) AS booked
    FROM part
    WHERE %(landings)s::json ->> network IS NOT NULL
    GROUP BY payment_id, network, asset, what
    HAVING sum(booked) NOT BETWEEN greatest(sum(at_least), 0) AND sum(at_most)
    ORDER BY payment_id, network, asset, what
"""

# Every refund, payout and transfer in the books against what the chain moved, and the reverse.
_MOVES = """
    WITH standing AS (
        SELECT id, store_id, kind, network, asset, amount, credit, debit, tx_hash
        FROM ledger_entry AS entry
        WHERE kind IN ('refund', 'payout', 'transfer') AND mod(turn, 2) = 1 AND NOT EXISTS (
            SELECT FROM ledger_entry WHERE subject = entry.subject AND turn > entry.turn
        )
    ),
    sent AS (
        SELECT sending.tx_hash, sending.store_id, network, asset, recipient,
               arrived_units * (%(units)s::json -> network ->> asset)::numeric AS amount,
               coalesce(signer.purpose, 'cold') || '_wallet' AS source,
               coalesce(
                   (SELECT min(own.purpose) || '_wallet' FROM signer AS own
                    WHERE store_id = sending.store_id AND own.watched_as = recipient),
                   (SELECT 'cold_wallet' FROM wallet
                    WHERE store_id = sending.store_id AND wallet.watched_as = recipient
                      AND role = 'cold' AND signer_id IS NOT NULL
                      -- Money sent to a deposit address is a payment, whoever calls it a wallet.
                      AND NOT EXISTS (
                          SELECT FROM deposit_address
                          WHERE scope = wallet.scope AND match_key = wallet.watched_as
                      )
                      -- Ids begin with their time. A payee may have become a wallet afterwards.
                      AND NOT EXISTS (
                          SELECT FROM standing
                          WHERE tx_hash = sending.tx_hash AND debit <> 'cold_wallet'
                            AND substr(standing.id, 5) < substr(wallet.id, 5)
                      )
                    LIMIT 1),
                   CASE sending.purpose WHEN 'refund' THEN 'refunds' ELSE 'payouts' END
               ) AS target
        FROM sending LEFT JOIN signer ON signer.id = signer_id
        WHERE block_height IS NOT NULL AND arrived_units > 0
    ),
    part (tx_hash, store_id, network, asset, source, target, moved, booked) AS (
        SELECT tx_hash, store_id, network, asset, source, target, amount, 0 FROM sent
        WHERE source <> target
        UNION ALL
        SELECT tx_hash, store_id, network, asset, 'cold_wallet',
               CASE WHEN was_funding THEN 'funding' WHEN target = 'deposit' THEN 'deposits'
                    ELSE target || '_wallet' END,
               amount, 0
        FROM wallet_move WHERE is_from_cold_wallet AND is_booked
        UNION ALL
        SELECT tx_hash, store_id, network, asset, credit, debit, 0, amount FROM standing
    )
    SELECT format(
        'In %%s, %%s %%s went from %%s to %%s in store %%s, and %%s is booked.',
        tx_hash, trim_scale(sum(moved)), asset, source, target, store_id, trim_scale(sum(booked))
    )
    FROM part
    WHERE %(units)s::json -> network ->> asset IS NOT NULL
    GROUP BY tx_hash, store_id, network, asset, source, target
    HAVING sum(moved) <> sum(booked)
"""


class _Total(Struct):
    payment_id: str
    network: str
    asset: str
    what: str
    at_least: Decimal
    at_most: Decimal
    booked: Decimal


async def booking_faults(unit: Unit, catalog: Catalog, payment_ids: Collection[str]) -> list[str]:
    """What lies on a network that has left the config is not judged."""
    landings = {name: "unswept" if catalog[name].is_swept else "cold_wallet" for name in catalog}
    totals = await unit.rows(
        _Total, _PAYMENT_TOTALS, ids=as_json(list(payment_ids)), landings=as_json(landings)
    )
    return [
        f"{each.payment_id}: {plain(each.booked)} {each.asset} on {each.network} is booked as "
        f"{each.what}, and the chain's records show "
        f"{plain(each.at_most if each.booked > each.at_most else each.at_least)}."
        for each in totals
    ]


async def move_faults(unit: Unit, catalog: Catalog) -> list[str]:
    units = {
        name: {symbol: f"1e-{asset.decimals}" for symbol, asset in network.assets.items()}
        for name, network in catalog.items()
    }
    # It reads whole tables, which the sessions are otherwise told to avoid.
    await unit.execute("SET LOCAL enable_seqscan = on")
    return await unit.column(str, _MOVES, units=as_json(units))
