"""A task's link for an outsider. Only the digest of its secret is stored."""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict

from gateway.core.errors import NotFound
from gateway.infra.db.unit import Unit
from gateway.stores.tokens import digest_of

LIFETIME = timedelta(days=14)


class Link(Struct):
    task_id: str
    store_id: str
    digest: str
    # What its page asks for.
    message: str
    # None if the process mailed it.
    maker_id: str | None
    expires_at: datetime


def url_of(public_url: str, token: str) -> str:
    return f"{public_url}/hand-in/{token}"


async def store_link(unit: Unit, link: Link) -> None:
    """It takes the place of the task's earlier one."""
    await unit.execute(
        """
        INSERT INTO process_link (task_id, store_id, digest, message, maker_id, expires_at)
        VALUES (%(task_id)s, %(store_id)s, %(digest)s, %(message)s, %(maker_id)s, %(expires_at)s)
        ON CONFLICT (task_id) DO UPDATE
        SET (digest, message, maker_id, expires_at)
          = (excluded.digest, excluded.message, excluded.maker_id, excluded.expires_at)
        """,
        **asdict(link),
    )


async def find_link(unit: Unit, token: str) -> Link:
    sql = "SELECT {fields} FROM process_link WHERE digest = %(digest)s"
    if link := await unit.row(Link, sql, digest=digest_of(token)):
        return link
    raise NotFound("link")


async def open_link_of(unit: Unit, task_id: str, now: datetime) -> Link | None:
    sql = "SELECT {fields} FROM process_link WHERE task_id = %(id)s AND expires_at > %(now)s"
    return await unit.row(Link, sql, id=task_id, now=now)


async def end_link(unit: Unit, task_id: str, now: datetime) -> bool:
    """It stays known, so that its page can say what has become of it."""
    sql = """
        UPDATE process_link SET expires_at = %(now)s WHERE task_id = %(id)s AND expires_at > %(now)s
    """
    return bool(await unit.execute(sql, id=task_id, now=now))
