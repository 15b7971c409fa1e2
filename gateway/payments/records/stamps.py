"""A stamp is a short text that changes whenever a payment looks different.

The version alone will not do: confirmations are counted from the tip, and never written, and a
refund does not change the payment's row.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gateway.infra.db.unit import Unit, as_json
from gateway.payments.records.loading import Shown
from gateway.payments.rules.model import Hold


class _Stamp(Struct):
    id: str
    stamp: str


def stamp_of(shown: Shown, holds: Sequence[Hold]) -> str:
    confirming = [each for each in shown.payment.deposits if each.status == "confirming"]
    heights = sum(shown.tip_heights[each.network] for each in confirming)
    return f"{shown.payment.version}.{heights}.{len(holds)}.{sum(each.is_paid for each in holds)}"


async def changed_stamps(unit: Unit, known: Mapping[str, str]) -> dict[str, str]:
    """Takes stamps by payment id, and answers in one statement with those that are now others."""
    changed = await unit.rows(
        _Stamp,
        """
        SELECT known.id, present.stamp
        FROM json_each_text(%(known)s) AS known (id, stamp), LATERAL (
            SELECT version || '.' || (
                SELECT coalesce(sum(tip.height), 0)
                FROM deposit JOIN tip USING (network)
                WHERE payment_id = payment.id AND deposit.status = 'confirming'
            ) || '.' || (
                SELECT count(*) || '.' || count(*) FILTER (WHERE is_paid)
                FROM refund_hold WHERE payment_id = payment.id
            ) AS stamp
            FROM payment
            WHERE payment.id = known.id
            OFFSET 0
        ) AS present
        WHERE present.stamp <> known.stamp
        """,
        known=as_json(known),
    )
    return {each.id: each.stamp for each in changed}
