"""Brings the schema up to date. Alembic is slow to import, so only `migrate` and `init` do."""

from importlib.resources import files

import psycopg
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Engine, NullPool, create_engine, text

from gateway.core.errors import SetupError
from gateway.infra.schema_version import check_reachable


def engine_for(url: str) -> Engine:
    return create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(url), poolclass=NullPool
    )


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(files("migrations")).replace("%", "%%"))
    return config


def upgrade_schema(url: str) -> None:
    check_reachable(url)
    config = alembic_config()
    with engine_for(url).begin() as connection:
        # Several hosts may start at once.
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtextextended('migrate', 0))"))
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise SetupError(f"The database belongs to a newer Tillwatch: {error}") from None
