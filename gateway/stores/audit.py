"""Who changed what. An entry is written in the same commit as its change."""

from datetime import datetime

from msgspec import Struct

from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, Write


class Actor(Struct, frozen=True):
    name: str
    address: str | None = None


COMMAND_LINE = Actor("The command line")


class Entry(Struct):
    id: str
    subject_id: str
    actor: str
    address: str | None
    action: str
    created_at: datetime


_RECORD = Write(
    "audit",
    """
    new_audit_entry AS (
        INSERT INTO audit_entry SELECT * FROM json_populate_recordset(NULL::audit_entry, %(audit)s)
    )
    """,
    shareable=True,
)


def record(unit: Unit, subject_id: str, actor: Actor, action: str, now: datetime) -> None:
    unit.add(_RECORD, Entry(new_id("aud", now), subject_id, actor.name, actor.address, action, now))


async def newest_entries(unit: Unit, subject_id: str, after: str | None, limit: int) -> list[Entry]:
    return await unit.rows(
        Entry,
        """
        SELECT {fields} FROM audit_entry
        WHERE subject_id = %(subject_id)s AND id < coalesce(%(after)s, '~')
        ORDER BY id DESC
        LIMIT %(limit)s
        """,
        subject_id=subject_id,
        after=after,
        limit=limit,
    )
