"""Runs the real worker, again and again, and kills it on both sides of each commit that moves a
process on. It prints a line for each death, and ends when the process has nothing left to do.

The workers are forked, which spares each the seconds that imports and FEEL's grammar take.
"""

import os
import signal
import sys

import psycopg

from gateway.cli.main import tillwatch
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from tests.support.crashes.quick_starts import make_starts_quick

PROGRESS = """
    SELECT concat_ws(' ',
        (SELECT coalesce(sum(visits), 0) FROM process_instance),
        (SELECT count(*) FROM process_task WHERE status <> 'open'),
        (SELECT coalesce(sum(version), 0) FROM flow WHERE kind = 'process_step')
    )
"""
IS_OVER = """
    SELECT bool_and(status <> 'running')
       AND NOT EXISTS (SELECT FROM work WHERE starts_with(lane, 'process_step'))
    FROM process_instance WHERE definition_id = %s
"""


def work_until_killed(config, survived, report):
    commit = Unit.commit

    def die_once_at(point):
        if point not in survived:
            os.write(report, point.encode())
            os.kill(os.getpid(), signal.SIGKILL)

    async def commit_or_die(unit):
        if not unit.in_transaction:
            return await commit(unit)
        await unit.flush()
        (progress,) = await unit.column(str, PROGRESS)
        die_once_at(f"before {progress}")
        await commit(unit)
        return die_once_at(f"after {progress}")

    Unit.commit = commit_or_die
    tillwatch(["worker", "--config", config])


def main(config, database_url, definition_id):
    def sql(statement, *params):
        with psycopg.connect(database_url) as connection:
            return connection.execute(statement, params).fetchall()

    feel.expression("true")
    make_starts_quick()
    ((progress,),) = sql(PROGRESS)
    survived = {f"before {progress}", f"after {progress}"}
    while sql(IS_OVER, definition_id) != [(True,)]:
        told, report = os.pipe()
        if (child := os.fork()) == 0:
            work_until_killed(config, survived, report)
        os.close(report)
        os.waitpid(child, 0)
        point = os.read(told, 100).decode()
        assert point, "the worker ended by itself"
        survived.add(point)
        print(point, flush=True)
        # Instead of waiting for the dead worker's leases to run out.
        sql("UPDATE work SET due_at = now() WHERE lease IS NOT NULL RETURNING id")


if __name__ == "__main__":
    main(*sys.argv[1:])
