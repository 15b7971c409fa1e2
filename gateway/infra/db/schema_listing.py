"""Lists a database's real schema, and compares it with the one that this release expects.

The expected listing is a generated file, because the declared tables need SQLAlchemy, which the
roles do not load.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

LISTING_FILE = Path(__file__).with_name("schema_listing.txt")
# The listing is PostgreSQL's own wording, which is known to be the same from 14 to this one.
NEWEST_KNOWN_POSTGRES = 18


class Part(NamedTuple):
    kind: str
    # Begins with its table's name and a dot. A function has no table.
    name: str

    @property
    def table(self) -> str:
        return self.name.partition(".")[0]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


Listing = Mapping[Part, str]

# The "pretty" forms leave out the schema's name, and brackets that a dump and restore may move.
_PARTS = """
    WITH listed AS (
        SELECT oid, relname, relpersistence FROM pg_class
        WHERE relkind IN ('r', 'p')
          AND relnamespace = (
              SELECT relnamespace FROM pg_class WHERE oid = 'alembic_version'::regclass
          )
          AND coalesce(relname = ANY(%(tables)s::name[]), true)
    ),
    part (rank, table_name, place, kind, name, definition) AS (
        SELECT 1, relname, 0, 'table', relname::text,
               CASE relpersistence WHEN 'p' THEN 'logged' ELSE 'unlogged' END
        FROM listed
        UNION ALL
        SELECT 2, relname, attnum, 'column', relname || '.' || attname,
               concat_ws(
                   ' ',
                   format_type(atttypid, atttypmod),
                   'COLLATE ' || nullif(collname, 'default'),
                   CASE WHEN attnotnull THEN 'NOT NULL' END,
                   CASE WHEN attidentity <> '' THEN 'AS IDENTITY' END,
                   'DEFAULT ' || pg_get_expr(adbin, adrelid, true)
               )
        FROM listed
        JOIN pg_attribute ON attrelid = listed.oid AND attnum > 0 AND NOT attisdropped
        LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
        LEFT JOIN pg_collation ON pg_collation.oid = attcollation
        UNION ALL
        SELECT 3, relname, 0, 'constraint', relname || '.' || conname,
               pg_get_constraintdef(pg_constraint.oid, true)
        FROM listed
        -- PostgreSQL 18 lists each NOT NULL here too.
        JOIN pg_constraint ON conrelid = listed.oid AND contype <> 'n'
        UNION ALL
        SELECT 4, listed.relname, 0, 'index', listed.relname || '.' || own.relname,
               pg_get_indexdef(indexrelid, 0, true)
                   || CASE WHEN indisvalid THEN '' ELSE ' (invalid)' END
        FROM listed
        JOIN pg_index ON indrelid = listed.oid
        JOIN pg_class AS own ON own.oid = indexrelid
        WHERE indexrelid NOT IN (
            SELECT conindid FROM pg_constraint WHERE contype IN ('p', 'u', 'x')
        )
        UNION ALL
        SELECT 5, relname, 0, 'trigger', relname || '.' || tgname,
               pg_get_triggerdef(pg_trigger.oid, true)
                   || CASE WHEN tgenabled IN ('O', 'A') THEN '' ELSE ' (disabled)' END
        FROM listed
        JOIN pg_trigger ON tgrelid = listed.oid AND NOT tgisinternal
        UNION
        SELECT 6, NULL, 0, 'function', proname, prosrc
        FROM listed
        JOIN pg_trigger ON tgrelid = listed.oid AND NOT tgisinternal
        JOIN pg_proc ON pg_proc.oid = tgfoid
    )
    SELECT kind, name, definition FROM part
    ORDER BY table_name COLLATE "C", rank, place, name COLLATE "C"
"""


def real_listing(
    connection: psycopg.Connection[Any], tables: Collection[str] | None = None
) -> Listing:
    rows = connection.execute(_PARTS, {"tables": tables and list(tables)})
    # Which names need quotes changes with the version and the server's settings.
    return {
        Part(kind, name): " ".join((definition or "").replace('"', "").split())
        for kind, name, definition in rows
    }


def expected_listing() -> Listing:
    listing = {}
    for line in LISTING_FILE.read_text().splitlines():
        if line and not line.startswith("#"):
            part, _, definition = line.partition(": ")
            listing[Part(*part.split())] = definition
    return listing


@dataclass(frozen=True)
class Difference:
    text: str
    # The gateway would fail on it, or lose a guard that its money depends on.
    is_fatal: bool


def schema_differences(connection: psycopg.Connection[Any]) -> list[Difference]:
    """Another program's tables are not looked at."""
    expected = expected_listing()
    real = real_listing(connection, [part.name for part in expected if part.kind == "table"])
    is_wording_known = connection.info.server_version // 10_000 <= NEWEST_KNOWN_POSTGRES
    return compare(expected, real, is_wording_known)


def compare(expected: Listing, real: Listing, is_wording_known: bool) -> list[Difference]:
    found = []
    for part, wanted in expected.items():
        if part not in real:
            if part.kind == "table":
                found.append(Difference(f"The {part} is missing.", True))
            elif part.kind == "function" or Part("table", part.table) in real:
                found.append(Difference(f"The {part} is missing. It should be: {wanted}", True))
        elif real[part] != wanted:
            text = f"The {part} is: {real[part]}. It should be: {wanted}"
            found.append(Difference(text, is_wording_known))
    for part, definition in real.items():
        if part not in expected and part.kind != "function":
            # No insert of ours would fill it.
            is_required = part.kind == "column" and "NOT NULL" in definition
            found.append(Difference(f"The {part} is not Tillwatch's: {definition}", is_required))
    return found
