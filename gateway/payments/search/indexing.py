"""The worker's packing of entries into sheets and volumes, which a search never waits for."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NoReturn

from msgspec import Struct

from gateway.core import clock
from gateway.core.ids import id_floor
from gateway.infra.db.database import OUTAGE, Database
from gateway.infra.db.unit import Unit, as_json
from gateway.payments.search.signatures import side_by_side, volume_of
from gateway.payments.search.words import as_searched

LOOK_SECONDS = 5
ENTRIES_PER_SHEET = 128
SHEETS_PER_BYTE = 8
# This many volumes of one width become one, up to a width at which a volume is 16 MB.
JOINED, WIDEST = 4, 256
BUSY_WITHIN = timedelta(seconds=1)
# For each second of work while payments are being created.
REST_WHILE_BUSY = 40
LONGEST_REST_SECONDS = 30


class _Entry(Struct):
    payment_id: str
    text: str


class _Sheet(Struct):
    store_id: str
    number: int
    oldest_id: str
    newest_id: str
    payment_ids: list[str]
    texts: list[str]


class _Last(Struct):
    number: int
    newest_id: str


class _Backlog(Struct):
    store_id: str
    newest_id: str


async def enter(unit: Unit, store_id: str, payment_id: str, text: str) -> None:
    """For text that no trigger sees."""
    sql = """
        INSERT INTO search_entry (store_id, payment_id, text)
        VALUES (%(store_id)s, %(payment_id)s, %(text)s)
    """
    await unit.execute(sql, store_id=store_id, payment_id=payment_id, text=text)


async def keep_indexing(database: Database) -> NoReturn:
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        with suppress(*OUTAGE):
            await catch_up(database)


async def catch_up(database: Database, *, rests: bool = True) -> None:
    """It rests for as long as it works, and far longer while the store is creating payments."""
    while backlogs := await database.run(_backlogs):
        for backlog in backlogs:
            started = time.monotonic()
            async with database.unit() as unit:
                await _pack(unit, backlog.store_id)
            if rests:
                is_busy = backlog.newest_id > id_floor("pay", clock.now() - BUSY_WITHIN)
                rest = (time.monotonic() - started) * (REST_WHILE_BUSY if is_busy else 1)
                await asyncio.sleep(min(rest, LONGEST_REST_SECONDS))


async def _backlogs(unit: Unit) -> list[_Backlog]:
    return await unit.rows(
        _Backlog,
        """
        SELECT id AS store_id,
               (SELECT max(payment_id) FROM search_entry WHERE store_id = store.id) AS newest_id
        FROM store
        WHERE (
            SELECT true FROM search_entry WHERE store_id = store.id OFFSET %(too_few)s LIMIT 1
        )
        """,
        too_few=ENTRIES_PER_SHEET * SHEETS_PER_BYTE - 1,
    )


async def _pack(unit: Unit, store_id: str) -> None:
    await unit.lock(f"search {store_id}")
    count = ENTRIES_PER_SHEET * SHEETS_PER_BYTE
    entries = await unit.rows_after(
        """
        taken AS (
            DELETE FROM search_entry
            WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM search_entry WHERE store_id = %(store_id)s
                ORDER BY payment_id LIMIT %(count)s
            ))
            RETURNING payment_id, text
        )
        """,
        _Entry,
        "SELECT {fields} FROM taken ORDER BY payment_id",
        store_id=store_id,
        count=count,
    )
    if len(entries) < count:
        # Another worker has taken them.
        await unit.discard()
        return
    last = await unit.row(
        _Last,
        "SELECT {fields} FROM search_sheet WHERE store_id = %(id)s ORDER BY number DESC LIMIT 1",
        id=store_id,
    )
    sheets = _sheets(store_id, last or _Last(-1, ""), entries)
    await unit.execute(
        """
        INSERT INTO search_sheet
        SELECT * FROM json_populate_recordset(NULL::search_sheet, %(sheets)s)
        """,
        sheets=as_json(sheets),
    )
    bits = await asyncio.to_thread(volume_of, ["\n".join(sheet.texts) for sheet in sheets])
    await _add_volume(unit, store_id, sheets[0].number, bits)


def _sheets(store_id: str, last: _Last, entries: Sequence[_Entry]) -> list[_Sheet]:
    sheets = []
    for number, start in enumerate(range(0, len(entries), ENTRIES_PER_SHEET), last.number + 1):
        lines = defaultdict(list)
        for entry in entries[start : start + ENTRIES_PER_SHEET]:
            lines[entry.payment_id].append(entry.text)
        texts = [as_searched("\n".join(each)) for each in lines.values()]
        newest_id = max(last.newest_id, *lines)
        sheets.append(_Sheet(store_id, number, min(lines), newest_id, list(lines), texts))
    return sheets


async def _add_volume(unit: Unit, store_id: str, first_sheet: int, new: bytes) -> None:
    """Like adding one to a number: a full digit is carried over to the next."""
    width, bits = 1, bytearray(new)
    while width < WIDEST and (first_sheet // (width * SHEETS_PER_BYTE) + 1) % JOINED == 0:
        first_sheet -= (JOINED - 1) * width * SHEETS_PER_BYTE
        earlier = await unit.column(
            bytes,
            """
            WITH taken AS (
                DELETE FROM search_volume WHERE store_id = %(id)s AND first_sheet >= %(first)s
                RETURNING first_sheet, bits
            )
            SELECT bits FROM taken ORDER BY first_sheet
            """,
            id=store_id,
            first=first_sheet,
        )
        width, bits = width * JOINED, await asyncio.to_thread(side_by_side, [*earlier, bits])
    await unit.execute(
        """
        INSERT INTO search_volume (store_id, first_sheet, width, bits)
        VALUES (%(store_id)s, %(first_sheet)s, %(width)s, %(bits)s)
        """,
        store_id=store_id,
        first_sheet=first_sheet,
        width=width,
        bits=bits,
    )
