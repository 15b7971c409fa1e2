"""The register of amounts at shared addresses. Each is one payment's, whatever its store."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from gateway.infra.db.unit import Unit, Write, as_json


class Till(Struct, frozen=True):
    """Where amounts have to differ."""

    network: str
    match_key: str
    asset_key: str


class TaggedAmount(Till, frozen=True):
    units: int
    payment_id: str
    held_from: datetime
    held_until: datetime


class Taken(Struct):
    by_others: set[int]
    by_the_payment: list[int]


_HOLD = Write(
    "tagged_amounts",
    """
    new_tagged_amount AS (
        INSERT INTO tagged_amount
        SELECT * FROM json_populate_recordset(NULL::tagged_amount, %(tagged_amounts)s)
    )
    """,
    shareable=True,
)
_AT_TILL = "network = %(network)s AND match_key = %(match_key)s AND asset_key = %(asset_key)s"


def hold(unit: Unit, amount: TaggedAmount) -> None:
    """If another has taken it meanwhile, the unit loses the race."""
    unit.add(_HOLD, amount)


async def taken_among(unit: Unit, till: Till, units: Sequence[int], payment_id: str) -> Taken:
    (taken,) = await unit.rows(
        Taken,
        f"""
        SELECT ARRAY(
            SELECT units FROM json_array_elements_text(%(units)s) AS asked (amount), LATERAL (
                SELECT units FROM tagged_amount
                WHERE {_AT_TILL} AND units = asked.amount::numeric OFFSET 0
            ) AS held
        ) AS by_others, ARRAY(
            SELECT units FROM (
                SELECT * FROM tagged_amount WHERE payment_id = %(payment_id)s OFFSET 0
            ) AS own
            WHERE {_AT_TILL}
        ) AS by_the_payment
        """,
        units=as_json(units),
        payment_id=payment_id,
        network=till.network,
        match_key=till.match_key,
        asset_key=till.asset_key,
    )
    return taken


async def first_apart(
    unit: Unit, till: Till, units: Sequence[int], distances: Sequence[int]
) -> int | None:
    """The first that is at none of these distances from an amount that is held."""
    found = await unit.column(
        int,
        f"""
        SELECT amount::numeric FROM json_array_elements_text(%(units)s) AS asked (amount)
        WHERE NOT EXISTS (
            SELECT FROM json_array_elements_text(%(distances)s) AS near (distance), LATERAL (
                SELECT FROM tagged_amount
                WHERE {_AT_TILL} AND units = amount::numeric + distance::numeric OFFSET 0
            ) AS held
            OFFSET 0
        )
        LIMIT 1
        """,
        units=as_json(units),
        distances=as_json([sign * each for each in distances for sign in (1, -1)]),
        network=till.network,
        match_key=till.match_key,
        asset_key=till.asset_key,
    )
    return int(found[0]) if found else None


async def taken_between(unit: Unit, till: Till, first: int, end: int) -> set[int]:
    found = await unit.column(
        int,
        f"""
        SELECT units FROM tagged_amount WHERE {_AT_TILL} AND units >= %(first)s AND units < %(end)s
        """,
        first=first,
        end=end,
        network=till.network,
        match_key=till.match_key,
        asset_key=till.asset_key,
    )
    return set(map(int, found))


async def free_old_amounts(unit: Unit, now: datetime) -> None:
    """Only once all that was sent while they were held has been read."""
    await unit.execute(
        """
        DELETE FROM tagged_amount USING tip
        WHERE held_until < %(now)s AND tip.network = tagged_amount.network
          AND held_until < synced_at - interval '1 hour'
        """,
        now=now,
    )
