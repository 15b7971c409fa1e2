"""Stores files within their limits, and reads them back."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from gateway.core.errors import Conflict, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.processes.documents.kinds import MB, Upload

MAX_FILES_PER_TASK = 20
MAX_TASK_BYTES = 50 * MB
# A connection keeps a buffer of this size, and a download holds none while its reader is slow.
PIECE_BYTES = MB // 10


class FileObject(Struct):
    id: str
    task_id: str
    field: Annotated[str | None, Meta(description="Of the task's form, if it is for one.")]
    name: str
    media_type: str
    size: int
    sha256: str
    added_by: str
    is_from_outside: Annotated[bool, Meta(description="It came by the task's link.")]
    created_at: datetime


@dataclass(frozen=True)
class Shelf:
    """Where one sender's files for a task go. The caller holds the task."""

    store_id: str
    task_id: str
    sender: str
    # None for the team.
    link_digest: str | None
    store_limit_mb: int

    async def put(self, unit: Unit, field: str | None, upload: Upload, now: datetime) -> FileObject:
        """The same bytes for the same place are stored once, so a repeat does no harm."""
        for each in await files_by_link(unit, self.task_id, self.link_digest):
            if (each.field, each.sha256) == (field, upload.sha256):
                return each
        await self._require_room(unit, len(upload.content))
        file = FileObject(
            id=new_id("fil", now),
            task_id=self.task_id,
            field=field,
            name=upload.name,
            media_type=upload.media_type,
            size=len(upload.content),
            sha256=upload.sha256,
            added_by=self.sender,
            is_from_outside=self.link_digest is not None,
            created_at=now,
        )
        await unit.execute(
            """
            INSERT INTO process_file (
                id, store_id, task_id, field, name, media_type, size, sha256, added_by,
                is_from_outside, link_digest, created_at
            ) VALUES (
                %(id)s, %(store_id)s, %(task_id)s, %(field)s, %(name)s, %(media_type)s, %(size)s,
                %(sha256)s, %(added_by)s, %(is_from_outside)s, %(link_digest)s, %(created_at)s
            )
            """,
            **asdict(file),
            store_id=self.store_id,
            link_digest=self.link_digest,
        )
        sql = """
            INSERT INTO process_file_piece (file_id, start, content)
            VALUES (%(id)s, %(start)s, %(piece)s)
        """
        for start in range(0, file.size, PIECE_BYTES):
            piece = upload.content[start : start + PIECE_BYTES]
            await unit.execute(sql, id=file.id, start=start, piece=piece)
        return file

    async def _require_room(self, unit: Unit, size: int) -> None:
        there = await files_of_task(unit, self.task_id)
        if len(there) >= MAX_FILES_PER_TASK or size + sum(f.size for f in there) > MAX_TASK_BYTES:
            most = f"{MAX_FILES_PER_TASK} files and {MAX_TASK_BYTES // MB} MB"
            raise Conflict("task_full", f"A task takes {most} at most.")
        await unit.lock(f"files {self.store_id}")
        if size + await bytes_used(unit, self.store_id) > self.store_limit_mb * MB:
            raise Conflict(
                "files_full",
                f"The store's files would pass {self.store_limit_mb:,} MB. An owner can delete "
                "some, or processes.files_mb can be raised.",
            )


async def bytes_used(unit: Unit, store_id: str) -> int:
    sql = "SELECT coalesce(sum(size), 0) FROM process_file WHERE store_id = %(id)s"
    return (await unit.column(int, sql, id=store_id))[0]


async def files_of_task(unit: Unit, task_id: str) -> list[FileObject]:
    sql = "SELECT {fields} FROM process_file WHERE task_id = %(id)s ORDER BY id"
    return await unit.rows(FileObject, sql, id=task_id)


async def files_by_link(unit: Unit, task_id: str, link_digest: str | None) -> list[FileObject]:
    sql = """
        SELECT {fields} FROM process_file
        WHERE task_id = %(id)s AND link_digest IS NOT DISTINCT FROM %(digest)s
        ORDER BY id
    """
    return await unit.rows(FileObject, sql, id=task_id, digest=link_digest)


async def newest_files(
    unit: Unit, store_id: str, within: str | None, after: str | None, limit: int
) -> list[FileObject]:
    """`within` is the id of a task, a case, or an instance with all that share its first caller."""
    where = {"store_id": store_id, "after": after, "limit": limit}
    if within is None:
        of_store = """
            SELECT {fields} FROM process_file
            WHERE store_id = %(store_id)s AND id < coalesce(%(after)s, '~')
            ORDER BY id DESC
            LIMIT %(limit)s
        """
        return await unit.rows(FileObject, of_store, **where)
    of_tasks = """
        SELECT {fields} FROM process_file
        WHERE store_id = %(store_id)s AND id < coalesce(%(after)s, '~') AND task_id = ANY(ARRAY(
            WITH root AS (
                SELECT coalesce(root_id, id) AS id FROM process_instance WHERE id = %(within)s
            )
            SELECT id FROM process_task
            WHERE id = %(within)s OR case_id = %(within)s OR instance_id = ANY(ARRAY(
                SELECT id FROM root
                UNION ALL
                SELECT id FROM process_instance WHERE root_id = (SELECT id FROM root)
            ))
        ))
        ORDER BY id DESC
        LIMIT %(limit)s
    """
    return await unit.rows(FileObject, of_tasks, **where, within=within)


async def find_file(unit: Unit, store_id: str, file_id: str) -> FileObject:
    sql = "SELECT {fields} FROM process_file WHERE id = %(id)s AND store_id = %(store_id)s"
    if file := await unit.row(FileObject, sql, id=file_id, store_id=store_id):
        return file
    raise NotFound("file")


async def delete_file(unit: Unit, file_id: str) -> None:
    await unit.execute("DELETE FROM process_file WHERE id = %(id)s", id=file_id)


async def content_of(database: Database, file: FileObject) -> AsyncIterator[bytes]:
    sql = "SELECT content FROM process_file_piece WHERE file_id = %(id)s AND start = %(start)s"
    start = 0
    while start < file.size:
        async with database.unit() as unit:
            pieces = await unit.column(bytes, sql, id=file.id, start=start)
        if not pieces:
            raise NotFound("file")
        start += len(pieces[0])
        yield pieces[0]
