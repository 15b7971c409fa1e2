"""Holds the gas of payments by signature within the store's limits."""

from datetime import datetime, timedelta
from decimal import Decimal

from msgspec import Struct

from gateway.clearing.sending.sendings import Sending
from gateway.clearing.signatures.model import Submission, of_sending
from gateway.core.money import plain, round_up
from gateway.flows.model import Refuse
from gateway.infra.db.unit import Unit
from gateway.stores.stores import SignatureLimits

DAY = timedelta(days=1)
OVER_DAILY_CAP = "over_daily_gas_cap"


class _Spent(Struct):
    on_payment: Decimal
    in_a_day: Decimal
    has_reverted: bool


async def reserve(
    unit: Unit,
    submission: Submission,
    limits: SignatureLimits,
    most_coin: Decimal,
    coin_usd: Decimal,
    now: datetime,
) -> Refuse | None:
    """Sets aside the most that its transaction can cost, unless that is too much."""
    await unit.lock(f"gas for signatures {submission.store_id}")
    (spent,) = await unit.rows(
        _Spent,
        """
        SELECT (
                   SELECT coalesce(sum(gas_usd), 0) FROM submission WHERE payment_id = %(id)s
               ) AS on_payment,
               coalesce(sum(gas_usd), 0) AS in_a_day,
               coalesce(bool_or(has_reverted AND payer = %(payer)s), false) AS has_reverted
        FROM submission WHERE store_id = %(store_id)s AND sent_at > %(since)s
        """,
        id=submission.payment_id,
        store_id=submission.store_id,
        payer=submission.payer,
        since=now - DAY,
    )
    usd = most_coin * coin_usd
    if spent.has_reverted:
        return Refuse(
            "payer_barred", "An authorization of this payer's failed within the last day."
        )
    if spent.on_payment + usd > limits.gas_per_payment:
        cost, cap = plain(round_up(spent.on_payment + usd, 2)), plain(limits.gas_per_payment)
        return Refuse(
            "over_gas_cap", f"Its gas could come to {cost} USD, and the cap is {cap} USD."
        )
    if spent.in_a_day + usd > limits.gas_per_day:
        cap = plain(limits.gas_per_day)
        return Refuse(OVER_DAILY_CAP, f"The cap of {cap} USD on a day's gas is reached.")
    await unit.execute(
        """
        UPDATE submission SET sent_at = %(now)s, gas_usd = %(usd)s, coin_usd = %(coin_usd)s
        WHERE id = %(id)s
        """,
        id=submission.id,
        now=now,
        usd=usd,
        coin_usd=coin_usd,
    )
    return None


async def note_fee(unit: Unit, sending: Sending) -> None:
    """What the books say that it cost takes the place of what was set aside."""
    submission = await of_sending(unit, sending)
    await unit.execute(
        """
        UPDATE submission SET gas_usd = coin_usd * coalesce(
            (SELECT amount FROM ledger_entry WHERE subject = %(fee)s ORDER BY turn DESC LIMIT 1), 0
        )
        WHERE id = %(id)s
        """,
        id=submission.id,
        fee=sending.subjects[0],
    )
