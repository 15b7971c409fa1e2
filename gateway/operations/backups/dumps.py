"""Runs `pg_dump` and `pg_restore`."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from gateway.core.errors import SetupError
from gateway.infra.host.programs import postgres_programs

# So that another user, on another server, can load it.
_PORTABLE = ("--no-owner", "--no-privileges", "--no-comments", "--no-tablespaces")


@contextmanager
def dump(url: str) -> Iterator[IO[bytes]]:
    """Of one moment, while the gateway goes on working."""
    options = ("--format=custom", "--compress=1", *_PORTABLE)
    with _running("pg_dump", url, *options, stdout=subprocess.PIPE) as process:
        yield cast(IO[bytes], process.stdout)


def load(url: str, source: IO[bytes]) -> None:
    _restore(url, source, "--single-transaction", *_PORTABLE)


def require_readable(url: str, source: IO[bytes]) -> None:
    """An older `pg_restore` cannot read a newer one's archive."""
    _restore(url, source, "--list")


def _restore(url: str, source: IO[bytes], *options: str) -> None:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "bufsize": 0}
    # It stops reading when it has failed, or has all it needs.
    with _running("pg_restore", url, *options, **pipes) as process, suppress(BrokenPipeError):
        shutil.copyfileobj(source, cast(IO[bytes], process.stdin))


@contextmanager
def _running(name: str, url: str, *options: str, **pipes: Any) -> Iterator[subprocess.Popen[bytes]]:
    # Every user of the machine can read a command line.
    target: dict[str, Any] = conninfo_to_dict(url)
    secret = {"PGPASSWORD": target.pop("password")} if "password" in target else {}
    command = [_program(name, url), "--no-password", "--dbname", make_conninfo(**target), *options]
    # Its errors go to no file, as the disk may be full.
    pipes |= {"stderr": subprocess.PIPE, "env": os.environ | secret}
    with subprocess.Popen(command, **pipes) as process, ThreadPoolExecutor(1) as reader:
        errors = reader.submit(cast(IO[bytes], process.stderr).read)
        try:
            yield process
            if process.stdin:
                process.stdin.close()
            process.wait()
        except BaseException:
            # It may be waiting for a lock, and would be waited for in turn.
            process.kill()
            raise
    if process.returncode:
        first_line = errors.result().decode(errors="replace").partition("\n")[0]
        raise SetupError(first_line.strip() or f"{name} was stopped.")


def _program(name: str, url: str) -> str:
    """The oldest that the server takes, as a newer one writes what the server cannot read back."""
    with psycopg.connect(url) as connection:
        needed = connection.info.server_version // 10_000
    found = []
    for path in postgres_programs(name):
        reply = subprocess.check_output([path, "--version"], text=True)
        found.append((int(re.findall(r"\) (\d+)", reply)[0]), str(path)))
    if fitting := [each for each in found if each[0] >= needed]:
        return min(fitting)[1]
    raise SetupError(
        f"{name} of PostgreSQL {needed} is needed. On Debian, install postgresql-client-{needed}."
    )
