"""The ledger against itself, and against each payment's money."""

from collections.abc import Collection, Iterator

from gateway.clearing.settlements.facts import load_money
from gateway.clearing.settlements.position import ASSET_RECEIVED, Position, position_of
from gateway.core.money import plain
from gateway.infra.database import Unit, as_json
from gateway.infra.events import FIRST_AFTER_A_RESTORE
from gateway.ledger.posting import differences
from gateway.networks.catalog import Catalog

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
    SELECT format(
        'The books have %%s %%s unswept on %%s in store %%s, and its addresses are down for %%s.',
        coalesce(booked.amount, 0), asset, network, store_id, coalesce(held.amount, 0)
    )
    FROM (SELECT * FROM ledger_balance WHERE account = 'unswept') AS booked
    FULL JOIN (
        SELECT store_id, network, asset, sum(amount) AS amount FROM holding GROUP BY 1, 2, 3
    ) AS held USING (store_id, network, asset)
    WHERE coalesce(booked.amount, 0) <> coalesce(held.amount, 0)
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
    await unit.begin()
    # These read whole tables, which the sessions are otherwise told to avoid.
    await unit.execute("SET LOCAL enable_seqscan = on")
    return [fault for sql in _LEDGER_CHECKS for fault in await unit.column(str, sql)]


async def booking_faults(unit: Unit, catalog: Catalog, payment_ids: Collection[str]) -> list[str]:
    """What clearing has yet to take up is no fault."""
    await unit.begin()
    await unit.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    pending = await unit.column(
        str,
        """
        SELECT payment_id FROM money_change WHERE marked_at <= now()
        UNION ALL
        SELECT payment_id FROM flow
        WHERE payment_id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
          AND state = %(state)s AND EXISTS (SELECT FROM work WHERE id = flow.id)
        """,
        ids=as_json(list(payment_ids)),
        state=ASSET_RECEIVED,
    )
    payments, tips = await load_money(unit, set(payment_ids) - set(pending))
    return [
        f"{money.payment_id}: {fault}"
        for money in payments
        if not money.awaits_review
        for fault in _unbooked(position_of(money, tips, catalog))
    ]


def _unbooked(position: Position) -> Iterator[str]:
    for deposit in position.unsettled:
        yield f"deposit {deposit.id} is confirmed, and has no settlement."
    outdated, missing = differences(position.booked, position.postings)
    for entry in outdated:
        yield f"entry {entry.id} books a {entry.kind} that the chain's records do not show."
    for posting in missing:
        yield f"a {posting.kind} of {plain(posting.amount)} {posting.asset} is not booked."
