"""Puts a backup into a database, and makes it safe to carry on from there.

From the first change to the last, the table `unfinished_restore` exists, and no role starts.
A restore that is cut short is simply run again.
"""

import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import psycopg
from msgspec import Struct
from psycopg.sql import SQL, Identifier

from gateway.chain.tips import ask_first_reading_from
from gateway.clearing.payouts import own_wallet
from gateway.clearing.sending.signers import freeze_payouts
from gateway.clearing.settlements.inquiries import inquire_after_restore
from gateway.clearing.withdrawals.asking import call_off_after_restore
from gateway.core.errors import SetupError
from gateway.infra.db.roles_login import ROLES_LOGIN
from gateway.infra.db.schema import whole_schema
from gateway.infra.db.schema_version import SCHEMA_REVISION, has_table
from gateway.infra.db.unit import Unit
from gateway.infra.events import alerts
from gateway.networks.catalog import Catalog
from gateway.operations.backups.address_skips import Skip, skip_ahead
from gateway.operations.backups.sequences import jump_sequences, restart_pollers
from gateway.payments.follow_ups.unmatched_alerts import unmatched_condition
from gateway.payments.screening.holds import restart_deadlines
from gateway.stores import audit
from gateway.stores.stores import store_ids

Connection = psycopg.Connection[Any]

UNFINISHED_RESTORE = """
    CREATE TABLE IF NOT EXISTS unfinished_restore (counter_id text, next_index bigint)
"""


def require_stopped(connection: Connection) -> None:
    """A running web process would go on issuing address numbers that it holds in memory."""
    others = f"""
        SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND usename IN (current_user, '{ROLES_LOGIN}')
          AND backend_type = 'client backend' AND pid <> pg_backend_pid()
    """
    # A connection that has just been closed is listed for a moment.
    for _ in range(20):
        if not connection.execute(others).rowcount:
            return
        time.sleep(0.1)
    raise SetupError("The database is in use. Stop every role on every host first.")


def holds_a_gateway(connection: Connection) -> bool:
    """Raises if it holds anything else. One that was only migrated holds nothing."""
    if has_table(connection, "unfinished_restore"):
        return False
    tables = set(_tables(connection))
    is_migrated = {"alembic_version", "address_counter"} <= tables
    if others := tables - _own_tables(connection, tables) if is_migrated else tables:
        raise SetupError(
            f"The database has tables that are not Tillwatch's, such as {min(others)}."
        )
    return is_migrated and connection.execute("SELECT FROM store LIMIT 1").rowcount > 0


def _own_tables(connection: Connection, present: set[str]) -> set[str]:
    """Those of another release are not known, so there all count."""
    sql = "SELECT FROM alembic_version WHERE version_num = %s"
    if not connection.execute(sql, [SCHEMA_REVISION]).rowcount:
        return present
    return {"alembic_version", *whole_schema().tables}


def begin_restore(connection: Connection) -> None:
    """Empties the database, but for how far its address counters had got."""
    with connection.transaction():
        connection.execute(UNFINISHED_RESTORE)
        if has_table(connection, "address_counter"):
            connection.execute(
                """
                INSERT INTO unfinished_restore (counter_id, next_index)
                SELECT id, next_index FROM address_counter
                """
            )
        for table in set(_tables(connection)) - {"unfinished_restore"}:
            connection.execute(SQL("DROP TABLE {} CASCADE").format(Identifier(table)))
        functions = connection.execute(
            """
            SELECT oid::regprocedure::text FROM pg_proc
            WHERE pronamespace = current_schema()::regnamespace
              AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
            """
        )
        for (signature,) in functions.fetchall():
            connection.execute(SQL("DROP ROUTINE {} CASCADE").format(SQL(signature)))


def _tables(connection: Connection) -> list[str]:
    sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1"
    return [name for (name,) in connection.execute(sql)]


class _Reached(Struct):
    counter_id: str
    next_index: int


class Resumed(Struct):
    # When the watchers had last been at work in the restored data.
    as_of: datetime
    skips: list[Skip]


async def finish_restore(
    unit: Unit, catalog: Catalog, counts: Mapping[str, int], now: datetime
) -> Resumed:
    reached = await unit.rows(
        _Reached,
        "SELECT counter_id, max(next_index) AS next_index FROM unfinished_restore GROUP BY 1",
    )
    await unit.execute("DROP TABLE unfinished_restore")
    return await resume(unit, catalog, counts, {r.counter_id: r.next_index for r in reached}, now)


async def resume(
    unit: Unit,
    catalog: Catalog,
    counts: Mapping[str, int],
    reached: Mapping[str, int],
    now: datetime,
) -> Resumed:
    """For data that is older than the chain, however it was put back."""
    (as_of,) = await unit.column(
        datetime,
        """
        SELECT coalesce((SELECT max(synced_at) FROM tip), max(created_at), now()) FROM store
        """,
    )
    skips = await skip_ahead(unit, catalog, max(now - as_of, timedelta(0)), counts, reached, now)
    scopes = {skip.wallet.scope for skip in skips}
    paid_on = [network.name for network in catalog.values() if network.scope in scopes]
    await ask_first_reading_from(unit, paid_on, as_of)
    await freeze_payouts(unit, now)
    await call_off_after_restore(unit, now)
    for skip in skips:
        for network in filter(None, map(catalog.get, skip.wallet.confirmed_on)):
            if await own_wallet.may_have_paid(unit, skip.store, network):
                await own_wallet.freeze(unit, skip.store, network, as_of, now)
    await jump_sequences(unit, now)
    await restart_pollers(unit)
    await inquire_after_restore(unit)
    await restart_deadlines(unit, now)
    await unit.execute("UPDATE installation SET restored_at = %(now)s", now=now)
    # Someone may have been signed out since, for a reason.
    await unit.execute("DELETE FROM sign_in")
    await alerts.clear(unit, *map(unmatched_condition, catalog))
    action = f"Restored the gateway to its state of {as_of:%Y-%m-%d %H:%M} UTC"
    for store_id in await store_ids(unit):
        audit.record(unit, store_id, audit.COMMAND_LINE, action, now)
    return Resumed(as_of, skips)
