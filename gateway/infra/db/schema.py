"""What the features' `tables` modules share. Migrations are tested against these tables."""

from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import DDL, CheckConstraint, Column, DateTime, MetaData, Text, event

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
        "ck": "%(table_name)s_%(constraint_name)s",
    }
)

# Ids must sort by their bytes, whatever the database's locale.
Id = Text(collation="C")
Moment = DateTime(timezone=True)


def whole_schema() -> MetaData:
    package = Path(__file__).parents[2]
    for path in package.rglob("tables.py"):
        import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    return metadata


def required(name: str, *kind: Any, **options: Any) -> Column[Any]:
    return Column(name, *kind, nullable=False, **options)


def optional(name: str, *kind: Any, **options: Any) -> Column[Any]:
    return Column(name, *kind, nullable=True, **options)


def after_tables(statement: str) -> None:
    """For functions and triggers, which SQLAlchemy cannot declare."""
    metadata.info.setdefault("statements", []).append(statement)
    event.listen(metadata, "after_create", DDL(statement))  # type: ignore[no-untyped-call]


def one_of(column: str, *values: str) -> CheckConstraint:
    listed = ", ".join(f"'{value}'" for value in values)
    return CheckConstraint(f"{column} IN ({listed})", name=f"known_{column}")
