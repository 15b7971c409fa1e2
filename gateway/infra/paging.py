"""Filtered lists, newest first. SQLAlchemy composes them, as their conditions vary."""

from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from gateway.infra.database import Unit

T = TypeVar("T")

_DIALECT = PGDialect_psycopg(paramstyle="pyformat")  # type: ignore[no-untyped-call]


def matching(*pairs: tuple[ColumnElement[Any], object]) -> list[ColumnElement[bool]]:
    """A condition for each filter that was given."""
    return [column == value for column, value in pairs if value is not None]


async def newest_first(
    unit: Unit,
    shape: type[T],
    query: Select[*tuple[Any, ...]],
    cursor: ColumnElement[str],
    after: str | None,
    limit: int,
) -> list[T]:
    if after:
        query = query.where(cursor < after)
    compiled = query.order_by(cursor.desc()).limit(limit).compile(dialect=_DIALECT)
    return await unit.rows(shape, str(compiled), **compiled.params)
