"""The payments that unmatched money may be for. They are hints for a person, and fill nothing."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta, Struct

from gateway.core.ids import id_floor
from gateway.core.money import plain
from gateway.infra.db.unit import Unit, as_json
from gateway.payments.records.view import Amount, amount_text
from gateway.payments.rules.model import Payment, Status

MOST_REPORTS_PER_PAYMENT = 3

Reason = Literal["same_decimals", "near_amount", "reported"]

_AT_ITS_TILL = """
    network = money.network AND match_key = split_part(money.match_key, ' ', 1)
    AND asset_key = money.asset_key
"""
# Only a few of the amounts that are held are looked at, as there may be many thousands.
_CANDIDATES = f"""
    -- An exchange that takes a round fee out of the amount leaves the tag as it was.
    SELECT held.* FROM generate_series(1, 30) AS n, unnest(ARRAY[1, 10, 100]) AS cents, LATERAL (
        SELECT * FROM tagged_amount
        WHERE {_AT_ITS_TILL} AND units = money.units + n * cents * hundredth OFFSET 0
    ) AS held
    UNION (
        SELECT * FROM tagged_amount WHERE {_AT_ITS_TILL} AND units >= money.units
        ORDER BY units
        LIMIT 20
    )
    UNION
    SELECT * FROM (
        SELECT * FROM tagged_amount WHERE payment_id < newest_id ORDER BY payment_id DESC LIMIT 200
    ) AS just_before
    WHERE {_AT_ITS_TILL}
"""
_BY_AMOUNT = f"""
    SELECT payment.id AS payment_id, held.units AS asked_units, is_same_tag FROM (
        SELECT payment_id, units, mod(units - money.units, hundredth) = 0 AS is_same_tag
        FROM ({_CANDIDATES}) AS candidate
        WHERE units BETWEEN money.units * 0.9 AND money.units * 2
          AND sent_at BETWEEN held_from - interval '1 minute' AND held_until
        ORDER BY is_same_tag DESC, round(abs(units - money.units) / money.units, 2), held_from DESC
        OFFSET 0
    ) AS held, LATERAL (
        SELECT id, store_id, paid_at FROM payment WHERE id = held.payment_id OFFSET 0
    ) AS payment
    WHERE store_id = %(store_id)s AND paid_at IS NULL
      AND (is_same_tag OR held.units < money.units * 1.25)
    LIMIT 3
"""


class LikelyPayment(Struct):
    reference_id: str
    invoice_id: str | None
    amount: Amount
    currency: str
    status: Status
    created_at: datetime
    asked_amount: Annotated[
        Amount | None, Meta(description="What it had asked for in that asset, if that is near.")
    ]
    reasons: Annotated[
        list[Reason], Meta(description="`reported` proves nothing: anyone can read a hash.")
    ]


class _Hint(Struct):
    transfer_id: str
    reason: Reason
    asked: Decimal | None
    id: str
    invoice_id: str | None
    amount: Decimal
    currency: str
    status: Status
    created_at: datetime


async def likely_payments(
    unit: Unit, store_id: str, sent_at: Mapping[str, datetime]
) -> dict[str, list[LikelyPayment]]:
    """By transfer, the likeliest first."""
    newest = {key: id_floor("pay", time + timedelta(minutes=1)) for key, time in sent_at.items()}
    hints = await unit.rows(
        _Hint,
        f"""
        SELECT money.id AS transfer_id, reason, asked_units * ('1e-' || decimals)::numeric AS asked,
               payment.*
        FROM json_each_text(%(newest)s) AS wanted (transfer_id, newest_id), LATERAL (
            SELECT *, round(10::numeric ^ greatest(decimals - 2, 1)) AS hundredth FROM transfer
            WHERE id = transfer_id OFFSET 0
        ) AS money, LATERAL (
            SELECT payment_id, asked_units,
                   CASE WHEN is_same_tag THEN 'same_decimals' ELSE 'near_amount' END AS reason
            FROM ({_BY_AMOUNT}) AS near
            UNION ALL (
                SELECT payment_id, NULL, 'reported' FROM payer_report
                WHERE tx_hash = money.tx_hash AND store_id = %(store_id)s
                -- The oldest payments, so that those made to claim the money crowd none out.
                ORDER BY payment_id
                LIMIT 10
            )
        ) AS hint, LATERAL (
            SELECT id, invoice_id, amount, currency, status, created_at FROM payment
            WHERE id = hint.payment_id OFFSET 0
        ) AS payment
        """,
        store_id=store_id,
        newest=as_json(newest),
    )
    found: defaultdict[str, dict[str, LikelyPayment]] = defaultdict(dict)
    for hint in hints:
        likely = found[hint.transfer_id].setdefault(hint.id, _shown(hint))
        if hint.reason not in likely.reasons:
            likely.reasons.append(hint.reason)
    return {key: sorted(each.values(), key=_rank) for key, each in found.items()}


def _shown(hint: _Hint) -> LikelyPayment:
    amount, asked = amount_text(hint.amount, hint.currency), hint.asked and plain(hint.asked)
    return LikelyPayment(
        hint.id,
        hint.invoice_id,
        amount,
        hint.currency,
        hint.status,
        hint.created_at,
        asked or None,
        [],
    )


def _rank(likely: LikelyPayment) -> tuple[bool, int, bool]:
    return "same_decimals" not in likely.reasons, -len(likely.reasons), not likely.asked_amount


class PayerReport(Struct):
    network: str
    tx_hash: str
    created_at: datetime


async def reports_of(unit: Unit, payment_id: str) -> list[PayerReport]:
    sql = "SELECT {fields} FROM payer_report WHERE payment_id = %(id)s ORDER BY created_at"
    return await unit.rows(PayerReport, sql, id=payment_id)


async def take_report(unit: Unit, payment: Payment, report: PayerReport) -> bool:
    """False if the payment has had its share of them."""
    await unit.lock(f"reports {payment.id}")
    earlier = {each.tx_hash for each in await reports_of(unit, payment.id)}
    if report.tx_hash in earlier or len(earlier) >= MOST_REPORTS_PER_PAYMENT:
        return report.tx_hash in earlier
    await unit.execute(
        """
        INSERT INTO payer_report (payment_id, tx_hash, network, store_id, created_at)
        VALUES (%(payment_id)s, %(tx_hash)s, %(network)s, %(store_id)s, %(now)s)
        """,
        payment_id=payment.id,
        store_id=payment.store_id,
        tx_hash=report.tx_hash,
        network=report.network,
        now=report.created_at,
    )
    return True
