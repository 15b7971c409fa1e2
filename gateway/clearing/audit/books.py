"""The ledger against itself, and against the flows that write to it."""

from gateway.infra.db.unit import Unit
from gateway.infra.events.outbox import FIRST_AFTER_A_RESTORE
from gateway.ledger.totals import KEY, totals_of

# Each gives a sentence for every fault that it finds.
_LEDGER_CHECKS = (
    """
    SELECT format(
        'Account %%s of %%s %%s in store %%s stands at %%s, and its entries add up to %%s.',
        account, network, asset, store_id, coalesce(kept.amount, 0), coalesce(summed.amount, 0)
    )
    FROM ledger_balance AS kept
    FULL JOIN (
        SELECT store_id, network, asset, side.account COLLATE "C" AS account, sum(change) AS amount
        FROM ledger_entry,
             LATERAL (VALUES (debit, amount), (credit, -amount)) AS side (account, change)
        GROUP BY 1, 2, 3, 4
    ) AS summed USING (store_id, network, asset, account)
    WHERE coalesce(kept.amount, 0) <> coalesce(summed.amount, 0)
    """,
    f"""
    SELECT DISTINCT format(
        'The totals of %%s in store %%s are not what its entries add up to.', asset, store_id
    )
    FROM ledger_total AS kept
    FULL JOIN ({totals_of("ledger_entry")}) AS summed USING ({KEY})
    WHERE (kept.amount, kept.fiat_change) IS DISTINCT FROM (summed.amount, summed.fiat_change)
    """,
    """
    SELECT format('Entry %%s does not follow from the one before it.', entry.id)
    FROM ledger_entry AS entry
    LEFT JOIN ledger_entry AS before
           ON (before.subject, before.turn) = (entry.subject, entry.turn - 1)
    WHERE entry.turn <> 1 AND (
        before.id IS NULL OR mod(entry.turn, 2) = 0
        AND (entry.debit, entry.credit, entry.amount)
            <> (before.credit, before.debit, before.amount)
    )
    """,
    """
    SELECT format('Entry %%s has a value that its amount and rate do not give.', id)
    FROM ledger_entry
    -- The first release rounded it to the currency's places.
    WHERE (fiat_value IS NULL) <> (rate IS NULL)
       OR 2 * abs(fiat_value - amount * rate) > ('1e-' || scale(fiat_value))::numeric
    """,
    """
    SELECT format(
        'The books have %%s %%s unswept on %%s in store %%s, and its addresses are down for %%s.',
        coalesce(booked.amount, 0), asset, network, store_id, coalesce(held.amount, 0)
    )
    FROM (
        SELECT store_id, network, asset, amount FROM ledger_balance WHERE account = 'unswept'
    ) AS booked
    FULL JOIN (
        SELECT store_id, network, asset, sum(amount) AS amount FROM holding GROUP BY 1, 2, 3
    ) AS held USING (store_id, network, asset)
    WHERE coalesce(booked.amount, 0) <> coalesce(held.amount, 0)
    """,
    """
    SELECT format(
        'The books have %%s %%s in converters on %%s in store %%s, and its sweeps leave %%s.',
        coalesce(booked.amount, 0), asset, network, store_id, coalesce(held.amount, 0)
    )
    FROM (
        SELECT store_id, network, asset, amount FROM ledger_balance WHERE account = 'converter'
    ) AS booked
    FULL JOIN (
        SELECT store_id, network, asset, sum(amount - (
            SELECT coalesce(sum((share ->> 'amount')::numeric), 0)
            FROM json_array_elements(shares) AS share
        )) AS amount
        FROM lot GROUP BY 1, 2, 3
    ) AS held USING (store_id, network, asset)
    WHERE coalesce(booked.amount, 0) <> coalesce(held.amount, 0)
      -- After a reorg, its releases are booked anew a moment later than its sweeps.
      AND (store_id, network, asset) NOT IN (
          SELECT store_id, network, asset FROM release WHERE is_undone
      )
    """,
    """
    SELECT format(
        'Converters on %%s paid %%s %%s to the cold wallet of store %%s, and %%s is booked.',
        network, sum(paid), asset, store_id, sum(booked)
    )
    FROM (
        SELECT store_id, network, paid_in COLLATE "C" AS asset, paid, 0 AS booked FROM release
        UNION ALL
        SELECT store_id, network, asset, 0,
               CASE debit WHEN 'cold_wallet' THEN amount ELSE -amount END
        FROM ledger_entry
        WHERE 'cold_wallet' IN (credit, debit) AND ARRAY[credit, debit] && '{converter, swaps}'
    ) AS part
    GROUP BY store_id, network, asset
    HAVING sum(paid) <> sum(booked) AND NOT EXISTS (SELECT FROM release WHERE is_undone)
    """,
    f"""
    SELECT format('%%s is at version %%s, which its events do not lead to.', id, version)
    FROM flow, LATERAL (
        SELECT count(*) AS events, max(sequence) AS last,
               (array_agg(state ORDER BY sequence DESC))[1] AS last_state
        FROM flow_event WHERE flow_id = flow.id
    ) AS history
    WHERE last_state IS DISTINCT FROM state OR last > version
       OR events <> version AND version < {FIRST_AFTER_A_RESTORE}
    """,
    """
    SELECT format('%%s is %%s, and %%s of it is booked as paid.', payout.id, state, paid)
    FROM payout
    JOIN flow USING (id)
    LEFT JOIN sending ON payout_id = payout.id
    CROSS JOIN LATERAL (
        SELECT coalesce(sum(CASE WHEN mod(turn, 2) = 1 THEN amount ELSE -amount END), 0) AS paid
        FROM ledger_entry WHERE subject = sending.id || ':paid'
    ) AS booked
    WHERE paid > payout.amount OR (state = 'FAILED' AND paid > 0)
       OR (state = 'SUCCESS' AND paid = 0 AND (sending.id IS NULL OR block_height IS NOT NULL))
    """,
    """
    SELECT format(
        'The provider has paid for %%s %%s of %%s, and %%s is booked.',
        trim_scale(sum(told)), asset, payment_id, trim_scale(sum(booked))
    )
    FROM (
        SELECT payment_id, funds ->> 'asset' AS asset, (funds ->> 'amount')::numeric AS told,
               0 AS booked
        FROM flow, json_array_elements(data -> 'ask' -> 'funds') AS funds
        WHERE kind = 'provider_settlement' AND state = 'SUCCESS'
        UNION ALL
        SELECT payment_id, asset, 0, CASE WHEN mod(turn, 2) = 1 THEN amount ELSE -amount END
        FROM ledger_entry
        WHERE kind IN ('provider_payout', 'provider_fee') AND (
            -- For a payee, the fee comes on top of the funds.
            kind = 'provider_payout' OR (SELECT payee IS NULL FROM payment WHERE id = payment_id)
        ) AND payment_id NOT IN (
            SELECT payment_id FROM flow WHERE kind = 'provider_settlement' AND state = 'SETTLED'
        )
    ) AS part
    GROUP BY payment_id, asset
    HAVING sum(told) <> sum(booked)
    """,
    """
    SELECT format('The payee of %%s shows as %%s, against its provider.', payment.id, payee_status)
    FROM payment
    LEFT JOIN flow ON payment_id = payment.id AND kind = 'provider_settlement'
    WHERE payee_status IS NOT NULL AND state IS DISTINCT FROM 'SETTLED'
      AND (payee_status = 'paid') <> (state IS NOT DISTINCT FROM 'SUCCESS')
    """,
    """
    SELECT format('It is not known what became of %%s, a %%s on %%s.', id, purpose, network)
    FROM sending JOIN flow USING (id)
    WHERE block_height IS NULL AND state <> 'FAILED' AND (
        NOT EXISTS (SELECT FROM work WHERE id = flow.id)
        -- It had confirmed, and a reorg has taken it for good.
        OR tx_hash IS NOT NULL AND changed_at < now() - interval '6 hours'
    )
    """,
)


async def ledger_faults(unit: Unit) -> list[str]:
    # These read whole tables, which the sessions are otherwise told to avoid.
    await unit.execute("SET LOCAL enable_seqscan = on")
    return [fault for sql in _LEDGER_CHECKS for fault in await unit.column(str, sql)]
