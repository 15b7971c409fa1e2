"""Units that end together share a commit, and each still stands or falls alone."""

import asyncio
from contextlib import suppress
from functools import partial

import psycopg
import pytest
import uvloop

from gateway.core import clock
from gateway.infra.db.connections import Connection
from gateway.infra.db.database import Database
from gateway.infra.db.unit import LostRace, Write, as_json
from gateway.infra.events.alerts import raise_alert
from gateway.stores.address_numbers import AddressNumbers
from tests.support.gateway import in_database

TABLE = "CREATE TABLE note (text text PRIMARY KEY CHECK (text <> 'bad'))"
INSERT = Write(
    "notes",
    "new AS (INSERT INTO note SELECT json_array_elements_text(%(notes)s))",
    shareable=True,
)


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """Shedding load sets it for the whole process."""
    monkeypatch.setattr(Connection, "patience_seconds", None)


@pytest.fixture
def connection(cluster):
    with psycopg.connect(cluster, autocommit=True) as connection:
        connection.execute(TABLE)
        yield connection
        connection.execute("DROP TABLE note")


def commits(connection):
    """The notes of each transaction."""
    found = connection.execute("SELECT array_agg(text ORDER BY text) FROM note GROUP BY xmin::text")
    return sorted(notes for (notes,) in found)


async def write(database, *notes, discarded=None):
    async with database.unit() as unit:
        unit.add(INSERT, *notes)
        unit.if_discarded.append(lambda: discarded.append(notes[0]))


def run(cluster, scenario):
    async def main():
        async with Database(cluster) as database:
            async with database.unit():
                pass  # Once connected, no unit below has to wait.
            return await scenario(database)

    return uvloop.run(main())


@pytest.mark.parametrize(
    ("sql", "begins"),
    [
        ("SELECT text AS updated_at FROM note", False),
        ("WITH known AS (SELECT FROM note) SELECT FROM known", False),
        ("SELECT FROM note FOR KEY SHARE", True),
        ("SELECT FROM note FOR NO KEY UPDATE", True),
        ("WITH new AS (insert INTO note VALUES ('a')) SELECT", True),
        ("INSERT INTO note VALUES ('a')", True),
        ("COMMENT ON TABLE note IS 'Anything that is not known to be a query'", True),
    ],
)
def test_a_unit_begins_at_its_first_write_or_lock_and_a_failure_undoes_all(
    cluster, connection, sql, begins
):
    async def fail(unit):
        await unit.execute(sql)
        assert unit.in_transaction == begins
        unit.add(INSERT, "flushed")
        await unit.flush()
        raise KeyError

    with pytest.raises(KeyError):
        run(cluster, lambda database: database.run(fail))
    assert commits(connection) == []


def test_what_a_unit_does_apart_outlasts_its_failure(cluster, connection):
    async def fail(unit):
        unit.add(INSERT, "gathered")
        with unit.apart():
            await unit.execute("INSERT INTO note VALUES ('apart')")
        await unit.execute("INSERT INTO note VALUES ('later')")
        with unit.apart():
            pass

    with pytest.raises(RuntimeError):
        run(cluster, lambda database: database.run(fail))
    assert commits(connection) == [["apart"]]


def test_a_failure_after_an_early_commit_takes_back_only_what_came_later(cluster, connection):
    discarded = []

    async def fail(unit):
        unit.add(INSERT, "early")
        unit.if_discarded.append(lambda: discarded.append("early"))
        await unit.commit()
        unit.add(INSERT, "late")
        unit.if_discarded.append(lambda: discarded.append("late"))
        raise KeyError

    with pytest.raises(KeyError):
        run(cluster, lambda database: database.run(fail))
    assert (commits(connection), discarded) == ([["early"]], ["late"])


def test_an_alert_is_logged_only_once_it_is_stored(gateway, shop, caplog):
    def alert(unit, message):
        raise_alert(unit, shop.store_id, False, "payout_waiting", message, clock.now(), link="")

    async def work(unit):
        alert(unit, "Discarded")
        await unit.discard()
        alert(unit, "Kept")
        with suppress(KeyError):
            async with unit.savepoint():
                alert(unit, "Rolled back")
                raise KeyError
        assert not caplog.messages

    in_database(gateway.database_url, work)
    assert caplog.messages == ["Alert: Kept"]


def test_units_that_end_together_share_one_commit(cluster, connection):
    run(cluster, lambda database: asyncio.gather(*[write(database, note) for note in "abc"]))
    assert commits(connection) == [["a", "b", "c"]]


def test_reads_are_shared_and_none_is_older_than_its_asking(cluster, connection):
    calls, has_read = [], asyncio.Event()

    async def load(unit, keys):
        calls.append(sorted(keys))
        found = await unit.column(str, "SELECT text FROM note")
        has_read.set()
        await asyncio.sleep(0.01)
        return {text: text for text in found}

    async def scenario(database):
        database.shed_load()

        async def read(key, sql=None):
            async with database.unit() as unit:
                if sql:
                    await unit.execute(sql)
                return await unit.read_shared(load, key)

        first = asyncio.gather(*map(read, "aab"))
        await has_read.wait()
        connection.execute("INSERT INTO note VALUES ('b')")
        assert [await read("b"), *await first] == ["b", "a", "a", None]
        assert calls == [["a", "b"], ["b"]]
        assert await read("own", "INSERT INTO note VALUES ('own')") == "own"
        # More than the pool has connections, and each holds one when it asks.
        assert await asyncio.gather(*[read("a", "SELECT") for _ in range(20)]) == 20 * ["a"]

    connection.execute("INSERT INTO note VALUES ('a')")
    run(cluster, scenario)


@pytest.mark.parametrize(
    ("odd", "outcomes", "statements"),
    [
        ("\0", [str, psycopg.errors.UntranslatableCharacter, str], 4),
        ("unreadable", [str, ValueError, str], 4),
        ("cancelled", [str, asyncio.CancelledError, str], 1),
        ("outage", 3 * [psycopg.errors.AdminShutdown], 1),
    ],
)
def test_only_an_outage_fails_the_others_of_a_shared_read(cluster, odd, outcomes, statements):
    readers, calls = [], []

    async def load(unit, keys):
        calls.append(keys)
        if "cancelled" in keys:
            readers[1].cancel()
        if "outage" in keys:
            await unit.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        found = await unit.column(str, "SELECT json_array_elements_text(%(k)s)", k=as_json(keys))
        if "unreadable" in found:
            raise ValueError
        return {key: key for key in found}

    def scenario(database):
        database.shed_load()
        for key in "a", odd, "b":
            reading = database.run(lambda unit, key=key: unit.read_shared(load, key))
            readers.append(asyncio.create_task(reading))
        return asyncio.gather(*readers, return_exceptions=True)

    assert [type(result) for result in run(cluster, scenario)] == outcomes
    assert len(calls) == statements


def test_one_that_is_refused_leaves_nothing_and_costs_the_others_nothing(cluster, connection):
    connection.execute("INSERT INTO note VALUES ('taken')")
    units, discarded = [("a", "b"), ("c", "taken"), ("d", "bad"), ("e",)], []

    def scenario(database):
        writes = [write(database, *notes, discarded=discarded) for notes in units]
        return asyncio.gather(*writes, return_exceptions=True)

    results = [type(result) for result in run(cluster, scenario)]
    assert results == [type(None), LostRace, psycopg.errors.CheckViolation, type(None)]
    assert commits(connection) == [["a", "b"], ["e"], ["taken"]]
    assert sorted(discarded) == ["c", "d"]


def test_a_stuck_commit_holds_up_no_later_one_and_is_not_repeated_if_cut_off(cluster, connection):
    waiting = "SELECT pid FROM pg_stat_activity WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    discarded = []

    async def scenario(database):
        stuck = asyncio.gather(
            *[write(database, note, discarded=discarded) for note in ("a", "held")],
            return_exceptions=True,
        )
        while not (blocked := connection.execute(waiting).fetchone()):
            connection.execute("SELECT pg_stat_clear_snapshot()")
            await asyncio.sleep(0.01)
        await write(database, "later")
        connection.execute("SELECT pg_terminate_backend(%s)", blocked)
        return await stuck

    with connection.transaction(force_rollback=True):
        connection.execute("INSERT INTO note VALUES ('held')")
        results = run(cluster, scenario)
    assert all(isinstance(result, psycopg.OperationalError) for result in results)
    assert commits(connection) == [["later"]]
    assert not discarded


@pytest.mark.parametrize("processes", [1, 2])
def test_numbers_that_are_claimed_together_leave_no_gap(database_url, processes):
    givers = [AddressNumbers() for _ in range(processes)]

    async def take(place, unit):
        number = await givers[place % processes].take(unit, "counter", gapless=True)
        unit.add(INSERT, str(number))
        if place % 7 == 3:
            unit.add(INSERT, "bad")

    async def scenario(database):
        for start in 0, 20:
            takers = [database.run(partial(take, start + place)) for place in range(20)]
            await asyncio.gather(*takers, return_exceptions=True)

    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(TABLE)
        connection.execute("INSERT INTO address_counter (id, next_index) VALUES ('counter', 0)")
        run(database_url, scenario)
        assert sorted(int(note) for notes in commits(connection) for note in notes) == [*range(34)]
        assert connection.execute("SELECT next_index FROM address_counter").fetchall() == [(34,)]


def test_one_lost_race_for_a_number_does_not_spoil_the_guesses_after_it(database_url):
    numbers, attempts, callers, each = AddressNumbers(), [], 30, 15

    async def take(unit):
        attempts.append(unit.can_afford_race)
        unit.add(INSERT, str(await numbers.take(unit, "counter", gapless=True)))

    async def call(database):
        for _ in range(each):
            await database.run(take)

    async def scenario(database):
        database.shed_load()
        await database.run(take)
        connection.execute("UPDATE address_counter SET next_index = next_index + 1000")
        await asyncio.gather(*[call(database) for _ in range(callers)])

    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(TABLE)
        connection.execute("INSERT INTO address_counter (id, next_index) VALUES ('counter', 0)")
        run(database_url, scenario)
    # Each caller's first guess is wrong. If losers spoiled the next ones, nearly all would be.
    assert callers <= attempts.count(False) <= 3 * callers
