"""The store's list of addresses to beware of."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime

from msgspec import Struct

from gateway.core.errors import Invalid, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, as_json

# As wallets and spreadsheets hand it over: in quotes, or inside a payment URI.
_WRITTEN = re.compile(r"""["']?(?:[a-z]+:)?([a-z0-9]{20,120})(?:[?@/]\S*?)?["']?""", re.IGNORECASE)
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff]")


# In one statement, so that a long list stays well within a statement's time.
ADDED_AT_ONCE = 10_000


class Group(Struct):
    reason: str
    count: int


class ListedAddress(Struct):
    id: str
    address: str
    reason: str
    added_by: str
    added_at: datetime


def read_address(field: str, text: str) -> str:
    if written := _WRITTEN.fullmatch(_INVISIBLE.sub("", text).strip()):
        return written[1]
    raise Invalid(field, f'"{text[:60]}" is not an address')


async def add_addresses(
    unit: Unit, store_id: str, addresses: Sequence[str], reason: str, who: str, now: datetime
) -> int:
    """Returns how many are new. One that is on the list already keeps its reason.

    So taking off all that were listed for one reason undoes an import, and no more.
    """
    # Two imports at once would each wait for rows of the other's.
    await unit.lock(f"listed addresses {store_id}")
    added = 0
    for start in range(0, len(addresses), ADDED_AT_ONCE):
        some = addresses[start : start + ADDED_AT_ONCE]
        added += await unit.execute(
            """
            INSERT INTO listed_address (id, store_id, address, folded, reason, added_by, added_at)
            SELECT %(id)s || lpad(to_hex(number), 4, '0'), %(store_id)s, address,
                   lower(address COLLATE "C"), %(reason)s, %(who)s, %(now)s
            FROM json_array_elements_text(%(some)s) WITH ORDINALITY AS given (address, number)
            ON CONFLICT (store_id, folded) DO NOTHING
            """,
            id=new_id("adr", now)[:-4],
            store_id=store_id,
            some=as_json(some),
            reason=reason,
            who=who,
            now=now,
        )
    return added


async def add_address(
    unit: Unit, store_id: str, written: str, reason: str, who: str, now: datetime
) -> ListedAddress:
    """One that is on the list already takes the new reason."""
    address = read_address("address", written)
    await add_addresses(unit, store_id, [address], reason, who, now)
    sql = """
        UPDATE listed_address SET reason = %(reason)s
        WHERE store_id = %(store_id)s AND folded = %(folded)s
        RETURNING {fields}
    """
    values = {"store_id": store_id, "folded": address.lower(), "reason": reason}
    (entry,) = await unit.rows(ListedAddress, sql, **values)
    return entry


async def remove_group(unit: Unit, store_id: str, reason: str) -> int:
    sql = "DELETE FROM listed_address WHERE store_id = %(store_id)s AND reason = %(reason)s"
    return await unit.execute(sql, store_id=store_id, reason=reason)


async def largest_groups(unit: Unit, store_id: str, limit: int) -> list[Group]:
    sql = """
        SELECT reason, count(*) FROM listed_address WHERE store_id = %(store_id)s
        GROUP BY reason HAVING count(*) > 1 ORDER BY count(*) DESC, reason LIMIT %(limit)s
    """
    return await unit.rows(Group, sql, store_id=store_id, limit=limit)


async def reasons_for(unit: Unit, store_id: str, addresses: Collection[str]) -> dict[str, str]:
    """Of those that are listed, by the address in lower case."""
    found = await unit.rows(
        ListedAddress,
        """
        SELECT {fields} FROM json_array_elements_text(%(wanted)s) AS wanted, LATERAL (
            SELECT * FROM listed_address WHERE store_id = %(store_id)s AND folded = wanted OFFSET 0
        ) AS listed
        """,
        store_id=store_id,
        wanted=as_json([each.lower() for each in addresses]),
    )
    return {each.address.lower(): each.reason for each in found}


async def remove_address(unit: Unit, store_id: str, entry_id: str) -> ListedAddress:
    sql = """
        DELETE FROM listed_address
        WHERE id = %(id)s AND store_id = %(store_id)s
        RETURNING {fields}
    """
    if entry := await unit.row(ListedAddress, sql, id=entry_id, store_id=store_id):
        return entry
    raise NotFound("listed address")


async def look_up(unit: Unit, store_id: str, address: str) -> ListedAddress | None:
    """Letter case is ignored. Where it matters, no two valid addresses differ in that alone."""
    sql = (
        "SELECT {fields} FROM listed_address WHERE store_id = %(store_id)s AND folded = %(folded)s"
    )
    folded = read_address("address", address).lower()
    return await unit.row(ListedAddress, sql, store_id=store_id, folded=folded)


async def newest_addresses(
    unit: Unit, store_id: str, after: str | None, limit: int
) -> list[ListedAddress]:
    sql = """
        SELECT {fields} FROM listed_address WHERE store_id = %(store_id)s AND id < %(after)s
        ORDER BY id DESC LIMIT %(limit)s
    """
    return await unit.rows(ListedAddress, sql, store_id=store_id, after=after or "~", limit=limit)
