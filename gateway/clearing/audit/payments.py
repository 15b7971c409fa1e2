"""Each payment's state against its deposits, and its events against both."""

from collections.abc import Collection, Iterator
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.clearing.audit.wallet_payouts import overpaid_by_wallet
from gateway.core.money import plain
from gateway.infra.db.unit import Unit, as_json
from gateway.infra.events.outbox import FIRST_AFTER_A_RESTORE
from gateway.payments.follow_ups.refunds import Refundable, loss_condition
from gateway.payments.rules.model import PAID, Hold, Payment, Status
from gateway.payments.service import Payments


class _Record(Struct):
    id: str
    events: int
    last_sequence: int | None
    gaps: int
    was_restored: bool
    paid_events: int
    last_status: str | None
    awaits_review: bool
    holds: list[Hold]


class _Reorg(Struct):
    taken: Decimal
    is_told: bool


async def payment_faults(
    unit: Unit, payments: Payments, ids: Collection[str], now: datetime
) -> list[str]:
    judged = await payments.judge_afresh(unit, set(ids), now)
    records = await unit.rows(
        _Record,
        """
        SELECT wanted.id, told.*,
               EXISTS (SELECT FROM installation WHERE restored_at IS NOT NULL) AS was_restored,
               EXISTS (SELECT FROM chain_change WHERE payment_id = wanted.id) AS awaits_review,
               ARRAY(SELECT refund_hold FROM refund_hold WHERE payment_id = wanted.id) AS holds,
               (
                   SELECT body::json ->> 'status' FROM event
                   WHERE payment_id = wanted.id AND sequence = last_sequence
               ) AS last_status
        FROM json_array_elements_text(%(ids)s) AS wanted (id), LATERAL (
            SELECT count(sequence) AS events, max(sequence) AS last_sequence,
                   count(*) FILTER (
                       WHERE sequence <> before + 1 AND sequence < %(restored)s
                   ) AS gaps,
                   count(*) FILTER (
                       WHERE type IN ('payment.filled', 'payment.over_filled')
                   ) AS paid_events
            FROM (
                SELECT type, sequence, lag(sequence, 1, 0) OVER (ORDER BY sequence) AS before
                FROM event WHERE payment_id = wanted.id
            ) AS raised
        ) AS told
        """,
        restored=FIRST_AFTER_A_RESTORE,
        ids=as_json([stored.id for stored, _ in judged]),
    )
    by_id = {record.id: record for record in records}
    faults = []
    for stored, afresh in judged:
        record = by_id[stored.id]
        found = list(_faults(stored, afresh, record, now))
        if record.holds and not record.awaits_review:
            found += await _refund_faults(unit, Refundable(stored, record.holds))
        faults += [f"{stored.id}: {fault}" for fault in found]
    return faults


async def _refund_faults(unit: Unit, money: Refundable) -> list[str]:
    """Like a reversal, what a reorg has taken is no fault, once the merchant knows of it."""
    faults, payment_id = [], money.payment.id
    for (network, asset), amount in money.overdrawn.items():
        lost = money.paid.overdrawn.get((network, asset))
        (reorg,) = await unit.rows(
            _Reorg,
            """
            SELECT coalesce(sum(greatest(amount, lost.whole) - kept), 0) AS taken,
                   EXISTS (SELECT FROM standing_alert WHERE condition = %(told)s) AS is_told
            FROM deposit
            CROSS JOIN LATERAL (
                SELECT CASE WHEN status = 'orphaned' THEN 0 ELSE amount END AS kept
            ) AS standing
            -- A replacement that pays less takes over the id of the transfer that was lost,
            -- or the one that this had taken over.
            CROSS JOIN LATERAL (
                SELECT max(
                    (least(named.units, gone.units) - before.units) * ('1e-' || decimals)::numeric
                ) AS whole
                FROM transfer AS named
                JOIN transfer AS gone USING (payment_id, network, asset, decimals)
                -- A replacement that pays more has its own id only for what it adds.
                CROSS JOIN LATERAL (
                    SELECT coalesce(max(units), 0) AS units FROM transfer
                    WHERE payment_id = named.payment_id AND asset = named.asset
                      AND block_hash IS NULL AND first_seen_at < named.first_seen_at
                      AND spends && named.spends
                ) AS before
                WHERE named.id = deposit.id AND gone.lost_height IS NOT NULL
                  AND gone.first_seen_at >= named.first_seen_at
                  AND (gone.id = named.id OR gone.spends && named.spends)
            ) AS lost
            WHERE payment_id = %(id)s AND network = %(network)s AND asset = %(asset)s
              -- The rest of such a transfer is in its whole already.
              AND rate_is_final AND right(deposit.id, 2) <> '_0'
            """,
            id=payment_id,
            network=network,
            asset=asset,
            told=lost and loss_condition(payment_id, (network, asset), lost),
        )
        overpaid = await overpaid_by_wallet(unit, payment_id, network)
        if amount > reorg.taken + overpaid or (lost and not reorg.is_told):
            faults.append(f"its refunds are {plain(amount)} {asset} more than its confirmed money.")
    return faults


def _faults(stored: Payment, afresh: Payment, record: _Record, now: datetime) -> Iterator[str]:
    lowest_jump = max(FIRST_AFTER_A_RESTORE, record.last_sequence or 0)
    has_jumped = record.was_restored and stored.sequence >= lowest_jump
    if record.gaps or not (has_jumped or record.events == record.last_sequence == stored.sequence):
        yield f"its sequence is {stored.sequence}, and it has {record.events} events."
    elif record.last_status != stored.status:
        yield f"it is {stored.status}, and its last event says {record.last_status}."
    if record.paid_events != (stored.paid_floor is not None):
        yield f"it has {record.paid_events} paid events, which does not fit its state."
    if stored.status in PAID and stored.shipping == "go":
        if stored.paid_floor is None or stored.filled < stored.paid_floor:
            yield f"it is {stored.status} with only {plain(stored.filled)} confirmed."
    elif stored.is_open and (stored.status is Status.PENDING) != (not stored.filled):
        yield f"it is {stored.status} with {plain(stored.filled)} confirmed."
    is_due = record.awaits_review or (stored.review_at and stored.review_at <= now)
    if not is_due and _essence(stored) != _essence(afresh):
        yield f"it is {stored.status}, and its transfers give other deposits or another status."


def _essence(payment: Payment) -> object:
    return payment.status, {(each.id, each.status, each.amount) for each in payment.deposits}
