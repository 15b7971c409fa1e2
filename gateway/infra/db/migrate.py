"""Brings the schema up to date. Alembic is slow to import, so only `migrate` and `init` do."""

from importlib.resources import files
from typing import Any, cast

import psycopg
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from psycopg import errors
from sqlalchemy import Connection, Engine, NullPool, create_engine, text
from sqlalchemy.exc import DBAPIError

from gateway.core.errors import SetupError
from gateway.infra.db.schema_version import SCHEMA_REMEDY, check_reachable, require_expected_schema

_UNEXPECTED_SCHEMA = (
    errors.UndefinedTable,
    errors.UndefinedColumn,
    errors.UndefinedObject,
    errors.DuplicateTable,
    errors.DuplicateColumn,
    errors.DuplicateObject,
)


def engine_for(url: str) -> Engine:
    return create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(url), poolclass=NullPool
    )


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(files("migrations")).replace("%", "%%"))
    return config


def upgrade_schema(url: str) -> None:
    """All or nothing, so a database that is refused still fits the version that made it."""
    check_reachable(url)
    with engine_for(url).begin() as connection:
        run_migrations(connection)
        require_expected_schema(
            cast(psycopg.Connection[Any], connection.connection.driver_connection)
        )


def run_migrations(connection: Connection) -> None:
    # Several hosts may start at once.
    connection.execute(text("SELECT pg_advisory_xact_lock(hashtextextended('migrate', 0))"))
    config = alembic_config()
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise SetupError(f"The database belongs to a newer Tillwatch: {error}") from None
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        message = f"A migration failed, and nothing was changed: {cause}."
        if isinstance(error.orig, _UNEXPECTED_SCHEMA):
            message += f"\nThe database's schema is not the one that it expects. {SCHEMA_REMEDY}"
        raise SetupError(message) from None
