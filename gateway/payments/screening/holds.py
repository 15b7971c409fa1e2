"""The payments and the addresses that screening holds."""

from datetime import datetime

from gateway.chain.addresses import UNMATCHED
from gateway.infra.db.unit import Unit

# Selects the `payment_id` and `network` of the addresses of `%(store_id)s` that must not be swept.
# A sweep takes all that an address has, so a doubt about any of its money holds the rest too.
UNSWEEPABLE = f"""
    -- Assigned money is judged by one payment, and lies at the address of another.
    SELECT coalesce((SELECT payment_id FROM transfer WHERE id = deposit.id), payment_id), network
    FROM deposit
    WHERE screening IN ('pending', 'refused') AND status <> 'orphaned' AND (
        screening = 'pending' OR NOT noted OR EXISTS (
            SELECT FROM follow_up
            WHERE reference_id = deposit.payment_id AND reason = 'refused' AND status = 'open'
        )
    )
    UNION ALL
    SELECT * FROM (
        -- Money that no payment has judged yet.
        SELECT payment_id, network FROM chain_change JOIN transfer USING (payment_id)
        UNION ALL
        SELECT payment_id, network FROM transfer
        WHERE payment_id BETWEEN '{UNMATCHED}' AND '{UNMATCHED}~' AND assigned_to IS NULL
          AND block_hash IS NOT NULL AND NOT EXISTS (
              SELECT FROM dismissal WHERE store_id = %(store_id)s AND transfer_id = transfer.id
          )
    ) AS unjudged
    WHERE (SELECT screening IS NOT NULL FROM store WHERE id = %(store_id)s)
"""


async def held_payment_ids(unit: Unit, store_id: str, after: str | None, limit: int) -> list[str]:
    """Newest first."""
    sql = """
        SELECT id FROM payment
        WHERE store_id = %(store_id)s AND screening ->> 'status' = 'open' AND id < %(after)s
        ORDER BY id DESC LIMIT %(limit)s
    """
    return await unit.column(str, sql, store_id=store_id, after=after or "~", limit=limit)


async def restart_deadlines(unit: Unit, now: datetime) -> None:
    """A restore may have lost a verdict, which a deadline that has passed since must not undo."""
    await unit.execute(
        """
        UPDATE payment
        SET review_at = %(now)s, screening = screening::jsonb || jsonb_build_object(
            'opened_at', %(now)s::timestamptz,
            'alert_at', %(now)s::timestamptz,
            'deadline', %(now)s + (
                (screening ->> 'deadline')::timestamptz - (screening ->> 'opened_at')::timestamptz
            )
        )
        WHERE screening ->> 'status' = 'open'
        """,
        now=now,
    )
