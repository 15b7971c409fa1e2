"""The login with which the roles use the private cluster: it reads and writes rows, and no more.

The cluster's superuser can read files and run programs. Through it, whoever gets SQL of their own
to the database would have the signing key and the worker's tally.
"""

import psycopg
from psycopg.conninfo import make_conninfo

from gateway.core.errors import SetupError
from gateway.infra.db.database import first_line

ROLES_LOGIN = "tillwatch_roles"

_CREATE = f"""
    CREATE ROLE {ROLES_LOGIN} LOGIN IN ROLE pg_read_all_data, pg_write_all_data;
    -- Before PostgreSQL 15, anyone may plant a function there for the superuser to call.
    REVOKE CREATE ON SCHEMA public FROM PUBLIC;
"""


def confined(superusers_url: str) -> str:
    """Creates the login if the cluster lacks it."""
    try:
        with psycopg.connect(superusers_url) as connection:
            connection.execute("SELECT pg_advisory_xact_lock(hashtextextended('login', 0))")
            sql = "SELECT FROM pg_roles WHERE rolname = %s"
            if not connection.execute(sql, [ROLES_LOGIN]).rowcount:
                connection.execute(_CREATE)
    except psycopg.Error as error:
        raise SetupError(f"The database is not available: {first_line(error)}") from None
    return make_conninfo(superusers_url, user=ROLES_LOGIN)
