"""The store's list of addresses to beware of."""

import re
from datetime import datetime

from msgspec import Struct

from gateway.core.errors import Invalid, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.database import Unit, as_json

# As wallets and spreadsheets hand it over: in quotes, or inside a payment URI.
_WRITTEN = re.compile(r"""["']?(?:[a-z]+:)?([a-z0-9]{20,120})(?:[?@/]\S*?)?["']?""", re.IGNORECASE)
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff]")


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
    unit: Unit, store_id: str, written: list[str], reason: str, who: str, now: datetime
) -> list[ListedAddress]:
    """One that is on the list already takes the new reason."""
    addresses = {(each := read_address("address", text)).lower(): each for text in written}
    rows = [
        {"id": new_id("adr", now), "address": address, "folded": folded}
        for folded, address in addresses.items()
    ]
    return await unit.rows_after(
        """
        added AS (
            INSERT INTO listed_address (id, store_id, address, folded, reason, added_by, added_at)
            SELECT id, %(store_id)s, address, folded, %(reason)s, %(who)s, %(now)s
            FROM json_to_recordset(%(rows)s) AS given (id text, address text, folded text)
            ON CONFLICT (store_id, folded) DO UPDATE SET reason = excluded.reason
            RETURNING {fields}
        )
        """,
        ListedAddress,
        "SELECT * FROM added",
        store_id=store_id,
        rows=as_json(rows),
        reason=reason,
        who=who,
        now=now,
    )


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
