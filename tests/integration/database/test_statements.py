"""Every statement in the source is prepared against the migrated schema, and none is run."""

import ast
import re
from importlib import import_module
from itertools import product
from pathlib import Path
from unittest.mock import AsyncMock

import psycopg
import pytest

from gateway.infra.db import database
from gateway.infra.db import unit as units
from gateway.infra.db.listing import Listing
from gateway.infra.db.unit import Write
from gateway.infra.work.work_queue import Lane, Lease
from gateway.operations.backups.restoring import UNFINISHED_RESTORE

ROOT = Path(__file__).parents[3]
# For each way to run a statement, the places of its CTEs, its shape and its SQL in the arguments.
RUNNERS = {
    "unit.execute": (None, None, 0),
    "unit.column": (None, None, 1),
    "unit.row": (None, 0, 1),
    "unit.rows": (None, 0, 1),
    "unit.rows_after": (0, 1, 2),
    "change_and_mark": (None, None, 1),
}
# Their statements are found where they are handed in. The last names its tables as it goes.
BUILDERS = {"change_and_mark", "claim", "page", "_reseal_column"}
# Where PostgreSQL cannot tell a parameter's type from its place, psycopg tells it from the value.
TYPES = {"now": "::timestamptz", "max_age": "::interval", "half": "::int"}


def modules():
    for package in "gateway", "watchers":
        for path in sorted((ROOT / package).rglob("[!_]*.py")):
            if re.search(r"\b(Unit|unit|Write)\b", source := path.read_text()):
                name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
                yield import_module(name), ast.parse(source)


def nodes(tree, kind):
    return [each for each in ast.walk(tree) if isinstance(each, kind)]


def values_of(node, module, function):
    """All that an expression can be, going by the module's constants and the function's code."""

    def of(part):
        return values_of(part, module, function)

    def of_name(name):
        earlier = [each for each in nodes(function, ast.Assign) if each.end_lineno < node.lineno]
        for each in sorted(earlier, key=lambda each: -each.lineno):
            if ast.unparse(each.targets[0]) == name:
                return of(each.value)
        for each in nodes(function, ast.For | ast.comprehension):
            if ast.unparse(each.target) == name:
                return [item for items in of(each.iter) for item in items]
        return [True, False] if f"{name}: bool" in ast.unparse(function.args) else None

    if isinstance(node, ast.IfExp):
        return of(node.body) + of(node.orelse)
    if isinstance(node, ast.Subscript) and isinstance(choices := of(node.value)[0], dict):
        return list(choices.values())
    options = {each.id: found for each in nodes(node, ast.Name) if (found := of_name(each.id))}
    code = compile(ast.Expression(node), module.__name__, "eval")
    return [
        eval(code, {**vars(module), **dict(zip(options, chosen, strict=True))})
        for chosen in product(*options.values())
    ]


def written_out(module, tree):
    """Each statement that a function runs, with that function's name."""
    functions = nodes(tree, ast.AsyncFunctionDef)
    # A function that takes `sql` is one more way to run it.
    helpers = {
        each: names.index("sql")
        for each in functions
        if "sql" in (names := [argument.arg for argument in each.args.args])
    }
    runners = RUNNERS | {each.name: (None, None, place) for each, place in helpers.items()}
    inside_helpers = {inner for each in helpers for inner in nodes(each, ast.AsyncFunctionDef)}
    for function in set(functions) - inside_helpers:
        for call in nodes(function, ast.Call):
            callee = f".{ast.unparse(call.func)}"
            for name in (name for name in runners if callee.endswith(f".{name}")):
                try:
                    parts = [
                        [""] if place is None else values_of(call.args[place], module, function)
                        for place in runners[name]
                    ]
                except NameError:
                    assert function.name in BUILDERS, f"{function.name} puts SQL together"
                    continue
                for cte, shape, sql in product(*parts):
                    if name == "change_and_mark":
                        yield f"WITH {sql} SELECT payment_id FROM changed", function.name
                    else:
                        yield units._as_json(cte, shape, sql) if shape else sql, function.name


def declared(module):
    for name, value in vars(module).items():
        if isinstance(value, Write):
            yield units._combined((value,)), name
        elif isinstance(value, Listing):
            yield value.statement(frozenset({"after", *value.filters}))[0], name
        elif isinstance(value, type) and "claim_details" in vars(value):
            unit, details = AsyncMock(), (value.claim_shape, value.claim_details)
            with pytest.raises(StopIteration):
                Lane("kind", "lane").claim(unit, Lease(1), 1, *details).send(None)
            yield units._as_json(*unit.rows_after.call_args.args), name


@pytest.fixture(scope="module")
def statements():
    found = {
        sql: f"{module.__name__}.{name}"
        for module, tree in modules()
        if module not in (database, units)
        for sql, name in (*written_out(module, tree), *declared(module))
    }
    assert len(found) > 450, "the search has stopped finding them"
    return found


def numbered(sql):
    for number, name in enumerate(dict.fromkeys(re.findall(r"%\((\w+)\)s", sql)), 1):
        sql = sql.replace(f"%({name})s", f"${number}{TYPES.get(name, '')}")
    return sql.replace("%%", "%")


def test_every_statement_fits_the_migrated_schema(statements, database_url):
    faults = []
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(UNFINISHED_RESTORE)
        for sql, where in statements.items():
            if error := connection.pgconn.prepare(b"", numbered(sql).encode()).error_message:
                faults.append(f"{where}: {error.decode()}")
    assert not faults, "\n".join(faults)


def test_no_insert_depends_on_the_order_of_columns(statements):
    # A row that is made from JSON as the table's own type has been filled by name.
    by_name = r"SELECT \* FROM json_populate_record(set)?\(NULL::(?P=table)\b"
    by_place = re.compile(rf"INSERT INTO (?P<table>\w+)( AS \w+)?\s+(?!{by_name})(SELECT|VALUES)")
    assert [where for sql, where in statements.items() if by_place.search(sql)] == []
