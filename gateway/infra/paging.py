"""Filtered lists, newest first. Each has only the conditions asked for, and so its own plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from gateway.infra.database import Unit

T = TypeVar("T")


@dataclass(frozen=True)
class Listing:
    """What a caller sent goes into `values`, never into the SQL."""

    table: str
    columns: str = "*"
    joins: str = ""
    # The column that tells a row's age, where its id does not.
    aged_by: str | None = None
    conditions: tuple[str, ...] = ()
    values: Mapping[str, object] = field(default_factory=dict)

    def where(self, condition: str, /, **values: object) -> Self:
        conditions = (*self.conditions, condition)
        return replace(self, conditions=conditions, values={**self.values, **values})

    def matching(self, **filters: object) -> Self:
        """Those that were given must equal the columns that they are named after."""
        listing = self
        for name, value in filters.items():
            if value is not None:
                listing = listing.where(f"{self.table}.{name} = %({name})s", **{name: value})
        return listing

    async def newest_first(
        self, unit: Unit, shape: type[T], after: str | None, limit: int
    ) -> list[T]:
        order = [f"{self.table}.{name}" for name in (self.aged_by, "id") if name]
        key = ", ".join(order)
        last_read = f"SELECT {key} FROM {self.table} WHERE id = " if self.aged_by else ""
        page = self.where(f"({key}) < ({last_read}%(after)s)", after=after) if after else self
        sql = f"""
            SELECT {self.columns} FROM {self.table} {self.joins}
            WHERE ({") AND (".join(page.conditions)})
            ORDER BY {" DESC, ".join(order)} DESC
            LIMIT %(limit)s
        """
        return await unit.rows(shape, sql, limit=limit, **page.values)
