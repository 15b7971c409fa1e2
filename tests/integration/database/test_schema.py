from contextlib import suppress

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from psycopg import errors
from sqlalchemy import text

from gateway.core import clock
from gateway.infra.db.migrate import alembic_config, engine_for
from gateway.infra.db.schema import whole_schema
from gateway.infra.db.schema_version import SCHEMA_REVISION
from gateway.infra.db.unit import LostRace
from gateway.payments.records.loading import load_shown
from gateway.payments.records.view import Presenter
from gateway.payments.rules.aggregator import Cancel, evaluate
from gateway.payments.rules.model import Facts
from gateway.payments.saving import save
from tests.support.gateway import in_database

# Alembic's comparison leaves out check constraints and the conditions of indexes.
DEFINITIONS = """
    SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'public'::regnamespace AND conname NOT LIKE 'alembic%'
    UNION SELECT indexdef FROM pg_indexes
    WHERE schemaname = 'public' AND tablename <> 'alembic_version'
"""


def test_the_migrations_produce_exactly_the_declared_schema(database_url):
    metadata = whole_schema()
    with engine_for(database_url).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        migrated = set(connection.scalars(text(DEFINITIONS)))
        metadata.drop_all(connection)
        metadata.create_all(connection)
        assert migrated == set(connection.scalars(text(DEFINITIONS)))
    assert ScriptDirectory.from_config(alembic_config()).get_current_head() == SCHEMA_REVISION


def test_a_write_from_an_outdated_version_changes_nothing(gateway, shop):
    payment = shop.create()
    (stale,) = in_database(
        gateway.database_url, lambda unit: load_shown(unit, [payment["reference_id"]])
    )
    gateway.sql("UPDATE payment SET version = version + 1 WHERE id = %s", payment["reference_id"])

    async def cancel(unit):
        step = evaluate(stale.payment, Facts((), {}), clock.now(), Cancel())
        await save(unit, stale.payment, step, Presenter("", gateway.catalog), {}, clock.now())

    with pytest.raises(LostRace):
        in_database(gateway.database_url, cancel)
    assert shop.event_names(payment) == ["payment.created"]
    assert shop.read(payment) == payment


def test_the_database_itself_refuses_a_second_paid_event(gateway):
    insert = (
        "INSERT INTO event (id, store_id, type, payment_id, body) VALUES (%s, 's', %s, 'p', '')"
    )
    gateway.sql(insert, "evt_1", "payment.filled")
    with pytest.raises(errors.UniqueViolation, match="event_paid_once"):
        gateway.sql(insert, "evt_2", "payment.over_filled")


def test_a_unit_that_swallowed_an_error_does_not_pass_for_committed(gateway):
    async def careless(unit):
        await unit.lock("careless")
        with suppress(errors.DivisionByZero):
            await unit.execute("SELECT 1 / 0")

    with pytest.raises(errors.InFailedSqlTransaction):
        in_database(gateway.database_url, careless)
