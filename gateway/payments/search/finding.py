"""Reads the entries that wait, and then the sheets that the volumes point to, newest first."""

import re
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import Protocol, TypeVar

from msgspec import Struct

from gateway.infra.db.unit import Unit, as_json
from gateway.payments.search.signatures import places_of, sheets_with_all
from gateway.payments.search.words import INVISIBLE, other_cases, pieces_of

# Each place is a read in every volume, and more of them seldom rule out another sheet.
MOST_PLACES = 24
# Some of those that are offered are passed over as too new.
OFFERED_PER_READ = 4
FIRST_SHEETS_READ, MOST_SHEETS_READ = 4, 128
MOST_IDS = 2000

_REFERENCE = re.compile("pay_[0-9a-f]{43}")


class _HasId(Protocol):
    id: str


Row = TypeVar("Row", bound=_HasId)
# A page of a filtered list: after an id, at most so many, and among these ids if any are given.
Pager = Callable[[str | None, int, list[str] | None], Awaitable[list[Row]]]


class _Volume(Struct):
    first_sheet: int
    width: int
    rows: bytes


class _Read(Struct):
    number: int
    newest_id: str
    ids: list[str]


async def page_of_matches(
    unit: Unit, store_id: str, typed: str, page: Pager[Row], after: str | None, limit: int
) -> list[Row]:
    """The list and the search take turns, each skipping what the other has ruled out, so that
    either may be the one that few payments pass."""
    pieces = pieces_of(typed)
    if not pieces:
        return await page(after, limit, None)
    if _REFERENCE.fullmatch(pieces[0]) and await page(None, 1, pieces):
        return await page(after, limit, pieces)
    found: list[Row] = []
    count = limit
    while len(found) < limit and (following := await page(after, 1, None)):
        ids = await _newest_with(unit, store_id, pieces, following[0].id, count)
        found += await page(after, limit - len(found), ids) if ids else []
        if len(ids) < count:
            break
        after, count = ids[-1], min(4 * count, MOST_IDS)
    return found


async def _newest_with(
    unit: Unit, store_id: str, pieces: Sequence[str], up_to: str, count: int
) -> list[str]:
    pattern = "%".join(["", *[re.sub(r"[\\%_]", r"\\\g<0>", piece) for piece in pieces], ""])
    # In this order, an entry that is packed meanwhile is found twice and not never.
    ids = await _among_entries(unit, store_id, pattern, up_to, count)
    candidates = await _candidates(unit, store_id, pieces)
    to_read = FIRST_SHEETS_READ
    while offered := _highest(candidates, OFFERED_PER_READ * to_read):
        sheets = await _read(unit, store_id, offered, to_read, pattern, up_to)
        ids = sorted({*ids, *[id for sheet in sheets for id in sheet.ids]}, reverse=True)[:count]
        if sheets and len(ids) == count and ids[-1] >= sheets[-1].newest_id:
            break
        if len(sheets) == to_read:
            candidates %= 1 << sheets[-1].number
        elif candidates := candidates % (1 << offered[-1]):
            # On an old page, most sheets are too new.
            candidates %= 1 << await _end_of_old_enough(unit, store_id, offered[-1], up_to)
        to_read = min(4 * to_read, MOST_SHEETS_READ)
    return ids


async def _among_entries(
    unit: Unit, store_id: str, pattern: str, up_to: str, count: int
) -> list[str]:
    cases = other_cases(pattern)
    return await unit.column(
        str,
        r"""
        SELECT DISTINCT payment_id FROM search_entry
        WHERE store_id = %(store_id)s AND payment_id <= %(up_to)s
          AND CASE WHEN length(text) = octet_length(text) AND strpos(text, '  ') = 0
                    AND strpos(text, chr(9)) = 0 THEN lower(text)
                   ELSE regexp_replace(
                       translate(lower(normalize(text)), %(others)s, %(folded)s), '[\t ]+', ' ', 'g'
                   ) END LIKE %(pattern)s
        ORDER BY payment_id DESC
        LIMIT %(count)s
        """,
        store_id=store_id,
        up_to=up_to,
        # Those that have no counterpart are dropped.
        others="".join(cases) + INVISIBLE,
        folded="".join(cases.values()),
        pattern=pattern,
        count=count,
    )


async def _candidates(unit: Unit, store_id: str, pieces: Sequence[str]) -> int:
    """A bit for each sheet that may have the pieces."""
    volumes = await unit.rows(
        _Volume,
        r"""
        SELECT first_sheet, width, (
            SELECT translate(encode(string_agg(
                substring(bits FROM place::integer * width + 1 FOR width), ''
            ), 'base64'), chr(10), '')
            FROM json_array_elements_text(%(places)s) AS place
        ) AS rows
        FROM search_volume WHERE store_id = %(store_id)s
        """,
        store_id=store_id,
        places=as_json(places_of(pieces)[:MOST_PLACES]),
    )
    return sum(sheets_with_all(each.rows, each.width) << each.first_sheet for each in volumes)


def _highest(sheets: int, count: int) -> list[int]:
    digits = f"{sheets:b}"
    return [len(digits) - one.end() for one in islice(re.finditer("1", digits), count)]


async def _end_of_old_enough(unit: Unit, store_id: str, below: int, up_to: str) -> int:
    (end,) = await unit.column(
        int,
        """
        SELECT coalesce(max(number) + 1, 0) FROM search_sheet
        WHERE store_id = %(store_id)s AND number < %(below)s AND oldest_id <= %(up_to)s
        """,
        store_id=store_id,
        below=below,
        up_to=up_to,
    )
    return end


async def _read(
    unit: Unit, store_id: str, numbers: Sequence[int], count: int, pattern: str, up_to: str
) -> list[_Read]:
    """The first `count` of those sheets that have a payment that is old enough."""
    return await unit.rows(
        _Read,
        """
        SELECT number, newest_id, ARRAY(
            SELECT id FROM unnest(payment_ids, texts) AS line (id, text)
            WHERE text LIKE %(pattern)s AND id COLLATE "C" <= %(up_to)s
        ) AS ids
        FROM (
            SELECT sheet.*
            FROM json_array_elements_text(%(numbers)s) WITH ORDINALITY AS offered (wanted, turn),
                 LATERAL (
                     SELECT * FROM search_sheet
                     WHERE store_id = %(store_id)s AND number = wanted::integer
                     OFFSET 0
                 ) AS sheet
            WHERE oldest_id <= %(up_to)s
            ORDER BY turn
            LIMIT %(count)s
        ) AS sheet
        """,
        store_id=store_id,
        numbers=as_json(numbers),
        count=count,
        pattern=pattern,
        up_to=up_to,
    )
