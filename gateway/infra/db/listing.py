"""A store's filtered lists, newest first, in SQLAlchemy Core.

Each choice of filters is compiled once, to a statement with only those conditions, and so with a
plan of its own. Only the web role imports this, which spares the others SQLAlchemy's memory.
"""

from collections.abc import Collection
from typing import Any, Generic, TypeVar

from msgspec import Struct
from sqlalchemy import (
    ColumnElement,
    FromClause,
    SelectBase,
    Table,
    bindparam,
    func,
    literal_column,
    select,
    tuple_,
)
from sqlalchemy.dialects.postgresql.base import PGDialect

from gateway.infra.db.unit import Unit

T = TypeVar("T", bound=Struct)
Expression = ColumnElement[Any]

_DIALECT = PGDialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]


class Id(Struct):
    id: str


def constant(word: str) -> Expression:
    """Written into the statement, as a partial index does not serve a parameter."""
    return literal_column(f"'{word}'")


def array_of(query: SelectBase) -> Expression:
    return func.array(query.scalar_subquery())


class Listing(Generic[T]):
    def __init__(
        self,
        shape: type[T],
        table: Table,
        *,
        fields: dict[str, Expression] | None = None,
        filters: dict[str, Expression] | None = None,
        joined: FromClause | None = None,
        aged_by: Expression | None = None,
        operands: Collection[str] = (),
    ) -> None:
        """A field of `shape` is the column of its name, and a filter asks that the column of its
        name equals its value. `fields` and `filters` have those that are something else.

        `operands` are further values that those conditions take.

        `aged_by` is the column that tells a row's age, where its id does not.
        """
        self._shape, self._table, self.filters = shape, table, filters or {}
        self._operands = frozenset(operands)
        self._order = [table.c.id] if aged_by is None else [aged_by, table.c.id]
        known = {**dict(table.c.items()), **(fields or {})}
        columns = [known[name].label(name) for name in shape.__struct_fields__]
        self._query = select(*columns).select_from(table if joined is None else joined)
        self._compiled: dict[frozenset[str], tuple[str, dict[str, Any]]] = {}

    async def page(
        self, unit: Unit, store_id: str, after: str | None, limit: int, **filters: object
    ) -> list[T]:
        """A filter whose value is None or False is left out."""
        given = {"after": after or None, **filters}
        values = {
            key: each for key, each in given.items() if each is not None and each is not False
        }
        sql, constants = self.statement(frozenset(values))
        params = {**constants, **values, "store_id": store_id, "limit": limit}
        return await unit.rows(self._shape, sql, **params)

    async def find(self, unit: Unit, store_id: str, row_id: str) -> T | None:
        return next(iter(await self.page(unit, store_id, None, 1, id=row_id)), None)

    def statement(self, filters: frozenset[str]) -> tuple[str, dict[str, Any]]:
        if filters not in self._compiled:
            names = ["store_id", *sorted(filters - self._operands)]
            query = (
                self._query.where(*map(self._condition, names))
                .order_by(*[column.desc() for column in self._order])
                .limit(bindparam("limit"))
            )
            compiled = query.compile(dialect=_DIALECT)
            self._compiled[filters] = str(compiled), dict(compiled.params or {})
        return self._compiled[filters]

    def _condition(self, name: str) -> Expression:
        if name in self.filters:
            return self.filters[name]
        if name != "after":
            return self._table.c[name] == bindparam(name)
        if len(self._order) == 1:
            return self._table.c.id < bindparam(name)
        last_read = select(*self._order).where(self._table.c.id == bindparam(name))
        return tuple_(*self._order) < last_read.correlate(None).scalar_subquery()
