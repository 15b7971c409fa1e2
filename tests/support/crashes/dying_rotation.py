"""Runs the real `rotate-keys`, and kills it at the first of its steps that it has not died at yet.

A step is each write to a key file, each statement, and each commit. Each line of standard input
asks for one run, which is answered with the step that it died at, or with its exit status.
"""

import os
import signal
import sys
import zlib

import gateway.cli.upkeep.rotate_keys  # noqa: F401
from gateway.cli.main import main
from gateway.infra.db.unit import Unit


def rotate_until_killed(config, survived, report):
    execute, commit, fsync, last = Unit.execute, Unit.commit, os.fsync, ""

    def die_once_at(step):
        if step not in survived:
            os.write(report, step.encode())
            os.kill(os.getpid(), signal.SIGKILL)

    async def execute_and_die(unit, sql, /, **params):
        nonlocal last
        count = await execute(unit, sql, **params)
        last = f"{sql.split()[0]} {zlib.crc32(sql.encode())}"
        die_once_at(f"statement {last}")
        return count

    async def commit_and_die(unit):
        was_open = unit.in_transaction
        await commit(unit)
        if was_open:
            die_once_at(f"commit {last}")

    def die_and_sync(descriptor):
        die_once_at(f"file {os.fstat(descriptor).st_ino}")
        fsync(descriptor)

    Unit.execute, Unit.commit, os.fsync = execute_and_die, commit_and_die, die_and_sync
    os.dup2(2, 1)
    sys.argv[1:] = ["rotate-keys", "--config", config]
    main()


if __name__ == "__main__":
    survived = set()
    for _ in sys.stdin:
        told, report = os.pipe()
        if (child := os.fork()) == 0:
            rotate_until_killed(sys.argv[1], survived, report)
        os.close(report)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        survived.add(step := os.read(told, 100).decode())
        print(step or f"exit {status}", flush=True)
